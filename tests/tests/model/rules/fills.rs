//! What must hold whenever the handler is called.

use std::time::Duration;

use super::{Judge, OPEN_FOR, Verdict, ensure};
use crate::journal::{Got, Lookup, Reply, Run, Stamp};
use crate::plan::*;
use crate::stack::Part;

/// The least share of its lifetime that a warmed entry gets.
const LEAST_WARMED_LIFE: f64 = 0.02;

impl Judge<'_> {
    pub(super) fn check_beginning(&self, number: usize) -> Verdict {
        let run = &self.records.runs[number];
        let earlier = &self.records.runs[..number];
        let is_repeat = earlier.iter().any(|other| other.exchange == run.exchange);
        ensure!(!is_repeat, "a request reaches the handler once", "run {number}");
        if run.visit.manner.bypasses() {
            return Ok(());
        }
        // A layer in the wrong place need only do no harm.
        let works = |part: Part| self.setup.stack.has(part) && self.setup.stack.is_in_order();
        if works(Part::Limit) {
            self.check_limit(&format!("run {number}"), run.visit.instance, run.began)?;
        }
        // With the cache switched off, only the limit holds.
        if self.bypasses(run) {
            return Ok(());
        }
        let running: Vec<&Run> =
            earlier.iter().filter(|other| self.is_filling(other, run.began) && !self.bypasses(other)).collect();
        if works(Part::Coalesce) {
            self.check_flights(number, run, &running)?;
        }
        if works(Part::Store) && works(Part::Coalesce) {
            self.check_need(number, run)?;
        }
        Ok(())
    }

    /// For a handler or a value's function that begins on `instance` at `moment`.
    pub(super) fn check_limit(&self, name: &str, instance: usize, moment: Stamp) -> Verdict {
        let Setup { limit, instances, is_budget_shared, .. } = *self.setup;
        // Whoever waits for a value lends it their permit, and a function may keep that past their deadline.
        let lends = |lookup: &Lookup| lookup.ended > moment || lookup.got == Some(Got::Timeout);
        let runs = self.records.runs.iter().filter(|run| run.began < moment && self.is_filling(run, moment));
        let runs = runs.filter(|run| !self.lookups_of(run).any(lends)).map(|run| run.visit.instance);
        let functions = self.records.computations.iter().filter(|other| other.began < moment && moment < other.ended);
        let functions =
            functions.filter(|other| !self.inputs(other).any(lends)).map(|other| self.maker(other).instance);
        let functions = functions.filter(|other| !self.may_borrow_from_bypass(*other, moment));
        let at_work: Vec<usize> = runs.chain(functions).collect();

        let (here, all) = (at_work.iter().filter(|other| **other == instance).count(), at_work.len());
        ensure!(here < limit, "an instance keeps to the fill limit", "{name} began beside {here} others");
        // An instance that is cut off falls back to its part of the share, which is 1 here.
        let share = limit + if self.is_undisturbed(moment) { 0 } else { instances };
        ensure!(!is_budget_shared || all < share, "a fleet keeps to its budget", "{name} began beside {all}");
        Ok(())
    }

    /// Under a shared budget, bypasses have permits on top of it, which they lend to the values that they read.
    pub(super) fn may_borrow_from_bypass(&self, instance: usize, moment: Stamp) -> bool {
        let mut bypasses = self.records.runs.iter().filter(|run| run.visit.manner == Manner::Outsider);
        self.setup.is_budget_shared
            && bypasses.any(|run| {
                self.lookups_of(run).any(|lookup| {
                    // The function outlives a lookup that is dropped.
                    let is_recent = moment.time <= lookup.ended.time + FILL_TIMEOUT;
                    lookup.instance == instance && lookup.asked < moment && is_recent
                })
            })
    }

    fn check_flights(&self, number: usize, run: &Run, running: &[&Run]) -> Verdict {
        let Visit { subject, manner, instance, .. } = run.visit;
        if self.may_be_solo(run) {
            return Ok(());
        }
        let rivals = || {
            running.iter().filter(|other| {
                other.visit.subject.shares_key_with(subject, self.setup.audience)
                    && other.visit.subject.shares_variant_with(subject)
                    && (other.visit.manner == Manner::Head) == (manner == Manner::Head)
                    && (self.is_shareable(other) || other.answered > run.began)
                    && !self.may_be_solo(other)
                    && !self.may_differ_in_version(other, run)
            })
        };
        let here = rivals().filter(|other| other.visit.instance == instance).count();
        ensure!(here == 0, "one flight for a key and variant in a process", "run {number} began beside {here}");

        let recent = || {
            self.fills_of(subject).filter(|other| {
                let is_recent = run.began.time <= other.ended.time + OPEN_FOR + FILL_TIMEOUT + self.overhead();
                other.answered.min(other.ended) < run.began && is_recent
            })
        };
        let purged = recent().filter(|other| {
            self.may_be_purged(self.records.exchanges[other.exchange].sent, run.began, |target| {
                self.covers(target, other)
            })
        });
        // Two purged fills open it too, so that a key which is written faster than it fills starves nobody.
        let is_lease_open = recent().any(|other| !self.is_good(other)) || purged.count() >= 2;
        // A request that has waited out its deadline gives the lease up, though it ran no handler.
        let has_one_timed_out = self.records.exchanges.iter().any(|other| {
            other.visit.subject.shares_key_with(subject, self.setup.audience)
                && other.sent.time + FILL_TIMEOUT <= run.began.time
                && matches!(other.reply, None | Some(Reply::Response { status: 504, .. }))
        });
        if self.setup.tiers.has_fleet() && self.is_undisturbed(run.began) && !is_lease_open && !has_one_timed_out {
            // An instance that does not know the key to vary cannot ask for the lease of its variant.
            let (all, allowed) = (rivals().count(), usize::from(subject.varies()));
            ensure!(all <= allowed, "one flight in the fleet while its lease holds", "run {number} began beside {all}");
        }
        Ok(())
    }

    /// Whether its request may have been sent to run alone by a response that could not be shared:
    /// one that it waited for, or a success, which leaves a hit-for-miss.
    fn may_be_solo(&self, run: &Run) -> bool {
        let sent = self.records.exchanges[run.exchange].sent;
        self.fills_of(run.visit.subject).any(|other| {
            // A 304 may leave a copy its `no-cache`.
            let is_unshared = self.records.runs[other.content].visit.script.answer == Answer::NoCache
                || !self.is_shareable(other)
                || self.flow(other).is_oversized();
            let reaches_it = match other.visit.script.answer.status() {
                Some(200) => true,
                Some(..500) => sent.time <= other.ended.time + self.overhead(),
                _ => self.flow(other).is_oversized() && sent.time <= other.ended.time + self.overhead(),
            };
            other.visit.instance == run.visit.instance && other.answered < run.began && is_unshared && reaches_it
        })
    }

    /// A cache that stored nothing would keep all the other rules.
    fn check_need(&self, number: usize, run: &Run) -> Verdict {
        let Visit { subject, manner, instance, .. } = run.visit;
        let mut earlier: Vec<&Run> = self.fills_of(subject).filter(|other| other.began < run.began).collect();
        let Some(last) = earlier.pop() else { return Ok(()) };
        let asked = self.records.exchanges[last.exchange].sent;

        let is_stored = self.is_good(last)
            && !self.is_renewal(last)
            && last.ended < run.began
            && earlier.iter().all(|other| other.ended.time + self.overhead() < last.began.time);
        let would_answer = manner != Manner::Reload
            && last.visit.subject.shares_variant_with(subject)
            && (last.visit.manner == Manner::Head) == (manner == Manner::Head)
            && (last.visit.instance == instance || self.setup.tiers.has_fleet())
            && !self.may_be_solo(run)
            && !self.may_be_solo(last)
            && !self.may_differ_in_version(last, run);
        let share = if last.visit.manner == Manner::Warm { LEAST_WARMED_LIFE } else { 1.0 };
        let lifetime = last.visit.script.lifetime.length().mul_f64(share * (1.0 - self.setup.jitter));
        let is_fresh = run.began.time + self.slack + Duration::from_millis(1) < last.answered.time + lifetime
            && self.lookups_of(last).all(|lookup| self.is_fresh_at(lookup, run.began.time));
        let is_unpurged = !self.may_be_purged(asked, run.began, |target| self.covers(target, last));
        let is_kept = !self.setup.is_memory_tight && self.faults_before(run.began).next().is_none();
        // Whoever is let through after a failure, or finds no vary record yet, does not wait for the lease.
        let has_arrived = last.ended.time + self.overhead() < run.began.time
            || (earlier.is_empty() && !subject.varies())
            || self.setup.tiers == Tiers::Memory;
        let is_needless = is_stored && would_answer && is_fresh && is_unpurged && is_kept && has_arrived;
        ensure!(!is_needless, "a fresh copy spares the handler", "run {number} began");
        Ok(())
    }
}
