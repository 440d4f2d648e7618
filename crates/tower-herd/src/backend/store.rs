//! Any backend as the engine uses it: local tiers from near to far, then the shared one, under one purge log.

use std::any::Any;
use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use foldhash::fast::FixedState;
use parking_lot::Mutex;

use super::popularity::Popularity;
use super::tier::{self, Tier, within};
use super::{
    Backend, BackendError, Backlog, CacheKey, Claim, Entry, Fleet, Lease, MemoryBackend, MemoryUsage, PurgeLog,
    PurgeMode, Scope, TieredBackend, Vary, vary,
};
use crate::clock::Moment;
use crate::purge::{Position, Watch};

/// Errors that are closer together than this are one run, whatever succeeds between them: a full
/// server refuses every write and answers every read.
const QUIET_BETWEEN_RUNS: Duration = Duration::from_mins(1);

/// How far a read goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// To the tiers of this process, for a fresh entry.
    Process,
    /// To the shared tier too, for an entry that can be served.
    Fleet,
    /// As far as `Fleet`, but the read leaves no trace.
    Glimpse,
}

#[derive(Clone)]
pub(crate) struct Store {
    /// The first tier, if a hit can be read from it without waiting.
    memory: Option<MemoryBackend>,
    log: PurgeLog,
    local: Arc<[Tier]>,
    /// The backend that has a fleet. It judges purges itself.
    shared: Option<Arc<dyn Backend>>,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    errors: AtomicU64,
    last_error: Mutex<Option<Moment>>,
    /// Lets one fill at a time rewrite a vary record. Chosen by the hash of its key.
    vary_locks: [tokio::sync::Mutex<()>; 32],
    variants: Popularity,
}

impl Store {
    pub(crate) fn new<B: Backend>(backend: B) -> Self {
        if let Some(store) = Self::of_built_in(&backend) {
            return store;
        }
        if let Some(log) = backend.fleet().map(Fleet::log) {
            return Self::of(Vec::new(), Some(Arc::new(backend)), log);
        }
        let log = backend.purge_log().unwrap_or_else(PurgeLog::of_type::<B>);
        Self::of(vec![Tier::plain(Arc::new(backend))], None, log)
    }

    /// Memory lends its entries to a hit, which no future could. So it is looked for by its type.
    fn of_built_in(backend: &dyn Any) -> Option<Self> {
        fn bare_or_in_arc<T: Any>(backend: &dyn Any) -> Option<&T> {
            backend.downcast_ref().or_else(|| backend.downcast_ref().map(Arc::<T>::as_ref))
        }
        if let Some(memory) = bare_or_in_arc::<MemoryBackend>(backend) {
            return Some(Self::of(vec![Tier::Memory(memory.clone())], None, memory.purge_log()?));
        }
        if let Some(TieredBackend(tiers)) = bare_or_in_arc(backend) {
            return Some(Self::of(tiers.local.to_vec(), tiers.shared.clone(), tiers.log.clone()));
        }
        Self::of_built_in(backend.downcast_ref::<Arc<dyn Backend>>()?.as_ref())
    }

    /// A store that keeps nothing, but knows of purges.
    pub(crate) fn without_tiers() -> Self {
        Self::of(Vec::new(), None, PurgeLog::new())
    }

    /// Purges are the back's, because it is the one that other instances may share.
    pub(super) fn stacked(front: &Self, back: &Self) -> Self {
        Self::of([&*front.local, &*back.local].concat(), back.shared.clone(), back.log.clone())
    }

    /// A store for values: `memory` alone, which still hears this one's purges and counts its errors there.
    pub(crate) fn in_memory(&self, memory: MemoryBackend) -> Self {
        Self { local: [Tier::Memory(memory.clone())].into(), memory: Some(memory), shared: None, ..self.clone() }
    }

    #[cfg(feature = "serde")]
    pub(crate) fn with_shared(&self, shared: Arc<dyn Backend>) -> Self {
        Self { shared: Some(shared), ..self.clone() }
    }

    fn of(local: Vec<Tier>, shared: Option<Arc<dyn Backend>>, log: PurgeLog) -> Self {
        let memory = match local.first() {
            Some(Tier::Memory(memory)) => Some(memory.clone()),
            _ => None,
        };
        Self { memory, log, local: local.into(), shared, state: Arc::default() }
    }

    pub(crate) fn has_tiers(&self) -> bool {
        !self.local.is_empty() || self.shared.is_some()
    }

    #[inline]
    pub(crate) fn log(&self) -> &PurgeLog {
        &self.log
    }

    #[inline]
    pub(crate) fn memory(&self) -> Option<&MemoryBackend> {
        self.memory.as_ref()
    }

    /// The usual store. Its calls skip the large futures of the others, which every miss would carry.
    fn only_memory(&self) -> Option<&MemoryBackend> {
        self.memory().filter(|_| self.local.len() == 1 && self.shared.is_none())
    }

    pub(crate) fn shared(&self) -> Option<&Arc<dyn Backend>> {
        self.shared.as_ref()
    }

    /// Counts a request for the variant `key`.
    #[inline]
    pub(crate) fn note_variant(&self, key: &[u8]) {
        self.state.variants.note(key);
    }

    /// Where the bodies that are held for this store's readers are counted.
    pub(crate) fn backlog(&self) -> &Arc<Backlog> {
        self.memory.as_ref().map_or_else(|| Backlog::of_process(), MemoryBackend::backlog)
    }

    pub(crate) fn usage(&self) -> MemoryUsage {
        self.memory.as_ref().map(MemoryBackend::usage).unwrap_or_default()
    }

    /// The same for its clones, which share its count of errors.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.state).addr()
    }

    pub(crate) fn errors(&self) -> u64 {
        self.state.errors.load(Ordering::Relaxed)
    }

    /// The nearest entry that is good enough for `reach`, or else the farthest that is not.
    pub(crate) async fn get(&self, key: &CacheKey, reach: Reach) -> Option<Box<Entry>> {
        match self.only_memory() {
            _ if reach == Reach::Glimpse => Box::pin(self.glimpse(key)).await.map(|(_, entry)| entry),
            Some(memory) => memory.read(key, &self.log).map(Box::new),
            // With one tier there is nothing to choose among, or to copy forward.
            None if reach == Reach::Fleet && self.local.is_empty() => Box::pin(self.get_at(0, key)).await,
            None => Box::pin(self.get_from_tiers(key, reach)).await,
        }
    }

    async fn get_from_tiers(&self, key: &CacheKey, reach: Reach) -> Option<Box<Entry>> {
        let (since, mut expired) = (self.log.position(), None);
        for depth in 0..self.local.len() + usize::from(reach == Reach::Fleet) {
            let Some(entry) = self.get_at(depth, key).await else { continue };
            match reach {
                Reach::Process if entry.is_fresh() => return Some(entry),
                Reach::Fleet if entry.life.is_servable(Moment::now()) => {
                    if depth > 0 {
                        Box::pin(self.put_into(&self.local[..depth], &entry, since, None)).await;
                    }
                    return Some(entry);
                }
                _ => expired = Some(entry),
            }
        }
        expired
    }

    /// The entry that a request would find, and the name of its tier.
    pub(crate) async fn glimpse(&self, key: &CacheKey) -> Option<(&'static str, Box<Entry>)> {
        let mut expired = None;
        for depth in 0..=self.local.len() {
            let (tier, entry) = match self.local.get(depth) {
                Some(Tier::Memory(memory)) => ("memory", memory.glimpse(key, &self.log).map(Box::new)),
                Some(_) => ("local", self.get_at(depth, key).await),
                None => ("shared", self.get_at(depth, key).await),
            };
            match entry {
                Some(entry) if entry.life.is_servable(Moment::now()) => return Some((tier, entry)),
                entry => expired = entry.map(|entry| (tier, entry)).or(expired),
            }
        }
        expired
    }

    /// The shared tier is one deeper than the last local one.
    async fn get_at(&self, depth: usize, key: &CacheKey) -> Option<Box<Entry>> {
        match self.local.get(depth) {
            Some(tier) => self.note_local(tier, tier.get(key, &self.log).await)?,
            None => self.note(tier::read(self.shared.as_deref()?, key).await)?,
        }
    }

    /// The copy in the farthest tier that has one, which is the one that all instances agree on.
    async fn get_farthest(&self, key: &CacheKey) -> Option<Box<Entry>> {
        for depth in (0..=self.local.len()).rev() {
            if let Some(entry) = self.get_at(depth, key).await {
                return Some(entry);
            }
        }
        None
    }

    /// Stores in every local tier, unless a purge after `since` covers the entry. A caller that has
    /// watched the entry's scopes since then hands its `watch` over.
    pub(crate) async fn put_local(&self, entry: &Entry, since: Position, watch: Option<Watch>) -> bool {
        match self.only_memory() {
            Some(memory) => {
                watch.or_else(|| self.log.watch(&entry.scopes, since)).is_some_and(|watch| memory.write(entry, watch))
            }
            None => Box::pin(self.put_into(&self.local, entry, since, watch)).await,
        }
    }

    async fn put_into(&self, tiers: &[Tier], entry: &Entry, since: Position, mut watch: Option<Watch>) -> bool {
        let mut is_kept = false;
        for tier in tiers {
            let Some(watch) = watch.take().or_else(|| self.log.watch(&entry.scopes, since)) else { break };
            is_kept |= self.note_local(tier, tier.put(entry, watch).await) == Some(true);
        }
        is_kept
    }

    /// [`put_local`](Self::put_local) for a variant of `key`, with the vary record that leads to it.
    /// Gives that record too, and the variants that are to be removed.
    pub(crate) async fn put_variant(
        &self,
        key: &CacheKey,
        vary: &Vary,
        entry: &Entry,
        since: Position,
    ) -> (bool, Option<Entry>, Vec<CacheKey>) {
        let locks = &self.state.vary_locks;
        let _lock = locks[FixedState::default().hash_one(key) as usize % locks.len()].lock().await;
        let old = self.get_farthest(key).await;
        let is_kept = self.put_local(entry, since, None).await;
        if vary.is_empty() {
            return (is_kept, None, old.as_deref().map(vary::variants).unwrap_or_default());
        }
        let (record, displaced) = vary::record_with(key, vary, entry, old.as_deref(), &self.state.variants);
        self.put_local(&record, since, None).await;
        (is_kept, Some(record), displaced)
    }

    /// Stores in the shared tier. `None` if it could not be reached. If it refuses the entries,
    /// they are out of date, and the local copies go too.
    pub(crate) async fn put_shared(&self, lease: Box<dyn Lease>, entries: Vec<Entry>) -> Option<bool> {
        let key = entries.first()?.key.clone();
        let timeout = tier::put_timeout(self.shared.as_deref()?, entries.iter().map(Entry::size).sum());
        let is_accepted = self.note(within(timeout, lease.store(entries)).await)?;
        if !is_accepted {
            self.remove_local(&key).await;
        }
        Some(is_accepted)
    }

    /// Moves the end of a fresh entry's freshness, in the tiers that cannot do that in place.
    pub(crate) async fn renew(&self, key: &CacheKey, id: u64, fresh_until: Moment) {
        let (since, lease) = (self.log.position(), self.unleased());
        let Some(mut entry) = self.get_farthest(key).await.filter(|entry| entry.id == id && entry.is_fresh()) else {
            return;
        };
        entry.life.fresh_until = fresh_until;
        self.put_local(&entry, since, None).await;
        if let Some(lease) = lease {
            self.put_shared(lease, vec![*entry]).await;
        }
    }

    /// From far to near, or a reader could copy the entry forward again.
    pub(crate) async fn remove(&self, key: &CacheKey) {
        if let Some(shared) = &self.shared {
            self.note(within(shared.timeout(), shared.remove(key)).await);
        }
        self.remove_local(key).await;
    }

    async fn remove_local(&self, key: &CacheKey) {
        for tier in self.local.iter().rev() {
            self.note_local(tier, tier.remove(key).await);
        }
    }

    /// `None` when there is no fleet, or it cannot be reached.
    pub(crate) async fn claim(&self, key: &CacheKey, replacing: Option<u64>) -> Option<Claim> {
        let (backend, since) = (self.shared()?, self.log.position());
        let claim = self.note(within(backend.read_timeout(), backend.fleet()?.claim(key, replacing)).await)?;
        if let Claim::Found(entry) = &claim {
            self.put_local(entry, since, None).await;
        }
        Some(claim)
    }

    pub(crate) fn undelivered_purges(&self) -> usize {
        self.shared().and_then(Backend::fleet).map_or(0, Fleet::undelivered)
    }

    pub(crate) fn unleased(&self) -> Option<Box<dyn Lease>> {
        self.shared()?.fleet()?.unleased()
    }

    /// The purges hold in this process when the call returns. The future reports on the fleet.
    pub(crate) fn purge(
        &self,
        scopes: &[(Scope, PurgeMode)],
    ) -> impl Future<Output = Result<(), BackendError>> + Send + use<> {
        // The fleet first: once the log has moved, no read may bring a purged entry back into memory.
        let delivery =
            self.shared().and_then(|shared| Some((self.clone(), shared.timeout(), shared.fleet()?.purge(scopes))));
        for (scope, mode) in scopes {
            self.log.apply(*scope, *mode);
        }
        async move {
            let Some((store, timeout, delivery)) = delivery else { return Ok(()) };
            let delivered = within(timeout, delivery).await;
            store.note(delivered.clone());
            delivered
        }
    }

    fn note_local<T>(&self, tier: &Tier, result: Result<T, BackendError>) -> Option<T> {
        // Memory answering says nothing of the health of the tier behind it.
        if matches!(tier, Tier::Memory(_)) { result.ok() } else { self.note(result) }
    }

    /// Counts an error, and logs the first of each run of them.
    fn note<T>(&self, result: Result<T, BackendError>) -> Option<T> {
        let state = &self.state;
        if let Err(error) = &result {
            state.errors.fetch_add(1, Ordering::Relaxed);
            let now = Moment::now();
            let last = state.last_error.lock().replace(now);
            if last.is_none_or(|last| now.since(last) > QUIET_BETWEEN_RUNS) {
                tracing::warn!(%error, "the cache backend failed; requests go on without it");
            }
        }
        result.ok()
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("memory", &self.memory)
            .field("is_shared", &self.shared.is_some())
            .finish_non_exhaustive()
    }
}
