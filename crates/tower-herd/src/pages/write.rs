//! A write through the layer purges what it may have changed (RFC 9111 §4.4).
//!
//! The cache cannot see the commit, which may come later than the handler's answer: in middleware
//! further out, or in a database whose client has left. So a write purges when its handler answers,
//! again when its response leaves, and later again if it is not known to have ended.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{Response, header};
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::{Extension, PageConfig};
use crate::backend::{BackendError, PurgeMode, Scope, Store};
use crate::control::Purges;
use crate::http::body::{CachedBody, ResponseBody};
use crate::http::{location, sharing};
use crate::key::{full_uri, other_paths};
use crate::observe::Event;
use crate::{BoxError, task};

/// When a write whose commit may be on its way to the database purges again. The last time is
/// `fill_timeout`, by which the database has stopped any statement.
const EARLY_REPEATS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(10)];

/// The writes that may wait for more than their first repeat, so that a flood of failures takes bounded memory.
static REPEATING: Semaphore = Semaphore::const_new(1 << 17);

pub(super) struct Write {
    config: Arc<PageConfig>,
    /// Its full path, and then any others that it may have.
    paths: Vec<String>,
    hosts: Vec<String>,
    /// The tenant or user that it is confined to.
    identity: Option<Scope>,
}

impl Write {
    pub(super) fn new(config: &Arc<PageConfig>, extension: &Extension, head: &Parts) -> Self {
        let uri = full_uri(head);
        let named = [header::HOST.as_str(), "x-forwarded-host"]
            .into_iter()
            .filter_map(|name| head.headers.get(name)?.to_str().ok());
        Self {
            config: Arc::clone(config),
            paths: [uri.path().to_owned()].into_iter().chain(other_paths(head)).collect(),
            hosts: named.chain(uri.authority().map(http::uri::Authority::as_str)).map(str::to_owned).collect(),
            identity: extension.policy.write_scope(head),
        }
    }

    /// Runs the handler, and purges before its answer goes on.
    pub(super) async fn around<F, B, E>(self, handler: F) -> Result<Response<ResponseBody<B>>, E>
    where
        F: Future<Output = Result<Response<B>, E>> + Send + 'static,
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
        E: Send + 'static,
    {
        let mut running = Running { write: Arc::new(self), handler: Some(Box::pin(handler)) };
        let mut answer = running.answer().await;
        let purges = Arc::new(running.write.purges_for(answer.as_mut().ok()));
        // The write has happened, so failing to tell other instances must not fail it.
        if let Err(error) = purges.make_on_answer().await {
            tracing::debug!(layer = purges.config.observer.name(), %error, "a write's purge has not reached the backend yet");
        }
        let mut response = answer?;
        if purges.is_empty() {
            return Ok(response.map(ResponseBody::inner));
        }
        let on_leaving = Arc::new(PurgeOnDrop(Arc::clone(&purges)));
        let unsent = Unsent { purges, on_leaving: Arc::downgrade(&on_leaving), was_read: AtomicBool::new(false) };
        response.extensions_mut().get_or_insert_default::<Leaving>().0.push(on_leaving);
        Ok(response.map(|body| ResponseBody::cached(CachedBody::stream(WriteBody { body, unsent }))))
    }

    /// Without a response, the write may or may not have committed.
    fn purges_for<B>(&self, response: Option<&mut Response<B>>) -> WritePurges {
        let is_in_doubt = response.as_ref().is_none_or(|response| sharing::is_failure(response.status()));
        let own = if is_in_doubt { self.scopes(&[], PurgeMode::Soft) } else { Vec::new() };
        let mut purges =
            WritePurges { config: Arc::clone(&self.config), own, named: Vec::new(), others: Vec::new(), is_in_doubt };
        let Some(response) = response else { return purges };
        if !is_in_doubt && !response.status().is_client_error() {
            purges.own = self
                .scopes(&location::same_origin_paths(response.headers(), &self.hosts, &self.paths[0]), PurgeMode::Hard);
        }
        if let Some(named) = response.extensions_mut().get_mut::<Purges>() {
            (purges.named, purges.others) = named.take_over();
            purges.others.retain(|store| !store.log().is(self.config.store.log()));
            purges.own.extend(&purges.named);
        }
        purges.own.dedup();
        purges
    }

    /// Of its own paths and of `more`.
    fn scopes(&self, more: &[String], mode: PurgeMode) -> Vec<(Scope, PurgeMode)> {
        let scopes = self.paths.iter().chain(more).flat_map(|path| Scope::spellings(path.as_bytes()));
        scopes.map(|path| (self.identity.map_or(path, |identity| path.path_within(identity)), mode)).collect()
    }
}

/// A handler at work. If its caller is dropped, it goes on in a task of its own: the database would
/// commit what it has been sent in any case, and only the handler learns when.
struct Running<F, B, E>
where
    F: Future<Output = Result<Response<B>, E>> + Send + 'static,
{
    write: Arc<Write>,
    /// `None` once it has answered.
    handler: Option<Pin<Box<F>>>,
}

impl<F: Future<Output = Result<Response<B>, E>> + Send + 'static, B, E> Running<F, B, E> {
    async fn answer(&mut self) -> F::Output {
        let Some(handler) = &mut self.handler else { return std::future::pending().await };
        let answer = handler.await;
        self.handler = None;
        answer
    }
}

impl<F: Future<Output = Result<Response<B>, E>> + Send + 'static, B, E> Drop for Running<F, B, E> {
    fn drop(&mut self) {
        let Some(handler) = self.handler.take() else { return };
        let write = Arc::clone(&self.write);
        let in_doubt = Arc::new(write.purges_for::<B>(None));
        drop(in_doubt.make_first());
        // A handler that has panicked cannot go on.
        if std::thread::panicking() {
            return in_doubt.repeat_later();
        }
        let unfinished = write.config.rules.control.as_ref().map(|control| control.unfinished_write());
        task::spawn_if_possible(async move {
            let (_unfinished, timeout) = (unfinished, write.config.fill_timeout);
            let handler = futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(handler));
            match tokio::time::timeout(timeout, handler).await {
                Ok(Ok(Ok(mut response))) => drop(Arc::new(write.purges_for(Some(&mut response))).make_on_answer()),
                _ => {
                    drop(in_doubt.make());
                    in_doubt.repeat_later();
                }
            }
        });
    }
}

/// All that one write purges.
struct WritePurges {
    config: Arc<PageConfig>,
    /// For the layer's own backend.
    own: Vec<(Scope, PurgeMode)>,
    /// What the handler named, which goes to `others` too.
    named: Vec<(Scope, PurgeMode)>,
    others: Vec<Store>,
    /// The write failed, perhaps by a timeout that left its statement running in the database.
    is_in_doubt: bool,
}

impl WritePurges {
    fn is_empty(&self) -> bool {
        self.own.is_empty()
    }

    /// The purges are made by the call. The future only reports on the fleet.
    fn make(&self) -> impl Future<Output = Result<(), BackendError>> + use<> {
        self.others.iter().for_each(|store| drop(store.purge(&self.named)));
        let delivery = (!self.is_empty()).then(|| self.config.store.purge(&self.own));
        async { futures_util::future::OptionFuture::from(delivery).await.unwrap_or(Ok(())) }
    }

    /// [`make`](Self::make), for the one time that they are counted.
    fn make_first(&self) -> impl Future<Output = Result<(), BackendError>> + use<> {
        self.own.iter().for_each(|_| self.config.observer.count(Event::Purge));
        self.make()
    }

    /// [`make_first`](Self::make_first), and again later if the commit may yet come.
    fn make_on_answer(self: &Arc<Self>) -> impl Future<Output = Result<(), BackendError>> + use<> {
        if self.is_in_doubt {
            Arc::clone(self).repeat_later();
        }
        self.make_first()
    }

    fn repeat_later(self: Arc<Self>) {
        // A flush waits for the first repeat, which covers all but a database in trouble.
        let mut unfinished = self.config.rules.control.as_ref().map(|control| control.unfinished_write());
        let last = Some(self.config.fill_timeout).filter(|timeout| *timeout > EARLY_REPEATS[1]);
        task::spawn_if_possible(async move {
            let (began, place) = (Instant::now(), REPEATING.try_acquire());
            for after in EARLY_REPEATS.into_iter().chain(last) {
                tokio::time::sleep_until(began + after).await;
                drop(self.make());
                unfinished.take();
                if place.is_err() {
                    break;
                }
            }
        });
    }
}

/// A response extension. The server drops it as it sends the head, when all middleware has had its turn.
#[derive(Clone, Default)]
struct Leaving(Vec<Arc<PurgeOnDrop>>);

struct PurgeOnDrop(Arc<WritePurges>);

impl Drop for PurgeOnDrop {
    fn drop(&mut self) {
        drop(self.0.make());
    }
}

/// Notices a response that is dropped with nobody having looked at its body. Its client has left, and
/// the middleware that was dropped with it may just have sent a commit.
struct Unsent {
    purges: Arc<WritePurges>,
    on_leaving: Weak<PurgeOnDrop>,
    was_read: AtomicBool,
}

impl Unsent {
    /// A server looks at the body before it drops the head. If the head is gone, middleware has put the
    /// body in a new response, and may have committed since.
    fn note_read(&self) {
        if !self.was_read.swap(true, Ordering::Relaxed) && self.on_leaving.strong_count() == 0 {
            drop(self.purges.make());
        }
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        if !*self.was_read.get_mut() {
            Arc::clone(&self.purges).repeat_later();
        }
    }
}

#[pin_project]
struct WriteBody<B> {
    #[pin]
    body: B,
    unsent: Unsent,
}

impl<B: Body> Body for WriteBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        self.unsent.note_read();
        self.project().body.poll_frame(cx)
    }

    /// A server asks this of an empty body, and never polls it.
    fn is_end_stream(&self) -> bool {
        self.unsent.note_read();
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
