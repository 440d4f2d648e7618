//! The one request extension by which a layer tells those inside it what has become of a request.

use std::sync::{Arc, LazyLock};

use http::request::Parts;
use http::{Extensions, Request, Uri};
use tokio::sync::oneshot;
use tower::util::Oneshot;

use super::page::plain_failure;
use super::{FutureOf, HttpService, Page, PageConfig, PageRequest, ResponseFuture, ranges};
use crate::backend::{CacheKey, KeyBuf, Keyed, Label, PurgeLog};
use crate::engine::{Go, Nesting};
use crate::http::body::ResponseBody;
use crate::key::{Asked, KeyPolicy, is_routed_from};
use crate::observe::{Observer, Reason};

static PUBLIC: LazyLock<Arc<KeyPolicy>> = LazyLock::new(Arc::default);

#[derive(Clone)]
pub(crate) struct Extension {
    pub(crate) policy: Arc<KeyPolicy>,
    pub(crate) decision: Decision,
    /// The nearest fill further out, whose response this request's may become a part of.
    pub(crate) fill: Option<Arc<PageRequest>>,
    /// Those of the nearest store further out.
    pub(crate) purges: Option<PurgeLog>,
}

#[derive(Clone)]
pub(crate) enum Decision {
    /// A key layer has judged the request, and no cache has acted on that yet.
    Keyed,
    /// A cache has let the request by, and it needs no permit.
    Bypass(Reason),
    /// A cache has let the request by, and the fill limit still applies. Its permit counts for this observer.
    Limited(Reason, Observer),
    /// A cache wants a response that it can share.
    Fill,
}

impl Extension {
    #[inline]
    pub(crate) fn of(extensions: &Extensions) -> Option<&Self> {
        if extensions.is_empty() { None } else { extensions.get() }
    }

    /// Leaves word for the layers inside, and `key` for [`CacheKey::of`].
    pub(crate) fn attach(self, key: Result<CacheKey, Reason>, extensions: &mut Extensions) {
        extensions.insert(self);
        extensions.insert(Keyed(key));
    }

    /// The request as the engine sees it, or why it can have no fill. It has no headers yet.
    #[inline]
    pub(super) fn request(&self, config: Arc<PageConfig>, key: &CacheKey, head: &Parts) -> Result<PageRequest, Reason> {
        let page = Page::new(Arc::clone(&self.policy), self.fill.clone(), head)?;
        let purges = self.purges.as_ref().unwrap_or(config.store.log()).clone();
        PageRequest::new(config, page, key.clone(), purges, Nesting::current())
    }

    /// The fill that a cache has sent inward as this very request. A handler may copy its extensions
    /// to a request of its own, which is no part of that fill.
    pub(crate) fn own_fill(&self, uri: &Uri) -> Option<&Arc<PageRequest>> {
        self.fill.as_ref().filter(|fill| matches!(self.decision, Decision::Fill) && fill.kind.uri.get() == Some(uri))
    }

    /// Tells the fills further out that a layer here has keyed their request without their knowing.
    /// `policy` is that layer's own, if it has one.
    pub(crate) fn check_order(&self, policy: Option<&KeyPolicy>, uri: &Uri) {
        let Some(fill) = &self.fill else { return };
        let is_same_request = fill.kind.uri.get().is_some_and(|sent| is_routed_from(sent, uri));
        if !is_same_request && !policy.is_some_and(|policy| policy.may_be_finer_than(&fill.kind.policy)) {
            return;
        }
        for outer in std::iter::successors(Some(fill), |fill| fill.kind.enclosing.as_ref()) {
            outer.forbid_sharing(Reason::LayerOrder);
        }
    }
}

/// Sends a fill's request on to `inner`, once the fill has taken the step that a layer asked of it.
pub(crate) fn after_step<S: HttpService<B>, B: Send + 'static>(
    go: oneshot::Receiver<Go>,
    inner: S,
    request: Request<B>,
) -> FutureOf<S, B> {
    ResponseFuture::working(async move {
        // A fill that ends drops this future. It gets here only if middleware has moved it to a task
        // of its own, and then nobody reads the response.
        let Ok(go) = go.await else { return Ok(plain_failure(Reason::Shed).map(ResponseBody::cached)) };
        let (mut head, body) = request.into_parts();
        if let Some(fill) = Extension::of(&head.extensions).and_then(|outer| outer.fill.as_ref()) {
            ranges::choose_conditions(fill, go.hit_for_miss, &mut head.headers);
        }
        let response = go.nesting.scope(Oneshot::new(inner, Request::from_parts(head, body))).await?;
        Ok(response.map(ResponseBody::inner))
    })
}

/// The policy for a request, and what a layer further out made of the request.
pub(crate) struct Keying<'a> {
    pub(crate) policy: &'a Arc<KeyPolicy>,
    pub(crate) outer: Option<&'a Extension>,
    earlier: Option<Result<&'a CacheKey, Reason>>,
}

impl<'a> Keying<'a> {
    /// Without a policy of its `own`, a layer follows the one outside it, or else is public.
    #[inline]
    pub(crate) fn new(own: Option<&'a Arc<KeyPolicy>>, extensions: &'a Extensions) -> Self {
        let Some(outer) = Extension::of(extensions) else {
            return Self { policy: own.unwrap_or_else(|| &PUBLIC), outer: None, earlier: None };
        };
        let earlier = match outer.decision {
            Decision::Keyed => CacheKey::of(extensions),
            Decision::Bypass(reason) | Decision::Limited(reason, _) if own.is_none() => Some(Err(reason)),
            _ => None,
        };
        Self { policy: own.unwrap_or(&outer.policy), outer: Some(outer), earlier }
    }

    #[inline]
    pub(crate) fn write_key<'h>(
        &self,
        head: &'h Parts,
        has_content: bool,
        key: &mut KeyBuf,
    ) -> Result<Asked<'h>, Reason> {
        let earlier = self.earlier.transpose()?;
        let asked = self.policy.write_key(head, has_content, key)?;
        // Something in between changed the request. Both of its forms then tell it from others.
        if let Some(earlier) = earlier.filter(|earlier| earlier.as_bytes() != key.as_bytes()) {
            key.part(Label::Custom, earlier.as_bytes());
        }
        if key.is_too_long() { Err(Reason::KeyTooLong) } else { Ok(asked) }
    }

    /// The word for the layers inside, with all that is known of those outside.
    pub(crate) fn extension(&self, decision: Decision) -> Extension {
        let (fill, purges) = self.outer.map(|outer| (outer.fill.clone(), outer.purges.clone())).unwrap_or_default();
        Extension { policy: Arc::clone(self.policy), decision, fill, purges }
    }
}
