//! What must hold of every value that is asked for, and whenever its function is called.

use std::time::Duration;

use super::{Judge, OPEN_FOR, Verdict, ensure};
use crate::journal::{Computation, Got, Lookup, Purged, Reader};
use crate::plan::*;

impl Judge<'_> {
    pub(super) fn check_lookup(&self, number: usize) -> Verdict {
        let lookup = &self.records.lookups[number];
        let name = format!("lookup {number} got {:?}", lookup.got);
        let waited = lookup.ended.time.saturating_sub(lookup.asked.time);
        let is_timely = waited <= FILL_TIMEOUT + self.overhead() + Duration::from_millis(1);
        ensure!(is_timely, "a lookup has one deadline", "{name} after {waited:?}");

        let Some(got) = lookup.got else { return Ok(()) };
        let (Got::Value(made) | Got::Error(made)) = got else {
            ensure!(self.has_cause(lookup, got), "a value's failure has a cause", "{name}");
            return Ok(());
        };
        let computation = &self.records.computations[made];
        let maker = self.maker(computation);
        ensure!(maker.query.key == lookup.query.key, "a value keeps to its key", "{name}");
        ensure!(maker.instance == lookup.instance || self.shares_values(), "unshared values stay at home", "{name}");
        if computation.lookup == number {
            return Ok(());
        }
        ensure!(!lookup.is_off && !maker.is_off, "no value is shared while the cache is off", "{name}");
        if matches!(got, Got::Error(_)) {
            ensure!(self.overlaps(lookup, computation), "an error is not stored", "{name}");
            return Ok(());
        }
        self.check_value(lookup, computation, &name)
    }

    fn check_value(&self, lookup: &Lookup, computation: &Computation, name: &str) -> Verdict {
        let Setup { stale_for, stale_if_error, .. } = *self.setup;
        let has_failed = [Got::Timeout, Got::Shed, Got::Panic].into_iter().any(|got| self.has_cause(lookup, got))
            || self.has_ended_meanwhile(lookup, Ending::Error);
        let window = self.slack + if has_failed { stale_for.max(stale_if_error) } else { stale_for };
        let has_joined = self.overlaps(lookup, computation);
        for source in self.sources(lookup).filter(|_| !has_joined) {
            let age = lookup.asked.time.saturating_sub(source.ended.time);
            ensure!(age < VALUE_TTL + window, "no value is served past its limits", "{name} at the age of {age:?}");
        }
        for (number, purge) in self.records.purges.iter().enumerate() {
            if self.known(purge, lookup.instance) < lookup.asked && self.is_outdated(lookup, purge) {
                ensure!(purge.is_soft, "no value from before a hard purge is served", "{name}, after purge {number}");
                let is_stale = has_joined || lookup.asked.time < self.known_everywhere(purge) + window;
                ensure!(is_stale, "a soft purge leaves a value only its stale window", "{name}, after purge {number}");
            }
        }
        Ok(())
    }

    fn has_cause(&self, lookup: &Lookup, failure: Got) -> bool {
        // A waiter shares the deadlines of the lookup that leads its flight.
        let has_one_waited = |time: Duration| {
            self.records.lookups.iter().any(|other| {
                (other.instance, other.query.key) == (lookup.instance, lookup.query.key)
                    && other.asked.time + time <= lookup.ended.time
                    && self.may_lead(other, lookup)
            })
        };
        match failure {
            Got::Timeout => has_one_waited(FILL_TIMEOUT),
            Got::Shed => self.setup.max_queue == 1 || has_one_waited(QUEUE_TIMEOUT / 10),
            _ => self.has_ended_meanwhile(lookup, Ending::Panic),
        }
    }

    /// Whether a flight that `leader` began can have been under way when `lookup` came.
    fn may_lead(&self, leader: &Lookup, lookup: &Lookup) -> bool {
        lookup.asked.time <= leader.asked.time + FILL_TIMEOUT + self.overhead()
    }

    fn has_ended_meanwhile(&self, lookup: &Lookup, ending: Ending) -> bool {
        self.computations_of(lookup.query.key).any(|other| {
            let maker = self.maker(other);
            maker.instance == lookup.instance && maker.query.ending == ending && self.overlaps(lookup, other)
        })
    }

    fn overlaps(&self, lookup: &Lookup, computation: &Computation) -> bool {
        computation.began < lookup.ended && lookup.asked.time <= computation.ended.time + self.overhead()
    }

    pub(super) fn check_computation(&self, number: usize) -> Verdict {
        let computation = &self.records.computations[number];
        let (name, lookup) = (format!("computation {number}"), self.maker(computation));
        if !self.may_borrow_from_bypass(lookup.instance, computation.began) {
            self.check_limit(&name, lookup.instance, computation.began)?;
        }
        if lookup.is_off {
            return Ok(());
        }
        let earlier: Vec<&Computation> = self
            .computations_of(lookup.query.key)
            .filter(|other| other.began < computation.began && !self.maker(other).is_off)
            .filter(|other| self.maker(other).instance == lookup.instance || self.shares_values())
            .collect();
        let rivals = || earlier.iter().filter(|other| other.ended > computation.began);
        let here = rivals().filter(|other| self.maker(other).instance == lookup.instance).count();
        ensure!(here == 0, "one flight for a value in a process", "{name} began beside {here}");

        let is_lease_open = earlier.iter().any(|other| {
            let is_recent = computation.began.time <= other.ended.time + OPEN_FOR + FILL_TIMEOUT + self.overhead();
            other.ended < computation.began && is_recent && !self.is_storable(other)
        });
        // A lookup that has waited out its deadline gives the lease up, though it ran no function.
        let has_one_timed_out = self.records.lookups.iter().enumerate().any(|(number, other)| {
            other.query.key == lookup.query.key
                && other.asked.time + FILL_TIMEOUT <= computation.began.time
                && computation.began.time <= other.asked.time + OPEN_FOR + 2 * FILL_TIMEOUT + self.overhead()
                && self.records.computations.iter().all(|own| own.lookup != number)
        });
        let holds = self.is_undisturbed(computation.began) && !is_lease_open && !has_one_timed_out;
        ensure!(!holds || rivals().count() == 0, "one flight for a shared value in the fleet", "{name}");
        self.check_need_of_value(&name, computation, &earlier)
    }

    /// Values that were never stored would keep all the other rules.
    fn check_need_of_value(&self, name: &str, computation: &Computation, earlier: &[&Computation]) -> Verdict {
        let Some((last, before)) = earlier.split_last() else { return Ok(()) };
        let (asked, needed) = (self.maker(last).asked, computation.began);
        let is_stored = self.is_storable(last)
            && last.ended.time + self.overhead() < needed.time
            && before.iter().all(|other| other.ended.time + self.overhead() < last.began.time);
        let is_fresh = needed.time + self.slack + Duration::from_millis(1) < self.fresh_until(last);
        let is_purged = self.may_be_purged(asked, needed, |target| self.covers_computation(target, last))
            || self.records.purges.iter().any(|purge| self.inputs(last).any(|input| self.is_outdated(input, purge)));
        let is_kept = !self.setup.is_memory_tight && self.faults_before(needed).next().is_none();
        ensure!(!(is_stored && is_fresh && !is_purged && is_kept), "a fresh value spares the function", "{name} began");
        Ok(())
    }

    /// Whether it made a value that nothing but a purge can have kept out of the store.
    fn is_storable(&self, computation: &Computation) -> bool {
        let maker = self.maker(computation);
        computation.has_answered
            && maker.query.ending == Ending::Value
            && !self.was_off(maker.instance, maker.asked, computation.ended.time + self.slack)
            && self.inputs(computation).all(|input| self.is_fresh_at(input, computation.ended.time))
    }

    /// Whether all that `lookup` got is sure to be fresh at `time`, so that what is made from it is too.
    pub(super) fn is_fresh_at(&self, lookup: &Lookup, time: Duration) -> bool {
        let is_fresh = |source: &Computation| {
            !self.maker(source).is_off && time + self.slack + Duration::from_millis(1) < self.fresh_until(source)
        };
        self.sources(lookup).all(is_fresh)
            && self
                .failure_of(lookup)
                .is_none_or(|failed| self.inputs(failed).all(|input| self.is_fresh_at(input, time)))
            && !self.records.purges.iter().any(|purge| purge.made.time <= time && self.is_outdated(lookup, purge))
    }

    /// At the least, if nothing purges it.
    fn fresh_until(&self, computation: &Computation) -> Duration {
        let own = computation.ended.time + VALUE_TTL.mul_f64(1.0 - self.setup.jitter);
        let inputs = self.inputs(computation).filter_map(|input| self.value_of(input));
        inputs.map(|source| self.fresh_until(source)).fold(own, Duration::min)
    }

    fn shares_values(&self) -> bool {
        self.setup.values == ValueUse::Shared && self.setup.tiers.has_fleet()
    }

    /// The lookup whose function it is.
    pub(super) fn maker(&self, computation: &Computation) -> &Lookup {
        &self.records.lookups[computation.lookup]
    }

    fn computations_of(&self, key: usize) -> impl Iterator<Item = &Computation> {
        self.records.computations.iter().filter(move |computation| self.maker(computation).query.key == key)
    }

    pub(super) fn inputs(&self, computation: &Computation) -> impl Iterator<Item = &Lookup> {
        let reader = self.records.computations.iter().position(|other| std::ptr::eq(other, computation));
        let reader = Reader::Computation(reader.unwrap());
        self.records.lookups.iter().filter(move |lookup| lookup.reader == reader)
    }

    fn value_of(&self, lookup: &Lookup) -> Option<&Computation> {
        let Some(Got::Value(number)) = lookup.got else { return None };
        Some(&self.records.computations[number])
    }

    fn failure_of(&self, lookup: &Lookup) -> Option<&Computation> {
        let Some(Got::Error(number)) = lookup.got else { return None };
        self.records.computations.get(number)
    }

    /// The value that it got, the value which that one was made from, and so on.
    pub(super) fn sources(&self, lookup: &Lookup) -> impl Iterator<Item = &Computation> {
        std::iter::successors(self.value_of(lookup), |source| self.value_of(self.inputs(source).next()?))
    }

    /// A lookup that failed counts too: what did without the value is made again when it changes, or what its function read does.
    pub(super) fn covers_lookup(&self, target: Target, lookup: &Lookup) -> bool {
        let failed = self.failure_of(lookup);
        lookup.got.is_some()
            && (target.covers_key(lookup.query.key)
                || failed.is_some_and(|failed| self.inputs(failed).any(|input| self.covers_lookup(target, input)))
                || self.value_of(lookup).is_some_and(|source| self.covers_computation(target, source)))
    }

    fn covers_computation(&self, target: Target, computation: &Computation) -> bool {
        let Query { key, tag, .. } = self.maker(computation).query;
        target.covers_key(key)
            || tag.is_some_and(|tag| target == Target::Tag(tag))
            || self.inputs(computation).any(|input| self.covers_lookup(target, input))
    }

    /// Whether what `lookup` got is, or was made from, a value that `purge` is meant to end.
    pub(super) fn is_outdated(&self, lookup: &Lookup, purge: &Purged) -> bool {
        self.sources(lookup).any(|source| source.began < purge.changed && self.covers_computation(purge.target, source))
    }
}
