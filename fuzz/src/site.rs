//! A layer in front of a scripted handler, on a paused clock.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Empty, Full};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt};
use tower_herd::{Cache, CacheLayer, Outcome, Served};

pub const HOUR: Duration = Duration::from_hours(1);

pub type Body = BoxBody<Bytes, Infallible>;
pub type Handler = BoxCloneSyncService<Request<Empty<Bytes>>, Response<Body>, Infallible>;

pub fn run<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(future)
}

pub fn hourly() -> CacheLayer {
    CacheLayer::public().ttl(HOUR).jitter(0.0)
}

/// For a site with a single user.
pub fn hourly_per_user() -> CacheLayer {
    CacheLayer::per_user(|_| Some(1)).ttl(HOUR).jitter(0.0)
}

pub fn page(fields: &HeaderMap, body: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(Full::new(body.into()).boxed());
    *response.headers_mut() = fields.clone();
    response
}

/// `script` is given the request's fields and the number of the run. A run takes a millisecond, so
/// that requests sent together meet in one flight.
pub fn handler(script: impl Fn(&HeaderMap, usize) -> Response<Body> + Send + Sync + 'static) -> Handler {
    let shared = Arc::new((script, AtomicUsize::new(1)));
    Handler::new(tower::service_fn(move |request: Request<Empty<Bytes>>| {
        let (script, runs) = &*shared;
        let response = script(request.headers(), runs.fetch_add(1, Ordering::Relaxed));
        async {
            tokio::time::sleep(Duration::from_millis(1)).await;
            Ok(response)
        }
    }))
}

#[derive(Debug)]
pub struct Reply {
    pub status: StatusCode,
    pub fields: HeaderMap,
    pub body: Bytes,
    pub served: Served,
}

pub struct Site(Cache<Handler>);

impl Site {
    pub fn new(cache: CacheLayer, handler: Handler) -> Self {
        Self(cache.layer(handler))
    }

    /// Returns once the fill, if there was one, has been stored.
    pub async fn get(&self, fields: &HeaderMap) -> Reply {
        let mut request = Request::new(Empty::new());
        *request.headers_mut() = fields.clone();
        let Ok(response) = self.0.clone().oneshot(request).await;
        let served = Outcome::of(&response).expect("an outcome").served();
        let (head, body) = response.into_parts();
        let body = body.collect().await.expect("a whole body").to_bytes();
        tokio::time::sleep(Duration::from_millis(1)).await;
        Reply { status: head.status, fields: head.headers, body, served }
    }
}
