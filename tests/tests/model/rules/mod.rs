//! The promises, as rules over the journal of a whole history.

mod fills;
mod inputs;
mod replies;
mod values;

use std::time::Duration;

use crate::journal::{Event, Purged, Records, Reply, Run, Stamp};
use crate::plan::*;
use crate::stack::Part;

pub const BACKEND_TIMEOUT: Duration = Duration::from_millis(20);
/// How long every claim wins after a fill that gave nothing.
pub const OPEN_FOR: Duration = Duration::from_secs(1);
/// The most that one request or fill can wait for the backend: two keys, each with its variant,
/// before a fill and again after it, and the storing in between.
const BACKEND_TIME: Duration = BACKEND_TIMEOUT.saturating_mul(12);

#[derive(Debug)]
pub struct Violation {
    pub rule: &'static str,
    pub seen: String,
}

pub type Verdict = Result<(), Violation>;

macro_rules! ensure {
    ($holds:expr, $rule:literal, $($seen:tt)*) => {
        if !$holds {
            return Err($crate::rules::Violation { rule: $rule, seen: format!($($seen)*) });
        }
    };
}

pub(crate) use ensure;

pub fn check(setup: &Setup, records: &Records, slack: Duration) -> Verdict {
    let judge = Judge { setup, records, slack };
    (0..records.exchanges.len()).try_for_each(|exchange| judge.check_exchange(exchange))?;
    (0..records.lookups.len()).try_for_each(|lookup| judge.check_lookup(lookup))?;
    (0..records.computations.len()).try_for_each(|computation| judge.check_computation(computation))?;
    // The number of runs rises only when one begins, so these are the steps at which it can be too high.
    (0..records.runs.len()).try_for_each(|run| judge.check_beginning(run))
}

struct Judge<'a> {
    setup: &'a Setup,
    records: &'a Records,
    slack: Duration,
}

impl Judge<'_> {
    /// The time that the backend and the measuring can add to a wait.
    fn overhead(&self) -> Duration {
        self.slack + if self.setup.tiers == Tiers::Memory { Duration::ZERO } else { BACKEND_TIME }
    }

    fn bypasses(&self, run: &Run) -> bool {
        self.records.exchanges[run.exchange].bypasses()
    }

    /// Whether `instance` was switched off at any time from `since` to `until`.
    fn was_off(&self, instance: usize, since: Stamp, until: Duration) -> bool {
        self.records.is_off(instance, since)
            || self.first(Event::Switched { instance, is_on: false }, since).time <= until
    }

    /// The runs that are fills for the key of `subject`, on any instance.
    fn fills_of(&self, subject: Subject) -> impl Iterator<Item = &Run> {
        self.records
            .runs
            .iter()
            .filter(move |run| !self.bypasses(run) && run.visit.subject.shares_key_with(subject, self.setup.audience))
    }

    /// Whether its head lets its response go to other requests.
    fn is_shareable(&self, run: &Run) -> bool {
        !self.bypasses(run)
            && run.visit.script.answer.may_be_shared(self.setup.audience)
            && self.flow(run) != Flow::Huge
    }

    fn is_renewal(&self, run: &Run) -> bool {
        !std::ptr::eq(run, &self.records.runs[run.content])
    }

    /// How the body that it made came. It makes none for a HEAD or a 304.
    fn flow(&self, run: &Run) -> Flow {
        if run.visit.manner == Manner::Head || self.is_renewal(run) { Flow::Whole } else { run.visit.script.flow }
    }

    /// The layers' own is no earlier.
    fn deadline(&self, run: &Run) -> Duration {
        self.records.exchanges[run.exchange].sent.time + FILL_TIMEOUT
    }

    fn may_have_timed_out(&self, run: &Run) -> bool {
        run.ended.time >= self.deadline(run)
    }

    /// A body may go on past the deadline for its readers, with no flight and no permit.
    fn is_filling(&self, run: &Run, moment: Stamp) -> bool {
        let is_overdue = run.answered < moment && moment.time >= self.deadline(run);
        !run.visit.manner.bypasses() && run.ended > moment && !is_overdue
    }

    /// Whether it ran to its end with a response that is fit to store.
    fn is_good(&self, run: &Run) -> bool {
        let is_sound = !(self.flow(run).breaks() || self.flow(run).is_oversized() || self.may_have_timed_out(run));
        is_sound
            && self.is_shareable(run)
            && !run.visit.script.answer.is_failure()
            && !self.was_off(run.visit.instance, run.began, run.ended.time + self.slack)
            && self.lookups_of(run).all(|lookup| self.is_fresh_at(lookup, run.ended.time))
    }

    fn covers(&self, target: Target, run: &Run) -> bool {
        let Subject { tenant, path, .. } = run.visit.subject;
        let makers = [run, &self.records.runs[run.content]];
        if makers.iter().flat_map(|run| self.lookups_of(run)).any(|lookup| self.covers_lookup(target, lookup)) {
            return true;
        }
        match target {
            Target::All => true,
            Target::Path(purged) => purged == path,
            Target::PathOfTenant(purged, owner) => (purged, owner) == (path, tenant),
            Target::Prefix(prefix) => PATHS[path].starts_with(PREFIXES[prefix]),
            Target::Tag(_) if !self.setup.stack.has(Part::Store) => false,
            Target::Tag(tag) => makers.iter().any(|run| run.visit.script.tag == Some(tag)),
            Target::Value(_) | Target::AllValues => false,
            Target::Tenant(owner) => owner == tenant && self.setup.audience != Audience::Public,
        }
    }

    fn first(&self, wanted: Event, after: Stamp) -> Stamp {
        let found = self.records.events.iter().find(|(at, event)| *at > after && *event == wanted);
        found.map_or(Stamp::NEVER, |(at, _)| *at)
    }

    /// When the shared backend had the purge, at the latest.
    fn delivered(&self, purge: &Purged) -> Stamp {
        let delivered = self.first(Event::Delivered(purge.instance), purge.made);
        // A primary that is being replaced acknowledges purges that then have to be sent again.
        let may_be_lost = self.faults_before(delivered).any(|fault| matches!(fault, Fault::FailOver { .. }));
        if may_be_lost { delivered } else { delivered.min(purge.acknowledged) }
    }

    /// When `instance` had made or received the purge, at the latest.
    fn known(&self, purge: &Purged, instance: usize) -> Stamp {
        match purge.instance == instance {
            true => purge.made,
            false => self.first(Event::CaughtUp(instance), self.first(Event::Delivered(purge.instance), purge.made)),
        }
    }

    /// When the last tier or instance learnt of the purge, at the latest.
    fn known_everywhere(&self, purge: &Purged) -> Duration {
        let others =
            (0..self.setup.instances).map(|instance| self.known(purge, instance)).chain([self.delivered(purge)]);
        others.filter(|_| self.setup.tiers.has_fleet()).fold(purge.made, Stamp::max).time
    }

    /// Whether something that was `asked` for may have been purged by the time that it was `needed` again.
    fn may_be_purged(&self, asked: Stamp, needed: Stamp, covers: impl Fn(Target) -> bool) -> bool {
        let by_owed_purge = self.records.purges.iter().any(|purge| {
            let is_past = (0..self.setup.instances).all(|instance| self.known(purge, instance) < asked);
            !is_past && purge.made < needed && covers(purge.target)
        });
        let mut writes =
            self.records.exchanges.iter().enumerate().filter(|(_, write)| write.visit.manner == Manner::Write);
        by_owed_purge
            || writes.any(|(number, write)| {
                let is_between = |at: Duration| asked.time <= at + self.overhead() && at <= needed.time;
                write.visit.written(self.setup.audience).any(&covers) && self.further_purges(number).any(is_between)
            })
    }

    /// Besides the purge at its handler's answer, a write purges when its response or its client leaves.
    /// It repeats that later only if it failed, or nobody read its response.
    fn further_purges(&self, exchange: usize) -> impl Iterator<Item = Duration> {
        let write = &self.records.exchanges[exchange];
        let runs = self.records.runs.iter().filter(move |run| run.exchange == exchange);
        let has_failed = matches!(write.reply, Some(Reply::Response { status: 500.., .. }));
        let ends = runs.map(|run| run.ended).chain([write.ended]).filter(move |_| has_failed || write.body.is_none());
        let repeats = ends.flat_map(|end| REPEATS_OF_A_PURGE.map(|wait| end.time + wait));
        repeats.chain([write.answered.min(write.ended).time])
    }

    fn is_undisturbed(&self, moment: Stamp) -> bool {
        self.faults_before(moment).all(|fault| matches!(fault, Fault::Lag(_)))
    }

    fn faults_before(&self, moment: Stamp) -> impl Iterator<Item = Fault> {
        self.records.events.iter().filter_map(move |(at, event)| match event {
            Event::Broke(fault) if *at < moment => Some(*fault),
            _ => None,
        })
    }
}
