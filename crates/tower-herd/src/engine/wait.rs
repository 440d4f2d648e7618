//! A request's way through flights, until it has a response or has to fill.

use std::sync::Arc;

use tokio::time::Instant;

use super::fill::Fill;
use super::flights::{Failed, FlightResult, Flights, Joined, Leader, Leading, Shared};
use super::lookup::Variant;
use super::{Kind, Nesting, Purpose, Status};
use crate::limit::Priority;
use crate::observe::{Event, Level, Reason};
use crate::purge::{Position, Scope, Scopes};
use crate::single_flight::Waiter;

/// How often a request follows `Vary` to another flight. More would take a handler that keeps changing it.
const MAX_VARIANT_MOVES: u8 = 3;

/// A response from another request's fill, and why that was not stored.
pub(super) type Collapsed<K> = (<K as Kind>::Response, Option<Reason>);

enum Next<K: Kind> {
    Answer(Collapsed<K>),
    JoinAgain,
    /// Join again once this flight has ended, so that one fill of the key runs at a time.
    JoinAfterwards,
    RunAlone,
}

struct Wait<'a, K: Kind> {
    fill: &'a mut Fill<K>,
    has_seen_denial: bool,
    variant_moves: u8,
}

/// Gives the flight that `fill` is to lead, unless another fill answers its request.
pub(super) async fn lead_or_wait<K: Kind>(
    fill: &mut Fill<K>,
    flights: &Arc<Flights<K>>,
) -> Result<Leader<K>, Collapsed<K>> {
    let mut wait = Wait { fill, has_seen_denial: false, variant_moves: 0 };
    // With no data version to date a fill by, only one that begins after the request will do.
    let mut may_use_flight = wait.fill.request.has_version;
    loop {
        let Fill { request, variant, purpose, deadline, .. } = &mut *wait.fill;
        let (waiter, leading) = match flights.join(request, (*purpose != Purpose::WarmUp).then_some(*deadline), variant)
        {
            Joined::Leader(leader) => return Ok(leader),
            Joined::Waiter(waiter, leading) => (waiter, leading),
            Joined::Refused => return Err(wait.shed()),
        };
        let variant_moves = wait.variant_moves;
        match wait.until_deadline(waiter, leading, may_use_flight).await {
            Next::Answer(collapsed) => return Err(collapsed),
            Next::RunAlone => return Ok(flights.alone(&wait.fill.request, &wait.fill.variant)),
            Next::JoinAgain | Next::JoinAfterwards => {}
        }
        // The flight of another variant may be older than the one that has just ended.
        may_use_flight = wait.fill.request.has_version || wait.variant_moves == variant_moves;
    }
}

impl<K: Kind> Wait<'_, K> {
    async fn until_deadline(
        &mut self,
        waiter: Waiter<Arc<FlightResult<K>>>,
        leading: Leading<K>,
        may_use_flight: bool,
    ) -> Next<K> {
        let (priority, deadline, waiters) =
            (self.fill.purpose.priority(), self.fill.deadline, &leading.request.waiters);
        let _waiting = waiters.join(priority, self.fill.nesting.loans());
        let _counted = self.fill.request.config.observer.raise(Level::Waiters);
        // A flight ends by its leader's deadline, so most waiters need no timer of their own.
        let needs_timer = leading.deadline.is_none_or(|leaders| deadline < leaders);
        let may_be_shed_alone = priority == Priority::Foreground && leading.deadline.is_none();
        tokio::select! {
            biased;
            next = self.follow(waiter, may_use_flight) => next,
            () = async { Box::pin(waiters.clients_shed()).await }, if may_be_shed_alone => Next::Answer(self.shed()),
            () = async { Box::pin(tokio::time::sleep_until(deadline)).await }, if needs_timer => fail(Reason::Timeout, None),
        }
    }

    async fn follow(&mut self, waiter: Waiter<Arc<FlightResult<K>>>, may_use_flight: bool) -> Next<K> {
        // Background work has no client to stream to. It wants to know whether the result was stored.
        if self.fill.purpose.priority() == Priority::Background {
            waiter.end().await;
        }
        if may_use_flight {
            let Some(result) = waiter.result().await else { return fail(Reason::Error, None) };
            match self.decide(&result) {
                Next::JoinAfterwards => {}
                next => return next,
            }
        }
        waiter.end().await;
        Next::JoinAgain
    }

    fn decide(&mut self, result: &FlightResult<K>) -> Next<K> {
        match result {
            FlightResult::Shared(shared) => self.consider(shared),
            FlightResult::Failed(failed) => self.consider_failure(failed),
            FlightResult::Denied if !std::mem::replace(&mut self.has_seen_denial, true) => Next::JoinAgain,
            FlightResult::Denied | FlightResult::Unshared => Next::RunAlone,
            FlightResult::Abandoned => Next::JoinAgain,
        }
    }

    fn consider_failure(&self, failed: &Failed<K>) -> Next<K> {
        let Failed { reason, failure, nesting, since } = failed;
        let must_be_current = (K::FAILURE_TELLS_OF_DATA && failure.is_some()) || self.may_store_failure();
        let is_outdated = must_be_current
            && (self.came_after_purge(self.fill.request.scopes(), *since) || self.read_before_purge(nesting, *since));
        match reason {
            Reason::Shed if self.fill.purpose == Purpose::WarmUp => Next::JoinAgain,
            Reason::Timeout if self.can_try_again() => Next::JoinAgain,
            _ if is_outdated => Next::JoinAfterwards,
            _ => self.fail_with(nesting, *reason, failure.clone()),
        }
    }

    fn consider(&mut self, shared: &Shared<K>) -> Next<K> {
        let (request, entry) = (&self.fill.request, &shared.entry);
        let failure = if let Status::Failed(failure) = &shared.status { Some(failure) } else { None };
        // A stream may have read values since its head was shared.
        let is_outdated = self.came_after_purge(entry.scopes(), shared.since)
            || (shared.stream.is_some() && self.read_before_purge(&shared.nesting, shared.since));
        if is_outdated && (failure.is_none() || self.may_store_failure()) {
            return Next::JoinAfterwards;
        }
        let wider = request.kind.wider_vary(entry, &shared.vary).filter(|_| failure.is_none());
        let variant = Variant::of(request, wider.as_ref().unwrap_or(&shared.vary));
        let response = variant.as_ref().filter(|variant| variant.key == *entry.key()).map(|_| match shared.was_found {
            true => Some(K::stored(entry.clone())),
            false => K::shared(entry, shared.stream.as_ref()),
        });
        match (response, variant) {
            (Some(Some(response)), _) => {
                self.fill.nesting.note_fill(&shared.nesting);
                match shared.was_found {
                    true => self.fill.nesting.note_copy(&request.purges, entry),
                    false => self.fill.note_scopes(entry.scopes()),
                }
                Next::Answer((response, shared.unstored))
            }
            _ if failure.is_some() => self.fail_with(&shared.nesting, Reason::Status, failure.cloned()),
            (None, Some(variant)) if self.variant_moves < MAX_VARIANT_MOVES => {
                self.variant_moves += 1;
                self.fill.variant = variant;
                Next::JoinAgain
            }
            _ => Next::RunAlone,
        }
    }

    /// Fails as another fill has. What its `origin` read may be the cause, so the caller's page is purged with that.
    fn fail_with(&self, origin: &Nesting, reason: Reason, failure: Option<K::Failure>) -> Next<K> {
        if !K::RESPONSE_HAS_INPUTS {
            self.fill.nesting.note_fill(origin);
        }
        fail(reason, failure)
    }

    /// Whether the request came after a purge of `scopes` that a result from `since` does not reflect.
    fn came_after_purge(&self, scopes: &[Scope], since: Position) -> bool {
        let request = &self.fill.request;
        request.purges.purged_between(scopes, since, request.position_on_arrival)
    }

    /// [`came_after_purge`](Self::came_after_purge), of what a fill's `origin` has read.
    fn read_before_purge(&self, origin: &Nesting, since: Position) -> bool {
        let read: Scopes = origin.dependencies().map(|read| read.lock().scopes().collect()).unwrap_or_default();
        !read.is_empty() && self.came_after_purge(&Scope::sorted(read), since)
    }

    /// Whether the caller is a fill, whose result would keep a failure for longer than this one request.
    fn may_store_failure(&self) -> bool {
        self.fill.nesting.has_fill()
    }

    /// Whether another fill is this request's best chance, after one that timed out. With less than
    /// half its time left, each waiter in turn would start a fill only to drop it.
    fn can_try_again(&self) -> bool {
        !self.fill.has_stale_if_error() && Instant::now() + self.fill.timeout / 2 < self.fill.deadline
    }

    fn shed(&self) -> Collapsed<K> {
        self.fill.request.config.observer.count(Event::Shed);
        (K::failed(Reason::Shed, None), Some(Reason::Shed))
    }
}

fn fail<K: Kind>(reason: Reason, failure: Option<K::Failure>) -> Next<K> {
    Next::Answer((K::failed(reason, failure), Some(reason)))
}
