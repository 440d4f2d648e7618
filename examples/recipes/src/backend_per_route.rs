//! Share the costly routes between replicas, and keep the cheap ones in each replica's memory.
//!
//! Its argument is the URL of a Redis server.

use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::routing::get;
use tower_herd::Served::{Hit, Miss};
use tower_herd::{CacheLayer, MemoryBackend, Purge, TieredBackend};
use tower_herd_redis::RedisBackend;

use crate::client::read;

const HOUR: Duration = Duration::from_hours(1);

fn replica(redis: RedisBackend) -> Router {
    let products = CacheLayer::public().ttl(HOUR).backend(TieredBackend::new(MemoryBackend::default(), redis.clone()));
    // Large and seldom read, so not worth any replica's memory.
    let reports = CacheLayer::public().ttl(HOUR).backend(redis);
    let countries = CacheLayer::public().ttl(HOUR).backend(MemoryBackend::new(1 << 20));
    Router::new()
        .route("/products/{id}", get(async || "Anvil").route_layer(products))
        .route("/reports/{year}", get(async || "A good year").route_layer(reports))
        .route("/countries", get(async || "Chad, Chile").route_layer(countries))
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let url = std::env::args().nth(2).context("give the URL of a Redis server, such as redis://127.0.0.1/")?;
    // A service keeps the default timeout and does not wait: it serves without Redis until it is there.
    let patience = Duration::from_secs(30);
    let connect = async || -> Result<RedisBackend> {
        let redis = RedisBackend::builder(&url, "recipes").timeout(patience).build()?;
        let connected = tokio::time::timeout(patience, redis.connected()).await;
        connected.with_context(|| format!("cannot reach Redis: {}", redis.health().trouble.unwrap_or_default()))?;
        Ok(redis)
    };
    // An earlier run may have left its entries.
    CacheLayer::public().backend(connect().await?).handle().purge(Purge::all()).await?;

    let (first, second) = (replica(connect().await?), replica(connect().await?));
    for (uri, on_the_second) in [("/products/1", Hit), ("/reports/2020", Hit), ("/countries", Miss)] {
        assert_eq!(read(&first, uri).await?.0, Miss);
        assert_eq!(read(&second, uri).await?.0, on_the_second);
    }
    Ok(())
}
