//! A request for a page, as the engine sees it.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, Uri, header};

use super::ranges::WorthFilling;
use crate::audit::Inputs;
use crate::backend::{CacheKey, Entry, KeyBuf, Label, Scope, Vary};
use crate::clock::Moment;
use crate::control::Control;
use crate::engine::{self, Kind, Status};
use crate::http::body::CachedBody;
use crate::http::downstream::Downstream;
use crate::http::lifetime::Defaults;
use crate::http::sharing::{self, ErrorsInBody, ResponsePredicate};
use crate::http::tee::Tee;
use crate::http::{cache_control, hit, implied, location};
use crate::key::{KeyPolicy, full_uri, other_paths};
use crate::observe::{Once, Outcome, Reason, Served};
use crate::purge::Scopes;
use crate::{fields, numbers};

pub(crate) type PageConfig = engine::Config<Page>;
pub(crate) type PageRequest = engine::Request<Page>;

type RequestPredicate = Arc<dyn Fn(&Parts) -> bool + Send + Sync>;

/// The settings of a cache that are about HTTP.
#[derive(Clone, Default)]
pub(crate) struct Rules {
    pub(crate) defaults: Defaults,
    pub(crate) generate_etag: bool,
    pub(crate) downstream: Option<Downstream>,
    pub(crate) store_if: Vec<ResponsePredicate>,
    pub(crate) client_refresh: Option<RequestPredicate>,
    /// `None` for a coalescer that is used alone, which has no handle.
    pub(crate) control: Option<Arc<Control>>,
    pub(super) worth_filling: Arc<WorthFilling>,
    pub(super) misorder_logged: Arc<Once>,
}

impl Rules {
    #[inline]
    pub(super) fn must_reload(&self, head: &Parts) -> bool {
        self.client_refresh
            .as_ref()
            .is_some_and(|allows| cache_control::asks_for_refresh(&head.headers) && allows(head))
    }
}

pub(crate) struct Page {
    pub(super) policy: Arc<KeyPolicy>,
    /// As the client sent them. They are moved here, and a fill gets a copy, which a waiter never needs.
    pub(super) headers: HeaderMap,
    pub(super) is_head: bool,
    /// The URI that its fill went inward with, once it has.
    pub(super) uri: OnceLock<Uri>,
    /// The fill of a cache further out.
    pub(super) enclosing: Option<Arc<PageRequest>>,
    /// Whether its fill carries the validators of the stored copy.
    pub(super) revalidates: AtomicBool,
    /// Whether its fill carries the client's `Range`.
    pub(super) sends_range: AtomicBool,
    pub(super) errors_in_body: Option<ErrorsInBody>,
    /// Kept with its copy, if hits are verified.
    pub(super) inputs: Option<Arc<Inputs>>,
    /// The client's, if its fill would go without some of its parameters.
    full_uri: Option<Box<Uri>>,
    other_paths: Vec<String>,
}

/// A whole response, which has yet to be cut down to what one client asked for.
pub(crate) struct Whole {
    pub(super) response: Response<CachedBody>,
    /// When it arrived, if that was before this request.
    received: Option<SystemTime>,
}

impl From<Response<CachedBody>> for Whole {
    fn from(response: Response<CachedBody>) -> Self {
        Self { response, received: None }
    }
}

impl Page {
    pub(super) fn new(
        policy: Arc<KeyPolicy>,
        enclosing: Option<Arc<PageRequest>>,
        head: &Parts,
    ) -> Result<Self, Reason> {
        let other_paths = other_paths(head);
        // With a prefix such as `/{shop}`, the path that a purge would name is not known.
        if other_paths.split_last().is_some_and(|(routed, nested)| {
            nested.iter().any(|path| path.matches('{').count() > routed.matches('{').count())
        }) {
            return Err(Reason::NoFullPath);
        }
        Ok(Self {
            errors_in_body: head.extensions.get().copied(),
            full_uri: has_ignored_params(&policy, head).then(|| Box::new(full_uri(head).clone())),
            policy,
            headers: HeaderMap::new(),
            is_head: head.method == Method::HEAD,
            uri: OnceLock::new(),
            enclosing,
            revalidates: AtomicBool::new(false),
            sends_range: AtomicBool::new(false),
            other_paths,
            inputs: None,
        })
    }

    pub(super) fn has_ignored_params(&self) -> bool {
        self.full_uri.is_some()
    }

    fn restore_query(&self, redirect: &mut HeaderMap) {
        let Some(uri) = &self.full_uri else { return };
        let host = self.headers.get(header::HOST).and_then(|host| host.to_str().ok()).or(uri.host());
        let (kept, ignored) = self.policy.query.split(uri.query().unwrap_or_default());
        location::carry_query_over(redirect, host.unwrap_or_default(), uri.path(), &kept, &ignored);
    }
}

/// Adds what the hit path does without: the data version, and the method of a HEAD.
pub(super) async fn refine_key(request: &mut PageRequest, head: &Parts) {
    if let Some(version) = &request.kind.policy.version {
        let version = Box::pin(version.read_for(head, &request.key)).await;
        request.set_version(version);
    }
    // A route may answer HEAD with a handler of its own, so what a HEAD fills is kept apart from GET.
    if request.kind.is_head {
        let own = request.key.with_part(Label::Method, b"HEAD");
        request.also_answered_by = Some(std::mem::replace(&mut request.key, own));
    }
}

/// The response for the client of `request`.
pub(super) fn deliver(request: &PageRequest, whole: Whole, outcome: Outcome) -> Response<CachedBody> {
    let page = &request.kind;
    let mut response = hit::tailor(whole.response, &page.headers, page.is_head, whole.received);
    if response.status().is_redirection() {
        page.restore_query(response.headers_mut());
    }
    let is_stored = outcome.reason.is_none() && (outcome.stored || outcome.served != Served::Miss);
    if let Some(downstream) = request.config.rules.downstream.as_ref().filter(|_| is_stored) {
        downstream.apply(&mut response, &page.headers, &page.policy, request.key.as_bytes());
    }
    outcome.stamp(response.headers_mut());
    response
}

/// Whether a copy of `media_type` may answer a request, though no `Vary` has compared their `Accept`.
pub(super) fn suits(policy: &KeyPolicy, media_type: Option<&[u8]>, request: &HeaderMap) -> bool {
    implied::suits(media_type, request) || policy.headers.contains(&header::ACCEPT)
}

pub(super) fn has_ignored_params(policy: &KeyPolicy, head: &Parts) -> bool {
    full_uri(head).query().is_some_and(|query| policy.query.ignores_any(query))
}

impl Kind for Page {
    type Rules = Rules;
    type Response = Whole;
    type Stream = Arc<Tee>;
    type Failure = StatusCode;

    const RESPONSE_HAS_INPUTS: bool = false;
    const FAILURE_TELLS_OF_DATA: bool = false;

    fn variant(&self, key: &CacheKey, vary: &Vary) -> Option<CacheKey> {
        let mut variant = KeyBuf::from(key);
        self.policy.write_variant(vary, &self.headers, &mut variant);
        (!variant.is_too_long()).then(|| variant.to_key())
    }

    fn wider_vary(&self, entry: &Entry, vary: &Vary) -> Option<Vary> {
        let is_suited = vary.names().contains(&header::ACCEPT)
            || suits(&self.policy, fields::media_type(entry.headers()), &self.headers);
        (!is_suited).then(|| vary.and(header::ACCEPT))
    }

    fn scopes(&self, key: &CacheKey) -> Scopes {
        self.other_paths.iter().flat_map(|path| Scope::covering(path.as_bytes(), key.identity())).collect()
    }

    fn stored(copy: Entry) -> Whole {
        let received = Some(copy.life.received);
        Whole { response: copy.into_response(Moment::now()).map(|content| CachedBody::from(&content)), received }
    }

    fn shared(entry: &Entry, stream: Option<&Arc<Tee>>) -> Option<Whole> {
        let body = stream.map_or_else(|| Some(entry.content().into()), Tee::reader)?;
        Some(fields::response(entry.status(), entry.headers().clone(), body).into())
    }

    fn failed(reason: Reason, status: Option<StatusCode>) -> Whole {
        let mut response = plain_failure(reason);
        *response.status_mut() = status.unwrap_or(response.status());
        response.into()
    }

    fn status(whole: &Whole) -> Status<StatusCode> {
        status_of(whole.response.status())
    }
}

pub(super) fn status_of(status: StatusCode) -> Status<StatusCode> {
    match status.as_u16() {
        200..=299 => Status::Success,
        300..=399 | 404 | 410 => Status::Absent,
        401 | 429 => Status::Denied,
        _ if sharing::is_failure(status) => Status::Failed(status),
        _ => Status::Rejected,
    }
}

/// An empty 503 for a shed fill, a 504 for a timeout, and a 500 for anything else.
pub(super) fn plain_failure(reason: Reason) -> Response<CachedBody> {
    let mut response = Response::<CachedBody>::default();
    *response.status_mut() = match reason {
        Reason::Shed => StatusCode::SERVICE_UNAVAILABLE,
        Reason::Timeout => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    if reason == Reason::Shed {
        // At random, or the clients that were turned away together would come back together.
        headers.insert(header::RETRY_AFTER, numbers::header_value(rand::random_range(1..=5)));
    }
    response
}
