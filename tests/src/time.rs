//! Waiting, on a paused clock or a real one.

use std::time::Duration;

use tokio::time::{sleep, timeout};

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_mins(1);
pub const HOUR: Duration = Duration::from_hours(1);

/// Under paused time, returns once every other task has gone as far as it can: the clock moves only
/// when all are idle. It moves by a millisecond.
pub async fn settle() {
    sleep(Duration::from_millis(1)).await;
}

/// Polls `condition` until it holds, and fails the test after a minute.
pub async fn wait_for(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let reached = async {
        while !condition().await {
            sleep(Duration::from_millis(10)).await;
        }
    };
    assert!(timeout(MINUTE, reached).await.is_ok(), "gave up waiting for {what}");
}

/// Turns a hang into a failure. No passing test comes near it.
pub async fn in_time<T>(work: impl Future<Output = T>) -> T {
    timeout(2 * MINUTE, work).await.expect("gave up waiting")
}
