//! Jobs that come at about the same time, done together so that they share a script or a read of the head.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tower_herd::backend::BackendError;

use crate::link::Task;

/// A job waits for no other unless this many batches are under way. A burst then waits here, and not in
/// the server's queue, where it would look like a server that has stopped answering.
const UNDER_WAY: usize = 4;

type Queued<Job, Reply> = (Job, Instant, oneshot::Sender<Result<Reply, BackendError>>);

#[derive(Debug)]
pub(crate) struct Batcher<Job, Reply> {
    queue: mpsc::UnboundedSender<Queued<Job, Reply>>,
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
        let task = Task::spawn(async move {
            let (mut under_way, mut arrived) = (FuturesUnordered::new(), Vec::new());
            loop {
                tokio::select! {
                    biased;
                    Some(()) = under_way.next() => continue,
                    1.. = arrivals.recv_many(&mut arrived, largest), if under_way.len() < UNDER_WAY => {}
                    else => return,
                }
                let (now, mut jobs, mut callers) = (Instant::now(), Vec::new(), Vec::new());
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
        Self { queue, _task: task }
    }

    /// The job is sent after this is first polled, even if the future is then dropped.
    pub(crate) async fn run(&self, job: Job) -> Result<Reply, BackendError> {
        let (caller, reply) = oneshot::channel();
        let _ = self.queue.send((job, Instant::now(), caller));
        reply.await.map_err(|_| BackendError::new("the backend's runtime has shut down"))?
    }
}
