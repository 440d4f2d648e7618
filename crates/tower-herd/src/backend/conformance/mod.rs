//! A test suite for a backend of your own, behind the feature `conformance`.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! # let backend = tower_herd::MemoryBackend::default();
//! tower_herd::backend::conformance::check(backend).await.unwrap();
//! # }
//! ```
//!
//! It takes a few seconds, and names every rule that is broken. Give it scratch storage with room
//! for 16 MiB, and a [`timeout`](super::Backend::timeout) that a busy test machine can keep to.
//!
//! It cannot kill a process or cut a connection. So test for yourself that the leases and permits
//! of a dead holder lapse, that a lapsed lease stores nothing, and that a missed purge is made up for.

mod entries;
mod instances;
mod layers;
mod leases;
mod purges;
mod subject;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use self::subject::Subject;
use super::{Backend, BoxFuture};
use crate::BoxError;

/// Only a backend that hangs takes this long over one rule.
const TIME_PER_RULE: Duration = Duration::from_mins(2);

type Verdict = Result<(), BoxError>;
type Rule = (&'static str, fn(Subject) -> BoxFuture<'static, Verdict>);

/// Lists rules, each with the function that checks it.
macro_rules! rules {
    ($($rule:literal => $check:ident,)*) => { &[$(($rule, |subject| Box::pin($check(subject)))),*] };
}

/// Ends a check with what was seen, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($seen:tt)*) => {
        if let false = $condition {
            return Err(format!($($seen)*).into());
        }
    };
}

use {ensure, rules};

/// Checks a backend that has no [`Fleet`](super::Fleet): by itself, and under the layers.
///
/// # Errors
///
/// With every rule that it breaks. A backend that has a fleet is refused: use [`check_fleet`].
pub async fn check(backend: impl Backend) -> Result<(), Violations> {
    if backend.fleet().is_some() {
        return Err(Violations::only("a fleet is checked on two instances", "call `check_fleet` in place of `check`"));
    }
    let backend: Arc<dyn Backend> = Arc::new(backend);
    run(&[entries::RULES, layers::RULES], &backend, &backend).await
}

/// [`check`], and the rules of [`Fleet`](super::Fleet) and [`Lease`](super::Lease). It purges everything.
///
/// `first` and `second` stand for two processes: build each by itself on the same storage, and wait
/// until both are connected.
///
/// # Errors
///
/// With every rule that they break.
pub async fn check_fleet(first: impl Backend, second: impl Backend) -> Result<(), Violations> {
    let Some((first_fleet, second_fleet)) = first.fleet().zip(second.fleet()) else {
        return Err(Violations::only("a shared backend has a fleet", "`Backend::fleet` gave `None`"));
    };
    if first_fleet.log().is(&second_fleet.log()) {
        let seen = "one instance is a clone of the other";
        return Err(Violations::only("each instance of a fleet has a purge log of its own", seen));
    }
    let groups = [entries::RULES, layers::RULES, leases::RULES, purges::RULES, instances::RULES, instances::DISRUPTIVE];
    run(&groups, &(Arc::new(first) as _), &(Arc::new(second) as _)).await
}

/// The rules of a group run side by side, each on paths and tags of its own.
async fn run(groups: &[&[Rule]], first: &Arc<dyn Backend>, second: &Arc<dyn Backend>) -> Result<(), Violations> {
    let mut violations = Vec::new();
    for rules in groups {
        let checks = rules.iter().map(|(rule, check)| async move {
            let check = check(Subject::new(Arc::clone(first), Arc::clone(second)));
            let seen = match tokio::spawn(tokio::time::timeout(TIME_PER_RULE, check)).await {
                Ok(Ok(verdict)) => verdict.err()?.to_string(),
                Ok(Err(_)) => format!("no answer within {TIME_PER_RULE:?}"),
                Err(panic) => panic.to_string(),
            };
            Some((*rule, seen))
        });
        violations.extend(join_all(checks).await.into_iter().flatten());
    }
    if violations.is_empty() { Ok(()) } else { Err(Violations(violations)) }
}

/// The rules that a backend breaks, each with what was seen. `Debug` prints them as `Display` does.
#[derive(Clone)]
pub struct Violations(Vec<(&'static str, String)>);

impl Violations {
    fn only(rule: &'static str, seen: &str) -> Self {
        Self(vec![(rule, seen.to_owned())])
    }

    /// The broken rules, the most basic first.
    pub fn rules(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|(rule, _)| *rule)
    }
}

impl fmt::Display for Violations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the backend breaks these rules:")?;
        self.0.iter().try_for_each(|(rule, seen)| write!(f, "\n- {rule}: {seen}"))
    }
}

impl fmt::Debug for Violations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Violations {}
