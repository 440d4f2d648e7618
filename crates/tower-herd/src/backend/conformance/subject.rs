//! What a rule works with: the instances under test, and entries and caches to try them with.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, header};
use http_body_util::BodyExt;
use tokio::sync::RwLock;
use tokio::time::{Instant, sleep};
use tower::util::Oneshot;
use tower_layer::Layer;
use tower_service::Service;

use super::{Verdict, ensure};
use crate::backend::{Backend, BoxFuture, CacheKey, Claim, Content, Entry, Fleet, Lease, Scope, Store};
use crate::http::body::CachedBody;
use crate::{BoxError, Cache, CacheLayer, Handle, Outcome, Served, Tags};

pub(super) const HOUR: Duration = Duration::from_hours(1);
/// Longer than the rounding of a backend that counts in whole seconds.
pub(super) const A_WHILE: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(20);

pub(super) struct Subject {
    pub(super) first: Arc<dyn Backend>,
    /// The first again, unless there is a fleet.
    pub(super) second: Arc<dyn Backend>,
    /// The prefix of this rule's paths, and the tag on its responses.
    pub(super) name: String,
}

impl Subject {
    pub(super) fn new(first: Arc<dyn Backend>, second: Arc<dyn Backend>) -> Self {
        Self { first, second, name: format!("/conformance/{:x}/", rand::random::<u64>()) }
    }

    /// Both instances, without any tiers in front of the one that has the fleet.
    pub(super) fn shared(&self) -> Result<[Shared; 2], BoxError> {
        let shared = |backend: &Arc<dyn Backend>| Store::new(Arc::clone(backend)).shared().cloned().map(Shared);
        Ok(shared(&self.first).zip(shared(&self.second)).ok_or("`Backend::fleet` gave `None`")?.into())
    }

    pub(super) fn tag(&self) -> Scope {
        Scope::tag(self.name.as_bytes())
    }

    pub(super) fn site(&self, backend: impl Backend) -> Site {
        let cache = CacheLayer::public().ttl(HOUR).backend(backend);
        let origin = Origin { tag: self.name.clone(), runs: Arc::default(), gate: Arc::default() };
        Site { handle: cache.handle(), service: cache.layer(origin.clone()), origin }
    }

    /// A new entry for `path`, fresh for an hour.
    pub(super) fn entry(&self, path: &str) -> Entry {
        self.entry_with(path, HOUR, 256)
    }

    /// One with `length` bytes of every value in its body, and a stale window of an hour.
    pub(super) fn entry_with(&self, path: &str, ttl: Duration, length: usize) -> Entry {
        let mut response = Response::new((0..length).map(|value| value as u8).collect::<Bytes>());
        response.headers_mut().insert(header::ETAG, HeaderValue::from_static("\"1\""));
        Entry::new(CacheKey::for_path(&format!("{}{path}", self.name)), response, ttl).stale_for(HOUR).tag(&self.name)
    }
}

pub(super) struct Shared(pub(super) Arc<dyn Backend>);

impl Shared {
    pub(super) fn fleet(&self) -> &dyn Fleet {
        self.0.fleet().expect("`Backend::fleet` gave a fleet before")
    }

    /// The lease to fill `entry`'s key.
    pub(super) async fn win(&self, entry: &Entry, replacing: Option<u64>) -> Result<Box<dyn Lease>, BoxError> {
        match self.fleet().claim(entry.key(), replacing).await? {
            Claim::Won(lease) => Ok(lease),
            other => Err(format!("a claim that should have won gave {other:?}").into()),
        }
    }

    pub(super) async fn fill(&self, entry: &Entry) -> Verdict {
        let lease = self.win(entry, None).await?;
        ensure!(lease.store(vec![entry.clone()]).await?, "an uncontested lease refused to store");
        Ok(())
    }

    pub(super) async fn wins(&self, entry: &Entry) -> Result<bool, BoxError> {
        Ok(matches!(self.fleet().claim(entry.key(), None).await?, Claim::Won(_)))
    }
}

/// Whether `backend` holds this very entry. An error if it holds another under the key.
pub(super) async fn holds(backend: &dyn Backend, entry: &Entry) -> Result<bool, BoxError> {
    let Some(found) = backend.get(entry.key()).await? else { return Ok(false) };
    ensure!(found.id() == entry.id() && found.key() == entry.key(), "`get` gave another entry: {found:?}");
    Ok(true)
}

/// Asks until the answer is yes.
pub(super) async fn eventually<F>(awaited: &str, mut ask: impl FnMut() -> F) -> Verdict
where
    F: Future<Output = Result<bool, BoxError>>,
{
    let deadline = Instant::now() + PATIENCE;
    while !ask().await? {
        ensure!(Instant::now() < deadline, "waited {PATIENCE:?} in vain for {awaited}");
        sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

/// A handler whose body begins with the number of its run. It varies on a language, if asked for one.
#[derive(Clone)]
pub(super) struct Origin {
    tag: String,
    runs: Arc<AtomicUsize>,
    /// No run ends while this is locked for writing.
    pub(super) gate: Arc<RwLock<()>>,
}

impl Origin {
    pub(super) fn runs(&self) -> usize {
        self.runs.load(Ordering::SeqCst)
    }
}

impl Service<Request<String>> for Origin {
    type Response = Response<CachedBody>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<String>) -> Self::Future {
        let run = self.runs.fetch_add(1, Ordering::SeqCst) + 1;
        let body = Bytes::from(vec![run as u8]);
        let trailers = HeaderMap::from_iter([(header::ETAG, HeaderValue::from(run))]);
        let mut response =
            Response::new(CachedBody::from(&Content { chunks: [body].into(), trailers: Some(trailers.into()) }));
        response.extensions_mut().insert(Tags::new([&self.tag]));
        if request.headers().contains_key(header::ACCEPT_LANGUAGE) {
            response.headers_mut().insert(header::VARY, header::ACCEPT_LANGUAGE.into());
        }
        let gate = Arc::clone(&self.gate);
        Box::pin(async move {
            drop(gate.read().await);
            Ok(response)
        })
    }
}

/// The layers on a backend, in front of an [`Origin`].
pub(super) struct Site {
    pub(super) handle: Handle,
    pub(super) origin: Origin,
    service: Cache<Origin>,
}

/// Each takes a round trip, as a step of the write does.
const MOST_OVERTAKING: usize = 100;

/// Where a response came from, and the run of the handler that made it.
pub(super) type Answer = (Served, u8);

impl Site {
    pub(super) async fn send(&self, method: Method, path: &str, language: Option<&str>) -> Result<Answer, BoxError> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.origin.tag));
        let request = language.into_iter().fold(request, |request, value| request.header("accept-language", value));
        let response = Oneshot::new(self.service.clone(), request.body(String::new())?).await?;
        let outcome = Outcome::of(&response).ok_or("a response without `Cache-Status`")?;
        ensure!(response.status().is_success(), "the layers answered {} ({outcome})", response.status());
        let body = response.into_body().collect().await?.to_bytes();
        Ok((outcome.served(), *body.first().ok_or("a response without its body")?))
    }

    pub(super) async fn get(&self, path: &str) -> Result<Answer, BoxError> {
        self.send(Method::GET, path, None).await
    }

    pub(super) async fn expect(&self, path: &str, expected: Answer) -> Verdict {
        self.expect_variant(path, None, expected).await
    }

    pub(super) async fn expect_variant(&self, path: &str, language: Option<&str>, expected: Answer) -> Verdict {
        let mut answer = self.send(Method::GET, path, language).await?;
        // A fill answers before it is stored. A request that overtakes a write of two steps shares that fill.
        for _ in 0..MOST_OVERTAKING {
            if expected.0 != Served::Hit || answer != (Served::Collapsed, expected.1) {
                break;
            }
            answer = self.send(Method::GET, path, language).await?;
        }
        self.compare(language.unwrap_or(path), answer, expected)
    }

    pub(super) fn compare(&self, request: &str, (served, run): Answer, expected: Answer) -> Verdict {
        ensure!(
            (served, run) == expected,
            "{request:?} was a {served:?} from run {run} of the handler, and not a {:?} from run {} \
             ({} calls to the backend failed or timed out)",
            expected.0,
            expected.1,
            self.handle.stats().backend_errors
        );
        Ok(())
    }

    pub(super) async fn until_runs(&self, runs: usize) -> Verdict {
        eventually("the handler to run", || async { Ok(self.origin.runs() >= runs) }).await
    }
}
