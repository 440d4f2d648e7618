//! The Redis backend of [tower-herd](tower_herd): one fill for each key, one fill budget and one
//! purge for a whole fleet, and no outage when Redis has one.
//!
//! It works with Redis 6.0 and later and with Valkey: one server, Sentinel or Cluster. The `tls`
//! feature adds `rediss://`.
//!
//! ```no_run
//! # fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use std::time::Duration;
//! use tower_herd::{CacheLayer, MemoryBackend, TieredBackend};
//! use tower_herd_redis::RedisBackend;
//!
//! let redis = RedisBackend::new("redis://127.0.0.1/", "shop")?;
//! let cache = CacheLayer::public()
//!     .ttl(Duration::from_hours(1))
//!     .backend(TieredBackend::new(MemoryBackend::default(), redis));
//! # Ok(()) }
//! ```

#![cfg_attr(docsrs, feature(doc_cfg))]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod backend;
mod batch;
mod builder;
mod check;
mod error;
mod feed;
mod head;
mod leases;
mod link;
mod names;
mod permits;
mod read;
mod records;
mod scripts;
mod store;
mod trailer;
mod url;
mod waits;
#[cfg(not(feature = "tls"))]
mod without_tls;
mod write;

pub use backend::{RedisBackend, RedisHealth};
pub use builder::RedisBuilder;
pub use error::{RedisCheckError, RedisConfigError};
/// The version of the `redis` crate whose credentials provider [`RedisBuilder::credentials_provider`] takes.
pub use redis;
