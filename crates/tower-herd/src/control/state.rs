//! What a layer or a herd, its clones and their handles share.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::runtime;

use super::warmed::Warmed;
use crate::audit::Ledger;
use crate::backend::{CacheKey, Store};
use crate::engine::{Config, Kind};
use crate::observe::{Event, Observer, Outcome};

/// The caches of each runtime. A handler's purges reach those that were given no backend.
static CACHES: Mutex<Vec<(runtime::Id, Weak<Control>)>> = Mutex::new(Vec::new());

pub(crate) struct Control {
    pub(super) enabled: Arc<AtomicBool>,
    /// More than one if clones were given different backends. Each says whether it is the default one.
    stores: Mutex<Vec<(Store, bool)>>,
    pub(super) observer: Mutex<Observer>,
    pub(super) ledger: Arc<Ledger>,
    warmed: Warmed,
    /// The runtimes under which it is listed in `CACHES`.
    runtimes: Mutex<SmallVec<runtime::Id, 1>>,
    /// Writes that have lost their client, and have yet to purge.
    unfinished_writes: AtomicUsize,
    /// Set for a worker, until it has looked whether anyone else uses its backend.
    pub(super) expects_other_instances: AtomicBool,
}

impl Control {
    pub(crate) fn new<K: Kind>(config: &Config<K>, is_default_backend: bool) -> Arc<Self> {
        let control = Arc::new(Self {
            enabled: Arc::clone(&config.enabled),
            stores: Mutex::new(vec![(config.store.clone(), is_default_backend)]),
            observer: Mutex::new(config.observer.clone()),
            ledger: Arc::clone(&config.auditor.ledger),
            warmed: Warmed::default(),
            runtimes: Mutex::default(),
            unfinished_writes: AtomicUsize::new(0),
            expects_other_instances: AtomicBool::new(false),
        });
        control.register();
        control
    }

    /// Lists it among the caches of the current runtime. A layer may be built outside any, so fills do this too.
    pub(crate) fn register(self: &Arc<Self>) {
        let Ok(runtime) = runtime::Handle::try_current().map(|runtime| runtime.id()) else { return };
        let mut runtimes = self.runtimes.lock();
        if !runtimes.contains(&runtime) {
            runtimes.push(runtime);
            let mut caches = CACHES.lock();
            caches.retain(|(_, control)| control.strong_count() > 0);
            caches.push((runtime, Arc::downgrade(self)));
        }
    }

    /// The stores of the current runtime's caches, each with whether it is a default one.
    pub(super) fn stores_of_this_runtime() -> Vec<(Store, bool)> {
        let current = runtime::Handle::try_current().ok().map(|runtime| runtime.id());
        let controls: Vec<_> = CACHES
            .lock()
            .iter()
            .filter(|(runtime, _)| Some(*runtime) == current)
            .map(|(_, control)| Weak::clone(control))
            .collect();
        controls.iter().filter_map(Weak::upgrade).flat_map(|control| control.stores.lock().clone()).collect()
    }

    pub(super) fn stores(&self) -> Vec<Store> {
        self.stores.lock().iter().map(|(store, _)| store.clone()).collect()
    }

    pub(crate) fn add_store(&self, store: Store, replaced: Option<&Store>) {
        let mut stores = self.stores.lock();
        stores.retain(|(known, _)| !replaced.is_some_and(|replaced| replaced.log().is(known.log())));
        stores.push((store, false));
    }

    pub(crate) fn report_to(&self, observer: Observer) {
        *self.observer.lock() = observer;
    }

    pub(crate) fn expect_other_instances(&self) {
        self.expects_other_instances.store(true, Ordering::Relaxed);
    }

    /// Notes a key that a warm-up asked for, or checks a live miss against those.
    pub(crate) fn compare_with_warmed(&self, key: &CacheKey, is_warming: bool, outcome: Outcome) {
        if is_warming {
            self.warmed.note(key);
        } else if outcome.found_no_copy() && self.warmed.is_mismatch(key) {
            self.observer.lock().count(Event::WarmMismatch);
        }
    }

    /// Counts a write as unfinished until the result is dropped.
    pub(crate) fn unfinished_write(self: &Arc<Self>) -> UnfinishedWrite {
        self.unfinished_writes.fetch_add(1, Ordering::SeqCst);
        UnfinishedWrite(Arc::clone(self))
    }

    pub(super) fn unfinished_writes(&self) -> usize {
        self.unfinished_writes.load(Ordering::SeqCst)
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        let undelivered: usize = self.stores().iter().map(Store::undelivered_purges).sum();
        if undelivered > 0 {
            tracing::error!(
                layer = self.observer.lock().name(),
                undelivered,
                "the cache has ended with purges that have not reached the shared backend, so other instances \
                 may serve old copies. Await `Handle::flush` before the process ends"
            );
        }
    }
}

// Without the warmed addresses, whose queries may hold secrets.
impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layer")
            .field("name", &self.observer.lock().name())
            .field("enabled", &self.enabled)
            .field("stores", &self.stores())
            .finish()
    }
}

#[derive(Debug)]
pub(crate) struct UnfinishedWrite(Arc<Control>);

impl Drop for UnfinishedWrite {
    fn drop(&mut self) {
        self.0.unfinished_writes.fetch_sub(1, Ordering::SeqCst);
    }
}
