//! The eviction order. moka keeps it, over hashes and weights, and hears of few reads.
//!
//! Telling moka of a read costs more than the rest of a hit. But a read matters only as eviction
//! draws near, so time is counted here in bytes written: a slot reports its first reads of each
//! generation, and a sample of the others once memory is half full.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use foldhash::fast::FixedState;
use moka::notification::RemovalCause;
use moka::policy::EvictionPolicy;
use parking_lot::Mutex;

use super::recent_puts::RecentPuts;
use super::slot::Slot;
use super::{Eviction, Table};

const GENERATIONS_PER_BUDGET: u64 = 32;
const SAMPLE_ONE_IN: u8 = 64;
/// `Slot::told` holds the generation above these bits, and the reads told in it below.
const COUNT_BITS: u32 = 2;
/// moka's clock ignores tokio's paused time, so it only reclaims what is long dead.
const EXPIRY_GRACE: Duration = Duration::from_mins(1);

#[derive(Clone, Copy)]
struct Charge {
    serial: u32,
    weight: u32,
    keep_for_seconds: u32,
}

struct WhenUseless;

impl moka::Expiry<u64, Charge> for WhenUseless {
    fn expire_after_create(&self, _: &u64, charge: &Charge, _: Instant) -> Option<Duration> {
        Some(Duration::from_secs(charge.keep_for_seconds.into()) + EXPIRY_GRACE)
    }

    fn expire_after_update(&self, hash: &u64, charge: &Charge, now: Instant, _: Option<Duration>) -> Option<Duration> {
        self.expire_after_create(hash, charge, now)
    }
}

pub(super) struct Order {
    pub(super) budget: u64,
    charges: moka::sync::Cache<u64, Charge, FixedState>,
    table: Arc<Table>,
    written: AtomicU64,
    generation: AtomicU32,
    half_full: AtomicBool,
    reads_told_per_generation: u32,
    /// Only under LFU.
    recent_puts: Option<Mutex<RecentPuts>>,
}

impl Order {
    pub(super) fn new(budget: u64, eviction: Eviction, table: Arc<Table>) -> Self {
        let (policy, reads_told_per_generation) = match eviction {
            Eviction::Lru => (EvictionPolicy::lru(), 1),
            Eviction::Lfu => (EvictionPolicy::tiny_lfu(), 3),
        };
        let evicted_from = Arc::clone(&table);
        let charges = moka::sync::Cache::builder()
            .max_capacity(capacity(budget))
            .weigher(|_, charge: &Charge| charge.weight)
            .eviction_policy(policy)
            .expire_after(WhenUseless)
            .eviction_listener(move |hash: Arc<u64>, charge: Charge, cause: RemovalCause| {
                let removed = cause.was_evicted() && evicted_from.remove_if(*hash, |slot| slot.serial == charge.serial);
                if removed && cause == RemovalCause::Size {
                    evicted_from.evictions.fetch_add(1, Ordering::Relaxed);
                }
            })
            .build_with_hasher(FixedState::default());
        Self {
            budget,
            charges,
            table,
            written: AtomicU64::new(0),
            generation: AtomicU32::new(0),
            half_full: AtomicBool::new(false),
            reads_told_per_generation,
            recent_puts: (eviction == Eviction::Lfu).then(|| Mutex::new(RecentPuts::for_budget(budget))),
        }
    }

    pub(super) fn has_room_for(&self, weight: u32) -> bool {
        weight < u32::MAX && u64::from(weight) <= capacity(self.budget)
    }

    #[inline]
    pub(super) fn note_read(&self, hash: u64, slot: &Slot, is_sampled: bool) {
        let generation = self.generation.load(Ordering::Relaxed);
        let told = slot.told.load(Ordering::Relaxed).max(generation);
        if told - generation < self.reads_told_per_generation {
            slot.told.store(told + 1, Ordering::Relaxed);
            self.tell(hash);
        } else if is_sampled && self.half_full.load(Ordering::Relaxed) {
            self.tell(hash);
        }
    }

    #[cold]
    fn tell(&self, hash: u64) {
        self.charges.get(&hash);
    }

    /// Callers take turns.
    pub(super) fn insert(&self, hash: u64, serial: u32, weight: u32, keep_for: Duration) {
        let charge = Charge { serial, weight, keep_for_seconds: keep_for.as_secs().try_into().unwrap_or(u32::MAX) };
        let is_full = self.table.bytes.load(Ordering::Relaxed) > capacity(self.budget);
        if let Some(recent_puts) = &self.recent_puts {
            self.tell(hash);
            if is_full && recent_puts.lock().is_insistent(hash, serial, self.table.slots.len()) {
                // moka admits anything weightless, and never refuses an update.
                self.charges.insert(hash, Charge { weight: 0, ..charge });
                self.charges.run_pending_tasks();
            }
        }
        self.charges.insert(hash, charge);

        // Left to itself, moka lets hundreds of writes pile up, however large they are.
        let bytes = self.table.bytes.load(Ordering::Relaxed);
        if bytes > self.budget {
            self.charges.run_pending_tasks();
        }
        self.half_full.store(bytes > self.budget / 2, Ordering::Relaxed);
        let written = self.written.fetch_add(weight.into(), Ordering::Relaxed);
        let generation = (written + u64::from(weight)) / (self.budget / GENERATIONS_PER_BUDGET).max(1);
        self.generation.store((generation as u32) << COUNT_BITS, Ordering::Relaxed);
    }

    pub(super) fn remove(&self, hash: u64) {
        self.charges.invalidate(&hash);
    }
}

/// A little under the budget, so that evictions are made in batches.
fn capacity(budget: u64) -> u64 {
    budget - budget / 128
}

#[inline]
pub(super) fn is_sampled() -> bool {
    thread_local!(static READS: Cell<u8> = const { Cell::new(0) });
    READS.replace(READS.get().wrapping_add(1)).is_multiple_of(SAMPLE_ONE_IN)
}
