//! A fill after its origin has answered: storing the result, and telling the waiters.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;

use super::fill::{Fill, Stop};
use super::flights::{Failed, FlightResult, Shared};
use super::lookup::Variant;
use super::{Kind, Nesting, Purpose, Request, Status};
use crate::backend::{CacheKey, Cacheability, Entry, Lease, Life, Scope, Vary};
use crate::clock::Moment;
use crate::limit::{Priority, Refusal};
use crate::observe::{Event, Outcome, Reason, Served, Timing};
use crate::purge::{Position, Scopes};

/// The least share of its lifetime that a warmed entry gets. Those that come due while the warm-up
/// is still running are all refreshed by the first traffic.
const LEAST_WARMED_LIFE: f64 = 0.02;

/// All that the engine has decided about a result that may be shared.
pub(crate) struct Metadata<K: Kind> {
    /// Of its variant.
    pub(crate) key: CacheKey,
    pub(crate) scopes: Arc<[Scope]>,
    /// Its life in the store, or why it gets none.
    pub(crate) life: Result<Life, Reason>,
    pub(crate) status: Status<K::Failure>,
    vary: Vary,
    /// It reflects every purge up to here.
    since: Position,
    serves_waiters: bool,
    has_read_values: bool,
}

impl<K: Kind> Metadata<K> {
    /// Fails for a result that is of no use to another request, now or later.
    pub(crate) fn check_reusable(&self) -> Result<(), Reason> {
        self.life.as_ref().err().filter(|_| !self.serves_waiters).map_or(Ok(()), |reason| Err(*reason))
    }
}

/// The last phase of a fill. It ends with [`store`](Self::store), [`withhold`](Self::withhold) or [`fail`](Self::fail).
pub(crate) struct Completion<K: Kind> {
    fill: Box<Fill<K>>,
    is_running: bool,
}

impl<K: Kind> Completion<K> {
    pub(super) fn new(fill: Box<Fill<K>>) -> Self {
        Self { fill, is_running: true }
    }

    /// For a result that the caller makes itself, so that no fill is counted.
    pub(super) fn of_no_run(fill: Box<Fill<K>>) -> Self {
        Self { fill, is_running: false }
    }

    pub(crate) fn request(&self) -> &Request<K> {
        &self.fill.request
    }

    /// The expired entry that the result is to replace.
    pub(crate) fn copy(&self) -> Option<&Entry> {
        self.fill.copy.as_deref()
    }

    pub(crate) fn purpose(&self) -> Purpose {
        self.fill.purpose
    }

    /// Whether nobody is to read the result, so that the caller waits only to learn how it ended.
    pub(crate) fn is_background(&self) -> bool {
        self.fill.purpose.priority() == Priority::Background
    }

    pub(crate) fn max_size(&self) -> usize {
        self.fill.max_size
    }

    pub(crate) fn elapsed(&self) -> Duration {
        Moment::now().since(self.fill.fence.began)
    }

    pub(crate) fn nesting(&self) -> Nesting {
        self.fill.inner_nesting()
    }

    /// Ready at the fill's deadline, with the timeout that has passed.
    pub(crate) async fn expired(&self) -> Duration {
        tokio::time::sleep_until(self.fill.deadline).await;
        self.fill.timeout
    }

    /// `Err` keeps the result to its own request. `renews_copy` says that its content is the copy's.
    pub(crate) fn metadata(
        &self,
        cacheability: Cacheability,
        status: Status<K::Failure>,
        renews_copy: bool,
    ) -> Result<Metadata<K>, Reason> {
        let Cacheability { mut vary, mut tags, serves_waiters, lifetime } = cacheability;
        let (fill, request) = (&*self.fill, self.request());
        let jitter = request.lifetime_factor()? * (1.0 - request.config.jitter * rand::random::<f64>());
        let mut since = fill.fence.since;
        if let Some(copy) = self.copy().filter(|_| renews_copy) {
            // The content is as old as the copy, so a purge since the copy was read covers it.
            tags.extend_from_slice_copy(copy.scopes());
            since = request.position_on_arrival;
        }
        // Some origins leave names off the `Vary` of their default result, which must not then answer everyone.
        // But if this same request got one before, the key has stopped varying.
        if vary.is_within(&fill.variant.vary) && self.copy().is_none_or(|copy| copy.vary().is_within(&vary)) {
            vary = fill.variant.vary.clone();
        }
        // Entries that are warmed together must look as if they had been filled at any time in the
        // past. Otherwise they would come due together, and again a lifetime later.
        let head_start =
            if fill.purpose == Purpose::WarmUp { rand::random_range(LEAST_WARMED_LIFE..=1.0) } else { 1.0 };
        let life = match status {
            _ if !request.has_version => Err(Reason::NoVersion),
            _ if !request.config.store.has_tiers() => Err(Reason::NoStoreLayer),
            // A failure must not displace the copy that is served in place of failures.
            Status::Failed(_) if fill.has_stale_if_error() => Err(Reason::Status),
            _ => lifetime.map(|lifetime| Life::begin(&lifetime, jitter, head_start)),
        };
        let scopes = match tags.is_empty() {
            true => Arc::clone(request.scopes()),
            false => Scope::sorted(request.scopes().iter().copied().chain(tags).collect()),
        };
        let key = Variant::of(request, &vary).ok_or(Reason::KeyTooLong)?.key;
        Ok(Metadata { key, scopes, life, status, vary, since, serves_waiters, has_read_values: false })
    }

    pub(crate) fn origin_nesting(&self) -> &Nesting {
        &self.fill.origin_nesting
    }

    /// The scopes of a result that gets no [`Metadata`]: the request's, `tags`, and those of the values that it has read.
    pub(crate) fn scopes_with(&self, mut tags: Scopes) -> Arc<[Scope]> {
        tags.extend_from_slice_copy(self.request().scopes());
        if let Some(dependencies) = self.fill.origin_nesting.dependencies() {
            tags.extend(dependencies.lock().scopes());
        }
        Scope::sorted(tags)
    }

    /// Bounds a result by what the origin has read: cached values, and a database that may lag. A
    /// stream can read more of those after its metadata is known.
    pub(crate) fn apply_inputs(&self, metadata: &mut Metadata<K>, entry: &mut Entry) {
        let dependencies = self.fill.origin_nesting.dependencies().map(Mutex::lock).filter(|read| !read.is_empty());
        let Request { config, purges, .. } = self.request();
        if dependencies.is_none() && config.replica_lag.is_zero() {
            return;
        }
        if let Some(dependencies) = dependencies {
            metadata.scopes = Scope::sorted(metadata.scopes.iter().copied().chain(dependencies.scopes()).collect());
            metadata.life = metadata.life.clone().and_then(|life| dependencies.limit(life));
            metadata.has_read_values = true;
        }
        let lagging_since = self.fill.fence.began - config.replica_lag;
        if !config.replica_lag.is_zero()
            && let Some(purged) = purges.last_purge(&metadata.scopes, lagging_since, config.store.shared().is_some())
        {
            let end = purged + config.replica_lag;
            metadata.life = metadata.life.clone().and_then(|life| life.ending_by(end, end).ok_or(Reason::Purged));
        }
        entry.scopes = Arc::clone(&metadata.scopes);
        entry.life = metadata.life.clone().unwrap_or_else(|_| Life::over());
    }

    /// The origin's work is over, or is no longer the cache's concern, so the permits go back.
    pub(crate) fn end_run(&mut self) {
        if std::mem::take(&mut self.is_running) {
            self.fill.permits.clear();
            self.fill.origin_nesting.end();
            let observer = &self.fill.request.config.observer;
            observer.count(Event::Fill);
            observer.time(Timing::Fill, || self.elapsed());
        }
    }

    /// Gives the waiters a result that is still being made, and says what will become of it if it ends whole.
    pub(crate) fn share_stream(&mut self, metadata: &mut Metadata<K>, mut head: Entry, stream: K::Stream) -> Outcome {
        self.apply_inputs(metadata, &mut head);
        self.fill.note_scopes(head.scopes());
        let unstored = self.obstacle(metadata);
        self.share(metadata, &head, Some(stream), unstored, true);
        self.fill.outcome(Served::Miss, unstored)
    }

    /// Stores a whole result as far as it may be, and gives it to the waiters. `on_stored` is called
    /// as soon as the next request in this process would find it.
    pub(crate) async fn store(
        mut self,
        mut metadata: Metadata<K>,
        mut entry: Entry,
        on_stored: impl FnOnce(),
    ) -> Outcome {
        self.end_run();
        self.apply_inputs(&mut metadata, &mut entry);
        self.fill.note_scopes(entry.scopes());
        if let Some(reason) = self.obstacle(&metadata) {
            on_stored();
            self.share(&metadata, &entry, None, Some(reason), self.copy().is_some());
            return self.keep_nothing(metadata.status.is_definite(), reason).await;
        }
        // Store before the flight ends: a request arriving between the two would start a second fill.
        let Fill { request, fence, variant, .. } = &mut *self.fill;
        let store = &request.config.store;
        let (is_local, vary_record, displaced) = if metadata.vary.is_empty() && variant.vary.is_empty() {
            let is_watched = Arc::ptr_eq(&metadata.scopes, request.scopes());
            (store.put_local(&entry, metadata.since, fence.watch.take_if(|_| is_watched)).await, None, Vec::new())
        } else {
            let (is_local, record, displaced) =
                Box::pin(store.put_variant(&request.key, &metadata.vary, &entry, metadata.since)).await;
            (is_local, record.map(Box::new), displaced)
        };
        on_stored();
        // The values in memory, and the times of purges, are only as current as the purges that have been heard.
        if metadata.has_read_values || !request.config.replica_lag.is_zero() {
            let is_unfenced = |lease: &mut Box<dyn Lease>| !lease.rely_on_purges_heard() && metadata.has_read_values;
            fence.lease.take_if(is_unfenced).into_iter().for_each(|lease| lease.give_up());
        }
        let lease = fence.lease.take();
        self.share(&metadata, &entry, None, None, lease.is_some() || !displaced.is_empty());

        let store = &self.fill.request.config.store;
        let is_accepted = match lease {
            Some(lease) => {
                Box::pin(
                    store.put_shared(lease, [entry].into_iter().chain(vary_record.map(|record| *record)).collect()),
                )
                .await
            }
            None => None,
        };
        for key in &displaced {
            Box::pin(store.remove(key)).await;
        }
        self.conclude(match is_accepted {
            Some(is_accepted) => (!is_accepted).then_some(Reason::Purged),
            None => (!is_local).then_some(Reason::Backend),
        })
    }

    /// Why a result cannot be stored as things stand.
    fn obstacle(&self, metadata: &Metadata<K>) -> Option<Reason> {
        let Request { purges, config, .. } = self.request();
        match metadata.life {
            Err(reason) => Some(reason),
            Ok(_) if !config.enabled.load(Ordering::Relaxed) => Some(Reason::Disabled),
            Ok(_) => {
                purges.purged_between(&metadata.scopes, metadata.since, purges.position()).then_some(Reason::Purged)
            }
        }
    }

    /// `has_more_to_do` keeps the flight open, so that a request which comes meanwhile starts no other fill.
    fn share(
        &mut self,
        metadata: &Metadata<K>,
        entry: &Entry,
        stream: Option<K::Stream>,
        unstored: Option<Reason>,
        has_more_to_do: bool,
    ) {
        let Fill { leader: Some(leader), origin_nesting, .. } = &mut *self.fill else { return };
        if matches!(metadata.status, Status::Success) {
            leader.note_success((!metadata.serves_waiters).then_some(Reason::Expired));
        }
        let shared = || {
            let Metadata { status, vary, since, .. } = metadata;
            let (entry, status, vary) = (entry.clone(), status.clone(), vary.clone());
            FlightResult::Shared(Shared {
                entry,
                stream,
                nesting: origin_nesting.clone(),
                was_found: false,
                status,
                vary,
                since: *since,
                unstored,
            })
        };
        match metadata.serves_waiters {
            true if has_more_to_do => leader.publish(shared),
            true => leader.finish(shared),
            false => leader.finish(|| FlightResult::Unshared),
        }
    }

    /// Keeps a result to its own request. Its origin may run on until [`end_run`](Self::end_run).
    pub(crate) async fn withhold(&mut self, status: Status<K::Failure>, reason: Reason) -> Outcome {
        // A result that was let go for want of memory says nothing against the old copy.
        let supersedes_copy = status.is_definite() && reason != Reason::Shed;
        if let (Some(leader), Status::Success) = (&mut self.fill.leader, &status) {
            leader.note_success(Some(reason));
        }
        match status {
            Status::Denied => self.finish_flight(|| FlightResult::Denied),
            Status::Failed(failure) => self.fail_flight(reason, Some(failure)),
            Status::Success | Status::Absent | Status::Rejected => self.finish_flight(|| FlightResult::Unshared),
        }
        self.keep_nothing(supersedes_copy, reason).await
    }

    /// Leaves the flight and the lease to the next request, because this result says nothing of the one that it will get.
    pub(crate) fn hand_on(&mut self) {
        self.fill.fence.lease = None;
        self.finish_flight(|| FlightResult::Abandoned);
        self.fill.leader = None;
    }

    /// Ends a fill whose origin gave no result. Its waiters fail with it.
    pub(crate) fn fail(mut self, reason: Reason) -> Outcome {
        self.end_run();
        self.give_up_lease(reason);
        self.fail_flight(reason, None);
        self.conclude(Some(reason))
    }

    pub(super) fn stop(mut self, stop: Stop<K>) -> (Outcome, K::Response) {
        let (served, unstored, response) = match stop {
            Stop::Failed(reason) => return (self.fail(reason), K::failed(reason, None)),
            Stop::Collapsed(collapsed) => (Served::Collapsed, collapsed.1, collapsed.0),
            Stop::Found(entry, since) => {
                self.fill.nesting.note_copy(&self.fill.request.purges, &entry);
                let response = K::stored(Entry::clone(&entry));
                let (status, vary) = (K::status(&response), entry.vary());
                let vary = if *entry.key() == self.fill.variant.key { self.fill.variant.vary.clone() } else { vary };
                let shared = Shared {
                    entry: *entry,
                    stream: None,
                    nesting: Nesting::default(),
                    was_found: true,
                    status,
                    vary,
                    since,
                    unstored: None,
                };
                self.finish_flight(|| FlightResult::Shared(shared));
                (Served::Collapsed, None, response)
            }
            // No lease was held in the queue, and another instance may well have room.
            Stop::Refused(refusal) => {
                match refusal {
                    Refusal::Shed => self.fail_flight(Reason::Shed, None),
                    Refusal::Abandoned => self.finish_flight(|| FlightResult::Abandoned),
                }
                (Served::Miss, Some(Reason::Shed), K::failed(Reason::Shed, None))
            }
        };
        (self.fill.outcome(served, unstored), response)
    }

    fn finish_flight(&mut self, result: impl FnOnce() -> FlightResult<K>) {
        if let Some(leader) = &mut self.fill.leader {
            leader.finish(result);
        }
    }

    fn fail_flight(&mut self, reason: Reason, failure: Option<K::Failure>) {
        let (nesting, since) = (self.fill.origin_nesting.clone(), self.fill.fence.since);
        self.finish_flight(|| FlightResult::Failed(Failed { reason, failure, nesting, since }));
    }

    async fn keep_nothing(&mut self, supersedes_copy: bool, reason: Reason) -> Outcome {
        self.give_up_lease(reason);
        if supersedes_copy && !matches!(reason, Reason::Purged | Reason::Disabled) {
            self.remove_copy().await;
        }
        self.conclude(Some(reason))
    }

    fn give_up_lease(&mut self, reason: Reason) {
        match self.fill.fence.lease.take() {
            Some(lease) if reason == Reason::Purged => lease.purged(),
            Some(lease) => lease.give_up(),
            None => {}
        }
    }

    /// For when the origin has said that the old copy is wrong.
    pub(crate) async fn remove_copy(&self) {
        if let Some(copy) = self.copy() {
            Box::pin(self.request().config.store.remove(copy.key())).await;
        }
    }

    fn conclude(&self, unstored: Option<Reason>) -> Outcome {
        let config = &self.request().config;
        if config.store.has_tiers() {
            config.observer.store(|| config.store.usage(), config.store.errors());
        }
        self.fill.outcome(Served::Miss, unstored)
    }
}
