//! Tower middleware that keeps a service and its database alive when the cache expires, empties or fails.
//!
//! ```
//! use axum::{Router, routing::get};
//! use std::time::Duration;
//! use tower_herd::CacheLayer;
//!
//! # async fn product() {} async fn update() {}
//! let cache = CacheLayer::public().ttl(Duration::from_hours(1));
//! let app: Router = Router::new().route("/products/{id}", get(product).put(update).route_layer(cache));
//! ```
//!
//! A thousand requests for a cold product now run the handler once, and the `PUT` purges it. **A hit skips the
//! handler and its extractors**, so authentication must be middleware outside the cache.
//!
//! # Guides
//!
//! The guides are in the `docs` folder of the source repository. Begin with `getting-started.md`.
//!
//! | To | Use | Guide |
//! |---|---|---|
//! | Cache a JSON API | [`CacheLayer::public`], [`CacheLayer::per_tenant`], [`PostQueryLayer`] | `json-api.md` |
//! | Cache a site with sessions | [`CacheLayer::session_cookies`], [`Ttl`] | `sessions.md` |
//! | Cache a function | [`Herd`], [`Values`] | `values.md` |
//! | Keep pages current | [`Purge`], [`Purges`], [`Tags`], [`DataVersion`] | `purges.md` |
//! | Run several replicas | [`TieredBackend`] with the `tower-herd-redis` crate, [`Handle::flush`] | `replicas.md` |
//! | Size the limit | [`FillConcurrencyLayer`], [`MemoryBackend`] | `limits.md` |
//! | Try it safely and debug it | [`CacheLayer::dry_run`], [`CacheLayer::verify`], [`Handle::report`], [`Handle::explain`] | `debugging.md` |
//!
//! # A site with sessions
//!
//! Put one public layer with no `ttl` outside the session layer. Visitors with the session cookie bypass it, and
//! the others share the pages that give a lifetime.
//!
//! ```
//! use axum::{Extension, Router, routing::get};
//! use std::time::Duration;
//! use tower_herd::{CacheLayer, Ttl};
//!
//! # let sessions = tower::layer::util::Identity::new();
//! let app: Router = Router::new()
//!     .route("/", get(async || (Extension(Ttl(Duration::from_hours(1))), "shared")))
//!     .route("/basket", get(async || "never shared"))
//!     .layer(sessions)
//!     .layer(CacheLayer::public().session_cookies(["id"]).ignore_tracking_params());
//! ```
//!
//! # A function
//!
//! A [`Herd`] gives layers and cached values one backend, one fill limit and one handle. Purging a value also
//! purges each page that was made from it.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), tower_herd::BoxError> {
//! # async fn load_price(_id: u64) -> std::io::Result<u32> { Ok(500) }
//! use std::time::Duration;
//!
//! let herd = tower_herd::Herd::new();
//! let prices = herd.values::<u64, u32>("price").ttl(Duration::from_hours(1));
//!
//! assert_eq!(*prices.get_or_fill(42, || load_price(42)).await?, 500);
//! prices.purge(42).await?; // after a write
//! # Ok(()) }
//! ```
//!
//! # The five layers
//!
//! [`CacheLayer`] is five layers stacked. Each can also be stacked by hand, or used alone. A *fill* is one run
//! of the handler for the cache.
//!
//! | From the outside in | What it does |
//! |---|---|
//! | [`CacheKeyLayer`] | Decides who may share a response. |
//! | [`StaleWhileRevalidateLayer`] | Keeps responses in a [`Backend`], and refreshes them behind the client's back. |
//! | [`CoalesceLayer`] | Runs the handler once for all who ask at the same time. |
//! | [`JitterTtlLayer`] | Spreads expiries out. |
//! | [`FillConcurrencyLayer`] | Lets few fills run at once. |
//!
//! A [`Handle`] purges, warms and switches a running cache. Every response says what happened in
//! its `Cache-Status` header, which [`Outcome`] reads. The layers need a tokio runtime with timers.
//!
//! # Features
//!
//! - `axum` (default): keys hold the full path under axum 0.8's `Router::nest`, and reports name its routes.
//!   Keep it on if you use axum.
//! - `graphql` (default): [`PostQueryLayer::graphql`] tells queries from mutations.
//! - `macros` (default): [`source_hash!`].
//! - `conformance`: `backend::conformance`, a test suite for a backend of your own.
//! - `metrics`: series for the `metrics` crate.
//! - `serde`: [`Values`] can be shared through Redis, and a [`Report`] or an [`Explanation`] can be serialised.
//! - `uuid`: a `Uuid` is a [`KeyPart`].

#![cfg_attr(docsrs, feature(doc_cfg))]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

// Each imports only from those below it.
mod herd;

mod layer;

mod pages;
mod values;

mod control;

mod engine;

mod audit;

mod http;

mod key;

mod limit;

pub mod backend;

mod purge;

mod observe;

mod clock;
mod config;
mod expiring;
mod fields;
mod numbers;
mod sharded;
mod single_flight;
mod task;

#[cfg(feature = "macros")]
pub use tower_herd_macros::source_hash;

pub use crate::audit::{BusyKey, Explanation, HeldCopy, Mismatches, NotCached, Report, RouteReport};
pub use crate::backend::{Backend, CacheKey, Eviction, MemoryBackend, TieredBackend};
pub use crate::config::ConfigError;
pub use crate::control::{Handle, Purge, PurgeError, Purges, Warm, WarmFailure, WarmReport, WarmRequests};
pub use crate::herd::Herd;
pub use crate::http::body::ResponseBody;
pub use crate::http::lifetime::Ttl;
pub use crate::http::tags::Tags;
pub use crate::key::{DataVersion, KeyPart, KeyWriter};
pub use crate::layer::{
    Cache, CacheKeyLayer, CacheKeyService, CacheLayer, Coalesce, CoalesceLayer, FillConcurrency, FillConcurrencyLayer,
    JitterFuture, JitterTtl, JitterTtlLayer, PostQuery, PostQueryLayer, QueryBody, StaleWhileRevalidate,
    StaleWhileRevalidateLayer,
};
pub use crate::observe::{Outcome, Reason, Served, Stats};
pub use crate::pages::{HttpService, ResponseFuture};
pub use crate::values::{ValueError, Values};

/// Any error, as tower and hyper pass them.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
