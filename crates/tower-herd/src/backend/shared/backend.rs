//! A shared store as a backend with a fleet.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::follower::Follower;
use super::guard::{Held, LeaseGuard};
use super::lease::{Claimed, SharedLease};
use super::reads::{self, Reads};
use super::{Context, LeaseEnd, LeaseOutcome, ReadReply, SharedStore, outbox};
use crate::backend::{
    Backend, BackendError, BoxFuture, CacheKey, Claim, Entry, Fleet, Lease, PurgeLog, PurgeMode, Scope, SharedPermit,
};

/// A [`Backend`] with a [`Fleet`], on a [`SharedStore`].
///
/// Make one in each process, and clone it. Its background tasks end, and the store is dropped, when
/// the last clone, lease and permit have gone.
pub struct SharedBackend<S>(Arc<Inner<S>>);

struct Inner<S> {
    context: Arc<Context<S>>,
    reads: Reads,
    runtime: Handle,
    /// They hold only the context, so that dropping the backend ends them.
    _tasks: JoinSet<()>,
}

impl<S: SharedStore> SharedBackend<S> {
    /// Starts to follow the store's feed, and to deliver purges to it.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn new(store: S) -> Self {
        let log = PurgeLog::new();
        // From here on, copies in memory stay fresh only while the feed is heard.
        log.confirm();
        let (purges, author) = (Mutex::default(), rand::random());
        let context =
            Arc::new(Context { store, log, purges, checked: Mutex::default(), author, wake_outbox: Notify::new() });
        let mut tasks = JoinSet::new();
        tasks.spawn(Follower::new(Arc::clone(&context)).run());
        tasks.spawn(outbox::deliver(Arc::clone(&context)));
        Self(Arc::new(Inner { context, reads: Reads::new(usize::MAX), runtime: Handle::current(), _tasks: tasks }))
    }

    /// The store that it was made from.
    #[must_use]
    pub fn store(&self) -> &S {
        &self.0.context.store
    }

    /// How many scopes were purged in this process that the store has yet to acknowledge.
    #[must_use]
    pub fn undelivered_purges(&self) -> usize {
        self.context().purges.lock().undelivered_scopes()
    }

    pub(super) fn context(&self) -> &Context<S> {
        &self.0.context
    }

    pub(super) fn reads(&self) -> &Reads {
        &self.0.reads
    }

    /// For work that a drop starts, which may happen outside the runtime.
    pub(super) fn runtime(&self) -> &Handle {
        &self.0.runtime
    }

    /// Reads from the store, and applies the purges that it may not have had.
    pub(super) async fn read(&self, key: &CacheKey) -> Result<Option<Entry>, BackendError> {
        let mut reply = self.store().read(key, self.context().heard()).await?;
        self.screen(&mut reply);
        Ok(reply.entry.map(|(entry, _)| entry))
    }

    /// In place, because an entry is large to move.
    fn screen(&self, ReadReply { entry, head }: &mut ReadReply) {
        let mut purges = self.context().purges.lock();
        purges.note_use();
        if let Some(head) = *head {
            purges.observe(head);
        }
        if entry.as_mut().is_some_and(|(entry, number)| !purges.screen(entry, *number, *head)) {
            *entry = None;
        }
    }

    async fn find_or_lease(&self, key: &CacheKey, replacing: Option<u64>) -> Result<Claim, BackendError> {
        let (store, purges) = (self.store(), &self.context().purges);
        store.started().await;
        store.check_reachable(Some(key)).inspect_err(|_| purges.lock().note_use())?;
        let mut guard = LeaseGuard::new(self, Held::Lease(key.clone()));
        let mut reply = store.take_lease(key, guard.token(), self.context().heard()).await?;
        let (head, guard) = match reply.outcome {
            LeaseOutcome::Won(head) | LeaseOutcome::PassedOn(head) => {
                guard.keep(reply.seen);
                (Some(head), Some(guard))
            }
            LeaseOutcome::Open(head) => {
                guard.forget();
                (Some(head), None)
            }
            LeaseOutcome::Taken => {
                guard.forget();
                (None, None)
            }
        };
        let start = head.map(|head| purges.lock().start(head));

        self.screen(&mut reply.read);
        if let Some((found, _)) =
            reply.read.entry.filter(|(found, _)| found.is_fresh() && Some(found.id()) != replacing)
        {
            if let Some(guard) = guard {
                guard.end_now(LeaseEnd::Release).await;
            }
            return Ok(Claim::Found(found));
        }
        let Some(start) = start else { return Ok(Claim::Taken) };
        let claim = Claimed {
            key: key.clone(),
            seen: reply.seen,
            at: Instant::now(),
            is_first_try: matches!(reply.outcome, LeaseOutcome::Won(_)),
        };
        Ok(Claim::Won(Box::new(SharedLease { backend: self.clone(), start, claim: Some(claim), guard })))
    }
}

impl<S: SharedStore> Backend for SharedBackend<S> {
    fn get<'a>(&'a self, key: &'a CacheKey) -> BoxFuture<'a, Result<Option<Entry>, BackendError>> {
        Box::pin(reads::read(self, key))
    }

    fn put(&self, entry: Entry) -> BoxFuture<'_, Result<(), BackendError>> {
        Box::pin(async move {
            self.store().started().await;
            let lease = self.unleased().ok_or_else(|| BackendError::new("not connected to the shared store"))?;
            lease.store(vec![entry]).await.map(drop)
        })
    }

    fn remove<'a>(&'a self, key: &'a CacheKey) -> BoxFuture<'a, Result<(), BackendError>> {
        Box::pin(async move {
            self.store().started().await;
            self.store().remove(key).await
        })
    }

    fn timeout(&self) -> Duration {
        self.store().timeout()
    }

    fn read_timeout(&self) -> Duration {
        self.store().read_timeout()
    }

    fn fleet(&self) -> Option<&dyn Fleet> {
        Some(self)
    }
}

impl<S: SharedStore> Fleet for SharedBackend<S> {
    fn log(&self) -> PurgeLog {
        self.context().log.clone()
    }

    fn purge(&self, scopes: &[(Scope, PurgeMode)]) -> BoxFuture<'static, Result<(), BackendError>> {
        let first_attempt = self.context().purges.lock().post(scopes);
        self.context().wake_outbox.notify_one();
        // The future may outlive the caller's backend, and needs the task that delivers.
        let backend = self.clone();
        Box::pin(async move {
            tokio::select! {
                biased;
                result = first_attempt => result.map_err(|_| BackendError::new("the backend's runtime has shut down"))?,
                error = backend.store().until_unreachable() => Err(error),
            }
        })
    }

    fn claim<'a>(&'a self, key: &'a CacheKey, replacing: Option<u64>) -> BoxFuture<'a, Result<Claim, BackendError>> {
        Box::pin(self.find_or_lease(key, replacing))
    }

    fn undelivered(&self) -> usize {
        self.undelivered_purges()
    }

    fn lease_end(&self, key: &CacheKey) -> Option<BoxFuture<'static, ()>> {
        self.store().lease_end(key)
    }

    fn is_unused(&self) -> BoxFuture<'_, Result<bool, BackendError>> {
        Box::pin(self.store().is_unused())
    }

    fn unleased(&self) -> Option<Box<dyn Lease>> {
        let start = self.context().purges.lock().start_at_latest()?;
        self.store().check_reachable(None).ok()?;
        Some(Box::new(SharedLease { backend: self.clone(), start, claim: None, guard: None }))
    }

    fn permit<'a>(&'a self, pool: &'a str, share: usize) -> BoxFuture<'a, Result<Option<SharedPermit>, BackendError>> {
        Box::pin(async move {
            self.store().started().await;
            self.store().check_reachable(None)?;
            let mut guard = LeaseGuard::new(self, Held::Permit(pool.to_owned()));
            if !self.store().take_permit(pool, guard.token(), share).await? {
                guard.forget();
                return Ok(None);
            }
            guard.keep(None);
            Ok(Some(Box::new(guard) as SharedPermit))
        })
    }
}

impl<S> Clone for SharedBackend<S> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<S: fmt::Debug> fmt::Debug for SharedBackend<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedBackend").field("store", &self.0.context.store).finish_non_exhaustive()
    }
}
