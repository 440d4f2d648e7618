//! How long a result may be used, and the moments in its life once it is stored.

use std::time::{Duration, SystemTime};

use super::Vary;
use crate::clock::Moment;
use crate::observe::Reason;
use crate::purge::Scopes;

const LONGEST_DEFAULT_STALE: Duration = Duration::from_mins(5);
/// The bounds on how long an expired copy is kept only so that a 304 can renew it.
const LEAST_KEPT_FOR_VALIDATORS: Duration = Duration::from_mins(10);
const MOST_KEPT_FOR_VALIDATORS: Duration = Duration::from_hours(1);

/// On what conditions a result may answer other requests than its own.
#[derive(Debug)]
pub(crate) struct Cacheability {
    pub(crate) vary: Vary,
    /// The scopes that it has besides those of its key.
    pub(crate) tags: Scopes,
    /// False when each reuse needs the origin's consent, so that waiters must ask for themselves.
    pub(crate) serves_waiters: bool,
    /// The lifetime to store it with, or why it is not stored.
    pub(crate) lifetime: Result<Lifetime, Reason>,
}

/// How long a result may be used, counted from its arrival.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lifetime {
    /// The response's age when it arrived.
    pub(crate) age: Duration,
    pub(crate) sends_age: bool,
    /// How much longer it is fresh.
    pub(crate) fresh_for: Duration,
    pub(crate) stale_for: Duration,
    pub(crate) stale_if_error: Duration,
    /// The bound on sliding expiry, when hits renew this response.
    pub(crate) sliding_max_age: Option<Duration>,
    /// The response's own [`Ttl`](crate::Ttl), which a 304 without one inherits.
    pub(crate) own_ttl: Option<Duration>,
    /// Whether its origin can confirm an expired copy without making it again.
    pub(crate) can_revalidate: bool,
}

impl Lifetime {
    /// The stale window of a lifetime that the user has given none.
    pub(crate) fn default_stale_for(ttl: Duration) -> Duration {
        (ttl / 10).min(LONGEST_DEFAULT_STALE)
    }

    /// `None` if the value could never be used.
    pub(crate) fn of_value(
        ttl: Duration,
        stale_for: Option<Duration>,
        stale_if_error: Option<Duration>,
    ) -> Option<Self> {
        let stale_for = stale_for.unwrap_or(Self::default_stale_for(ttl));
        let stale_if_error = stale_if_error.unwrap_or(stale_for);
        (!(ttl + stale_for + stale_if_error).is_zero()).then_some(Self {
            age: Duration::ZERO,
            fresh_for: ttl,
            stale_for,
            stale_if_error,
            sliding_max_age: None,
            own_ttl: None,
            can_revalidate: false,
            sends_age: false,
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Life {
    /// When its `Age` was zero.
    pub(crate) born: Moment,
    /// Whether its lifetime came from its headers. Otherwise a cache downstream would take its `Age`
    /// off a lifetime that has nothing to do with it.
    pub(crate) sends_age: bool,
    pub(crate) fresh_until: Moment,
    /// It is never served after this, however it is renewed.
    pub(crate) serve_until: Moment,
    pub(crate) keep_until: Moment,
    pub(crate) stale_for: Duration,
    pub(crate) stale_if_error: Duration,
    /// How far a hit moves `fresh_until` ahead. Zero without sliding expiry.
    pub(crate) slide: Duration,
    pub(crate) own_ttl: Option<Duration>,
    /// When it arrived by the wall clock, to compare with `If-Modified-Since`.
    pub(crate) received: SystemTime,
}

impl Life {
    /// Begins a life now. `jitter` shortens all of it, and `head_start` only its first fresh period.
    pub(crate) fn begin(lifetime: &Lifetime, jitter: f64, head_start: f64) -> Self {
        let now = Moment::now();
        let fresh_for = scaled(lifetime.fresh_for, jitter);
        let first_fresh_for = scaled(fresh_for, head_start);
        let serve_for = match lifetime.sliding_max_age {
            Some(max_age) => scaled(max_age, jitter * head_start),
            None => first_fresh_for + lifetime.stale_for.max(lifetime.stale_if_error),
        };
        let kept_longer = match lifetime.can_revalidate {
            true => fresh_for.clamp(LEAST_KEPT_FOR_VALIDATORS, MOST_KEPT_FOR_VALIDATORS),
            false => Duration::ZERO,
        };
        Self {
            born: now - lifetime.age,
            sends_age: lifetime.sends_age,
            fresh_until: now + first_fresh_for.min(serve_for),
            serve_until: now + serve_for,
            keep_until: now + serve_for + kept_longer,
            stale_for: lifetime.stale_for,
            stale_if_error: lifetime.stale_if_error,
            slide: if lifetime.sliding_max_age.is_some() { fresh_for } else { Duration::ZERO },
            own_ttl: lifetime.own_ttl,
            received: SystemTime::now(),
        }
    }

    /// A life that is fresh until it is dropped.
    pub(crate) fn until(end: Moment) -> Self {
        Self {
            born: Moment::now(),
            sends_age: true,
            fresh_until: end,
            serve_until: end,
            keep_until: end,
            stale_for: Duration::ZERO,
            stale_if_error: Duration::ZERO,
            slide: Duration::ZERO,
            own_ttl: None,
            received: SystemTime::UNIX_EPOCH,
        }
    }

    /// The life of a result that is not stored.
    pub(crate) fn over() -> Self {
        Self::until(Moment::now())
    }

    /// This life, but fresh and served no later than the moments given. `None` if that leaves nothing of it.
    pub(crate) fn ending_by(mut self, fresh_until: Moment, serve_until: Moment) -> Option<Self> {
        if serve_until < self.serve_until {
            (self.serve_until, self.keep_until) = (serve_until, serve_until);
        }
        if fresh_until < self.serve_until {
            // A hit could otherwise renew it past that moment.
            self.slide = Duration::ZERO;
        }
        self.fresh_until = self.fresh_until.min(fresh_until).min(self.serve_until);
        (Moment::now() < self.keep_until).then_some(self)
    }

    pub(crate) fn is_fresh(&self, now: Moment) -> bool {
        now < self.fresh_until
    }

    /// Whether it is fresh, or may be served while a refresh runs.
    pub(crate) fn is_servable(&self, now: Moment) -> bool {
        now < (self.fresh_until + self.stale_for).min(self.serve_until)
    }

    pub(crate) fn covers_errors(&self, now: Moment) -> bool {
        now < (self.fresh_until + self.stale_if_error).min(self.serve_until)
    }

    /// Where a hit at `now` moves the end of freshness, if that gains at least `1 / steps` of a slide.
    pub(crate) fn slid(&self, now: Moment, steps: u32) -> Option<Moment> {
        if self.slide.is_zero() {
            return None;
        }
        let renewed = (now + self.slide).min(self.serve_until);
        let worthwhile = renewed == self.serve_until || renewed.since(self.fresh_until) >= self.slide / steps;
        (renewed > self.fresh_until && worthwhile).then_some(renewed)
    }
}

/// Never longer than `duration`, whatever the rounding.
fn scaled(duration: Duration, factor: f64) -> Duration {
    if factor < 1.0 { duration.mul_f64(factor).min(duration) } else { duration }
}
