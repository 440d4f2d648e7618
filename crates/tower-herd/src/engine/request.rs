//! A request as the engine sees it, and the config that it is served under.

use std::fmt;
use std::future::poll_fn;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::refresh::Refreshes;
use super::{Coalescer, Kind, Nesting};
use crate::audit::Auditor;
use crate::backend::{CacheKey, Label, PurgeLog, Scope, Store};
use crate::limit::{Limiter, Priority, Waiters};
use crate::observe::{Observer, Reason};
use crate::purge::Position;
use crate::task;

/// The settings of one cache.
pub(crate) struct Config<K: Kind> {
    pub(crate) store: Store,
    pub(crate) enabled: Arc<AtomicBool>,
    pub(crate) observer: Observer,
    pub(crate) auditor: Auditor,
    pub(crate) fill_timeout: Duration,
    pub(crate) max_size: usize,
    /// How long after a purge the origin may still give what was purged.
    pub(crate) replica_lag: Duration,
    pub(crate) rules: K::Rules,
    /// A cache that lacks one of these three can be given it by a layer further in, as a [`Step`].
    pub(crate) coalescer: Option<Coalescer<K>>,
    pub(crate) jitter: f64,
    pub(crate) limiter: Option<Arc<Limiter>>,
    pub(crate) refreshes: Arc<Refreshes<K>>,
}

impl<K: Kind> Config<K> {
    pub(crate) const DEFAULT_MAX_SIZE: usize = 8 << 20;
    pub(crate) const DEFAULT_FILL_TIMEOUT: Duration = Duration::from_mins(1);

    pub(crate) fn new(store: Store, rules: K::Rules) -> Self {
        Self {
            store,
            enabled: Arc::new(AtomicBool::new(true)),
            observer: Observer::default(),
            auditor: Auditor::default(),
            fill_timeout: Self::DEFAULT_FILL_TIMEOUT,
            max_size: Self::DEFAULT_MAX_SIZE,
            replica_lag: Duration::ZERO,
            rules,
            coalescer: None,
            jitter: 0.0,
            limiter: None,
            refreshes: Arc::default(),
        }
    }

    /// In a dry run: these settings, with a store that nobody is answered from.
    pub(crate) fn for_dry_run(&self) -> Option<Arc<Self>> {
        let digests = self.auditor.digests(self.store.memory())?;
        Some(Arc::new(Self { store: self.store.in_memory(digests.clone()), ..self.clone() }))
    }
}

impl<K: Kind> Clone for Config<K> {
    fn clone(&self) -> Self {
        Self {
            store: self.store.clone(),
            enabled: Arc::clone(&self.enabled),
            observer: self.observer.clone(),
            auditor: self.auditor.clone(),
            rules: self.rules.clone(),
            coalescer: self.coalescer.clone(),
            limiter: self.limiter.clone(),
            refreshes: Arc::clone(&self.refreshes),
            ..*self
        }
    }
}

impl<K: Kind> fmt::Debug for Config<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("name", &self.observer.name())
            .field("store", &self.store)
            .field("fill_timeout", &self.fill_timeout)
            .field("limiter", &self.limiter)
            .finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A client is waiting.
    Client,
    /// A client is waiting, and may not be given a stored copy.
    Reload,
    /// A stale copy is being replaced.
    Refresh,
    WarmUp,
    /// A fresh copy is being compared with a new result, which nobody is given.
    Verify,
}

impl Purpose {
    pub(super) fn priority(self) -> Priority {
        match self {
            Self::Client | Self::Reload => Priority::Foreground,
            Self::Refresh | Self::WarmUp | Self::Verify => Priority::Background,
        }
    }
}

/// What a layer inside a cache asks of the fill that passes it.
pub(crate) enum Step<K: Kind> {
    /// Wait for another request's fill, or lead a flight.
    Coalesce(Coalescer<K>),
    /// Wait for a permit.
    Limit(Arc<Limiter>),
}

/// A fill's word that it has taken a [`Step`], and that the request may go further in.
pub(crate) struct Go {
    /// With any permit that the step took.
    pub(crate) nesting: Nesting,
    pub(crate) hit_for_miss: Option<Reason>,
}

/// The part of a request that its fill shares with its waiters, and with the layers further in.
pub(crate) struct Request<K: Kind> {
    pub(crate) config: Arc<Config<K>>,
    pub(crate) kind: K,
    pub(crate) key: CacheKey,
    /// Another key whose copy can answer it too.
    pub(crate) also_answered_by: Option<CacheKey>,
    /// False if the data version could not be read. The store is then left alone.
    pub(super) has_version: bool,
    /// The key as a nested call would write it, by which that call learns that it is recursive.
    pub(super) plain_key: CacheKey,
    pub(super) nesting: Nesting,
    pub(super) arrived: Instant,
    /// The purges that fence it: the store's, unless it has no tiers and another is further out.
    pub(crate) purges: PurgeLog,
    pub(super) position_on_arrival: Position,
    /// Those who wait for its fill, its own caller among them.
    pub(super) waiters: Waiters,
    scopes: OnceLock<Arc<[Scope]>>,
    inbox: Mutex<Inbox<K>>,
}

/// What the layers further in have told the fill.
struct Inbox<K: Kind> {
    /// `None` once the fill takes no more.
    steps: Option<Vec<(Step<K>, oneshot::Sender<Go>)>>,
    fill: Option<Waker>,
    /// The factor on the result's lifetime, or why it must stay with its own request.
    lifetime_factor: Result<f64, Reason>,
}

impl<K: Kind> Request<K> {
    /// A request that arrives now. It fails if no fill can run, or its caller is filling this very key.
    #[inline]
    pub(crate) fn new(
        config: Arc<Config<K>>,
        kind: K,
        key: CacheKey,
        purges: PurgeLog,
        nesting: Nesting,
    ) -> Result<Self, Reason> {
        task::check_runtime()?;
        if nesting.keys().contains(&key) {
            return Err(Reason::Recursive);
        }
        Ok(Self {
            config,
            kind,
            plain_key: key.clone(),
            key,
            also_answered_by: None,
            has_version: true,
            nesting,
            arrived: Instant::now(),
            position_on_arrival: purges.position(),
            purges,
            waiters: Waiters::default(),
            scopes: OnceLock::new(),
            inbox: Mutex::new(Inbox { steps: Some(Vec::new()), fill: None, lifetime_factor: Ok(1.0) }),
        })
    }

    /// Adds the data version to the key. `None` says that it could not be read.
    pub(crate) fn set_version(&mut self, version: Option<Bytes>) {
        self.has_version = version.is_some();
        self.key =
            self.key.with_part(Label::Version, &version.map_or_else(Vec::new, |version| [b"=", &version[..]].concat()));
    }

    /// The scopes that the request alone decides.
    pub(super) fn scopes(&self) -> &Arc<[Scope]> {
        self.scopes.get_or_init(|| {
            let mut scopes = self.key.scopes();
            scopes.extend(self.kind.scopes(&self.key));
            Scope::sorted(scopes)
        })
    }

    /// Asks the fill to take `step`. `None` if it is past that.
    ///
    /// If the step ends the fill instead, as another request's result does, the fill drops its call
    /// to the origin, and with it whoever awaits the answer.
    pub(crate) fn ask(&self, step: Step<K>) -> Option<oneshot::Receiver<Go>> {
        let (go, answer) = oneshot::channel();
        let mut inbox = self.inbox.lock();
        inbox.steps.as_mut()?.push((step, go));
        inbox.fill.take().into_iter().for_each(Waker::wake);
        Some(answer)
    }

    pub(super) async fn next_step(&self) -> (Step<K>, oneshot::Sender<Go>) {
        poll_fn(|cx| {
            let mut inbox = self.inbox.lock();
            let step = inbox.steps.as_mut().and_then(Vec::pop);
            inbox.fill = step.is_none().then(|| cx.waker().clone());
            step.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub(super) fn take_no_more_steps(&self) {
        let mut inbox = self.inbox.lock();
        (inbox.steps, inbox.fill) = (None, None);
    }

    pub(crate) fn shorten_lifetime(&self, factor: f64) {
        self.inbox.lock().lifetime_factor.iter_mut().for_each(|product| *product *= factor);
    }

    pub(crate) fn forbid_sharing(&self, reason: Reason) {
        self.inbox.lock().lifetime_factor = Err(reason);
    }

    pub(super) fn lifetime_factor(&self) -> Result<f64, Reason> {
        self.inbox.lock().lifetime_factor
    }
}
