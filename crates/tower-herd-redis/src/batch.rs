//! Jobs that come at about the same time, done together so that they share a script or a read of the head.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::runtime::{self, Handle};
use tokio::sync::{mpsc, oneshot};
use tokio::task::coop;
use tokio::time::Instant;
use tower_herd::backend::BackendError;

use crate::link::Task;

/// A job waits for no other unless this many batches are under way. A burst then waits here, and not in
/// the server's queue, where it would look like a server that has stopped answering.
const UNDER_WAY: usize = 4;

/// The last job came alone, so the next is unlikely to have anything to share.
const QUIET: u8 = 0;
/// A caller is doing its job itself, or has given up on it.
const BYPASSED: u8 = 1;
const BUSY: u8 = 2;

type Queued<Job, Reply> = (Job, Instant, oneshot::Sender<Result<Reply, BackendError>>);

#[derive(Debug)]
pub(crate) struct Batcher<Job, Reply> {
    queue: mpsc::UnboundedSender<Queued<Job, Reply>>,
    traffic: Arc<AtomicU8>,
    runtime: runtime::Id,
    _task: Task,
}

impl<Job: Send + 'static, Reply: Send + 'static> Batcher<Job, Reply> {
    /// `run` gives a result for each of up to `largest` jobs. A job fails if it has not begun within `patience`.
    pub(crate) fn start<Run: Future<Output = Vec<Result<Reply, BackendError>>> + Send + 'static>(
        largest: usize,
        patience: Duration,
        run: impl Fn(Vec<Job>) -> Run + Send + 'static,
    ) -> Self {
        let (queue, mut arrivals) = mpsc::unbounded_channel::<Queued<Job, Reply>>();
        let traffic = Arc::new(AtomicU8::new(BUSY));
        let seen = Arc::clone(&traffic);
        let task = Task::spawn(async move {
            let (mut under_way, mut arrived) = (FuturesUnordered::new(), Vec::new());
            loop {
                tokio::select! {
                    biased;
                    Some(()) = under_way.next() => continue,
                    1.. = arrivals.recv_many(&mut arrived, largest), if under_way.len() < UNDER_WAY => {}
                    else => return,
                }
                let count = arrived.len();
                let is_alone = count == 1 && under_way.is_empty() && seen.load(Relaxed) != BYPASSED;
                seen.store(if is_alone { QUIET } else { BUSY }, Relaxed);
                let (now, mut jobs, mut callers) =
                    (Instant::now(), Vec::with_capacity(count), Vec::with_capacity(count));
                for (job, since, caller) in arrived.drain(..) {
                    if now - since <= patience {
                        jobs.push(job);
                        callers.push(caller);
                    } else {
                        let _ = caller.send(Err(BackendError::new("too many calls are waiting for Redis")));
                    }
                }
                if !jobs.is_empty() {
                    let replies = run(jobs);
                    under_way.push(async move {
                        for (caller, reply) in callers.into_iter().zip(replies.await) {
                            let _ = caller.send(reply);
                        }
                    });
                }
            }
        });
        Self { queue, traffic, runtime: Handle::current().id(), _task: task }
    }

    /// Leave for the caller to do a job itself, while jobs come one at a time. That spares two turns of the
    /// scheduler. It is only for a job that may be abandoned: the next one then goes through the task, which
    /// waits long enough to find out whether the server has stalled.
    pub(crate) fn bypass(&self) -> Option<Bypass<'_>> {
        let is_granted = self.traffic.load(Relaxed) == QUIET
            // Its timeout must run on this runtime's clock, and not begin before the job can be sent.
            && Handle::try_current().is_ok_and(|current| current.id() == self.runtime)
            && coop::has_budget_remaining()
            && self.traffic.compare_exchange(QUIET, BYPASSED, Relaxed, Relaxed).is_ok();
        is_granted.then_some(Bypass(&self.traffic))
    }

    /// The job is sent after this is first polled, even if the future is then dropped.
    pub(crate) async fn run(&self, job: Job) -> Result<Reply, BackendError> {
        let (caller, reply) = oneshot::channel();
        let _ = self.queue.send((job, Instant::now(), caller));
        reply.await.map_err(|_| BackendError::new("the backend's runtime has shut down"))?
    }
}

/// See [`Batcher::bypass`].
pub(crate) struct Bypass<'a>(&'a AtomicU8);

impl Bypass<'_> {
    /// The next job may bypass the task too, unless another has come meanwhile.
    pub(crate) fn finish(self) {
        let _ = self.0.compare_exchange(BYPASSED, QUIET, Relaxed, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::Batcher;

    /// Each job is told the size of its batch.
    async fn quiet_batcher() -> Batcher<(), usize> {
        let batcher = Batcher::start(8, Duration::MAX, |jobs: Vec<()>| async move { vec![Ok(jobs.len()); jobs.len()] });
        batcher.run(()).await.unwrap();
        batcher
    }

    #[tokio::test]
    async fn a_bypass_that_is_abandoned_sends_the_next_job_through_the_task() {
        let batcher = quiet_batcher().await;
        batcher.bypass().unwrap().finish();
        assert!(batcher.bypass().is_some());
        assert!(batcher.bypass().is_none());
        batcher.run(()).await.unwrap();
        batcher.run(()).await.unwrap();
        assert!(batcher.bypass().is_some());
    }

    #[tokio::test]
    async fn jobs_that_overlap_go_back_to_sharing_a_batch() {
        let batcher = quiet_batcher().await;
        let bypass = batcher.bypass().unwrap();
        batcher.run(()).await.unwrap();
        bypass.finish();
        assert!(batcher.bypass().is_none());
        assert_eq!(tokio::try_join!(batcher.run(()), batcher.run(())).unwrap(), (2, 2));
        assert!(batcher.bypass().is_none());
    }

    #[tokio::test]
    async fn a_caller_outside_the_runtime_needs_no_timer_of_its_own() {
        let batcher = quiet_batcher().await;
        assert!(std::thread::scope(|scope| scope.spawn(|| batcher.bypass().is_none()).join().unwrap()));
    }
}
