//! A fill up to its origin's answer: the flight, the lease, the permit and the call.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use smallvec::SmallVec;
use tokio::time::{Instant, sleep, timeout_at};

use super::claim::{self, Claimed, Fence, LeaseEnd};
use super::flights::Leader;
use super::lookup::{Lookup, Variant};
use super::{Answer, Coalescer, Completion, Dependency, Go, Kind, Nesting, Origin, Purpose, Request, Step, wait};
use crate::backend::{Entry, Vary};
use crate::clock::Moment;
use crate::limit::{Limiter, Permit, PermitRequest, Refusal, Work, pause_at_random};
use crate::observe::{Forward, Outcome, Reason, Served};
use crate::purge::{Position, Scope};
use crate::task;

const FIRST_POLL: Duration = Duration::from_millis(2);
const SLOWEST_POLL: Duration = Duration::from_millis(50);

/// One request's attempt to get a new result. Its owner is the request, and then the task that leads it.
pub(super) struct Fill<K: Kind> {
    pub(super) request: Arc<Request<K>>,
    pub(super) purpose: Purpose,
    /// That of its caller.
    pub(super) nesting: Nesting,
    /// That of its origin, once it is called.
    pub(super) origin_nesting: Nesting,
    /// The expired entry that it is to replace.
    pub(super) copy: Option<Box<Entry>>,
    /// Whether that entry is stale only because a purge could have gone unheard.
    pub(super) is_copy_unconfirmed: bool,
    pub(super) variant: Variant,
    forward: Forward,
    pub(super) timeout: Duration,
    /// It holds across all the flights that the request waits for.
    pub(super) deadline: Instant,
    pub(super) max_size: usize,
    /// Set once it has been coalesced, and has not been answered by another fill.
    pub(super) leader: Option<Leader<K>>,
    pub(super) fence: Fence,
    pub(super) permits: SmallVec<Arc<Permit>, 1>,
}

/// Why a fill ends without an answer from its origin.
pub(super) enum Stop<K: Kind> {
    /// Another request's fill has answered it.
    Collapsed(Box<wait::Collapsed<K>>),
    /// Someone has filled the key meanwhile. The entry reflects every purge up to the position.
    Found(Box<Entry>, Position),
    Refused(Refusal),
    Failed(Reason),
}

impl<K: Kind> Fill<K> {
    pub(super) fn new(request: &Arc<Request<K>>, purpose: Purpose, lookup: Lookup) -> Box<Self> {
        let forward = match (purpose, &lookup) {
            (Purpose::Reload, _) => Forward::Request,
            (_, Lookup { copy: Some(_), .. }) => Forward::Stale,
            (_, Lookup { variant: Some(_), .. }) => Forward::VaryMiss,
            _ => Forward::UriMiss,
        };
        Box::new(Self {
            request: Arc::clone(request),
            purpose,
            // No handler waits for these, so none has a permit to lend them.
            nesting: if matches!(purpose, Purpose::Refresh | Purpose::Verify) {
                Nesting::default()
            } else {
                request.nesting.clone()
            },
            origin_nesting: Nesting::default(),
            copy: lookup.copy,
            is_copy_unconfirmed: false,
            variant: lookup.variant.unwrap_or_else(|| Variant { key: request.key.clone(), vary: Vary::default() }),
            forward,
            timeout: request.config.fill_timeout,
            deadline: request.arrived + request.config.fill_timeout,
            max_size: request.config.max_size,
            leader: None,
            fence: Fence::on_arrival(request),
            permits: SmallVec::new(),
        })
    }

    pub(super) async fn run<O: Origin<K>>(mut self: Box<Self>, origin: O) -> Answer<K, O::Error> {
        // A page that does without this answer, or gets one that is not kept, is still to be purged with it.
        if self.nesting.has_fill() {
            self.note_scopes(self.request.scopes());
        }
        let config = Arc::clone(&self.request.config);
        if let Some(coalescer) = &config.coalescer
            && let Err((response, unstored)) = self.coalesce(coalescer).await
        {
            return (self.outcome(Served::Collapsed, unstored), response).into();
        }
        self.run_alone(origin).await
    }

    pub(super) async fn run_alone<O: Origin<K>>(self: Box<Self>, origin: O) -> Answer<K, O::Error> {
        let request = Arc::clone(&self.request);
        let _waiting = request.waiters.join(self.purpose.priority(), &[]);
        let panicked = self.outcome(Served::Miss, Some(Reason::Error));
        // A task of its own, so that a client who leaves takes the result from nobody.
        let answer = task::spawn(self.lead(origin)).await;
        answer.unwrap_or_else(|_| (panicked, K::failed(Reason::Error, None)).into())
    }

    async fn lead<O: Origin<K>>(mut self: Box<Self>, origin: O) -> Answer<K, O::Error> {
        let called = self.call(origin).await;
        self.request.take_no_more_steps();
        let fill = Completion::new(self);
        let output = match called {
            Ok(Ok(output)) => output,
            Ok(Err(error)) => return Answer { outcome: fill.fail(Reason::Error), result: Err(error) },
            Err(stop) => return fill.stop(stop).into(),
        };
        O::complete(output, fill).await.into()
    }

    async fn call<O: Origin<K>>(&mut self, origin: O) -> Result<Result<O::Output, O::Error>, Stop<K>> {
        let request = Arc::clone(&self.request);
        match self.leader {
            Some(_) => self.claim().await?,
            None => self.fence = Fence::begin(&request, request.purges.position(), None),
        }
        if let Some(limiter) = &request.config.limiter {
            self.admit(limiter).await?;
        }
        let call = origin.call(&request, self.copy.as_deref(), self.hit_for_miss());
        self.begin_origin();
        let call = pin!(AssertUnwindSafe(self.origin_nesting.clone().scope(call)).catch_unwind());
        tokio::select! {
            biased;
            output = call => output.map_err(|_| Stop::Failed(Reason::Error)),
            Err(stop) = self.take_steps(&request) => Err(stop),
        }
    }

    /// Makes the nesting that the origin is to run in.
    pub(super) fn begin_origin(&mut self) {
        self.origin_nesting = self.nesting.filling(&self.request.plain_key, &self.request.purges, &self.permits);
        if !K::RESPONSE_HAS_INPUTS {
            self.nesting.note_fill(&self.origin_nesting);
        }
    }

    /// While the origin runs, does what the layers inside it ask, and keeps the deadline.
    async fn take_steps(&mut self, request: &Request<K>) -> Result<Infallible, Stop<K>> {
        // Once it has been coalesced it goes on without its caller, for the sake of those who come next.
        let abandoned = async || {
            request.waiters.deserted().await;
            Stop::Refused(Refusal::Abandoned)
        };
        loop {
            let (step, go) = tokio::select! {
                biased;
                step = request.next_step() => step,
                stop = abandoned(), if self.leader.is_none() => return Err(stop),
                () = tokio::time::sleep_until(self.deadline) => return Err(Stop::Failed(Reason::Timeout)),
            };
            // Boxed, so that every fill does not carry room for it.
            Box::pin(async {
                match step {
                    Step::Limit(limiter) => self.admit(&limiter).await,
                    Step::Coalesce(_) if self.leader.is_some() || self.purpose == Purpose::Verify => Ok(()),
                    Step::Coalesce(coalescer) => {
                        tokio::select! {
                            biased;
                            led = self.coalesce(&coalescer) => led.map_err(|collapsed| Stop::Collapsed(collapsed.into()))?,
                            stop = abandoned() => return Err(stop),
                        }
                        self.claim().await
                    }
                }
            })
            .await?;
            let _ = go.send(Go { nesting: self.inner_nesting(), hit_for_miss: self.hit_for_miss() });
        }
    }

    async fn coalesce(&mut self, coalescer: &Coalescer<K>) -> Result<(), wait::Collapsed<K>> {
        self.max_size = coalescer.max_size.unwrap_or(self.max_size);
        if let Some(timeout) = coalescer.fill_timeout {
            (self.timeout, self.deadline) = (timeout, self.request.arrived + timeout);
        }
        self.leader = Some(wait::lead_or_wait(self, &coalescer.flights).await?);
        Ok(())
    }

    /// Waits until this fill is the fleet's one for its key.
    async fn claim(&mut self) -> Result<(), Stop<K>> {
        let mut first_refusal = None;
        while let Err(lease_end) = self.try_claim().await? {
            let waited = first_refusal.get_or_insert_with(Instant::now).elapsed();
            self.request.waiters.priority().ok_or(Stop::Refused(Refusal::Abandoned))?;
            // The delay that polling adds stays a small share of the fill's own time.
            let poll = || sleep((waited / 16).clamp(FIRST_POLL, SLOWEST_POLL)).boxed();
            self.before_deadline(lease_end.unwrap_or_else(poll)).await?;
        }
        Ok(())
    }

    /// The inner `Err` says that another instance has the lease.
    async fn try_claim(&mut self) -> Result<Result<(), Option<LeaseEnd>>, Stop<K>> {
        match claim::try_claim(self).await {
            Claimed::Won(fence) => self.fence = fence,
            Claimed::Found(entry, since) => return Err(Stop::Found(entry, since)),
            Claimed::Taken(lease_end) => return Ok(Err(lease_end)),
        }
        Ok(Ok(()))
    }

    async fn admit(&mut self, limiter: &Limiter) -> Result<(), Stop<K>> {
        let request = Arc::clone(&self.request);
        // A limiter that is stacked twice lends itself the first permit.
        let nesting = if self.permits.is_empty() { self.nesting.clone() } else { self.nesting.holding(&self.permits) };
        let asking = PermitRequest {
            tenant: request.key.identity(),
            work: match self.purpose {
                Purpose::WarmUp | Purpose::Verify => Work::WarmUp,
                Purpose::Refresh if self.is_copy_unconfirmed => Work::Unconfirmed,
                Purpose::Client | Purpose::Reload | Purpose::Refresh => Work::Fill,
            },
            loans: nesting.loans(),
            observer: &request.config.observer,
        };
        let permit = match limiter.try_acquire(&asking).await {
            Some(permit) => permit,
            None => Box::pin(self.queue(limiter, &asking)).await?,
        };
        self.permits.push(permit);
        Ok(())
    }

    async fn queue(&mut self, limiter: &Limiter, asking: &PermitRequest<'_>) -> Result<Arc<Permit>, Stop<K>> {
        let (since, is_warm_up) = (Instant::now(), asking.work == Work::WarmUp);
        // A refresh has counted them already.
        if let Some(copy) = self.copy.as_deref().filter(|_| self.purpose == Purpose::Client) {
            let history = self.request.config.store.memory().and_then(|memory| memory.history(copy));
            self.request.waiters.add_reads(history.unwrap_or_default().hits);
        }
        loop {
            // An idle instance can fill the key while this one waits.
            self.fence.lease = None;
            let acquire = limiter.acquire(asking, &self.request.waiters, since);
            let permit = if is_warm_up { acquire.await } else { self.before_deadline(acquire).await? };
            let permit = permit.map_err(Stop::Refused)?;
            if is_warm_up {
                self.deadline = Instant::now() + self.timeout;
            }
            if self.purpose == Purpose::Verify || self.try_claim().await?.is_ok() {
                return Ok(permit);
            }
            drop(permit);
            // Two instances in step would go on trading the fleet's last permit for the lease.
            pause_at_random().await;
            self.claim().await?;
            if let Some(permit) = limiter.try_acquire(asking).await {
                return Ok(permit);
            }
        }
    }

    async fn before_deadline<T>(&self, wait: impl Future<Output = T>) -> Result<T, Stop<K>> {
        Box::pin(timeout_at(self.deadline, wait)).await.map_err(|_| Stop::Failed(Reason::Timeout))
    }

    /// The nesting of the code that runs for this fill.
    pub(super) fn inner_nesting(&self) -> Nesting {
        // A layer further in may have added a permit since the origin was called.
        let lends_all = self.origin_nesting.loans().len() == self.nesting.loans().len() + self.permits.len();
        if lends_all { self.origin_nesting.clone() } else { self.origin_nesting.holding(&self.permits) }
    }

    /// Tells the fill that its caller is inside of what purges the answer. It hears of the values by itself.
    pub(super) fn note_scopes(&self, scopes: &[Scope]) {
        // A coalescer by itself has no copy to be purged.
        if self.request.config.store.has_tiers() {
            self.nesting.note(Dependency::on_entry(&self.request.purges, scopes, None));
        }
    }

    fn hit_for_miss(&self) -> Option<Reason> {
        self.leader.as_ref()?.hit_for_miss
    }

    /// Whether its copy may still be served in place of a failure.
    pub(super) fn has_stale_if_error(&self) -> bool {
        self.copy.as_ref().is_some_and(|copy| copy.life.covers_errors(Moment::now()))
    }

    pub(super) fn outcome(&self, served: Served, unstored: Option<Reason>) -> Outcome {
        Outcome {
            served,
            forward: self.forward,
            stored: served == Served::Miss && unstored.is_none(),
            reason: unstored,
        }
    }
}
