//! The fills under way that others can wait for, and what their leaders tell the waiters.

use std::collections::hash_map;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::lookup::Variant;
use super::{Kind, Nesting, Request, Status};
use crate::backend::{CacheKey, Entry, Vary};
use crate::clock::Moment;
use crate::expiring::Expiring;
use crate::observe::{Level, Raised, Reason};
use crate::purge::Position;
use crate::single_flight::{self, Role, SingleFlight, Waiter};

const MAX_FLIGHTS: usize = 1 << 17;
const MAX_WAITERS_PER_FLIGHT: usize = 1 << 17;
const HIT_FOR_MISS_LIFETIME: Duration = Duration::from_secs(30);

/// A table of flights, with any limits of its own in place of the cache's.
pub(crate) struct Coalescer<K: Kind> {
    pub(super) flights: Arc<Flights<K>>,
    pub(crate) fill_timeout: Option<Duration>,
    pub(crate) max_size: Option<usize>,
}

impl<K: Kind> Coalescer<K> {
    pub(crate) fn new() -> Self {
        let flights = Arc::new(Flights { under_way: SingleFlight::new(MAX_FLIGHTS), notes: Mutex::default() });
        Self { flights, fill_timeout: None, max_size: None }
    }
}

impl<K: Kind> Clone for Coalescer<K> {
    fn clone(&self) -> Self {
        Self { flights: Arc::clone(&self.flights), ..*self }
    }
}

/// How a flight ended, for its waiters.
#[expect(clippy::large_enum_variant, reason = "it is kept in an `Arc`, and nearly always is the large one")]
pub(super) enum FlightResult<K: Kind> {
    Shared(Shared<K>),
    /// The waiters fail with the fill.
    Failed(Failed<K>),
    /// The result is its own request's alone, and each waiter has to run its own.
    Unshared,
    /// The leader was turned away for who it is.
    Denied,
    /// The fill was dropped before it began, or made only a part for its own request.
    Abandoned,
}

pub(super) struct Shared<K: Kind> {
    pub(super) entry: Entry,
    /// The entry's content, if that is still being made.
    pub(super) stream: Option<K::Stream>,
    /// That of its origin.
    pub(super) nesting: Nesting,
    /// Whether the leader found it in the store, and did not make it.
    pub(super) was_found: bool,
    pub(super) status: Status<K::Failure>,
    pub(super) vary: Vary,
    /// It reflects every purge up to here.
    pub(super) since: Position,
    pub(super) unstored: Option<Reason>,
}

pub(super) struct Failed<K: Kind> {
    pub(super) reason: Reason,
    pub(super) failure: Option<K::Failure>,
    /// That of its origin.
    pub(super) nesting: Nesting,
    /// It reflects every purge up to here.
    pub(super) since: Position,
}

/// What waiters know of the fill that they wait for.
pub(super) struct Leading<K: Kind> {
    pub(super) request: Arc<Request<K>>,
    /// `None` for a warm-up, which may queue for any time.
    pub(super) deadline: Option<Instant>,
}

impl<K: Kind> Clone for Leading<K> {
    fn clone(&self) -> Self {
        Self { request: Arc::clone(&self.request), deadline: self.deadline }
    }
}

/// Clones of one layer may be given different backends, whose flights must not meet.
type FlightKey = (usize, CacheKey);

pub(super) struct Flights<K: Kind> {
    under_way: SingleFlight<FlightKey, Arc<FlightResult<K>>, Leading<K>>,
    /// Locked around each join, so that two requests agree on the flight of a variant.
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    /// Keys whose last success could not be shared, and why. Clients choose how long a key is, so only
    /// its hash is kept. A collision shares nothing: one more key is not coalesced for a while.
    hit_for_miss: Expiring<u64, Reason>,
    /// For each key that has flights for its variants: what chooses among them, and how many there are.
    varying: HashMap<FlightKey, (Vary, usize)>,
}

impl Notes {
    fn id(&self, key: &FlightKey) -> u64 {
        self.varying.hasher().hash_one(key)
    }

    fn hit_for_miss(&self, key: &FlightKey) -> Option<Reason> {
        if self.hit_for_miss.is_empty() { None } else { self.hit_for_miss.get(&self.id(key)).copied() }
    }
}

pub(super) enum Joined<K: Kind> {
    Leader(Leader<K>),
    Waiter(Waiter<Arc<FlightResult<K>>>, Leading<K>),
    /// There are too many flights, or too many waiters on this one.
    Refused,
}

impl<K: Kind> Flights<K> {
    /// Joins or leads the flight of `variant`, which it corrects if other requests know the key to vary.
    pub(super) fn join(
        self: &Arc<Self>,
        request: &Arc<Request<K>>,
        deadline: Option<Instant>,
        variant: &mut Variant,
    ) -> Joined<K> {
        let key_of = |key: &CacheKey| (request.purges.id(), key.clone());
        let mut notes = self.notes.lock();
        // A request with no data version must not be sent to a flight that may be older than it is.
        if request.has_version
            && variant.vary.is_empty()
            && !notes.varying.is_empty()
            && let Some(known) =
                notes.varying.get(&key_of(&request.key)).and_then(|(vary, _)| Variant::of(request, vary))
        {
            *variant = known;
        }
        let mut key = key_of(&variant.key);
        if let Some(reason) = notes.hit_for_miss(&key) {
            return Joined::Leader(self.leader(key, Some(reason)));
        }
        let mut plain = (request.has_version && !variant.vary.is_empty()).then(|| key_of(&request.key));
        // A flight that began before its key was known to vary may be for this very variant.
        let is_for_it = |leading: Leading<K>| {
            Variant::of(&leading.request, &variant.vary).is_some_and(|its| its.key == variant.key)
        };
        if let Some(unaware) = plain.take_if(|plain| {
            self.under_way.leader_of(&key).is_none() && self.under_way.leader_of(plain).is_some_and(is_for_it)
        }) {
            key = unaware;
        }

        match self.under_way.join(key.clone(), || Leading { request: Arc::clone(request), deadline }) {
            Role::Waiter(_, leading) if leading.request.waiters.count() > MAX_WAITERS_PER_FLIGHT => Joined::Refused,
            Role::Waiter(waiter, leading) => Joined::Waiter(waiter, leading),
            Role::Refused => Joined::Refused,
            Role::Leader(flight) => {
                if let Some(plain) = &plain {
                    let known = notes.varying.entry(plain.clone()).or_default();
                    *known = (variant.vary.clone(), known.1 + 1);
                }
                let mut leader = self.leader(key, None);
                (leader.flight, leader.variant_of) =
                    (Some((flight, request.config.observer.raise(Level::Flights))), plain);
                Joined::Leader(leader)
            }
        }
    }

    /// For a fill that nobody can join.
    pub(super) fn alone(self: &Arc<Self>, request: &Request<K>, variant: &Variant) -> Leader<K> {
        let key = (request.purges.id(), variant.key.clone());
        let hit_for_miss = self.notes.lock().hit_for_miss(&key);
        self.leader(key, hit_for_miss)
    }

    fn leader(self: &Arc<Self>, key: FlightKey, hit_for_miss: Option<Reason>) -> Leader<K> {
        Leader { flights: Arc::clone(self), key, hit_for_miss, flight: None, variant_of: None }
    }
}

type Flight<K> = single_flight::Leader<FlightKey, Arc<FlightResult<K>>, Leading<K>>;

/// The leader's side of a flight. The flight ends when this is dropped.
pub(super) struct Leader<K: Kind> {
    flights: Arc<Flights<K>>,
    key: FlightKey,
    /// As it was when the fill began.
    pub(super) hit_for_miss: Option<Reason>,
    /// `None` for a fill that nobody can join, and once the flight has ended.
    flight: Option<(Flight<K>, Raised)>,
    /// The key under which its flight is counted in `Notes::varying`.
    variant_of: Option<FlightKey>,
}

impl<K: Kind> Leader<K> {
    pub(super) fn can_be_joined(&self) -> bool {
        self.flight.is_some()
    }

    /// Gives a result to the waiters, and to all who join before the flight ends.
    pub(super) fn publish(&self, result: impl FnOnce() -> FlightResult<K>) {
        if let Some((flight, _)) = &self.flight {
            flight.publish(Arc::new(result()));
        }
    }

    /// Ends the flight. `result` is called only if anyone waits for it.
    pub(super) fn finish(&mut self, result: impl FnOnce() -> FlightResult<K>) {
        if let Some((flight, _counted)) = self.take_flight() {
            flight.finish(|| Arc::new(result()));
        }
    }

    fn take_flight(&mut self) -> Option<(Flight<K>, Raised)> {
        if let Some(plain) = self.variant_of.take()
            && let hash_map::Entry::Occupied(mut known) = self.flights.notes.lock().varying.entry(plain)
        {
            known.get_mut().1 -= 1;
            if known.get().1 == 0 {
                known.remove();
            }
        }
        self.flight.take()
    }

    /// Notes whether a success could be shared. If not, requests for the key do not wait for each other for a while.
    pub(super) fn note_success(&self, unshared: Option<Reason>) {
        // A result that was let go for want of memory says nothing about the next one.
        if unshared.or(self.hit_for_miss).is_none() || unshared == Some(Reason::Shed) {
            return;
        }
        let mut notes = self.flights.notes.lock();
        let id = notes.id(&self.key);
        match unshared {
            Some(reason) => {
                notes.hit_for_miss.insert(id, reason, Moment::now() + HIT_FOR_MISS_LIFETIME);
            }
            None => notes.hit_for_miss.remove(&id),
        }
    }
}

impl<K: Kind> Drop for Leader<K> {
    fn drop(&mut self) {
        self.take_flight();
    }
}
