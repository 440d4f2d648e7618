//! A process's slots for handlers, and the lines for them.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use foldhash::fast::RandomState;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::line::{Line, Place};
use super::pace::Pace;

/// The share of its remaining time in which a waiter must expect to be served. The rest allows for a
/// slower pace, which would otherwise shed it at the very end.
const MARGIN: f64 = 0.85;

/// Which line a request stands in. Bypasses share the slots evenly with all the others, which are
/// served in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    Bypass,
    /// Fills that a client waits for, and refreshes of pages that are being read.
    Fill,
    /// Refreshes of pages that were read once.
    Refresh,
    WarmUp,
}

impl Lane {
    const ALL: [Self; 4] = [Self::Bypass, Self::Fill, Self::Refresh, Self::WarmUp];

    /// What one of its slots adds to `Queue::taken`.
    fn unit(self) -> u64 {
        if self == Self::Bypass { 1 << COUNT_BITS } else { 1 }
    }
}

/// Where a request stands in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Class {
    pub(super) lane: Lane,
    pub(super) tenant: u64,
    /// Higher goes first.
    pub(super) rank: u8,
}

const COUNT_BITS: u32 = 31;
const HAS_WAITERS: u64 = 1 << 63;

/// The slots that fills have, and those that bypasses have.
fn counts(taken: u64) -> (usize, usize) {
    let count = |bits: u64| (bits % (1 << COUNT_BITS)) as usize;
    (count(taken), count(taken >> COUNT_BITS))
}

pub(super) struct Queue {
    limit: usize,
    /// Both [`counts`] and [`HAS_WAITERS`], so that a slot is taken and given back without the lock
    /// while nobody waits. The flag changes only under the lock.
    taken: AtomicU64,
    hasher: RandomState,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    lines: [Line<oneshot::Sender<()>>; Lane::ALL.len()],
    /// For each lane and rank that has waiters.
    paces: BTreeMap<(Lane, u8), Pace>,
    was_last_a_bypass: bool,
}

impl Queue {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, taken: AtomicU64::new(0), hasher: RandomState::default(), state: Mutex::default() })
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    pub(super) fn tenant_of(&self, identity: Option<&[u8]>) -> u64 {
        self.hasher.hash_one(identity)
    }

    pub(super) fn in_use(&self) -> usize {
        let (fills, bypasses) = counts(self.taken.load(Ordering::Acquire));
        fills + bypasses
    }

    pub(super) fn bypasses(&self) -> usize {
        counts(self.taken.load(Ordering::Acquire)).1
    }

    pub(super) fn waiting_in(&self, lane: Lane) -> usize {
        self.state.lock().lines[lane as usize].len()
    }

    pub(super) fn waiting(&self) -> usize {
        self.state.lock().lines.iter().map(Line::len).sum()
    }

    /// A slot is free only when nobody waits, because one that is given back passes straight on.
    fn has_room(&self, taken: u64) -> bool {
        let (fills, bypasses) = counts(taken);
        taken & HAS_WAITERS == 0 && fills + bypasses < self.limit
    }

    #[inline]
    pub(super) fn try_take(self: &Arc<Self>, lane: Lane) -> Option<Slot> {
        let take = |taken: u64| self.has_room(taken).then(|| taken + lane.unit());
        self.taken.try_update(Ordering::AcqRel, Ordering::Acquire, take).ok()?;
        Some(Slot { queue: Arc::clone(self), lane })
    }

    /// Waits for a slot. `None` if its line is full, its place went to another, or it cannot meet `deadline`.
    pub(super) async fn take(
        self: &Arc<Self>,
        class: Class,
        max_waiting: usize,
        deadline: Option<Deadline>,
    ) -> Option<Slot> {
        let mut waiter = {
            let mut state = self.state.lock();
            let take_or_wait =
                |taken: u64| Some(if self.has_room(taken) { taken + class.lane.unit() } else { taken | HAS_WAITERS });
            let before = self.taken.try_update(Ordering::AcqRel, Ordering::Acquire, take_or_wait);
            if before.is_ok_and(|taken| self.has_room(taken)) {
                return Some(Slot { queue: Arc::clone(self), lane: class.lane });
            }
            let (place, called) = state.enter(class, max_waiting)?;
            let mut waiter = Waiter { queue: self, lane: class.lane, place, called, served_by: usize::MAX };
            waiter.turns_left(&state);
            waiter
        };
        let called = loop {
            let Some(deadline) = deadline else { break (&mut waiter.called).await };
            match tokio::time::timeout(deadline.review_interval(), &mut waiter.called).await {
                Ok(called) => break called,
                Err(_) if waiter.will_miss(deadline) => return None,
                Err(_) => {}
            }
        };
        called.ok().map(|()| Slot { queue: Arc::clone(self), lane: class.lane })
    }

    #[inline]
    fn give_back(&self, lane: Lane) {
        let free = |taken: u64| (taken & HAS_WAITERS == 0).then(|| taken - lane.unit());
        if self.taken.try_update(Ordering::AcqRel, Ordering::Acquire, free).is_err() {
            self.pass_on(&mut self.state.lock(), lane);
        }
    }

    /// Gives a slot that `lane` had to the next waiter.
    fn pass_on(&self, state: &mut State, lane: Lane) {
        // While anyone waits the flag is set, so nobody else can take the slot in between.
        let taken = self.taken.fetch_sub(lane.unit(), Ordering::AcqRel) - lane.unit();
        while let Some((next, call)) = state.next(counts(taken)) {
            if call.send(()).is_ok() {
                self.taken.fetch_add(next.unit(), Ordering::AcqRel);
                return;
            }
        }
        self.taken.fetch_and(!HAS_WAITERS, Ordering::AcqRel);
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("in_use", &self.in_use()).field("waiting", &self.waiting()).finish()
    }
}

impl State {
    fn enter(&mut self, class: Class, max_waiting: usize) -> Option<(Place, oneshot::Receiver<()>)> {
        let Class { lane, tenant, rank } = class;
        let line = &self.lines[lane as usize];
        if line.len() >= max_waiting {
            self.leave(lane, line.displaced_by(tenant, rank)?);
        }
        let (call, called) = oneshot::channel();
        self.paces.entry((lane, rank)).or_insert_with(Pace::new).waiting += 1;
        Some((self.lines[lane as usize].push(tenant, rank, call), called))
    }

    fn leave(&mut self, lane: Lane, place: Place) -> Option<oneshot::Sender<()>> {
        let call = self.lines[lane as usize].remove(place)?;
        let pace = self.paces.get_mut(&(lane, place.rank()))?;
        pace.waiting -= 1;
        if pace.waiting == 0 {
            self.paces.remove(&(lane, place.rank()));
        }
        Some(call)
    }

    /// The side that has fewer slots goes first. By turns alone, slow bypasses would soon have them all.
    fn next(&mut self, (fills, bypasses): (usize, usize)) -> Option<(Lane, oneshot::Sender<()>)> {
        let mut lanes = Lane::ALL;
        if fills < bypasses || (fills == bypasses && self.was_last_a_bypass) {
            lanes.rotate_left(1);
        }
        let lane = lanes.into_iter().find(|lane| !self.lines[*lane as usize].is_empty())?;
        self.was_last_a_bypass = lane == Lane::Bypass;
        let place = self.lines[lane as usize].advance()?;
        self.paces.get_mut(&(lane, place.rank()))?.note_served();
        Some((lane, self.leave(lane, place)?))
    }
}

/// The end of a request's wait.
#[derive(Clone, Copy, Debug)]
pub(super) struct Deadline {
    pub(super) at: Instant,
    /// The length of the whole wait.
    pub(super) timeout: Duration,
}

impl Deadline {
    /// No request is shed before its first review, so a popular page has time to gather its waiters.
    fn review_interval(self) -> Duration {
        (self.timeout / 10).max(Duration::from_millis(1))
    }
}

struct Waiter<'a> {
    queue: &'a Queue,
    lane: Lane,
    place: Place,
    called: oneshot::Receiver<()>,
    /// It expects a slot by the time that its pace has served this many.
    served_by: usize,
}

impl Waiter<'_> {
    /// A bound on how many of its rank are served before it, itself among them. Its exact position
    /// would take a walk along the line.
    fn turns_left(&mut self, state: &State) -> usize {
        let Some(pace) = state.paces.get(&(self.lane, self.place.rank())) else { return 0 };
        let turns = pace.waiting.min(state.lines[self.lane as usize].turns_to_serve(self.place));
        self.served_by = self.served_by.min(pace.served + turns);
        self.served_by.saturating_sub(pace.served)
    }

    fn will_miss(&mut self, deadline: Deadline) -> bool {
        let mut state = self.queue.state.lock();
        let (turns, permits) = (self.turns_left(&state), self.queue.limit);
        let left = (deadline.at - Instant::now()).mul_f64(MARGIN);
        let pace = state.paces.get_mut(&(self.lane, self.place.rank()));
        let forecast = pace.and_then(|pace| pace.forecast(left, permits, deadline.timeout));
        // The first in line get the next slots, which can come at any moment.
        self.called.is_empty() && turns > permits && forecast.is_some_and(|served| served < turns as f64)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if self.called.is_terminated() {
            return;
        }
        // Calls are made under this lock, so a slot cannot arrive between the look and the leaving.
        let mut state = self.queue.state.lock();
        match self.called.try_recv() {
            Ok(()) => self.queue.pass_on(&mut state, self.lane),
            Err(_) => drop(state.leave(self.lane, self.place)),
        }
    }
}

#[derive(Debug)]
pub(super) struct Slot {
    queue: Arc<Queue>,
    lane: Lane,
}

impl Slot {
    pub(super) fn is_of(&self, queue: &Arc<Queue>) -> bool {
        Arc::ptr_eq(&self.queue, queue)
    }
}

impl Drop for Slot {
    #[inline]
    fn drop(&mut self) {
        self.queue.give_back(self.lane);
    }
}
