//! The service behind a cache: it answers a hit on the spot, and sends every other request its way.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use http::request::Parts;
use http::{Method, Request, Response, header};
use http_body::Body;
use parking_lot::Mutex;
use tower::util::Oneshot;

use super::dry_run::dry_run;
use super::explain::{Mounted, route_of};
use super::handler::Handler;
use super::page::{deliver, has_ignored_params, refine_key, suits};
use super::verify::verify_hit;
use super::write::Write;
use super::{
    Decision, Extension, FutureOf, HttpService, Keying, PageConfig, PageRequest, ResponseFuture, call_with_permit,
    pass, pass_with_permit,
};
use crate::audit::{Inputs, Sample};
use crate::backend::{CacheKey, Form, KeyBuf, MemoryBackend, Reader, Slot};
use crate::clock::Moment;
use crate::control::{Control, Handle, Warming};
use crate::engine::{self, Dependency, Nesting, Purpose};
use crate::http::body::{CachedBody, ResponseBody, has_content};
use crate::http::{hit, implied};
use crate::key::{Asked, KeyPolicy, check_full_path, is_write};
use crate::observe::{Cause, Outcome, Reason};
use crate::sharded::ShardedArc;

/// A cache around `S`.
///
/// A router clones its service for every request. So all is behind one `Arc`, and `S` is cloned
/// only by the requests that need it.
pub(crate) struct PageService<S> {
    shared: ShardedArc<Shared<S>>,
    inner: Option<S>,
}

pub(super) struct Shared<S> {
    /// The bundle's. Without one, the other layers are outside and inside this service.
    policy: Option<Arc<KeyPolicy>>,
    pub(super) config: Arc<PageConfig>,
    // The mutex spares `S` from having to be `Sync`. Hits never take it.
    inner: Mutex<S>,
}

impl<S> PageService<S> {
    pub(crate) fn new(policy: Option<Arc<KeyPolicy>>, config: Arc<PageConfig>, inner: S) -> Self {
        policy.iter().for_each(|policy| config.auditor.ledger.add_layer(Mounted::new(&config, policy, 0)));
        Self { shared: ShardedArc::new(Shared { policy, config, inner: Mutex::new(inner) }), inner: None }
    }

    pub(crate) fn config(&self) -> &PageConfig {
        &self.shared.config
    }

    /// This clone's own copy of the wrapped service.
    pub(crate) fn inner(&mut self) -> &mut S
    where
        S: Clone,
    {
        self.inner.get_or_insert_with(|| self.shared.inner())
    }

    #[inline]
    pub(crate) fn call<B>(&mut self, request: Request<B>) -> FutureOf<S, B>
    where
        S: HttpService<B>,
        B: Body + Send + 'static,
    {
        let (head, body) = request.into_parts();
        let Shared { policy, config, .. } = &*self.shared;
        let keying = Keying::new(policy.as_ref(), &head.extensions);
        if let Some(outer) = keying.outer.filter(|_| config.store.has_tiers()) {
            outer.check_order(policy.as_deref(), &head.uri);
        }
        let sample = config.auditor.sample(|ledger| route_of(ledger, config, keying.policy, &head));
        // Declared here and lent out, because each move of a key or a response costs a hit dearly.
        let mut key = KeyBuf::default();
        let keyed = keying.write_key(&head, has_content(&body), &mut key);
        let reason = match keyed.and_then(|asked| check_full_path::<B>(&head.extensions).map(|()| asked)) {
            Ok(_) if !config.enabled.load(Ordering::Relaxed) => Reason::Disabled,
            Ok(asked) => {
                let is_checked = sample.as_ref().is_some_and(|sample| sample.is_checked);
                let memory = config.store.memory().filter(|_| !is_checked).map(MemoryBackend::reader);
                if let Some((slot, now)) =
                    find_in_memory(memory.as_ref(), config, keying.policy, &head, asked, &mut key)
                {
                    if let Some(sample) = &sample {
                        sample.count(Outcome::HIT, key.as_bytes(), Vec::new());
                    }
                    if let Some(downstream) = &config.rules.downstream {
                        if let Some(mut response) = answer_in_part(slot, now, &head) {
                            downstream.apply(&mut response, &head.headers, keying.policy, key.as_bytes());
                            return ResponseFuture::hit(response);
                        }
                    } else if asked.is_conditional || head.method == Method::HEAD {
                        if let Some(response) = answer_in_part(slot, now, &head) {
                            return ResponseFuture::hit(response);
                        }
                    } else if let Some(response) =
                        slot.response(Form::Whole, now, None, |content| ResponseBody::cached(content.into()))
                    {
                        return ResponseFuture::hit(response);
                    }
                }
                drop(memory);
                let extension = self.shared.extension(&keying, Decision::Fill);
                let handler = Box::new(Handler { service: self.shared.to_arc(), head, body });
                return match sample {
                    Some(sample) if sample.is_checked => {
                        ResponseFuture::working(serve_checked(sample, extension, key.to_key(), handler))
                    }
                    sample => ResponseFuture::working(serve(sample, extension, key.to_key(), handler)),
                };
            }
            Err(reason) => reason,
        };
        if let Some(sample) = sample {
            sample.count(Outcome::bypass(reason), &[], keying.policy.causes(reason, &head));
        }
        // A dry run sheds nobody, even while it is switched off.
        let is_dry_run = config.auditor.is_dry_run();
        let reason = if is_dry_run && reason == Reason::Disabled { Reason::DryRun } else { reason };
        if reason != Reason::Disabled {
            config.observer.bypass(reason, || keying.policy.causes(reason, &head));
        }
        // Layers inside must not take the request for one that nobody has judged, or that another has.
        let is_heard = policy.is_none() || keying.outer.is_some() || reason == Reason::Disabled || is_write(&head);
        let needs_permit = !is_dry_run && keying.policy.needs_permit(reason, &head);
        let extension = is_heard.then(|| {
            let limited = || Decision::Limited(reason, config.observer.clone());
            self.shared.extension(&keying, if needs_permit { limited() } else { Decision::Bypass(reason) })
        });
        self.bypass(reason, needs_permit, extension, &key, Request::from_parts(head, body))
    }

    fn bypass<B>(
        &mut self,
        reason: Reason,
        needs_permit: bool,
        extension: Option<Extension>,
        key: &KeyBuf,
        mut request: Request<B>,
    ) -> FutureOf<S, B>
    where
        S: HttpService<B>,
        B: Body + Send + 'static,
    {
        let config = &self.shared.config;
        let outcome = Some(Outcome::bypass(reason));
        if let Some(extension) = extension {
            let (mut head, body) = request.into_parts();
            if reason == Reason::Disabled {
                let handler = Box::new(Handler { service: self.shared.to_arc(), head, body });
                return ResponseFuture::working(bypass_with_permit(reason, extension, key.to_key(), handler));
            }
            let write = is_write(&head).then(|| Write::new(config, &extension, &head));
            extension.attach(Err(reason), &mut head.extensions);
            if let Some(write) = write {
                if let Some(control) = &config.rules.control {
                    head.extensions.insert(Handle::of(control));
                }
                let handler = Oneshot::new(self.shared.inner(), Request::from_parts(head, body));
                return ResponseFuture::working(async move {
                    let mut response = write.around(handler).await?;
                    Outcome::bypass(reason).stamp(response.headers_mut());
                    Ok(response)
                });
            }
            request = Request::from_parts(head, body);
        }
        let inner = self.inner.get_or_insert_with(|| self.shared.inner());
        match config.limiter.as_ref().filter(|_| needs_permit) {
            Some(limiter) => pass_with_permit(limiter, &config.observer, inner, request, outcome),
            None => pass(inner, request, outcome),
        }
    }
}

impl<S> Clone for PageService<S> {
    #[inline]
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), inner: None }
    }
}

impl<S> fmt::Debug for PageService<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.config.fmt(f)
    }
}

impl<S> Shared<S> {
    pub(super) fn inner(&self) -> S
    where
        S: Clone,
    {
        self.inner.lock().clone()
    }

    fn extension(&self, keying: &Keying<'_>, decision: Decision) -> Extension {
        let (mut extension, store) = (keying.extension(decision), &self.config.store);
        // A coalescer by itself still must not give out what a store further out has purged.
        if store.has_tiers() || extension.purges.is_none() {
            extension.purges = Some(store.log().clone());
        }
        extension
    }
}

#[inline]
fn find_in_memory<'a>(
    memory: Option<&'a Reader<'_>>,
    config: &PageConfig,
    policy: &KeyPolicy,
    head: &Parts,
    asked: Asked<'_>,
    key: &mut KeyBuf,
) -> Option<(&'a Slot, Moment)> {
    let (memory, now) =
        (memory.filter(|_| policy.version.is_none() && !config.rules.must_reload(head))?, Moment::now());
    let mut is_chosen_by_accept = false;
    let slot = engine::hit(memory, config.store.log(), key, now, |vary, key| {
        policy.write_variant(vary, &head.headers, key);
        config.store.note_variant(key.as_bytes());
        is_chosen_by_accept = vary.names().contains(&header::ACCEPT);
    })?;
    let is_suited = slot.media_type().is_none_or(|media_type| implied::plainly_suits(media_type, asked.accept))
        || is_chosen_by_accept
        || suits(policy, slot.media_type(), &head.headers);
    // Such a redirect has to be given its client's own parameters.
    if !is_suited || (slot.status().is_redirection() && has_ignored_params(policy, head)) {
        return None;
    }
    config.observer.hit(CacheKey::describe(key.as_bytes()), now);
    if Nesting::is_in_fill() {
        Nesting::current().note(Dependency::on_entry(config.store.log(), slot.scopes(), Some(&slot.life())));
    }
    Some((slot, now))
}

/// A hit for a request that may be a HEAD, or have conditions or ranges.
#[inline(always)]
fn answer_in_part<B>(slot: &Slot, now: Moment, head: &Parts) -> Option<Response<ResponseBody<B>>> {
    let is_head = head.method == Method::HEAD;
    if let Some(short) = hit::short_response(slot, &head.headers, is_head, now, ResponseBody::cached) {
        return Some(short);
    }
    let whole = slot.response(Form::Whole, now, None, |content| CachedBody::from(content))?;
    Some(hit::tailor(whole, &head.headers, is_head, Some(slot.received())).map(ResponseBody::cached))
}

/// Takes a request that memory had no fresh copy for through the engine.
async fn serve<S: HttpService<B>, B: Send + 'static>(
    sample: Option<Sample>,
    extension: Extension,
    key: CacheKey,
    mut handler: Box<Handler<S, B>>,
) -> Result<Response<ResponseBody<S::Body>>, S::Error> {
    let (mut request, purpose) = match arrive(&handler.service.config, &extension, &key, &mut handler.head) {
        Ok(arrived) => arrived,
        Err(reason) => {
            if let Some(sample) = sample {
                sample.count(Outcome::bypass(reason), key.as_bytes(), extension.policy.causes(reason, &handler.head));
            }
            return Box::pin(bypass_with_permit(reason, extension, key, handler)).await;
        }
    };
    if let Some(request) = Arc::get_mut(&mut request) {
        refine_key(request, &handler.head).await;
        if request.config.auditor.checks_any() {
            request.kind.inputs = Some(Arc::new(Inputs::of(&handler.head, &extension.policy)));
        }
        request.kind.headers = std::mem::take(&mut handler.head.headers);
    }
    let answer = engine::serve(&request, purpose, handler).await;
    if let Some(control) = &request.config.rules.control {
        control.compare_with_warmed(&key, purpose == Purpose::WarmUp, answer.outcome);
    }
    if let Some(sample) = sample {
        let causes = answer.result.as_ref().map(|whole| Cause::set_cookies(whole.response.headers()));
        sample.count(answer.outcome, key.as_bytes(), causes.unwrap_or_default());
    }
    Ok(deliver(&request, answer.result?, answer.outcome).map(ResponseBody::cached))
}

/// [`serve`], for a request whose copy is to be compared with a run of its own.
async fn serve_checked<S: HttpService<B>, B: Send + 'static>(
    sample: Sample,
    extension: Extension,
    key: CacheKey,
    handler: Box<Handler<S, B>>,
) -> Result<Response<ResponseBody<S::Body>>, S::Error> {
    if let Some(config) = handler.service.config.for_dry_run() {
        return Box::pin(dry_run(config, sample, extension, key, handler)).await;
    }
    match Box::pin(verify_hit(&sample, &extension, &key, handler)).await {
        Ok(hit) => Ok(hit.map(ResponseBody::cached)),
        Err(handler) => serve(Some(sample), extension, key, handler).await,
    }
}

/// The request and its purpose, or why it can have no fill. This is no part of a future, which
/// would keep room for all that it makes for as long as the request waits.
fn arrive(
    config: &Arc<PageConfig>,
    extension: &Extension,
    key: &CacheKey,
    head: &mut Parts,
) -> Result<(Arc<PageRequest>, Purpose), Reason> {
    let purpose = match head.extensions.remove::<Warming>() {
        Some(Warming) => Purpose::WarmUp,
        None if config.rules.must_reload(head) => Purpose::Reload,
        None => Purpose::Client,
    };
    extension.policy.check_extensions(&head.extensions)?;
    config.rules.control.iter().for_each(Control::register);
    Ok((Arc::new(extension.request(Arc::clone(config), key, head)?), purpose))
}

/// For a read that the cache would have filled. The fill limit still applies, so that the database survives.
async fn bypass_with_permit<S: HttpService<B>, B: Send + 'static>(
    reason: Reason,
    extension: Extension,
    key: CacheKey,
    handler: Box<Handler<S, B>>,
) -> Result<Response<ResponseBody<S::Body>>, S::Error> {
    let Handler { service, mut head, body } = *handler;
    let PageConfig { observer, limiter, .. } = &*service.config;
    observer.bypass(reason, || extension.policy.causes(reason, &head));
    let key = if reason == Reason::Disabled { Ok(key) } else { Err(reason) };
    Extension { decision: Decision::Limited(reason, observer.clone()), ..extension }.attach(key, &mut head.extensions);
    let (mut inner, request) = (service.inner(), Request::from_parts(head, body));
    let outcome = Outcome::bypass(reason);
    match limiter.as_ref().filter(|_| reason != Reason::NoRuntime) {
        // With the cache switched off every read comes this way, so each is held to the rules of a fill.
        Some(limiter) if reason == Reason::Disabled => {
            let mut response = call_with_permit(limiter, observer, inner, request).await?;
            outcome.stamp(response.headers_mut());
            Ok(response)
        }
        Some(limiter) => pass_with_permit(limiter, observer, &mut inner, request, Some(outcome)).await,
        None => pass(&mut inner, request, Some(outcome)).await,
    }
}
