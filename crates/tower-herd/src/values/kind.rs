//! A request for a value, and the function that makes it, as the engine sees them.

use std::any::Any;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::ValueError;
use crate::BoxError;
use crate::backend::{CacheKey, Cacheability, Entry, Life, Lifetime, Object, Scope, Vary};
use crate::engine::{Completion, Kind, Metadata, Nesting, Origin, Request, Status};
use crate::observe::{Outcome, Reason};
use crate::purge::{MAX_TAGS, Scopes};

/// A request for a value. Its key says all that there is to it.
pub(crate) struct Value;

#[derive(Clone, Debug, Default)]
pub(crate) struct Lifetimes {
    pub(super) ttl: Option<Duration>,
    pub(super) stale_for: Option<Duration>,
    pub(super) stale_if_error: Option<Duration>,
}

/// A value, with what a fill that reads it needs to know.
pub(crate) struct Found {
    pub(super) value: Arc<dyn Any + Send + Sync>,
    pub(super) scopes: Arc<[Scope]>,
    pub(super) life: Life,
}

/// Why there is no value.
#[derive(Clone)]
pub(crate) struct Failure {
    pub(super) error: ValueError,
    /// That of the function. What shows its error must not outlive the values that it read.
    pub(super) nesting: Nesting,
}

impl Failure {
    pub(super) fn of_function(error: BoxError, fill: &Completion<Value>) -> Self {
        Self { error: ValueError::Function(error.into()), nesting: fill.origin_nesting().clone() }
    }
}

impl From<ValueError> for Failure {
    fn from(error: ValueError) -> Self {
        Self { error, nesting: Nesting::default() }
    }
}

impl Found {
    /// It needs its scopes all the same: a page that is made from it must not go to those who come after a purge.
    pub(super) fn unstored(value: Arc<dyn Any + Send + Sync>, scopes: Arc<[Scope]>) -> Box<Self> {
        Box::new(Self { value, scopes, life: Life::over() })
    }

    fn in_entry(entry: &Entry) -> Result<Box<Self>, Failure> {
        // Only this module writes under a value's key, and the shared tier gives no entry that it could not decode.
        let value = Arc::clone(&entry.object().ok_or(ValueError::Panicked)?.value);
        Ok(Box::new(Self { value, scopes: Arc::clone(&entry.scopes), life: entry.life.clone() }))
    }
}

impl Kind for Value {
    type Rules = Lifetimes;
    type Response = Result<Box<Found>, Failure>;
    type Stream = Infallible;
    type Failure = Failure;

    const RESPONSE_HAS_INPUTS: bool = true;
    const FAILURE_TELLS_OF_DATA: bool = true;

    fn variant(&self, _: &CacheKey, _: &Vary) -> Option<CacheKey> {
        None
    }

    fn scopes(&self, _: &CacheKey) -> Scopes {
        Scopes::new()
    }

    fn stored(copy: Entry) -> Self::Response {
        Found::in_entry(&copy)
    }

    fn shared(entry: &Entry, _: Option<&Infallible>) -> Option<Self::Response> {
        Some(Found::in_entry(entry))
    }

    fn failed(reason: Reason, failure: Option<Failure>) -> Self::Response {
        let error = match reason {
            Reason::Timeout => ValueError::Timeout,
            Reason::Shed => ValueError::Shed,
            _ => ValueError::Panicked,
        };
        Err(failure.unwrap_or_else(|| error.into()))
    }

    fn status(response: &Self::Response) -> Status<Failure> {
        response.as_ref().map_or_else(|error| Status::Failed(error.clone()), |_| Status::Success)
    }
}

/// What a function has made.
pub(super) struct Made {
    pub(super) object: Object,
    pub(super) tags: Scopes,
    /// For the shared tier, if it goes there.
    pub(super) encoded: Result<Bytes, Reason>,
}

type Storable = Result<(Metadata<Value>, Entry), Reason>;

impl Made {
    /// What is to be stored, and what the caller gets.
    pub(super) fn into_entry(self, fill: &Completion<Value>) -> (Storable, Box<Found>) {
        let Self { object, tags, encoded } = self;
        let Lifetimes { ttl, stale_for, stale_if_error } = fill.request().config.rules;
        let lifetime = match (ttl, &encoded) {
            (None, _) => Err(Reason::NoLifetime),
            (_, Err(reason)) => Err(*reason),
            _ if tags.len() > MAX_TAGS => Err(Reason::TooManyTags),
            (Some(ttl), Ok(_)) => Lifetime::of_value(ttl, stale_for, stale_if_error).ok_or(Reason::Expired),
        };
        let cacheability = Cacheability { vary: Vary::default(), tags: tags.clone(), serves_waiters: true, lifetime };
        let value = Arc::clone(&object.value);
        let mut metadata = match fill.metadata(cacheability, Status::Success, false) {
            Ok(metadata) => metadata,
            Err(reason) => return (Err(reason), Found::unstored(value, fill.scopes_with(tags))),
        };
        let life = metadata.life.clone().unwrap_or_else(|_| Life::over());
        let (key, scopes, encoded) = (metadata.key.clone(), Arc::clone(&metadata.scopes), encoded.unwrap_or_default());
        let mut entry = Entry::assemble(key, scopes, life, Default::default(), Default::default(), encoded.into())
            .with_object(object);
        fill.apply_inputs(&mut metadata, &mut entry);
        let found = Box::new(Found { value, scopes: Arc::clone(&entry.scopes), life: entry.life.clone() });
        (Ok((metadata, entry)), found)
    }
}

/// The user's function. It has not been called until the future is polled.
pub(super) struct Function(pub(super) BoxFuture<'static, Result<Result<Made, BoxError>, Infallible>>);

impl Origin<Value> for Function {
    type Output = Result<Made, BoxError>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Output, Infallible>>;

    fn call(self, _: &Arc<Request<Value>>, _: Option<&Entry>, _: Option<Reason>) -> Self::Future {
        self.0
    }

    async fn complete(made: Self::Output, mut fill: Completion<Value>) -> (Outcome, Result<Box<Found>, Failure>) {
        let made = match made {
            Ok(made) => made,
            Err(error) => {
                let error = Failure::of_function(error, &fill);
                fill.end_run();
                return (fill.withhold(Status::Failed(error.clone()), Reason::Error).await, Err(error));
            }
        };
        match made.into_entry(&fill) {
            (Ok((metadata, entry)), found) => (fill.store(metadata, entry, || ()).await, Ok(found)),
            (Err(reason), found) => {
                fill.end_run();
                (fill.withhold(Status::Success, reason).await, Ok(found))
            }
        }
    }
}
