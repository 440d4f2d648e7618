//! `CoalesceLayer`: one fill per key.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use crate::backend::Store;
use crate::config::{self, checked_setter};
use crate::engine::{Coalescer, Step};
use crate::http::body::ResponseBody;
use crate::pages::{
    Decision, Extension, FutureOf, HttpService, Page, PageConfig, PageService, Rules, after_step, pass,
};

/// Runs the handler once for all requests that ask for one key at the same time.
///
/// The fill is a task of its own, so it outlives the client that began it. A failure reaches every
/// waiter without being retried, and a response that may not be shared goes to its own request
/// alone. With a shared backend, one fill serves the whole fleet.
///
/// Used alone, it keeps nothing once a fill has ended, and a request that follows a write to its
/// path is not answered by a fill from before it:
///
/// ```
/// use axum::{Router, routing::get};
/// use tower_herd::CoalesceLayer;
///
/// let app: Router = Router::new().route("/report", get(|| async { "slow" }).route_layer(CoalesceLayer::new()));
/// ```
#[derive(Clone, Debug)]
pub struct CoalesceLayer {
    /// A cache that has a coalescer and no tiers, for the requests that no store has sent.
    pub(super) config: Arc<PageConfig>,
}

impl CoalesceLayer {
    /// A coalescer. Its clones share their flights.
    #[must_use]
    pub fn new() -> Self {
        Self { config: Arc::new(PageConfig::new(Store::without_tiers(), Rules::default())) }.with(|_| {})
    }

    fn with(mut self, change: impl FnOnce(&mut Coalescer<Page>)) -> Self {
        change(Arc::make_mut(&mut self.config).coalescer.get_or_insert_with(Coalescer::new));
        self
    }

    checked_setter! {
        /// How long a request may wait for a fill. Default: the store's setting, or else 60 s.
        fill_timeout / try_fill_timeout(layer, timeout: Duration) {
            let timeout = config::positive_duration("fill_timeout", timeout)?;
            layer = layer.with(|coalescer| coalescer.fill_timeout = Some(timeout));
            // For its writes, which have no flight.
            Arc::make_mut(&mut layer.config).fill_timeout = timeout;
        }
    }

    checked_setter! {
        /// The largest body that is kept for waiters. Default: the store's setting, or else 8 MiB.
        max_body / try_max_body(layer, bytes: usize) {
            let bytes = config::positive("max_body", bytes)?;
            layer = layer.with(|coalescer| coalescer.max_size = Some(bytes));
        }
    }
}

impl Default for CoalesceLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for CoalesceLayer {
    type Service = Coalesce<S>;

    fn layer(&self, inner: S) -> Coalesce<S> {
        Coalesce(PageService::new(None, Arc::clone(&self.config), inner))
    }
}

/// The service of a [`CoalesceLayer`].
#[derive(Clone, Debug)]
pub struct Coalesce<S>(PageService<S>);

impl<S: HttpService<B>, B: Body + Send + 'static> Service<Request<B>> for Coalesce<S> {
    type Response = Response<ResponseBody<S::Body>>;
    type Error = S::Error;
    type Future = FutureOf<S, B>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let Some(outer) = Extension::of(request.extensions()) else { return self.0.call(request) };
        if let Decision::Bypass(_) | Decision::Limited(..) = outer.decision {
            return pass(self.0.inner(), request, None);
        }
        let step = self.0.config().coalescer.clone().map(Step::Coalesce);
        match step.and_then(|step| outer.own_fill(request.uri())?.ask(step)) {
            Some(go) => after_step(go, self.0.inner().clone(), request),
            None => self.0.call(request),
        }
    }
}
