//! `StaleWhileRevalidateLayer`: the layer that owns the backend.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use crate::backend::{Backend, Store};
use crate::config::{self, checked_setter};
use crate::control::{Control, Handle};
use crate::http::body::ResponseBody;
use crate::http::downstream::Downstream;
use crate::pages::{FutureOf, HttpService, PageConfig, PageService, Rules};

/// Keeps responses in a backend, and hides their expiry from clients.
///
/// A fresh copy is the answer. A copy that has just expired is the answer too, while one refresh
/// runs behind it, and when a fill fails. A successful write purges its own path.
/// Without a [`CacheKeyLayer`](crate::CacheKeyLayer) outside it, the audience is public.
///
/// ```
/// use axum::{Router, routing::get};
/// use std::time::Duration;
/// use tower_herd::{MemoryBackend, StaleWhileRevalidateLayer};
///
/// let store = StaleWhileRevalidateLayer::new(MemoryBackend::default())
///     .ttl(Duration::from_hours(1))
///     .stale_for(Duration::from_mins(5));
/// let app: Router = Router::new().route("/rates", get(|| async { "1.08" }).route_layer(store));
/// ```
#[derive(Clone)]
pub struct StaleWhileRevalidateLayer {
    pub(super) config: Arc<PageConfig>,
    pub(super) control: Arc<Control>,
}

impl StaleWhileRevalidateLayer {
    /// A store on `backend`. Its clones share the backend and the [`Handle`].
    #[must_use]
    pub fn new(backend: impl Backend) -> Self {
        Self::on(Store::new(backend), false)
    }

    pub(super) fn on(store: Store, is_default_backend: bool) -> Self {
        let mut config = PageConfig::new(store, Rules::default());
        let control = Control::new(&config, is_default_backend);
        config.rules.control = Some(Arc::clone(&control));
        Self { config: Arc::new(config), control }
    }

    pub(super) fn config_mut(&mut self) -> &mut PageConfig {
        Arc::make_mut(&mut self.config)
    }

    pub(super) fn with_backend(mut self, backend: impl Backend) -> Self {
        let store = Store::new(backend);
        let replaced = std::mem::replace(&mut self.config_mut().store, store.clone());
        // Only clones of a layer, and their services, share its refreshes.
        let is_unused = Arc::strong_count(&self.config.refreshes) == 1;
        self.control.add_store(store, is_unused.then_some(&replaced));
        self
    }

    /// The handle that purges, warms and switches this layer and its clones, and reads their counters.
    #[must_use]
    pub fn handle(&self) -> Handle {
        Handle::of(&self.control)
    }

    /// The `layer` label in logs and metrics. Default: `default`.
    #[must_use]
    pub fn name(mut self, name: impl AsRef<str>) -> Self {
        let observer = self.config.observer.renamed(name.as_ref());
        self.control.report_to(observer.clone());
        self.config_mut().observer = observer;
        self
    }

    checked_setter! {
        /// The lifetime of a response that states none. With no lifetime at all, nothing is stored.
        ttl / try_ttl(layer, ttl: Duration) {
            layer.config_mut().rules.defaults.ttl = Some(config::duration("ttl", ttl)?);
        }
    }

    checked_setter! {
        /// The lifetime of a 404 or 410 that states none. Default: the smaller of `ttl` and 10 s.
        /// It is also the longest that any other error lives, whatever lifetime it states. Default: 10 s.
        negative_ttl / try_negative_ttl(layer, ttl: Duration) {
            layer.config_mut().rules.defaults.negative_ttl = Some(config::duration("negative_ttl", ttl)?);
        }
    }

    checked_setter! {
        /// How long browsers and CDNs may keep a successful response that this cache stores. It is sent
        /// as `Cache-Control` where the handler sent neither that nor `Expires`, with `Vary` for each
        /// header in the key, and for `Cookie` and `Authorization` unless credentials are ignored. It says
        /// `private` if the key holds a tenant, a user or `key_with`.
        ///
        /// No purge reaches those copies, so keep it short.
        downstream_ttl / try_downstream_ttl(layer, ttl: Duration) {
            layer.config_mut().rules.downstream = Some(Downstream::new(ttl)?);
        }
    }

    checked_setter! {
        /// How long past its expiry a copy is served while one refresh runs, unless it has its own
        /// `stale-while-revalidate`. Default: a tenth of `ttl` and 5 minutes at most, and nothing for
        /// a lifetime from headers. It never applies to `s-maxage`, or to a lifetime of zero from headers.
        stale_for / try_stale_for(layer, window: Duration) {
            layer.config_mut().rules.defaults.stale_for = Some(config::duration("stale_for", window)?);
        }
    }

    checked_setter! {
        /// How long past its expiry a copy is served in place of a 5xx, an error, a timeout or a shed fill,
        /// unless it has its own `stale-if-error` or `s-maxage`. Default: as long as it is served stale.
        stale_if_error / try_stale_if_error(layer, window: Duration) {
            layer.config_mut().rules.defaults.stale_if_error = Some(config::duration("stale_if_error", window)?);
        }
    }

    checked_setter! {
        /// Lets each hit begin the copy's lifetime anew, but serves no copy older than `max_age`.
        /// A lifetime from headers does not slide.
        sliding / try_sliding(layer, max_age: Duration) {
            layer.config_mut().rules.defaults.sliding_max_age = Some(config::positive_duration("sliding maximum age", max_age)?);
        }
    }

    checked_setter! {
        /// How long a request may wait for a fill. Past it the handler is dropped, and the answer is
        /// a stale copy if one is allowed, or else 504. A body that is still coming then is not stored,
        /// and goes on to its readers until it has been silent for this long. Default: 60 s.
        fill_timeout / try_fill_timeout(layer, timeout: Duration) {
            layer.config_mut().fill_timeout = config::positive_duration("fill_timeout", timeout)?;
        }
    }

    checked_setter! {
        /// The largest body that is stored. Larger ones pass through whole. Default: 8 MiB.
        max_body / try_max_body(layer, bytes: usize) {
            layer.config_mut().max_size = config::positive("max_body", bytes)?;
        }
    }

    checked_setter! {
        /// How far the database that fills read may be behind the one that is written. A copy that is
        /// made this soon after a purge of it expires when that time is up. Default: zero.
        replica_lag / try_replica_lag(layer, lag: Duration) {
            layer.config_mut().replica_lag = config::duration("replica_lag", lag)?;
        }
    }

    /// Keeps each response that fails `predicate` to its own request. It can only narrow the rules:
    /// it is not asked about a response that they refuse.
    #[must_use]
    pub fn store_if(mut self, predicate: impl Fn(&http::response::Parts) -> bool + Send + Sync + 'static) -> Self {
        self.config_mut().rules.store_if.push(Arc::new(predicate));
        self
    }

    /// Lets the requests that match `predicate` force a refresh, by `Cache-Control: no-cache`,
    /// `max-age=0` or `Pragma: no-cache`. It is still coalesced and limited. By default none can.
    #[must_use]
    pub fn client_refresh(mut self, predicate: impl Fn(&http::request::Parts) -> bool + Send + Sync + 'static) -> Self {
        self.config_mut().rules.client_refresh = Some(Arc::new(predicate));
        self
    }

    /// Gives a 200 that has no validator a strong `ETag` from its body, so that a reload gets a 304.
    /// A body that is streamed has it from its first hit on.
    #[must_use]
    pub fn generate_etag(mut self) -> Self {
        self.config_mut().rules.generate_etag = true;
        self
    }

    /// Shares nothing, and learns what it would have done. [`Handle::report`] tells the hit ratio that
    /// it would have had, and the routes on which a hit would have been wrong.
    ///
    /// Every request runs the handler, with no fill limit, and gets its own response. Only
    /// `Cache-Status` is added. The layer keeps headers and digests, and no bodies. Writes still purge.
    #[must_use]
    pub fn dry_run(mut self) -> Self {
        self.config_mut().auditor.dry_run();
        self
    }

    checked_setter! {
        /// Runs this share of hits again behind the client, with the hit's own request, when the fill limit
        /// has nothing else to do. A copy that differs is dropped, counted in [`Stats::mismatches`](crate::Stats::mismatches),
        /// and logged once for its route. Default: 0.
        verify / try_verify(layer, fraction: f64) {
            layer.config_mut().auditor.verify(config::fraction("share to verify", fraction)?);
        }
    }
}

impl<S> Layer<S> for StaleWhileRevalidateLayer {
    type Service = StaleWhileRevalidate<S>;

    fn layer(&self, inner: S) -> StaleWhileRevalidate<S> {
        StaleWhileRevalidate(PageService::new(None, Arc::clone(&self.config), inner))
    }
}

impl fmt::Debug for StaleWhileRevalidateLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StaleWhileRevalidateLayer").field(&self.config).finish()
    }
}

/// The service of a [`StaleWhileRevalidateLayer`].
#[derive(Clone, Debug)]
pub struct StaleWhileRevalidate<S>(PageService<S>);

impl<S: HttpService<B>, B: Body + Send + 'static> Service<Request<B>> for StaleWhileRevalidate<S> {
    type Response = Response<ResponseBody<S::Body>>;
    type Error = S::Error;
    type Future = FutureOf<S, B>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.0.call(request)
    }
}
