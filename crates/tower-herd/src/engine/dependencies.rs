//! The cached values that a fill has read. Its result is purged with them, and does not outlive them.

use foldhash::HashSet;

use crate::backend::{Life, PurgeLog, Scope};
use crate::clock::Moment;
use crate::observe::Reason;
use crate::purge::MAX_TAGS;

/// Something that a fill has read: a value, or a result that was made from values.
#[derive(Clone, Copy)]
pub(crate) struct Dependency<'a> {
    scopes: &'a [Scope],
    bounds: Bounds,
}

/// What limits a result, besides purges.
#[derive(Clone, Copy, Debug)]
struct Bounds {
    /// The id of the log that hears its purges.
    log: usize,
    fresh_until: Moment,
    serve_until: Moment,
    /// Why no stored copy of it could be kept current.
    obstacle: Option<Reason>,
}

impl<'a> Dependency<'a> {
    /// Its purges go to `log`. What could not be had has no `life`, and limits none.
    pub(crate) fn new(log: &PurgeLog, scopes: &'a [Scope], life: Option<&Life>) -> Self {
        let (fresh_until, serve_until) =
            life.map_or((Moment::NEVER, Moment::NEVER), |life| (life.fresh_until, life.serve_until));
        Self { scopes, bounds: Bounds { log: log.id(), fresh_until, serve_until, obstacle: None } }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Dependencies {
    scopes: HashSet<Scope>,
    bounds: Bounds,
}

impl Dependencies {
    /// Of a result that will be stored under `log`.
    pub(super) fn under(log: &PurgeLog) -> Self {
        Self { scopes: HashSet::default(), bounds: Dependency::new(log, &[], None).bounds }
    }

    pub(super) fn add(&mut self, Dependency { scopes, bounds: read }: Dependency<'_>) {
        let own = &mut self.bounds;
        own.obstacle = if read.log == own.log { own.obstacle.or(read.obstacle) } else { Some(Reason::OtherBackend) };
        if own.obstacle.is_none() {
            self.scopes.extend(scopes.iter().filter(|scope| **scope != Scope::MADE_FROM_VALUES));
            own.obstacle = (self.scopes.len() > MAX_TAGS).then_some(Reason::TooManyTags);
        }
        own.fresh_until = own.fresh_until.min(read.fresh_until);
        own.serve_until = own.serve_until.min(read.serve_until);
    }

    /// Gives them all to `add`, as one.
    pub(super) fn hand_on(&self, add: impl FnOnce(Dependency<'_>)) {
        if !self.is_empty() {
            add(Dependency { scopes: &Vec::from_iter(self.scopes()), bounds: self.bounds });
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.scopes.is_empty() && self.bounds.obstacle.is_none() && self.bounds.serve_until == Moment::NEVER
    }

    pub(super) fn scopes(&self) -> impl Iterator<Item = Scope> {
        self.scopes.iter().copied().chain((!self.is_empty()).then_some(Scope::MADE_FROM_VALUES))
    }

    /// Cuts the result's life down to that of its values.
    pub(super) fn limit(&self, life: Life) -> Result<Life, Reason> {
        self.bounds.obstacle.map_or(Ok(()), Err)?;
        life.ending_by(self.bounds.fresh_until, self.bounds.serve_until).ok_or(Reason::Expired)
    }
}
