//! Filling keys through the real stack before an instance takes traffic.

use std::fmt;
use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use http::{Extensions, HeaderMap, HeaderValue, Request, Response, header};
use tokio::time::Instant;
use tower::util::Oneshot;
use tower_service::Service;

use super::warm_report::warmth_of;
use super::{Handle, WarmReport};
use crate::backend::Vary;
use crate::config::{self, checked_setter};
use crate::observe::Once;
use crate::{BoxError, ConfigError};

const DEFAULT_CONCURRENCY: usize = 8;
/// Timers are coarser than a high rate's period, so the pace may catch up by this much.
const CATCH_UP: Duration = Duration::from_millis(20);

/// The request extension that marks a warm-up. No client can send one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Warming;

/// An iterator or a stream of requests, for [`Handle::warm`]. `Kind` is inferred.
pub trait WarmRequests<'a, B, Kind> {
    /// The requests.
    fn into_stream(self) -> BoxStream<'a, Request<B>>;
}

/// Tells the two implementations of [`WarmRequests`] apart.
#[derive(Debug)]
pub struct Kind<const IS_STREAM: bool>;

impl<'a, B, I: IntoIterator<Item = Request<B>, IntoIter: Send + 'a>> WarmRequests<'a, B, Kind<false>> for I {
    fn into_stream(self) -> BoxStream<'a, Request<B>> {
        stream::iter(self).boxed()
    }
}

impl<'a, B, S: Stream<Item = Request<B>> + Send + 'a> WarmRequests<'a, B, Kind<true>> for S {
    fn into_stream(self) -> BoxStream<'a, Request<B>> {
        self.boxed()
    }
}

type Progress<'a> = Box<dyn FnMut(&WarmReport) + Send + 'a>;

/// A warm-up, from [`Handle::warm`]. Await it for its [`WarmReport`], or drop it to stop.
///
/// Its fills give way to live requests and are never shed. Each entry gets a random fraction of its
/// first lifetime, so the entries do not come due together. The keys must be the ones that live
/// traffic asks for: give it the host and the headers that your load balancer sends.
///
/// ```
/// # #[tokio::main] async fn main() {
/// use axum::{Router, body::Body, http::Request, routing::get};
/// use std::time::Duration;
/// use tower_herd::CacheLayer;
///
/// let cache = CacheLayer::public().ttl(Duration::from_hours(1));
/// let handle = cache.handle();
/// let app: Router = Router::new().route("/products/{id}", get(|| async { "Anvil" }).route_layer(cache));
///
/// let requests = (1..=100).map(|id| Request::get(format!("/products/{id}")).body(Body::empty()).unwrap());
/// let report = handle.warm(app, requests).host("shop.example").header("x-forwarded-proto", "https").await;
/// assert_eq!(report.filled, 100);
/// # }
/// ```
#[must_use = "a warm-up does nothing until it is awaited"]
pub struct Warm<'a, S, B> {
    handle: Handle,
    service: S,
    requests: BoxStream<'a, Request<B>>,
    headers: HeaderMap,
    extensions: Extensions,
    concurrency: usize,
    period: Duration,
    progress: Progress<'a>,
    cancel: BoxFuture<'a, ()>,
}

impl<'a, S, B> Warm<'a, S, B> {
    pub(super) fn new(handle: Handle, service: S, requests: BoxStream<'a, Request<B>>) -> Self {
        Self {
            handle,
            service,
            requests,
            headers: HeaderMap::new(),
            extensions: Extensions::new(),
            concurrency: DEFAULT_CONCURRENCY,
            period: Duration::ZERO,
            progress: Box::new(|_| {}),
            cancel: Box::pin(pending()),
        }
    }

    checked_setter! {
        /// The `Host` of live requests, with the port if they have one.
        host / try_host(warm, host: impl AsRef<str>) {
            let host = host.as_ref().trim();
            if host.parse::<http::uri::Authority>().is_err() {
                return Err(ConfigError::new("warm-up host", host, "it must be a host name, without scheme or path"));
            }
            warm = warm.try_header(header::HOST, host)?;
        }
    }

    /// Gives a header to every request that lacks it.
    ///
    /// # Panics
    ///
    /// If [`try_header`](Self::try_header) would fail.
    #[track_caller]
    pub fn header(self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        config::or_panic(self.try_header(name, value))
    }

    /// [`header`](Self::header), for values read at run time.
    ///
    /// # Errors
    ///
    /// If the name or the value cannot be a header's.
    pub fn try_header(mut self, name: impl AsRef<str>, value: impl AsRef<str>) -> Result<Self, ConfigError> {
        let name = config::header_name("warm-up header", name.as_ref())?;
        let invalid =
            |_| ConfigError::new("value of the warm-up header", &name, "it must be text without control characters");
        let value = HeaderValue::try_from(value.as_ref().trim()).map_err(invalid)?;
        self.headers.insert(name, value);
        Ok(self)
    }

    /// Gives an extension to every request that lacks one of its type, such as the tenant that auth
    /// middleware would have put there.
    pub fn extension(mut self, value: impl Clone + Send + Sync + 'static) -> Self {
        self.extensions.insert(value);
        self
    }

    checked_setter! {
        /// How many requests are under way at once. Default: 8.
        concurrency / try_concurrency(warm, requests: usize) {
            warm.concurrency = config::positive("warm-up concurrency", requests)?;
        }
    }

    checked_setter! {
        /// How many requests begin each second at most. By default, only concurrency sets the pace.
        per_second / try_per_second(warm, requests: u32) {
            config::positive("warm-up rate", requests as usize)?;
            warm.period = Duration::from_secs(1) / requests;
        }
    }

    /// Calls `progress` after each request.
    pub fn on_progress(self, progress: impl FnMut(&WarmReport) + Send + 'a) -> Self {
        Self { progress: Box::new(progress), ..self }
    }

    /// Stops when `signal` is ready, and reports what was done until then.
    pub fn cancel_on(self, signal: impl Future<Output = ()> + Send + 'a) -> Self {
        Self { cancel: Box::pin(signal), ..self }
    }
}

impl<'a, S, B, R> IntoFuture for Warm<'a, S, B>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>, Future: Send> + Clone + Send + 'a,
    B: Send + 'a,
{
    type Output = WarmReport;
    type IntoFuture = BoxFuture<'a, WarmReport>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { handle, service, requests, headers, extensions, concurrency, period, mut progress, mut cancel } =
            self;
        Box::pin(async move {
            let vary_logged = &Once::default();
            let attempts = paced(requests, period).map(move |mut request| {
                dress(&mut request, &headers, &extensions);
                let (service, uri, sent) = (service.clone(), request.uri().clone(), request.headers().clone());
                async move {
                    let response = Oneshot::new(service, request).await.map_err(|error| error.into().to_string());
                    (
                        uri,
                        response
                            .inspect(|response| check_vary(response.headers(), &sent, vary_logged))
                            .and_then(|response| warmth_of(&response)),
                    )
                }
            });
            let mut attempts = pin!(attempts.buffer_unordered(concurrency));
            let memories = handle.memories();
            let evictions = || memories.iter().map(|store| store.usage().evictions).sum::<u64>();
            let (mut report, evicted_before) = (WarmReport::default(), evictions());
            let cancelled = loop {
                let attempt = tokio::select! {
                    biased;
                    () = &mut cancel => None,
                    attempt = attempts.next() => match attempt {
                        Some(attempt) => Some(attempt),
                        None => break false,
                    },
                };
                // With the cache off, the rest would load the database and store nothing.
                let Some((uri, warmth)) = attempt.filter(|(_, warmth)| warmth.is_ok() || handle.is_enabled()) else {
                    break true;
                };
                report.add(uri, warmth);
                report.evicted = evictions() - evicted_before;
                progress(&report);
                // Hits are always ready, and a run of them must not keep the thread from live requests.
                tokio::task::consume_budget().await;
            };
            if report.evicted > 0 {
                tracing::warn!(
                    filled = report.filled,
                    evicted = report.evicted,
                    "the warm-up did not fit in memory. Give the MemoryBackend a larger budget, or warm fewer keys"
                );
            }
            WarmReport { cancelled, ..report }
        })
    }
}

fn paced<'a, T: Send + 'a>(items: BoxStream<'a, T>, period: Duration) -> BoxStream<'a, T> {
    if period.is_zero() {
        return items;
    }
    let mut due = Instant::now();
    let items = items.then(move |item| {
        let now = Instant::now();
        let start = due.max(now.checked_sub(CATCH_UP).unwrap_or(now));
        due = start + period;
        async move {
            if start > now {
                tokio::time::sleep_until(start).await;
            }
            item
        }
    });
    items.boxed()
}

fn dress<B>(request: &mut Request<B>, headers: &HeaderMap, extensions: &Extensions) {
    let has_authority = request.uri().authority().is_some();
    for (name, value) in headers.iter().filter(|(name, _)| !has_authority || **name != header::HOST) {
        if !request.headers().contains_key(name) {
            let _ = request.headers_mut().try_insert(name, value.clone());
        }
    }
    let own = std::mem::replace(request.extensions_mut(), extensions.clone());
    request.extensions_mut().extend(own);
    request.extensions_mut().insert(Warming);
}

fn check_vary(response: &HeaderMap, sent: &HeaderMap, logged: &Once) {
    let vary = Vary::of(response).unwrap_or_default();
    // Browsers always send these two. Others, such as `Origin`, are often absent from live requests too.
    let is_always_sent = |name: &http::HeaderName| name == header::ACCEPT_ENCODING || name == header::ACCEPT_LANGUAGE;
    if let Some(name) = vary.names().iter().find(|name| is_always_sent(name) && !sent.contains_key(*name))
        && logged.is_first()
    {
        tracing::warn!(header = %name, "responses vary on a header that the warm-up does not send. If that happens inside the cache, add it with `.header(..)`");
    }
}

impl<S, B> fmt::Debug for Warm<'_, S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Warm")
            .field("concurrency", &self.concurrency)
            .field("period", &self.period)
            .finish_non_exhaustive()
    }
}
