//! The latest purges that the store has acknowledged, whoever made them.
//!
//! They keep a purged entry from this process even when a failover has lost the purge, are sent
//! again after one, and spare the store looking purges up when an entry is read or stored.

use std::collections::VecDeque;

use foldhash::HashMap;
use tokio::time::Instant;

use super::{NewPurge, PurgeMode, Scope};

const REMEMBERED: usize = 1 << 16;
/// Of the purges that other processes made, when it is not known which were lost.
const SENT_AGAIN: usize = 1 << 13;

/// `order` is not searched for superseded purges while it is shorter than this.
const LEAST_COMPACTED: usize = 64;

/// The numbers of the latest purges of one scope. Zero is none.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct LastPurges {
    pub(super) hard: u64,
    pub(super) soft: u64,
    pub(super) soft_at: Option<Instant>,
}

impl LastPurges {
    pub(super) fn latest(&self) -> u64 {
        self.hard.max(self.soft)
    }

    pub(super) fn set(&mut self, mode: PurgeMode, number: u64) {
        match mode {
            PurgeMode::Hard => self.hard = number,
            PurgeMode::Soft => (self.soft, self.soft_at) = (number, Some(Instant::now())),
        }
    }

    fn of(&self, mode: PurgeMode) -> u64 {
        if mode == PurgeMode::Hard { self.hard } else { self.soft }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Purge {
    pub(super) scope: Scope,
    pub(super) mode: PurgeMode,
    pub(super) number: u64,
    pub(super) is_own: bool,
}

impl Purge {
    fn again(&self) -> NewPurge {
        NewPurge { scope: self.scope, mode: self.mode, earlier: Some(self.number) }
    }
}

#[derive(Debug, Default)]
pub(super) struct Recent {
    pub(super) by_scope: HashMap<Scope, LastPurges>,
    order: VecDeque<Purge>,
    /// Purges up to this number may be missing.
    pub(super) complete_after: u64,
    /// The latest purge that was dropped for want of room.
    forgotten: u64,
}

impl Recent {
    pub(super) fn note(&mut self, purge: Purge) {
        let last = self.by_scope.entry(purge.scope).or_default();
        if last.of(purge.mode) >= purge.number {
            return;
        }
        last.set(purge.mode, purge.number);
        // So that memory follows the number of scopes, and not how often each is purged.
        if self.order.len() >= LEAST_COMPACTED.max(3 * self.by_scope.len()) {
            self.order.retain(|purge| is_latest(&self.by_scope, purge));
        }
        if self.order.len() == REMEMBERED
            && let Some(oldest) = self.order.pop_front().filter(|oldest| is_latest(&self.by_scope, oldest))
        {
            self.forgotten = self.forgotten.max(oldest.number);
            self.complete_after = self.complete_after.max(oldest.number);
            if self.by_scope.get(&oldest.scope).is_some_and(|last| last.latest() <= oldest.number) {
                self.by_scope.remove(&oldest.scope);
            }
        }
        self.order.push_back(purge);
    }

    /// Every purge between the two numbers, or one of everything if some of them are forgotten.
    pub(super) fn between(&self, after: u64, before: u64) -> Vec<NewPurge> {
        if self.forgotten > after {
            return vec![NewPurge { scope: Scope::ALL, mode: PurgeMode::Hard, earlier: Some(self.forgotten) }];
        }
        self.order.iter().filter(|purge| after < purge.number && purge.number < before).map(Purge::again).collect()
    }

    /// The purges that are likeliest to have been missed: all of this process's, and the latest of the others'.
    pub(super) fn likeliest_lost(&self) -> Vec<NewPurge> {
        let newest_first = self.order.iter().rev().filter(|purge| is_latest(&self.by_scope, purge)).enumerate();
        newest_first.filter(|(age, purge)| purge.is_own || *age < SENT_AGAIN).map(|(_, purge)| purge.again()).collect()
    }
}

fn is_latest(by_scope: &HashMap<Scope, LastPurges>, purge: &Purge) -> bool {
    by_scope.get(&purge.scope).is_some_and(|last| last.of(purge.mode) == purge.number)
}

#[cfg(test)]
mod tests {
    use super::{Purge, PurgeMode, REMEMBERED, Recent, Scope};

    fn after(purges: u64, scopes: u64) -> Recent {
        let mut recent = Recent::default();
        for number in 1..=purges {
            let scope = Scope::from_bits(1 + number % scopes);
            recent.note(Purge { scope, mode: PurgeMode::Hard, number, is_own: false });
        }
        recent
    }

    #[test]
    fn memory_follows_the_number_of_scopes_and_not_how_often_they_are_purged() {
        let recent = after(200_000, 100);
        assert!(recent.order.capacity() <= 512 && recent.complete_after == 0);
        assert_eq!(recent.likeliest_lost().len(), 100);
    }

    #[test]
    fn lost_purges_that_are_forgotten_become_one_of_everything() {
        let recent = after(REMEMBERED as u64 + 10, u64::MAX);
        assert_eq!(recent.between(10, u64::MAX).len(), REMEMBERED);
        std::assert_matches!(recent.between(9, u64::MAX)[..], [purge] if purge.scope == Scope::ALL);
    }
}
