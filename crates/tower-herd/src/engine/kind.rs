//! What the engine needs to know of the things that it caches, and of where they come from.

use std::sync::Arc;

use super::{Completion, Request};
use crate::backend::{CacheKey, Entry, Vary};
use crate::observe::{Outcome, Reason};
use crate::purge::Scopes;

/// A kind of thing that is cached. A value of the type is what one request for such a thing carries.
pub(crate) trait Kind: Send + Sync + Sized + 'static {
    /// The settings that only this kind reads.
    type Rules: Clone + Send + Sync;
    /// What a request is answered with.
    type Response: Send;
    /// A result that can be shared while it is still being made.
    type Stream: Send + Sync;
    /// What the waiters learn of a failure.
    type Failure: Clone + Send + Sync;

    /// Whether a response tells its caller what it was made from. Otherwise the fill does, as it reads.
    const RESPONSE_HAS_INPUTS: bool;

    /// Whether the origin's own failure, such as "no such row", comes from data, so that a purge outdates it.
    const FAILURE_TELLS_OF_DATA: bool;

    /// The key of the variant of `key` that this request chooses. `None` if it cannot have one.
    fn variant(&self, key: &CacheKey, vary: &Vary) -> Option<CacheKey>;

    /// A wider `vary` for this request to look under, if `entry`, which `vary` chose, does not suit it.
    fn wider_vary(&self, _entry: &Entry, _vary: &Vary) -> Option<Vary> {
        None
    }

    /// The scopes whose purge covers this request's result, besides those of its key.
    fn scopes(&self, key: &CacheKey) -> Scopes;

    /// The response to a request that a stored copy answers.
    fn stored(copy: Entry) -> Self::Response;

    /// The response to a waiter. `None` if it is too late to read `stream` from its beginning.
    fn shared(entry: &Entry, stream: Option<&Self::Stream>) -> Option<Self::Response>;

    /// The response to a request whose fill gave nothing that it may have.
    fn failed(reason: Reason, failure: Option<Self::Failure>) -> Self::Response;

    fn status(response: &Self::Response) -> Status<Self::Failure>;
}

/// What a response says about the thing that was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status<F> {
    /// Here it is.
    Success,
    /// It is gone, or elsewhere.
    Absent,
    /// This caller was turned away for who it is. Another may not be.
    Denied,
    /// The request was at fault.
    Rejected,
    /// The origin was at fault.
    Failed(F),
}

impl<F> Status<F> {
    /// Whether it says what the thing is now, and not how this one attempt went.
    pub(crate) fn is_definite(&self) -> bool {
        matches!(self, Self::Success | Self::Absent)
    }
}

/// What makes the result for one request. Only a request that fills calls it.
pub(crate) trait Origin<K: Kind>: Send + 'static {
    type Output: Send;
    type Error: Send + 'static;
    type Future: Future<Output = Result<Self::Output, Self::Error>> + Send;

    /// `copy` is the expired entry that the result will replace. `hit_for_miss` is why the key's last
    /// result could not be shared, if that was lately.
    fn call(self, request: &Arc<Request<K>>, copy: Option<&Entry>, hit_for_miss: Option<Reason>) -> Self::Future;

    /// Judges the output, and ends the fill with it.
    fn complete(output: Self::Output, fill: Completion<K>) -> impl Future<Output = (Outcome, K::Response)> + Send;
}

/// What a request gets: a response, or its own origin's error.
pub(crate) struct Answer<K: Kind, E> {
    pub(crate) outcome: Outcome,
    pub(crate) result: Result<K::Response, E>,
}

impl<K: Kind, E> Answer<K, E> {
    /// `None` for an error.
    pub(super) fn status(&self) -> Option<Status<K::Failure>> {
        self.result.as_ref().ok().map(K::status)
    }
}

impl<K: Kind, E> From<(Outcome, K::Response)> for Answer<K, E> {
    fn from((outcome, response): (Outcome, K::Response)) -> Self {
        Self { outcome, result: Ok(response) }
    }
}
