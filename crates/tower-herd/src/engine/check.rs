//! Comparing a copy with a new run: for every request of a dry run, and behind a verified hit.

use std::sync::Arc;
use std::time::Duration;

use super::fill::Fill;
use super::{Answer, Completion, Kind, Metadata, Nesting, Origin, Purpose, Request, lookup, refresh};
use crate::audit::{Difference, Inputs, Sample};
use crate::backend::{Entry, PurgeMode, Reach, Scope};
use crate::clock::Moment;
use crate::observe::{Event, Outcome, Reason, Served};
use crate::task;

/// A write commits before it purges, so a new run can see its data a moment before the copy goes.
const WAIT_FOR_PURGE: Duration = Duration::from_secs(1);

/// A run whose result is to be compared with a copy.
#[derive(Clone)]
pub(crate) struct Check {
    pub(crate) sample: Sample,
    pub(crate) inputs: Arc<Inputs>,
}

impl Check {
    /// Ends a probe. `compare` gives `None` for a result that shows nothing, such as a failure.
    pub(crate) async fn verify<K: Kind>(
        self,
        mut fill: Completion<K>,
        compare: impl FnOnce(&Entry) -> Option<Vec<Difference>>,
    ) -> (Outcome, K::Response) {
        fill.end_run();
        // A probe may have queued for longer than its copy has lived.
        if let Some(copy) = fill.copy().filter(|copy| copy.is_fresh())
            && let Some(differences) = compare(copy)
        {
            let is_wrong = !differences.is_empty();
            self.book(fill.request(), copy, differences);
            if is_wrong {
                fill.remove_copy().await;
            }
        }
        (Outcome::HIT, K::failed(Reason::Error, None))
    }

    /// Books how the run for `request` differed from `copy`.
    fn book<K: Kind>(&self, request: &Request<K>, copy: &Entry, differences: Vec<Difference>) {
        let (Self { sample, inputs }, config) = (self.clone(), Arc::clone(&request.config));
        let ledger = &config.auditor.ledger;
        let differing = ledger.inputs_of(copy.id()).map(|right| inputs.differing_from(&right));
        if differences.is_empty() {
            // Another instance may have made the copy. This request is as good a witness as that one's.
            differing.is_none().then(|| ledger.note_inputs(copy.id(), &inputs));
            config.observer.count(Event::Check);
            return sample.route.note_match(differing);
        }
        let Some(watch) = request.purges.watch(&copy.scopes, request.position_on_arrival) else { return };
        // Dropping a wrong value would leave the pages that were made from it.
        let purge = (copy.object().is_some() && !config.auditor.is_dry_run()).then(|| copy.key().path_scope());
        task::spawn_if_possible(async move {
            tokio::time::sleep(WAIT_FOR_PURGE).await;
            if watch.is_unpurged() {
                purge.into_iter().for_each(|scope| drop(config.store.purge(&[(scope, PurgeMode::Hard)])));
                [Event::Check, Event::Mismatch].into_iter().for_each(|event| config.observer.count(event));
                if let Some(first) = sample.route.note_mismatch(differences, differing, &inputs) {
                    tracing::warn!(layer = config.observer.name(), route = &*sample.route.name, "{first}");
                }
            }
        });
    }
}

/// Answers a request with a fresh copy, and runs `probe` behind it. Without such a copy it gives the probe back.
///
/// The probe ends with [`Check::verify`].
pub(crate) async fn verify_hit<K: Kind, P: Origin<K>>(
    request: &Arc<Request<K>>,
    probe: P,
) -> Result<Answer<K, P::Error>, P> {
    let lookup = lookup::find(request, Reach::Fleet).await;
    let Some(copy) = lookup.copy.as_deref().filter(|copy| copy.is_fresh()).cloned() else { return Err(probe) };
    refresh::slide(&request.config, &copy, Moment::now());
    if let Some(turn) = request.config.auditor.ledger.begin_verifying() {
        let fill = Fill::new(request, Purpose::Verify, lookup);
        task::spawn(async move {
            fill.run_alone(probe).await;
            drop(turn);
        });
    }
    Ok(super::answer_with(request, copy, Served::Hit))
}

/// A request in a dry run. Its caller runs the origin, and this works out what the cache would have done.
pub(crate) struct DryRun<K: Kind> {
    pub(crate) fill: Completion<K>,
    found: Served,
    check: Check,
}

impl<K: Kind> DryRun<K> {
    /// `request` has the config of [`Config::for_dry_run`](super::Config::for_dry_run).
    pub(crate) async fn begin(request: Arc<Request<K>>, check: Check) -> Self {
        let lookup = lookup::find(&request, Reach::Fleet).await;
        let found = lookup.copy.as_deref().map_or(Served::Miss, served_by);
        lookup
            .copy
            .iter()
            .filter(|_| found == Served::Hit)
            .for_each(|copy| refresh::slide(&request.config, copy, Moment::now()));
        request.config.observer.bypass(Reason::DryRun, Vec::new);
        let mut fill = Fill::new(&request, Purpose::Client, lookup);
        fill.begin_origin();
        Self { fill: Completion::of_no_run(fill), found, check }
    }

    /// For the origin to run in.
    pub(crate) fn nesting(&self) -> Nesting {
        self.fill.nesting()
    }

    /// `result` is what would be stored. `compare` gives `None` for a result that shows nothing.
    pub(crate) async fn end(
        self,
        result: Result<(Metadata<K>, Entry), Reason>,
        compare: impl FnOnce(&Entry) -> Option<Vec<Difference>>,
    ) -> Outcome {
        let Self { fill, mut found, check } = self;
        let request = fill.request();
        let copy = match found {
            Served::Hit => fill.copy().cloned(),
            // One that has been stored meanwhile is the result of the fill that it would have waited for.
            Served::Miss => lookup::find_fresh(request).await.inspect(|_| found = Served::Collapsed).map(|copy| *copy),
            _ => None,
        };
        if found != Served::Miss {
            request.config.observer.count(Event::DryRunHit);
        }
        let unstored = match (copy, result) {
            (Some(copy), _) => {
                compare(&copy).into_iter().for_each(|differences| check.book(request, &copy, differences));
                None
            }
            (None, Ok((metadata, entry))) => {
                request.config.auditor.ledger.note_inputs(entry.id(), &check.inputs);
                fill.store(metadata, entry, || ()).await.reason
            }
            (None, Err(reason)) => Some(reason),
        };
        Outcome { reason: unstored, ..Outcome::new(found) }
    }
}

fn served_by(copy: &Entry) -> Served {
    match Moment::now() {
        now if copy.life.is_fresh(now) => Served::Hit,
        now if copy.life.is_servable(now) => Served::Stale,
        _ => Served::Miss,
    }
}

/// A copy that has been looked at, and not used.
pub(crate) struct Glimpse {
    pub(crate) served: Served,
    pub(crate) tier: &'static str,
    pub(crate) copy: Box<Entry>,
    /// The scopes that its request did not give it.
    pub(crate) tags: Vec<Scope>,
}

/// Finds the copy for `request`, and changes nothing.
pub(crate) async fn glimpse<K: Kind>(request: &Request<K>) -> Option<Glimpse> {
    let found = lookup::find(request, Reach::Glimpse).await.copy?;
    let (tier, copy) = request.config.store.glimpse(found.key()).await?;
    let is_tag = |scope: &Scope| *scope != Scope::MADE_FROM_VALUES && !request.scopes().contains(scope);
    let tags = copy.scopes.iter().copied().filter(is_tag).collect();
    Some(Glimpse { served: served_by(&copy), tier, copy, tags })
}
