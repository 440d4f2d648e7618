//! The cached values and pages that a fill has read. Its result is purged with them, and outlives no such value.

use foldhash::HashSet;

use crate::backend::{Life, PurgeLog, Scope};
use crate::clock::Moment;
use crate::observe::Reason;
use crate::purge::MAX_TAGS;

/// Something cached that a fill has read.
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
    /// Whether it is a value, or was made from one.
    has_values: bool,
    fresh_until: Moment,
    serve_until: Moment,
    /// Why no stored copy of it could be kept current.
    obstacle: Option<Reason>,
}

impl<'a> Dependency<'a> {
    /// A value whose purges go to `log`. One that could not be had has no `life`, and limits none.
    pub(crate) fn on_value(log: &PurgeLog, scopes: &'a [Scope], life: Option<&Life>) -> Self {
        Self { scopes, bounds: Bounds::new(log, true, life) }
    }

    /// The entry of another route. A stored one no longer tells how long its values live, so its `life` stands for theirs.
    pub(crate) fn on_entry(log: &PurgeLog, scopes: &'a [Scope], life: Option<&Life>) -> Self {
        let has_values = scopes.contains(&Scope::MADE_FROM_VALUES);
        // A stale one may be from before a soft purge, which what is made from it must not undo.
        let life = life.filter(|life| has_values || !life.is_fresh(Moment::now()));
        Self { scopes, bounds: Bounds::new(log, has_values, life) }
    }
}

impl Bounds {
    fn new(log: &PurgeLog, has_values: bool, life: Option<&Life>) -> Self {
        let (fresh_until, serve_until) =
            life.map_or((Moment::NEVER, Moment::NEVER), |life| (life.fresh_until, life.serve_until));
        Self { log: log.id(), has_values, fresh_until, serve_until, obstacle: None }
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
        Self { scopes: HashSet::default(), bounds: Bounds::new(log, false, None) }
    }

    pub(super) fn add(&mut self, Dependency { scopes, bounds: read }: Dependency<'_>) {
        let own = &mut self.bounds;
        // Such a page, as from a cached HTTP client, is data like any other that this cache cannot follow.
        if read.log != own.log && !read.has_values {
            return;
        }
        own.has_values |= read.has_values;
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
        self.scopes.is_empty() && !self.bounds.has_values
    }

    pub(super) fn scopes(&self) -> impl Iterator<Item = Scope> {
        self.scopes.iter().copied().chain(self.bounds.has_values.then_some(Scope::MADE_FROM_VALUES))
    }

    /// Cuts the result's life down to that of its values.
    pub(super) fn limit(&self, life: Life) -> Result<Life, Reason> {
        self.bounds.obstacle.map_or(Ok(()), Err)?;
        life.ending_by(self.bounds.fresh_until, self.bounds.serve_until).ok_or(Reason::Expired)
    }
}
