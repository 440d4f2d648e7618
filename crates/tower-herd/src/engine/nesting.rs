//! The fills that the running code is inside of, so that a handler can call a cached route or read a cached value.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use foldhash::HashSet;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::task::futures::TaskLocalFuture;

use super::dependencies::{Dependencies, Dependency};
use crate::backend::{CacheKey, Entry, Life, PurgeLog, Scope};
use crate::limit::{Loan, Permit};

tokio::task_local!(static NESTING: Nesting);

/// It holds what those further out do too, because nesting is shallow and is read more than it is made.
#[derive(Clone, Default)]
pub(crate) struct Nesting {
    fill: Option<Arc<Innermost>>,
    /// From the innermost outward. They are inline, so that a bypass allocates nothing to lend its permit.
    loans: SmallVec<Loan, 1>,
}

/// The innermost fill, which is the one that a value goes into.
struct Innermost {
    /// Its own, and those of the fills further out.
    keys: SmallVec<CacheKey, 1>,
    dependencies: Mutex<Dependencies>,
    /// The fills that are made from its result, and so from all that it reads.
    readers: Mutex<Readers>,
    has_ended: AtomicBool,
}

type Readers = SmallVec<Weak<Innermost>, 1>;

impl Innermost {
    fn add(&self, dependency: Dependency<'_>) {
        let mut due = self.add_to_own(dependency);
        // Two streams can each read the other.
        let mut told = HashSet::default();
        while let Some(reader) = due.pop() {
            if let Some(reader) = reader.upgrade().filter(|reader| told.insert(Arc::as_ptr(reader))) {
                due.extend(reader.add_to_own(dependency));
            }
        }
    }

    fn add_to_own(&self, dependency: Dependency<'_>) -> Readers {
        self.dependencies.lock().add(dependency);
        self.readers.lock().clone()
    }
}

/// A nesting that has been carried to another task. It keeps nothing alive, and lapses with its fill and permits.
#[derive(Clone, Default)]
pub(crate) struct Carried {
    fill: Weak<Innermost>,
    loans: SmallVec<Loan, 1>,
}

impl Carried {
    /// The nesting of the running code, or else this one.
    #[inline]
    pub(crate) fn renewed(&self) -> Self {
        let carry = |nesting: &Nesting| Self {
            fill: nesting.fill.as_ref().map_or_else(|| self.fill.clone(), Arc::downgrade),
            loans: nesting.loans.clone(),
        };
        NESTING.try_with(carry).unwrap_or_else(|_| self.clone())
    }

    /// [`renewed`](Self::renewed), to run in.
    pub(crate) fn resume(&self) -> Nesting {
        Nesting { fill: self.fill(), loans: self.renewed().loans }
    }

    #[inline]
    fn fill(&self) -> Option<Arc<Innermost>> {
        let own = NESTING.try_with(|nesting| nesting.fill.clone()).unwrap_or_default();
        own.or_else(|| self.fill.upgrade().filter(|fill| !fill.has_ended.load(Ordering::Relaxed)))
    }

    /// Tells the fill of [`resume`](Self::resume), if there is one, what it has read.
    #[inline]
    pub(crate) fn note(&self, log: &PurgeLog, scopes: &[Scope], life: impl FnOnce() -> Life) {
        if let Some(fill) = self.fill() {
            fill.add(Dependency::on_value(log, scopes, Some(&life())));
        }
    }
}

impl Nesting {
    #[inline]
    pub(crate) fn current() -> Self {
        NESTING.try_with(Self::clone).unwrap_or_default()
    }

    /// Whether the running code is inside a fill.
    #[inline]
    pub(crate) fn is_in_fill() -> bool {
        NESTING.try_with(Self::has_fill) == Ok(true)
    }

    #[inline]
    pub(super) fn has_fill(&self) -> bool {
        self.fill.is_some()
    }

    /// The nesting of the code that fills `key`, under the purges of `log`.
    pub(super) fn filling(&self, key: &CacheKey, log: &PurgeLog, permits: &[Arc<Permit>]) -> Self {
        let keys = self.keys().iter().chain([key]).cloned().collect();
        let dependencies = Mutex::new(Dependencies::under(log));
        let fill = Innermost { keys, dependencies, readers: Mutex::default(), has_ended: AtomicBool::new(false) };
        Self { fill: Some(Arc::new(fill)), loans: self.loans_with(permits) }
    }

    /// The nesting of code that runs inside this one, with `permits`.
    #[inline]
    pub(crate) fn holding(&self, permits: &[Arc<Permit>]) -> Self {
        Self { fill: self.fill.clone(), loans: self.loans_with(permits) }
    }

    #[inline]
    fn loans_with(&self, permits: &[Arc<Permit>]) -> SmallVec<Loan, 1> {
        match permits {
            [only] if self.loans.is_empty() => SmallVec::inline([Arc::downgrade(only)]),
            _ => permits.iter().rev().map(Arc::downgrade).chain(self.loans.iter().cloned()).collect(),
        }
    }

    pub(crate) fn scope<F: Future>(self, future: F) -> TaskLocalFuture<Self, F> {
        NESTING.scope(self, future)
    }

    /// [`scope`](Self::scope), for code that does not wait.
    #[inline]
    pub(crate) fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        NESTING.sync_scope(self.clone(), work)
    }

    /// The keys that are being filled.
    pub(crate) fn keys(&self) -> &[CacheKey] {
        self.fill.as_ref().map_or(&[], |fill| &fill.keys)
    }

    #[inline]
    pub(crate) fn loans(&self) -> &[Loan] {
        &self.loans
    }

    /// What the innermost fill has read so far. `None` outside any fill.
    pub(super) fn dependencies(&self) -> Option<&Mutex<Dependencies>> {
        Some(&self.fill.as_ref()?.dependencies)
    }

    /// Tells the innermost fill, if there is one, what it has read.
    pub(crate) fn note(&self, dependency: Dependency<'_>) {
        self.fill.iter().for_each(|fill| fill.add(dependency));
    }

    /// [`note`](Self::note), for a stored copy.
    pub(super) fn note_copy(&self, log: &PurgeLog, copy: &Entry) {
        self.note(Dependency::on_entry(log, copy.scopes(), Some(&copy.life)));
    }

    /// The innermost fill's origin has ended, so clones that it has left behind no longer read for it.
    pub(super) fn end(&self) {
        self.fill.iter().for_each(|fill| fill.has_ended.store(true, Ordering::Relaxed));
    }

    /// [`note`](Self::note), for all that the fill of `other` has read and will read.
    pub(crate) fn note_fill(&self, other: &Self) {
        let Some((reader, fill)) = self.fill.as_ref().zip(other.fill.as_ref()) else { return };
        fill.readers.lock().push(Arc::downgrade(reader));
        let read = fill.dependencies.lock().clone();
        read.hand_on(|dependency| reader.add(dependency));
    }
}
