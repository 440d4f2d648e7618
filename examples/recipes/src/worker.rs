//! Purge the service's pages and values from a process that serves none, such as a nightly import.
//!
//! Its argument is the URL of a Redis server.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use tower_herd::Served::{Hit, Miss};
use tower_herd::{Herd, MemoryBackend, Purge, PurgeError, TieredBackend, Values};
use tower_herd_redis::RedisBackend;

use crate::client::read;

const HOUR: Duration = Duration::from_hours(1);
const PATIENCE: Duration = Duration::from_secs(30);

/// The service and the worker must agree on the namespace.
async fn connect(url: &str) -> Result<RedisBackend> {
    let redis = RedisBackend::builder(url, "worker-recipe").timeout(PATIENCE).build()?;
    let connected = tokio::time::timeout(PATIENCE, redis.connected()).await;
    connected.with_context(|| format!("cannot reach Redis: {}", redis.health().trouble.unwrap_or_default()))?;
    Ok(redis)
}

/// They must agree on the name of the values, and on the type of their keys, too.
fn prices(herd: &Herd) -> Values<u64, u32> {
    herd.values("price").ttl(HOUR)
}

fn service(herd: &Herd) -> Router {
    let prices = prices(herd);
    let offer = async move || match prices.get_or_fill(1, async || io::Result::Ok(5)).await {
        Ok(price) => Ok(format!("{price} cents")),
        Err(_) => Err(StatusCode::SERVICE_UNAVAILABLE),
    };
    Router::new()
        .route("/offer", get(offer))
        .route("/search", get(async || "Anvil"))
        .route_layer(herd.public().ttl(HOUR))
}

/// All that the worker's process does about the cache.
async fn after_import(redis: RedisBackend) -> Result<()> {
    let herd = Herd::worker(redis)?;
    for purge in [prices(&herd).purge_of(&1), Purge::path("/search")] {
        match herd.handle().purge(purge).await {
            // Redis is away. The purge is kept, and the flush waits for it.
            Err(PurgeError::Backend(_)) => {}
            result => result?,
        }
    }
    Ok(herd.handle().flush(PATIENCE).await?)
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let url = std::env::args().nth(2).context("give the URL of a Redis server, such as redis://127.0.0.1/")?;
    let herd = Herd::new().backend(TieredBackend::new(MemoryBackend::default(), connect(&url).await?));
    let (app, pages) = (service(&herd), ["/offer", "/search"]);
    for uri in pages {
        read(&app, uri).await?;
        assert_eq!(read(&app, uri).await?.0, Hit);
    }

    after_import(connect(&url).await?).await?;
    // The service's memory hears of the purges a few milliseconds after Redis.
    let purged = async {
        for uri in pages {
            while read(&app, uri).await?.0 != Miss {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
        Ok(())
    };
    tokio::time::timeout(PATIENCE, purged).await.context("the purges have not arrived")?
}
