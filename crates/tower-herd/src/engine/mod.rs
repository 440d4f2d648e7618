//! The engine: look up, join or lead a flight, fill, store, refresh.
//!
//! It knows no HTTP rule. What it caches is a [`Kind`], and what makes the results is an [`Origin`].

mod check;
mod claim;
mod completion;
mod dependencies;
mod fill;
mod flights;
mod kind;
mod lookup;
mod nesting;
mod refresh;
mod request;
mod wait;

use std::sync::Arc;

pub(crate) use check::{Check, DryRun, Glimpse, glimpse, verify_hit};
pub(crate) use completion::{Completion, Metadata};
pub(crate) use dependencies::Dependency;
pub(crate) use flights::Coalescer;
pub(crate) use kind::{Answer, Kind, Origin, Status};
pub(crate) use lookup::hit;
pub(crate) use nesting::{Carried, Nesting};
pub(crate) use refresh::Refreshes;
pub(crate) use request::{Config, Go, Purpose, Request, Step};

use self::fill::Fill;
use crate::backend::{Entry, Reach};
use crate::clock::Moment;
use crate::observe::{Outcome, Reason, Served};

/// Answers a request that was no [`hit`]: from another tier, with a stale copy, or by a fill.
pub(crate) async fn serve<K: Kind, O: Origin<K>>(
    request: &Arc<Request<K>>,
    purpose: Purpose,
    origin: O,
) -> Answer<K, O::Error> {
    let mut lookup = lookup::find(request, Reach::Fleet).await;
    if lookup.copy.is_some() && purpose != Purpose::Reload {
        let now = Moment::now();
        if let Some(copy) = lookup.copy.take_if(|copy| copy.life.is_fresh(now)) {
            refresh::slide(&request.config, &copy, now);
            return answer_with(request, *copy, Served::Hit);
        }
        let servable = lookup.copy.as_deref().filter(|copy| purpose == Purpose::Client && copy.life.is_servable(now));
        if let Some(copy) = servable.cloned() {
            refresh::begin(request, lookup, origin);
            return answer_with(request, copy, Served::Stale);
        }
    }

    let may_serve_stale = lookup.copy.is_some() && purpose != Purpose::WarmUp;
    let answer = Fill::new(request, purpose, lookup).run(origin).await;
    let has_failed =
        matches!(answer.status(), None | Some(Status::Failed(_))) || answer.outcome.reason == Some(Reason::Error);
    if may_serve_stale && has_failed {
        // The copy is read again, because it may have been purged while the fill was failing.
        let copy = Box::pin(lookup::find(request, Reach::Fleet)).await.copy;
        if let Some(copy) = copy.filter(|copy| copy.life.covers_errors(Moment::now())) {
            return answer_with(request, *copy, Served::StaleOnError);
        }
    }
    request.config.observer.request(answer.outcome, &request.key);
    answer
}

/// Runs the origin for this request alone, under the fill limit and the deadline. Nothing is read, stored or shared.
pub(crate) async fn bypass<K: Kind, O: Origin<K>>(
    mut request: Arc<Request<K>>,
    reason: Reason,
    origin: O,
) -> Answer<K, O::Error> {
    request.config.observer.bypass(reason, Vec::new);
    if let Some(request) = Arc::get_mut(&mut request) {
        request.has_version = false;
    }
    request.forbid_sharing(reason);
    let answer = Fill::new(&request, Purpose::Client, lookup::Lookup::default()).run_alone(origin).await;
    Answer { outcome: Outcome::bypass(reason), ..answer }
}

fn answer_with<K: Kind, E>(request: &Request<K>, copy: Entry, served: Served) -> Answer<K, E> {
    let outcome = Outcome::new(served);
    request.nesting.note_copy(&request.purges, &copy);
    request.config.observer.request(outcome, copy.key());
    Answer { outcome, result: Ok(K::stored(copy)) }
}
