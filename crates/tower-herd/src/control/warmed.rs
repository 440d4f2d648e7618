//! Noticing that a warm-up filled other keys than live traffic asks for.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use crate::backend::{CacheKey, Label};
use crate::clock::Moment;
use crate::observe::Once;

const MAX_SAMPLE: usize = 8192;
const WATCHED_FOR: Duration = Duration::from_mins(10);

/// The first keys that were warmed.
#[derive(Debug, Default)]
pub(super) struct Warmed {
    is_watching: AtomicBool,
    sample: Mutex<Option<Sample>>,
    logged: Once,
}

#[derive(Debug)]
struct Sample {
    /// By path and query.
    keys: HashMap<Vec<u8>, HashSet<CacheKey>>,
    size: usize,
    until: Moment,
}

fn address(key: &CacheKey) -> Vec<u8> {
    [Label::Path, Label::Query, Label::Content].map(|label| key.part(label).unwrap_or_default()).join(&b'?')
}

impl Warmed {
    pub(super) fn note(&self, key: &CacheKey) {
        let until = Moment::now() + WATCHED_FOR;
        let mut sample = self.sample.lock();
        let sample = sample.get_or_insert_with(|| Sample { keys: HashMap::default(), size: 0, until });
        sample.until = until;
        if sample.size < MAX_SAMPLE {
            sample.size += usize::from(sample.keys.entry(address(key)).or_default().insert(key.clone()));
        } else if sample.keys.get(&address(key)).is_some_and(|keys| !keys.contains(key)) {
            // An address with a warmed key that is not on record would raise false alarms.
            sample.keys.remove(&address(key));
        }
        self.is_watching.store(true, Ordering::Relaxed);
    }

    /// Whether `live`'s path and query were warmed, but only under other keys.
    pub(super) fn is_mismatch(&self, live: &CacheKey) -> bool {
        if !self.is_watching.load(Ordering::Relaxed) {
            return false;
        }
        let mut sample = self.sample.lock();
        if sample.take_if(|sample| sample.until <= Moment::now()).is_some() {
            self.is_watching.store(false, Ordering::Relaxed);
        }
        let keys = sample.as_ref().and_then(|sample| sample.keys.get(&address(live)));
        let Some(warmed) = keys.filter(|keys| !keys.contains(live)).and_then(|keys| keys.iter().next()) else {
            return false;
        };
        if self.logged.is_first() {
            tracing::warn!(
                %warmed,
                %live,
                "live traffic asks for another key than the warm-up filled. Give the warm-up the same host, \
                 forwarded headers and tenant, with `.host(..)`, `.header(..)` and `.extension(..)`"
            );
        }
        true
    }
}
