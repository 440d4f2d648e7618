//! One piece of work for each key at a time: the first caller leads it, and the others wait for its result.

use std::collections::hash_map::Entry;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// The flights under way, by key. Each gives a `T`, and shows its waiters an `L` about its leader.
pub(crate) struct SingleFlight<K, T, L = ()> {
    table: Arc<Table<K, T, L>>,
    capacity: usize,
}

type Table<K, T, L> = Mutex<HashMap<K, Flight<T, L>>>;

struct Flight<T, L> {
    leader: L,
    /// Made for the first waiter, because most flights have none.
    channel: Option<Arc<Channel<T>>>,
}

/// Unlike tokio's `watch`, it wakes a crowd in the order of arrival, which answers it a third sooner.
struct Channel<T> {
    /// The latest result, and whether the flight has ended.
    state: Mutex<(Option<T>, bool)>,
    changed: Notify,
}

impl<T> Channel<T> {
    fn new() -> Arc<Self> {
        Arc::new(Self { state: Mutex::new((None, false)), changed: Notify::new() })
    }

    /// Without a `result`, an earlier one stands.
    fn send(&self, result: Option<T>, has_ended: bool) {
        let mut state = self.state.lock();
        let superseded = result.map(|result| state.0.replace(result));
        state.1 = has_ended;
        drop((state, superseded));
        self.changed.notify_waiters();
    }

    async fn until(&self, is_ready: impl Fn(&(Option<T>, bool)) -> bool) {
        loop {
            let changed = self.changed.notified();
            if is_ready(&self.state.lock()) {
                return;
            }
            changed.await;
        }
    }
}

pub(crate) enum Role<K: Hash + Eq, T, L = ()> {
    Leader(Leader<K, T, L>),
    Waiter(Waiter<T>, L),
    /// There is no room for another flight.
    Refused,
}

impl<K: Hash + Eq, T, L> Role<K, T, L> {
    pub(crate) fn leader(self) -> Option<Leader<K, T, L>> {
        if let Self::Leader(leader) = self { Some(leader) } else { None }
    }
}

impl<K: Hash + Eq + Clone, T, L: Clone> SingleFlight<K, T, L> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { table: Arc::default(), capacity }
    }

    /// Joins the flight of `key`, or begins one whose waiters are shown `leader`.
    pub(crate) fn join(&self, key: K, leader: impl FnOnce() -> L) -> Role<K, T, L> {
        let mut table = self.table.lock();
        let is_full = table.len() >= self.capacity;
        match table.entry(key) {
            Entry::Occupied(flight) => {
                let Flight { leader, channel } = flight.into_mut();
                Role::Waiter(Waiter(Arc::clone(channel.get_or_insert_with(Channel::new))), leader.clone())
            }
            Entry::Vacant(_) if is_full => Role::Refused,
            Entry::Vacant(vacant) => {
                let key = Some(vacant.key().clone());
                vacant.insert(Flight { leader: leader(), channel: None });
                Role::Leader(Leader { table: Arc::clone(&self.table), key })
            }
        }
    }

    pub(crate) fn leader_of(&self, key: &K) -> Option<L> {
        self.table.lock().get(key).map(|flight| flight.leader.clone())
    }
}

impl<K, T, L> fmt::Debug for SingleFlight<K, T, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SingleFlight").field("under_way", &self.table.lock().len()).finish()
    }
}

/// The leader's side of a flight, which ends when this is dropped.
pub(crate) struct Leader<K: Hash + Eq, T, L = ()> {
    table: Arc<Table<K, T, L>>,
    /// `None` once the flight has ended.
    key: Option<K>,
}

impl<K: Hash + Eq, T, L> Leader<K, T, L> {
    /// Gives `result` to the waiters, and to all who join before the flight ends.
    pub(crate) fn publish(&self, result: T) {
        self.channel().send(Some(result), false);
    }

    /// For a caller who hands the work to a task, and waits as the others do.
    pub(crate) fn waiter(&self) -> Waiter<T> {
        Waiter(self.channel())
    }

    pub(crate) fn has_waiters(&self) -> bool {
        // The table has one reference, and this call another.
        Arc::strong_count(&self.channel()) > 2
    }

    /// A clone, because waking a crowd takes time in which the table must not be locked.
    fn channel(&self) -> Arc<Channel<T>> {
        let mut table = self.table.lock();
        let flight = self.key.as_ref().and_then(|key| table.get_mut(key));
        flight.map_or_else(Channel::new, |flight| Arc::clone(flight.channel.get_or_insert_with(Channel::new)))
    }

    /// Ends the flight, and then tells the waiters, so that one who tries again does not find it.
    /// `result` is called only if there are any.
    pub(crate) fn finish(mut self, result: impl FnOnce() -> T) {
        if let Some(channel) = self.end() {
            channel.send(Some(result()), true);
        }
    }

    /// Ends the flight, and leaves its waiters waiting for a result that comes later. `None` if there are none.
    pub(crate) fn postpone(mut self) -> Option<Promise<T>> {
        self.end().map(|channel| Promise { channel, result: None })
    }

    fn end(&mut self) -> Option<Arc<Channel<T>>> {
        let key = self.key.take()?;
        let mut table = self.table.lock();
        let flight = table.remove(&key);
        // A burst must not leave its room behind.
        if table.capacity() > 1024.max(table.len() * 8) {
            table.shrink_to_fit();
        }
        drop(table);
        flight?.channel
    }
}

impl<K: Hash + Eq, T, L> Drop for Leader<K, T, L> {
    fn drop(&mut self) {
        if let Some(channel) = self.end() {
            channel.send(None, true);
        }
    }
}

/// What the waiters of a flight that has ended are owed. If it is dropped, they get no result.
pub(crate) struct Promise<T> {
    channel: Arc<Channel<T>>,
    result: Option<T>,
}

impl<T> Promise<T> {
    pub(crate) fn keep(mut self, result: T) {
        self.result = Some(result);
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        self.channel.send(self.result.take(), true);
    }
}

/// A waiter's side of a flight.
pub(crate) struct Waiter<T>(Arc<Channel<T>>);

impl<T: Clone> Waiter<T> {
    /// `None` if the flight ended without a result.
    pub(crate) async fn result(&self) -> Option<T> {
        self.0.until(|(result, has_ended)| result.is_some() || *has_ended).await;
        self.0.state.lock().0.clone()
    }

    /// Ready when the flight has ended.
    pub(crate) async fn end(&self) {
        self.0.until(|(_, has_ended)| *has_ended).await;
    }
}
