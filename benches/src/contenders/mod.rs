//! The floor, tower-herd and its peers, each in its fastest set-up.

pub mod axum_response_cache;
pub mod floor;
pub mod herd;
pub mod hitbox;
pub mod http_cache_tower_server;
pub mod on_redis;
pub mod sketch;
pub mod tower_http_cache;
pub mod values;

use std::{convert::Infallible, fmt, sync::Arc, time::Duration};

use axum::BoxError;

use crate::harness::{
    client::Client,
    entrant::Entrant,
    origin::{Origin, Page},
    site::Site,
    traffic::Traffic,
};

/// tower-herd, and then its peers.
pub const ALL: [Cache; 5] =
    [herd::BUNDLE, axum_response_cache::CACHE, tower_http_cache::CACHE, hitbox::CACHE, http_cache_tower_server::CACHE];

pub const LIFETIME: Duration = Duration::from_hours(1);

/// Room for every key of every suite, in the peers that count entries.
const MAX_ENTRIES: u64 = 2_000_000;

/// A kind of cache, and how to put an empty one in front of an origin.
#[derive(Clone, Copy, Debug)]
pub struct Cache {
    pub name: &'static str,
    pub mount: fn(&'static Origin, Mount) -> Arc<dyn Client>,
}

impl Cache {
    /// A new cache of this kind, with an origin of its own and every key of `traffic` stored.
    pub async fn filled(&self, page: &Page, traffic: &Traffic, mount: Mount) -> Entrant {
        let origin = Origin::new(page);
        Entrant::filled((self.mount)(origin, mount), origin, traffic).await
    }
}

/// A kind of cache that coalesces, and how to put an empty one in a `Router`, so that a write to a
/// site's page invalidates that page.
#[derive(Clone, Copy, Debug)]
pub struct Invalidating {
    pub name: &'static str,
    pub mount: fn(&'static Site) -> Arc<dyn Client>,
}

/// The floor, and then each of `caches` filled.
pub async fn field(caches: &[Cache], page: &Page, traffic: &Traffic, mount: Mount) -> Vec<Entrant> {
    let mut entrants = vec![floor::entrant(page, traffic, mount)];
    for cache in caches {
        entrants.push(cache.filled(page, traffic, mount).await);
    }
    entrants
}

/// The headings of a table: `before`, the name of each cache, and `last`.
pub fn columns<'a>(before: &[&'a str], caches: &[Cache], last: &'a str) -> Vec<&'a str> {
    let names = caches.iter().map(|cache| cache.name);
    before.iter().copied().chain(names).chain([last]).collect()
}

#[derive(Clone, Copy, Debug)]
pub enum Mount {
    /// Around a plain `tower::Service`.
    Direct,
    /// With `route_layer` on a handler in an axum `Router`.
    Router,
}

impl Mount {
    pub const BOTH: [Self; 2] = [Self::Direct, Self::Router];
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Direct => "direct",
            Self::Router => "`Router`",
        })
    }
}

/// Fits a peer's error type to axum. `HandleErrorLayer` would box a future on every hit.
fn never_fails(error: BoxError) -> Infallible {
    panic!("a peer failed: {error}")
}
