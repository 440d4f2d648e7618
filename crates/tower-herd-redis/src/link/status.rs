//! Whether the backend is connected, and the log of why not.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tower_herd::backend::BackendError;

/// More causes than this in one outage are not logged.
const MAX_CAUSES: usize = 16;
/// A server at its limit takes one write and refuses the next. That is one spell of trouble.
const REFUSAL_LASTS: Duration = Duration::from_secs(3);
const QUIET_BETWEEN_SPELLS: Duration = Duration::from_mins(1);

#[derive(Debug)]
pub(crate) struct Status {
    namespace: String,
    state: watch::Sender<State>,
    /// Whether the first attempt to connect is over. Calls wait for that one, and for no other.
    started: AtomicBool,
    /// Why Redis last refused a write, and when.
    refusal: Mutex<Option<(String, Instant)>>,
    is_turned_away: AtomicBool,
}

#[derive(Debug, Default)]
struct State {
    following: bool,
    nodes_down: usize,
    /// What has been logged in this outage.
    causes: Vec<String>,
    latest_cause: Option<String>,
}

impl State {
    fn is_connected(&self) -> bool {
        self.following && self.nodes_down == 0
    }
}

impl Status {
    pub(crate) fn new(namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            state: watch::Sender::default(),
            started: AtomicBool::new(false),
            refusal: Mutex::default(),
            is_turned_away: AtomicBool::new(false),
        }
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.state.borrow().is_connected()
    }

    pub(crate) fn latest_cause(&self) -> Option<String> {
        self.state.borrow().latest_cause.clone()
    }

    /// Whether a server has refused the login or a right since the feed was last heard. It then ran on unheard.
    pub(crate) fn is_turned_away(&self) -> bool {
        self.is_turned_away.load(Ordering::Relaxed)
    }

    pub(crate) fn set_turned_away(&self, is_turned_away: bool) {
        self.is_turned_away.store(is_turned_away, Ordering::Relaxed);
    }

    /// Why Redis is refusing writes, if it is.
    pub(crate) fn refusal(&self) -> Option<String> {
        self.refusal.lock().as_ref().filter(|(_, at)| at.elapsed() < REFUSAL_LASTS).map(|(cause, _)| cause.clone())
    }

    /// Logs the first refusal of a write in each spell. Gives the error for the caller, which leaves the cause out.
    pub(crate) fn report_refusal(&self, cause: impl Display) -> BackendError {
        let cause = format!("Redis refuses writes: {cause}");
        let last = self.refusal.lock().replace((cause.clone(), Instant::now()));
        if last.is_none_or(|(_, at)| at.elapsed() > QUIET_BETWEEN_SPELLS) {
            tracing::warn!(namespace = self.namespace, cause, "nothing new is shared through Redis; hits go on");
        }
        BackendError::new("Redis refuses writes")
    }

    /// For a caller who has to be told why.
    pub(crate) fn error(&self) -> BackendError {
        let cause = self.latest_cause().unwrap_or_else(|| "it is not answering".to_owned());
        BackendError::new(format!("cannot reach Redis: {cause}"))
    }

    pub(crate) async fn connected(&self) {
        self.wait_until(State::is_connected).await;
    }

    /// Waits for the first attempt to connect, or else a new fleet would fill each key once per instance.
    pub(crate) async fn started(&self, timeout: Duration) {
        if !self.has_started() {
            let _ = Box::pin(tokio::time::timeout(timeout, self.attempted())).await;
            self.started.store(true, Ordering::Relaxed);
        }
    }

    /// Waits until it is connected, or knows a reason why it is not.
    pub(crate) async fn attempted(&self) {
        self.wait_until(|state| state.is_connected() || state.latest_cause.is_some()).await;
    }

    pub(crate) fn has_started(&self) -> bool {
        self.started.load(Ordering::Relaxed)
    }

    async fn wait_until(&self, condition: impl FnMut(&State) -> bool) {
        // It cannot fail while `self` has the sender.
        let _ = self.state.subscribe().wait_for(condition).await;
    }

    /// Waits for any change, such as a node coming up.
    pub(crate) async fn changed(&self) {
        let _ = self.state.subscribe().changed().await;
    }

    pub(crate) fn is_following(&self) -> bool {
        self.state.borrow().following
    }

    pub(crate) fn set_following(&self, following: bool) {
        if self.is_following() != following {
            self.update(|state| state.following = following);
        }
    }

    fn count_down(&self, change: isize) {
        self.update(|state| state.nodes_down = state.nodes_down.saturating_add_signed(change));
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut recovered = false;
        self.state.send_modify(|state| {
            change(state);
            if state.is_connected() {
                self.started.store(true, Ordering::Relaxed);
                recovered = state.latest_cause.take().is_some();
                state.causes.clear();
            }
        });
        if recovered {
            tracing::info!(namespace = self.namespace, "Redis is in use again");
        }
    }

    /// Logs each cause once in an outage, however often it comes back.
    pub(crate) fn report(&self, cause: impl Display) {
        let cause = without_arguments(cause);
        let is_new = self.state.send_if_modified(|state| {
            let is_new = !state.causes.contains(&cause) && state.causes.len() < MAX_CAUSES;
            state.causes.extend(is_new.then(|| cause.clone()));
            state.latest_cause = Some(cause.clone());
            is_new
        });
        if is_new {
            tracing::warn!(namespace = self.namespace, cause, "cannot use Redis; requests go on without it");
        }
    }
}

/// Redis quotes the arguments of a command that it does not know, and that may be `AUTH`.
pub(crate) fn without_arguments(cause: impl Display) -> String {
    let mut cause = cause.to_string();
    cause.truncate(cause.find(", with args beginning with").unwrap_or(cause.len()));
    cause
}

/// Counts one node as down for as long as it lives.
#[derive(Debug)]
pub(super) struct Down(Arc<Status>);

impl Down {
    pub(super) fn new(status: &Arc<Status>) -> Self {
        status.count_down(1);
        Self(Arc::clone(status))
    }
}

impl Drop for Down {
    fn drop(&mut self) {
        self.0.count_down(-1);
    }
}
