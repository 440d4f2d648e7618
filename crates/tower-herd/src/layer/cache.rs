//! `CacheLayer`: the five layers, stacked.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::{Extensions, Request, Response, request, response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use super::{CacheKeyLayer, CoalesceLayer, FillConcurrencyLayer, JitterTtlLayer, StaleWhileRevalidateLayer};
use crate::backend::{Backend, MemoryBackend, Store};
use crate::config::checked_setter;
use crate::control::{Control, Handle};
use crate::http::body::ResponseBody;
use crate::key::{DataVersion, KeyPart};
use crate::pages::{FutureOf, HttpService, PageConfig, PageService};

/// Every protection in one layer: [`CacheKeyLayer`], [`StaleWhileRevalidateLayer`],
/// [`CoalesceLayer`], [`JitterTtlLayer`] and [`FillConcurrencyLayer`], in that order.
///
/// Begin with who may see a response, and give it a lifetime. Clones share the backend, the fill
/// limit and the [`Handle`].
///
/// ```
/// use axum::{Router, routing::get};
/// use std::time::Duration;
/// use tower_herd::CacheLayer;
///
/// # async fn product() {} async fn update() {}
/// let cache = CacheLayer::public().ttl(Duration::from_hours(1));
/// let app: Router = Router::new().route("/products/{id}", get(product).put(update).route_layer(cache));
/// ```
#[derive(Clone, Debug)]
pub struct CacheLayer {
    keys: CacheKeyLayer,
    /// It has the three layers inside it in its config, so that it takes their steps without being asked.
    store: StaleWhileRevalidateLayer,
}

/// Defines setters that pass their argument to one of the stacked layers.
macro_rules! forward {
    ($field:ident: $layer:ident { $($(#[$doc:meta])* $name:ident $(/ $try_name:ident)? ($($value:ident: $type:ty)?);)* }) => {
        $(forward!(@one $field $layer $(#[$doc])* $name $(/ $try_name)? ($($value: $type)?));)*
    };
    (@one $field:ident $layer:ident $(#[$doc:meta])* $name:ident ($($value:ident: $type:ty)?)) => {
        $(#[$doc])*
        #[doc = concat!("See [`", stringify!($layer), "::", stringify!($name), "`].")]
        #[must_use]
        pub fn $name(self $(, $value: $type)?) -> Self {
            Self { $field: self.$field.$name($($value)?), ..self }
        }
    };
    (@one $field:ident $layer:ident $(#[$doc:meta])* $name:ident / $try_name:ident ($value:ident: $type:ty)) => {
        checked_setter! {
            $(#[$doc])*
            #[doc = concat!("See [`", stringify!($layer), "::", stringify!($name), "`].")]
            $name / $try_name(layer, $value: $type) {
                layer.$field = layer.$field.$try_name($value)?;
            }
        }
    };
}

impl CacheLayer {
    /// Everyone shares a response. A request with credentials bypasses the cache.
    #[must_use]
    pub fn public() -> Self {
        Self::for_audience(CacheKeyLayer::public())
    }

    /// The members of one tenant share a response. See [`CacheKeyLayer::per_tenant`].
    #[must_use]
    pub fn per_tenant<T: KeyPart>(tenant: impl Fn(&Extensions) -> Option<T> + Send + Sync + 'static) -> Self {
        Self::for_audience(CacheKeyLayer::per_tenant(tenant))
    }

    /// Each user has their own responses. See [`CacheKeyLayer::per_user`].
    #[must_use]
    pub fn per_user<T: KeyPart>(user: impl Fn(&Extensions) -> Option<T> + Send + Sync + 'static) -> Self {
        Self::for_audience(CacheKeyLayer::per_user(user))
    }

    fn for_audience(keys: CacheKeyLayer) -> Self {
        let mut store = StaleWhileRevalidateLayer::on(Store::new(MemoryBackend::default()), true);
        let config = store.config_mut();
        config.coalescer = CoalesceLayer::new().config.coalescer.clone();
        config.jitter = JitterTtlLayer::default().spread;
        Self { keys, store }.fill_limit(FillConcurrencyLayer::default())
    }

    pub(crate) fn with_keys(self, keys: CacheKeyLayer) -> Self {
        Self { keys, ..self }
    }

    pub(crate) fn config(&self) -> &PageConfig {
        &self.store.config
    }

    pub(crate) fn control(&self) -> &Arc<Control> {
        &self.store.control
    }

    /// The handle that purges, warms and switches this layer and its clones, and reads their counters.
    #[must_use]
    pub fn handle(&self) -> Handle {
        self.store.handle()
    }

    /// Where responses are kept. Default: a [`MemoryBackend`] of 256 MiB for this layer and its clones.
    #[must_use]
    pub fn backend(self, backend: impl Backend) -> Self {
        Self { store: self.store.with_backend(backend), ..self }
    }

    /// How many fills may run at once. Default: 64 for this layer and its clones.
    #[must_use]
    pub fn fill_limit(mut self, limit: FillConcurrencyLayer) -> Self {
        self.store.config_mut().limiter = Some(limit.limiter);
        self
    }

    checked_setter! {
        /// Multiplies each lifetime by a random factor between `1 - spread` and 1. Default: 0.2.
        jitter / try_jitter(layer, spread: f64) {
            layer.store.config_mut().jitter = JitterTtlLayer::try_new(spread)?.spread;
        }
    }

    /// Adds a value from the request to the key. See [`CacheKeyLayer::key_with`].
    #[must_use]
    pub fn key_with<T: KeyPart>(self, part: impl Fn(&request::Parts) -> Option<T> + Send + Sync + 'static) -> Self {
        Self { keys: self.keys.key_with(part), ..self }
    }

    /// Takes an extension off the request that fills. See [`CacheKeyLayer::ignore_extension`].
    #[must_use]
    pub fn ignore_extension<T: Send + Sync + 'static>(self) -> Self {
        Self { keys: self.keys.ignore_extension::<T>(), ..self }
    }

    /// Says that an extension only looks personal. See [`CacheKeyLayer::allow_extension`].
    #[must_use]
    pub fn allow_extension<T: Send + Sync + 'static>(self) -> Self {
        Self { keys: self.keys.allow_extension::<T>(), ..self }
    }

    forward!(keys: CacheKeyLayer {
        /// Adds a constant to every key.
        salt(salt: impl AsRef<[u8]>);
        /// Adds a request header to the key.
        key_header / try_key_header(name: impl AsRef<str>);
        /// Treats one more request header as a credential.
        credential_header / try_credential_header(name: impl AsRef<str>);
        /// Names the only cookies that count.
        session_cookies / try_session_cookies(names: impl IntoIterator<Item: AsRef<str>>);
        /// Names cookies that are no credentials.
        ignore_cookies / try_ignore_cookies(names: impl IntoIterator<Item: AsRef<str>>);
        /// Ignores all credentials, and takes them off the request that fills.
        ignore_credentials();
        /// Leaves query parameters out of the key.
        ignore_query_params / try_ignore_query_params(names: impl IntoIterator<Item: AsRef<str>>);
        /// Leaves `utm_*`, `gclid` and their like out of the key.
        ignore_tracking_params();
        /// Gives one key to queries that differ only in order.
        sort_query();
        /// Makes a write purge only its own user's copies.
        confine_writes_to_user();
        /// Lets some requests bypass the cache.
        unless(predicate: impl Fn(&request::Parts) -> bool + Send + Sync + 'static);
        /// Adds the current version of the data to the key.
        data_version(version: DataVersion);
    });

    forward!(store: StaleWhileRevalidateLayer {
        /// The `layer` label in logs and metrics.
        name(name: impl AsRef<str>);
        /// The lifetime of a response that states none.
        ttl / try_ttl(ttl: Duration);
        /// The lifetime of a 404 or 410 that states none.
        negative_ttl / try_negative_ttl(ttl: Duration);
        /// How long browsers and CDNs may keep a response.
        downstream_ttl / try_downstream_ttl(ttl: Duration);
        /// How long past its expiry a copy is served while one refresh runs.
        stale_for / try_stale_for(window: Duration);
        /// How long past its expiry a copy is served in place of a failed fill.
        stale_if_error / try_stale_if_error(window: Duration);
        /// Lets each hit renew a copy, up to a maximum age.
        sliding / try_sliding(max_age: Duration);
        /// How long a request may wait for a fill.
        fill_timeout / try_fill_timeout(timeout: Duration);
        /// The largest body that is stored.
        max_body / try_max_body(bytes: usize);
        /// How far the database that fills read may be behind.
        replica_lag / try_replica_lag(lag: Duration);
        /// Keeps some responses to their own requests.
        store_if(predicate: impl Fn(&response::Parts) -> bool + Send + Sync + 'static);
        /// Lets some clients force a refresh.
        client_refresh(predicate: impl Fn(&request::Parts) -> bool + Send + Sync + 'static);
        /// Gives responses without a validator an `ETag`.
        generate_etag();
        /// Shares nothing, and learns what it would have done.
        dry_run();
        /// Runs this share of hits again behind the client, and drops a copy that differs.
        verify / try_verify(fraction: f64);
    });
}

impl<S> Layer<S> for CacheLayer {
    type Service = Cache<S>;

    fn layer(&self, inner: S) -> Cache<S> {
        Cache(PageService::new(Some(Arc::clone(&self.keys.policy)), Arc::clone(&self.store.config), inner))
    }
}

/// The service of a [`CacheLayer`].
#[derive(Clone, Debug)]
pub struct Cache<S>(PageService<S>);

impl<S: HttpService<B>, B: Body + Send + 'static> Service<Request<B>> for Cache<S> {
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
