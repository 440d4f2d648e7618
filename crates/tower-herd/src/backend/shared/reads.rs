//! Concurrent readers of one key share a read that is sent after they arrived.
//!
//! The read under way when a request comes was sent earlier, and could miss a purge. So a flight's
//! waiters do not take its result: they get the next read, which is sent when the flight ends.

use std::borrow::Cow;
use std::sync::Arc;

use super::{BackendError, CacheKey, Entry, SharedBackend, SharedStore};
use crate::single_flight::{Leader, Role, SingleFlight, Waiter};

/// Each waiter makes its own copy, so that a crowd's copies are made on every thread and not on one.
type NextRead = Arc<Result<Option<Entry>, BackendError>>;

/// The reads under way.
pub(super) type Reads = SingleFlight<CacheKey, NextRead>;

pub(super) async fn read<S: SharedStore>(
    backend: &SharedBackend<S>,
    key: &CacheKey,
) -> Result<Option<Entry>, BackendError> {
    backend.store().started().await;
    let next = match Turn::take(Cow::Borrowed(backend), Cow::Borrowed(key)) {
        // Boxed, so that each of a crowd's readers does not carry room for a read that it never makes.
        Ok(_turn) => return Box::pin(backend.read(key)).await,
        Err(next) => next,
    };
    Arc::unwrap_or_clone(next.result().await.ok_or_else(|| BackendError::new("the backend's runtime has shut down"))?)
}

/// One reader's turn at a key. However it ends, a task then reads for those who came meanwhile.
struct Turn<'a, S: SharedStore> {
    backend: Cow<'a, SharedBackend<S>>,
    key: Cow<'a, CacheKey>,
    flight: Option<Leader<CacheKey, NextRead>>,
}

impl<'a, S: SharedStore> Turn<'a, S> {
    /// If another reader has the turn, gives a place in the wait for the next read instead.
    fn take(backend: Cow<'a, SharedBackend<S>>, key: Cow<'a, CacheKey>) -> Result<Self, Waiter<NextRead>> {
        match backend.reads().join(CacheKey::clone(&key), || ()) {
            Role::Waiter(next, ()) => Err(next),
            role => Ok(Self { backend, key, flight: role.leader() }),
        }
    }
}

impl<S: SharedStore> Drop for Turn<'_, S> {
    fn drop(&mut self) {
        let Some(waiters) = self.flight.take().and_then(Leader::postpone) else { return };
        let (backend, key) = (SharedBackend::clone(&self.backend), CacheKey::clone(&self.key));
        // If a newcomer has just taken the turn, the waiters' read goes beside the newcomer's.
        let turn = Turn::take(Cow::Owned(backend.clone()), Cow::Owned(key.clone()));
        self.backend.runtime().spawn(async move {
            waiters.keep(Arc::new(backend.read(&key).await));
            drop(turn);
        });
    }
}
