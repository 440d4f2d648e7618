//! `PostQueryLayer`: caching the queries that are sent by POST.

#[cfg(feature = "graphql")]
mod documents;
#[cfg_attr(not(feature = "graphql"), path = "without_graphql.rs")]
mod graphql;

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use futures_util::future::{BoxFuture, Either};
use futures_util::{StreamExt, stream};
use http::request::Parts;
use http::{Method, Request, header};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use tower_layer::Layer;
use tower_service::Service;

use crate::BoxError;
use crate::config::{self, checked_setter};
use crate::http::body::{self, BoxBody, CachedBody, ResponseBody};
use crate::http::sharing::ErrorsInBody;
use crate::key::PostedQuery;

const DEFAULT_MAX_BODY: usize = 64 << 10;

/// The request body that a [`PostQueryLayer`] hands on, with every byte of the original.
pub type QueryBody<B> = ResponseBody<B>;

type IsRead = Arc<dyn Fn(&Parts, &[u8]) -> bool + Send + Sync>;

/// Lets a cache layer inside it treat a POST as a read, keyed by its body and content type.
///
/// Such a POST is cached and coalesced like a GET, and purges nothing. So put this layer only on
/// routes where a POST changes nothing, or tell the two kinds apart with [`only_if`](Self::only_if).
///
/// ```
/// use axum::{Router, routing::post};
/// use std::time::Duration;
/// use tower_herd::{CacheLayer, PostQueryLayer};
///
/// let cache = (PostQueryLayer::new(), CacheLayer::public().ttl(Duration::from_mins(1)));
/// let app: Router = Router::new().route("/search", post(|query: String| async { query }).route_layer(cache));
/// ```
#[derive(Clone)]
pub struct PostQueryLayer {
    max_body: usize,
    is_read: Option<IsRead>,
    errors_in_body: Option<ErrorsInBody>,
}

impl PostQueryLayer {
    /// Every POST is a read.
    #[must_use]
    pub fn new() -> Self {
        Self { max_body: DEFAULT_MAX_BODY, is_read: None, errors_in_body: None }
    }

    /// For a GraphQL endpoint. A request is a read if the operation that `operationName` picks, or
    /// its only one, is a query. So is a batch of such requests.
    ///
    /// Any other request stays a write, and purges the endpoint's cached queries. That includes
    /// what could hide a mutation: a persisted query, a URL with a query string, and a body that is
    /// encoded or malformed.
    ///
    /// This needs the `graphql` feature, which is on by default. Without it every POST stays a
    /// write, and a warning says so once.
    ///
    /// A 200 whose body has `errors` is a failure: it is not stored, and a stale copy may stand in for
    /// it. So that the body can be read, a fill accepts no coding but gzip.
    #[must_use]
    pub fn graphql() -> Self {
        Self { errors_in_body: graphql::ERRORS_IN_BODY, ..Self::new() }.only_if(graphql::read_test())
    }

    /// Only a POST whose head and body match `is_read` is a read. Any other stays a write, and so
    /// does one that is too large to look at.
    #[must_use]
    pub fn only_if(self, is_read: impl Fn(&Parts, &[u8]) -> bool + Send + Sync + 'static) -> Self {
        Self { is_read: Some(Arc::new(is_read)), ..self }
    }

    checked_setter! {
        /// The largest request body that is read. A larger one passes through uncached. Default: 64 KiB.
        max_body / try_max_body(layer, bytes: usize) {
            layer.max_body = config::positive("max_body", bytes)?;
        }
    }

    /// Reads the body if it is small enough, marks a read as one, and returns a body like the original.
    async fn inspect(&self, head: &mut Parts, mut body: BoxBody) -> CachedBody {
        let mut read = BytesMut::new();
        let interruption = loop {
            if (read.len() as u64).saturating_add(body.size_hint().lower()) > self.max_body as u64 {
                break None;
            }
            match body.frame().await.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) if read.len() + data.len() > self.max_body => break Some(Ok(Frame::data(data))),
                Some(Ok(Ok(data))) => read.extend_from_slice(&data),
                Some(Ok(Err(trailers))) => break Some(Ok(trailers)),
                Some(Err(error)) => break Some(Err(error)),
                None => {
                    if self.is_read.as_ref().is_none_or(|is_read| is_read(head, &read)) {
                        head.extensions
                            .insert(PostedQuery { digest: Some(digest(head, &read)), uri: head.uri.clone() });
                    }
                    return CachedBody::Whole(read.freeze());
                }
            }
        };
        if self.is_read.is_none() {
            head.extensions.insert(PostedQuery { digest: None, uri: head.uri.clone() });
        }
        if read.is_empty() && interruption.is_none() {
            return CachedBody::stream(body);
        }
        let seen = [Ok(Frame::data(read.freeze()))].into_iter().chain(interruption);
        CachedBody::stream(StreamBody::new(stream::iter(seen).chain(BodyStream::new(body))))
    }
}

fn digest(head: &Parts, body: &[u8]) -> [u8; 32] {
    let mut hasher = blake3::Hasher::new();
    for name in [header::CONTENT_TYPE, header::CONTENT_ENCODING] {
        // No header value holds a line feed or a zero, so the parts cannot run into each other.
        for line in head.headers.get_all(name) {
            hasher.update(line.as_bytes()).update(b"\n");
        }
        hasher.update(b"\0");
    }
    hasher.update(body).finalize().into()
}

impl Default for PostQueryLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for PostQueryLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostQueryLayer").field("max_body", &self.max_body).finish_non_exhaustive()
    }
}

impl<S> Layer<S> for PostQueryLayer {
    type Service = PostQuery<S>;

    fn layer(&self, inner: S) -> PostQuery<S> {
        PostQuery { inner, layer: self.clone() }
    }
}

/// The service of a [`PostQueryLayer`].
#[derive(Clone, Debug)]
pub struct PostQuery<S> {
    inner: S,
    layer: PostQueryLayer,
}

impl<S, B> Service<Request<B>> for PostQuery<S>
where
    S: Service<Request<QueryBody<B>>, Future: Send> + Clone + Send + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = Either<S::Future, BoxFuture<'static, Result<S::Response, S::Error>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        if let Some(errors) = self.layer.errors_in_body {
            request.extensions_mut().insert(errors);
        }
        if request.method() != Method::POST {
            return Either::Left(self.inner.call(request.map(QueryBody::inner)));
        }
        // A clone of a ready service is not ready.
        let clone = self.clone();
        let Self { mut inner, layer } = std::mem::replace(self, clone);
        let (mut head, body) = request.map(body::boxed).into_parts();
        Either::Right(Box::pin(async move {
            let body = layer.inspect(&mut head, body).await;
            inner.call(Request::from_parts(head, QueryBody::cached(body))).await
        }))
    }
}
