//! `CacheKeyLayer`: who is asking for what.

use std::any::TypeId;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::request::Parts;
use http::{Extensions, Request};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use crate::ConfigError;
use crate::backend::{KeyBuf, Label};
use crate::config::{self, checked_setter};
use crate::http::body::has_content;
use crate::key::{DataVersion, KeyFunction, KeyPart, KeyPolicy, add_salt};
use crate::pages::{Decision, Keying};

/// Decides who may share a response: it gives each request a key, or a named reason to bypass.
///
/// The key holds the audience, the salts, the address that the client used, the full path, the
/// query, and the headers that ask for a fragment. This layer goes outside the other four.
///
/// ```
/// use axum::{Router, routing::get};
/// use std::time::Duration;
/// use tower::ServiceBuilder;
/// use tower_herd::{CacheKeyLayer, MemoryBackend, StaleWhileRevalidateLayer};
///
/// #[derive(Clone)]
/// struct Staff { clinic: u64 } // put in the extensions by auth middleware
///
/// let cache = ServiceBuilder::new()
///     .layer(CacheKeyLayer::per_tenant(|ext| ext.get::<Staff>().map(|staff| staff.clinic)).salt("v3"))
///     .layer(StaleWhileRevalidateLayer::new(MemoryBackend::default()).ttl(Duration::from_mins(1)));
/// let app: Router = Router::new().route("/rota", get(|| async { "Monday" }).route_layer(cache));
/// ```
#[derive(Clone, Debug)]
pub struct CacheKeyLayer {
    pub(super) policy: Arc<KeyPolicy>,
}

impl CacheKeyLayer {
    /// Everyone shares a response. A request with credentials bypasses the cache.
    #[must_use]
    pub fn public() -> Self {
        Self { policy: Arc::default() }
    }

    /// The members of one tenant share a response, unless it is `private`.
    ///
    /// A hit skips the handler and its extractors, so the tenant must be proved before the cache:
    /// `tenant` reads what auth middleware put in the extensions. It returns an owned [`KeyPart`],
    /// such as an integer or a string. `None` bypasses.
    #[must_use]
    pub fn per_tenant<T: KeyPart>(tenant: impl Fn(&Extensions) -> Option<T> + Send + Sync + 'static) -> Self {
        Self::with_identity(Label::Tenant, "per_tenant", tenant)
    }

    /// Each user has their own responses, `private` ones too. `user` is as in [`per_tenant`](Self::per_tenant).
    #[must_use]
    pub fn per_user<T: KeyPart>(user: impl Fn(&Extensions) -> Option<T> + Send + Sync + 'static) -> Self {
        Self::with_identity(Label::User, "per_user", user)
    }

    fn with_identity<T: KeyPart, F>(label: Label, setting: &'static str, find: F) -> Self
    where
        F: Fn(&Extensions) -> Option<T> + Send + Sync + 'static,
    {
        let identity_type = (size_of::<F>() == 0).then(TypeId::of::<F>);
        let identity = Some((label, KeyFunction::new(setting, move |head: &Parts| find(&head.extensions))));
        Self { policy: Arc::new(KeyPolicy { identity_type, identity, ..KeyPolicy::default() }) }
    }

    fn policy_mut(&mut self) -> &mut KeyPolicy {
        Arc::make_mut(&mut self.policy)
    }

    /// Adds a constant to every key, such as a release number or a [`source_hash!`](crate::source_hash).
    /// A new salt leaves the old entries behind. Salts add up.
    #[must_use]
    pub fn salt(mut self, salt: impl AsRef<[u8]>) -> Self {
        self.policy_mut().salt = Some(add_salt(self.policy.salt.unwrap_or_default(), salt.as_ref()));
        self
    }

    /// Adds a value from the request to the key, such as a role. `None` bypasses.
    #[must_use]
    pub fn key_with<T: KeyPart>(mut self, part: impl Fn(&Parts) -> Option<T> + Send + Sync + 'static) -> Self {
        self.policy_mut().functions.push(KeyFunction::new("key_with", part));
        self
    }

    checked_setter! {
        /// Adds a request header to the key. An absent header and an empty one differ. A header that
        /// is a credential only by its name, such as a CDN's `X-Origin-Secret`, then no longer bypasses.
        key_header / try_key_header(layer, name: impl AsRef<str>) {
            layer.policy_mut().headers.push(config::header_name("key_header", name.as_ref())?);
        }
    }

    checked_setter! {
        /// Treats one more request header as a credential, besides `Authorization`, `Cookie`,
        /// `X-Api-Key` and the other usual ones.
        credential_header / try_credential_header(layer, name: impl AsRef<str>) {
            layer.policy_mut().credentials.more.push(config::header_name("credential_header", name.as_ref())?);
        }
    }

    checked_setter! {
        /// Names the only cookies that count, such as `["id", "remember_*"]`. All others are taken off
        /// the request that fills. A cookie that is named here counts even if it is a well-known one
        /// or is ignored, and `["*"]` makes every cookie count.
        session_cookies / try_session_cookies(layer, names: impl IntoIterator<Item: AsRef<str>>) {
            let cookies = &mut layer.policy_mut().credentials.session_cookies;
            cookies.extend("session_cookies", names)?;
            if cookies.is_empty() {
                let rule = "it must name a cookie. If none counts, use ignore_cookies([\"*\"])";
                return Err(ConfigError::new("session_cookies", cookies, rule));
            }
        }
    }

    checked_setter! {
        /// Names cookies that are no credentials, such as `["theme", "ab_*"]`, besides those of
        /// well-known analytics, consent and load-balancing products. They are taken off the request
        /// that fills, so the handler cannot personalise by them.
        ignore_cookies / try_ignore_cookies(layer, names: impl IntoIterator<Item: AsRef<str>>) {
            layer.policy_mut().credentials.ignored_cookies.extend("ignore_cookies", names)?;
        }
    }

    /// Ignores all credentials, for a public route whose clients send a token everywhere. They are
    /// taken off the request that fills.
    #[must_use]
    pub fn ignore_credentials(mut self) -> Self {
        self.policy_mut().credentials.ignore_all = true;
        self
    }

    checked_setter! {
        /// Leaves query parameters out of the key, such as `["utm_*", "fbclid"]`. They are taken off
        /// the request that fills.
        ignore_query_params / try_ignore_query_params(layer, names: impl IntoIterator<Item: AsRef<str>>) {
            layer.policy_mut().query.ignored.extend("ignore_query_params", names)?;
        }
    }

    /// Leaves `utm_*`, `gclid`, `fbclid` and their like out of the key, as
    /// [`ignore_query_params`](Self::ignore_query_params) does.
    #[must_use]
    pub fn ignore_tracking_params(mut self) -> Self {
        self.policy_mut().query.ignore_tracking();
        self
    }

    /// Takes the extension `T` off the request that fills, so that it no longer keeps the response
    /// to that request. A handler that asks for it then fails, where it would have shared a personal page.
    ///
    /// A session, a cookie jar, a user, a locale and a nonce are told by the names of their types.
    #[must_use]
    pub fn ignore_extension<T: Send + Sync + 'static>(mut self) -> Self {
        self.policy_mut().extensions.ignore::<T>();
        self
    }

    /// Lets the handler read the extension `T`, whose name only looks personal, and still shares the
    /// response. `T` must be the same for all requests with one key.
    #[must_use]
    pub fn allow_extension<T: Send + Sync + 'static>(mut self) -> Self {
        self.policy_mut().extensions.allow::<T>();
        self
    }

    /// Gives `?a=1&b=2` and `?b=2&a=1` one key. The values of a repeated name keep their order.
    #[must_use]
    pub fn sort_query(mut self) -> Self {
        self.policy_mut().query.sort = true;
        self
    }

    /// Makes a write purge only its own user's copies of its path, as suits `/cart`. By default it
    /// purges every user's, because one user's write can change what another sees.
    ///
    /// # Panics
    ///
    /// Unless the audience is [`per_user`](Self::per_user).
    #[must_use]
    #[track_caller]
    pub fn confine_writes_to_user(mut self) -> Self {
        assert!(self.policy.is_per_user(), "`confine_writes_to_user` needs a layer that begins with `per_user`");
        self.policy_mut().confines_writes_to_user = true;
        self
    }

    /// Lets the requests that match `predicate` bypass the cache. Writes among them still purge.
    #[must_use]
    pub fn unless(mut self, predicate: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.policy_mut().exclusions.push(Arc::new(predicate));
        self
    }

    /// Adds the current version of the data to the key, so that the cache is as current as that.
    #[must_use]
    pub fn data_version(mut self, version: DataVersion) -> Self {
        self.policy_mut().version = Some(version);
        self
    }
}

impl<S> Layer<S> for CacheKeyLayer {
    type Service = CacheKeyService<S>;

    fn layer(&self, inner: S) -> CacheKeyService<S> {
        CacheKeyService { inner, policy: Arc::clone(&self.policy) }
    }
}

/// The service of a [`CacheKeyLayer`].
#[derive(Clone, Debug)]
pub struct CacheKeyService<S> {
    inner: S,
    policy: Arc<KeyPolicy>,
}

impl<S: Service<Request<B>>, B: Body> Service<Request<B>> for CacheKeyService<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> S::Future {
        let (mut head, body) = request.into_parts();
        let keying = Keying::new(Some(&self.policy), &head.extensions);
        if let Some(outer) = keying.outer {
            outer.check_order(Some(&self.policy), &head.uri);
        }
        let mut key = KeyBuf::default();
        let verdict = keying.write_key(&head, has_content(&body), &mut key).map(|_| key.to_key());
        keying.extension(Decision::Keyed).attach(verdict, &mut head.extensions);
        self.inner.call(Request::from_parts(head, body))
    }
}
