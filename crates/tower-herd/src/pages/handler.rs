//! The wrapped service as the origin of a fill: the request that it is sent, and what becomes of its response.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode, header, request, response};
use http_body::Body;
use tower::util::Oneshot;

use super::page::{Whole, status_of};
use super::service::Shared;
use super::{Decision, Extension, HttpService, Page, PageRequest, ranges};
use crate::backend::{Content, Entry, Life, Ownership};
use crate::clock::Moment;
use crate::engine::{Completion, Metadata, Origin, Purpose, Status};
use crate::http::body::CachedBody;
use crate::http::source::{BodyError, Source};
use crate::http::tee::{Pump, Pumped, Tee};
use crate::http::{conditional, implied, per_request, range, sharing};
use crate::observe::{Cause, Outcome, Reason};
use crate::{BoxError, Ttl, fields, numbers, task};

/// A request that may have to be sent. It is boxed, because each future that it passes would keep room for it.
pub(super) struct Handler<S, B> {
    pub(super) service: Arc<Shared<S>>,
    pub(super) head: request::Parts,
    pub(super) body: B,
}

impl<S: HttpService<B>, B: Send + 'static> Origin<Page> for Box<Handler<S, B>> {
    type Output = Response<S::Body>;
    type Error = S::Error;
    type Future = Oneshot<S, Request<B>>;

    fn call(self, request: &Arc<PageRequest>, copy: Option<&Entry>, hit_for_miss: Option<Reason>) -> Self::Future {
        let Handler { service, mut head, body } = *self;
        prepare(&mut head, request, copy);
        ranges::choose_conditions(request, hit_for_miss, &mut head.headers);
        Oneshot::new(service.inner(), Request::from_parts(head, body))
    }

    fn complete(response: Self::Output, fill: Completion<Page>) -> impl Future<Output = (Outcome, Whole)> + Send {
        receive(response, fill)
    }
}

/// Makes `head` the request of a fill, which asks for the whole response on everyone's behalf.
fn prepare(head: &mut request::Parts, request: &Arc<PageRequest>, copy: Option<&Entry>) {
    let page = &request.kind;
    head.headers = page.headers.clone();
    page.policy.strip(head);
    if conditional::has_conditions(&head.headers) {
        // A copy shows that the whole can be stored.
        let sends_range = copy.is_none() && !page.is_head && range::asks_for_part(&head.headers);
        page.sends_range.store(sends_range, Ordering::Relaxed);
        conditional::remove_conditions(&mut head.headers);
    }
    // To a POST, validators that match mean "precondition failed".
    if let Some(copy) =
        copy.filter(|copy| head.method.is_safe() && conditional::can_revalidate(copy.status(), copy.headers()))
    {
        page.revalidates.store(conditional::add_validators(&mut head.headers, copy.headers()), Ordering::Relaxed);
    }
    send_inward(head, request);
}

/// Marks `head` as the request of a run, for the layers inside.
pub(super) fn send_inward(head: &mut request::Parts, request: &Arc<PageRequest>) {
    let page = &request.kind;
    page.errors_in_body.iter().for_each(|errors| (errors.prepare)(&mut head.headers));
    page.uri.get_or_init(|| head.uri.clone());
    let (policy, fill, purges) = (Arc::clone(&page.policy), Some(Arc::clone(request)), Some(request.purges.clone()));
    Extension { policy, decision: Decision::Fill, fill, purges }.attach(Ok(request.key.clone()), &mut head.extensions);
}

/// A response that may be shared, all but its body.
pub(super) struct Shareable {
    pub(super) metadata: Metadata<Page>,
    status: StatusCode,
    pub(super) headers: HeaderMap,
}

async fn receive<B>(response: Response<B>, mut fill: Completion<Page>) -> (Outcome, Whole)
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let (mut head, body) = response.into_parts();
    let renewal = renew(&mut head, &fill);
    let Page { is_head, ref headers, ref policy, .. } = fill.request().kind;
    implied::add_vary(&mut head.headers, headers, &policy.headers);
    let has_no_body = is_head || matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
    let declared_length = fields::content_length(&head.headers).filter(|_| !has_no_body);
    let verdict = match ranges::is_part(&head, &fill.request().kind) {
        true => Err(ranges::judge_part(&head, &mut fill, |whole, length, fill| {
            Ok(judge(whole, length, None, fill)?.metadata)
        })),
        false => judge(&head, declared_length.unwrap_or(0).max(body.size_hint().lower()), renewal, &fill),
    };

    let (content, ownership) = if let Some(copy) = fill.copy().filter(|_| renewal.is_some()) {
        (copy.content().clone(), Ownership::Stored)
    } else {
        if is_head && fill.purpose() == Purpose::Reload && status_of(head.status).is_definite() {
            // What a HEAD fills is kept apart, so it would not replace the copy of GET (RFC 9111 §4.3.5).
            fill.remove_copy().await;
        }
        if let Err(reason @ (Reason::Stream | Reason::TooLarge)) = verdict {
            return withhold(head, CachedBody::stream(body), reason, fill).await;
        }
        let mut source = Source::new(body, declared_length);
        match fill.nesting().enter(|| source.take_if_complete(fill.max_size())) {
            Some(content) => (content, Ownership::Borrowed),
            None => return Box::pin(stream(head, verdict, source, fill)).await,
        }
    };
    let mut shareable = match verdict {
        Ok(shareable) => shareable,
        Err(reason) => return withhold(head, (&content).into(), reason, fill).await,
    };
    if fill.request().config.rules.generate_etag && head.status == StatusCode::OK {
        conditional::add_entity_tag(&mut [&mut head.headers, &mut shareable.headers], &content);
    }
    let trailers = content.trailers.clone();
    let (metadata, entry) = shareable.into_entry(content, ownership, fill.request());
    let body = match trailers {
        Some(_) => (&Content { trailers, ..entry.content().clone() }).into(),
        None if fill.is_background() || renewal.is_some() => entry.content().into(),
        None => Tee::of_whole(entry.content(), fill.request().config.store.backlog()).await,
    };
    (fill.store(metadata, entry, || ()).await, Response::from_parts(head, body).into())
}

async fn withhold(
    head: response::Parts,
    body: CachedBody,
    reason: Reason,
    mut fill: Completion<Page>,
) -> (Outcome, Whole) {
    fill.end_run();
    if reason == Reason::SetCookie {
        fill.request().config.observer.blame(reason, Cause::set_cookies(&head.headers));
    }
    (fill.withhold(status_of(head.status), reason).await, Response::from_parts(head, body).into())
}

/// What a 304 to the cache's own validators has said of the copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Renewal {
    Confirmed,
    /// It has other validators than the copy.
    Unconfirmed,
}

/// If `head` is a 304 to the cache's own validators, turns it into the head of the copy.
fn renew(head: &mut response::Parts, fill: &Completion<Page>) -> Option<Renewal> {
    let is_ours = head.status == StatusCode::NOT_MODIFIED && fill.request().kind.revalidates.load(Ordering::Relaxed);
    let copy = fill.copy().filter(|_| is_ours)?;
    let freshened = conditional::freshen(copy.headers().clone(), &head.headers);
    let renewal = if freshened.is_some() { Renewal::Confirmed } else { Renewal::Unconfirmed };
    // The request is spent and cannot be sent again. So the copy is used once more as it is, as
    // a browser that had sent those validators would use its own.
    head.headers = freshened.unwrap_or_else(|| {
        let mut headers = copy.clone().into_response(Moment::now()).into_parts().0.headers;
        for cookie in head.headers.get_all(header::SET_COOKIE) {
            let _ = headers.try_append(header::SET_COOKIE, cookie.clone());
        }
        headers
    });
    head.status = copy.status();
    if let Some(ttl) = copy.life.own_ttl {
        head.extensions.get_or_insert(Ttl(ttl));
    }
    Some(renewal)
}

/// `Err` keeps the response to its own request.
pub(super) fn judge(
    head: &response::Parts,
    least_length: u64,
    renewal: Option<Renewal>,
    fill: &Completion<Page>,
) -> Result<Shareable, Reason> {
    let PageRequest { kind: page, config, .. } = fill.request();
    let context = sharing::Context {
        keyed_by_user: page.policy.is_per_user(),
        has_store: config.store.has_tiers(),
        defaults: &config.rules.defaults,
        store_if: &config.rules.store_if,
        max_body: fill.max_size(),
        handler_time: fill.elapsed(),
    };
    let (mut cacheability, headers) = sharing::judge(head, least_length, &context)?;
    if renewal == Some(Renewal::Unconfirmed) {
        cacheability.lifetime = Err(Reason::Malformed);
    }
    let metadata = fill.metadata(cacheability, status_of(head.status), renewal.is_some());
    // Only now is the order a mistake: a route that gives this cache no lifetime may have a cache of its own.
    if matches!(metadata, Err(Reason::LayerOrder)) && config.rules.misorder_logged.is_first() {
        tracing::error!(
            layer = config.observer.name(),
            "a key layer or a store is inside another cache layer, so the outer one caches nothing. From the outside in, \
                 the order is CacheKeyLayer, StaleWhileRevalidateLayer, CoalesceLayer, JitterTtlLayer, FillConcurrencyLayer, \
                 and a route takes one CacheLayer"
        );
    }
    Ok(Shareable { metadata: metadata?, status: head.status, headers })
}

impl Shareable {
    pub(super) fn entry(&self, headers: HeaderMap, content: Content) -> Entry {
        let Metadata { key, scopes, life, .. } = &self.metadata;
        let life = life.clone().unwrap_or_else(|_| Life::over());
        Entry::assemble(key.clone(), Arc::clone(scopes), life, self.status, headers, content)
    }

    fn into_entry(
        mut self,
        mut content: Content,
        ownership: Ownership,
        request: &PageRequest,
    ) -> (Metadata<Page>, Entry) {
        let page = &request.kind;
        let mut headers = std::mem::take(&mut self.headers);
        content.trailers.as_deref_mut().into_iter().for_each(per_request::remove_fields);
        if page.errors_in_body.is_some_and(|errors| self.status.is_success() && (errors.are_in)(&headers, &content)) {
            (self.metadata.life, self.metadata.status) = (Err(Reason::Error), Status::Failed(self.status));
        }
        // With the length at hand, HEAD can be answered and a server need not add it to each hit.
        let is_length_known = content.trailers.is_none() && (content.len() > 0 || !page.is_head);
        if is_length_known && self.status != StatusCode::NO_CONTENT {
            fields::set(&mut headers, header::CONTENT_LENGTH, numbers::header_value(content.len() as u64));
        }
        let mut entry = self.entry(headers, content);
        if self.metadata.life.is_ok() && entry.pack(ownership).is_none() {
            self.metadata.life = Err(Reason::Backend);
        }
        page.inputs.iter().for_each(|inputs| request.config.auditor.ledger.note_inputs(entry.id(), inputs));
        (self.metadata, entry)
    }
}

/// Shares a body that is still coming. It is read by a task of its own, which ends the fill.
async fn stream(
    head: response::Parts,
    mut verdict: Result<Shareable, Reason>,
    source: Source,
    mut fill: Completion<Page>,
) -> (Outcome, Whole) {
    let (pump, body) = Tee::open(source, fill.max_size(), fill.request().config.store.backlog());
    let outcome = match &mut verdict {
        Ok(shareable) => {
            let head = shareable.entry(shareable.headers.clone(), Content::default());
            fill.share_stream(&mut shareable.metadata, head, pump.tee())
        }
        Err(reason) => fill.withhold(status_of(head.status), *reason).await,
    };
    let is_background = fill.is_background();
    let reading = fill.nesting().scope(read_to_end(pump, verdict.ok(), fill));
    if is_background {
        drop(body);
        return (reading.await.unwrap_or(outcome), Response::from_parts(head, CachedBody::default()).into());
    }
    task::spawn(reading);
    (outcome, Response::from_parts(head, body).into())
}

/// `None` for a response that was withheld from the start.
async fn read_to_end(mut pump: Pump, shareable: Option<Shareable>, mut fill: Completion<Page>) -> Option<Outcome> {
    let tee = pump.tee();
    let mut pumped = tokio::select! {
        pumped = pump.run() => pumped,
        timeout = fill.expired() => pump.expire(timeout),
        () = tee.deserted(), if shareable.is_none() => Pumped::Failed(BodyError::Abandoned),
    };
    fill.end_run();
    let Some(mut shareable) = shareable else {
        pump.finish(&pumped);
        return None;
    };
    let reason = match &mut pumped {
        Pumped::Complete(content) => {
            if fill.request().config.rules.generate_etag && shareable.status == StatusCode::OK {
                conditional::add_entity_tag(&mut [&mut shareable.headers], content);
            }
            let (metadata, entry) = shareable.into_entry(std::mem::take(content), Ownership::Owned, fill.request());
            // A reader that has seen the end must find the entry with its next request.
            return Some(fill.store(metadata, entry, || pump.finish(&pumped)).await);
        }
        Pumped::TooLarge => Reason::TooLarge,
        Pumped::Released => Reason::Shed,
        Pumped::Overdue | Pumped::Failed(BodyError::TimedOut) => Reason::Timeout,
        Pumped::Failed(_) => Reason::Error,
    };
    if matches!(reason, Reason::TooLarge | Reason::Shed) {
        pump.finish(&pumped);
        return Some(fill.withhold(shareable.metadata.status, reason).await);
    }
    // The flight ends first, or a reader who saw the error and asked again could join it.
    let outcome = fill.fail(reason);
    pump.finish(&pumped);
    Some(outcome)
}
