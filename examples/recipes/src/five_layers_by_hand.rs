//! Stack the layers yourself, to leave one out or to share one between routes.
//!
//! Keep them together and in this order. Other middleware goes outside or inside them all.

use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::routing::get;
use tower::ServiceBuilder;
use tower_herd::{
    CacheKeyLayer, CoalesceLayer, FillConcurrencyLayer, JitterTtlLayer, MemoryBackend, Purge, Served,
    StaleWhileRevalidateLayer,
};

use crate::client::read;

#[tokio::main]
pub async fn main() -> Result<()> {
    let store = StaleWhileRevalidateLayer::new(MemoryBackend::default())
        .ttl(Duration::from_hours(1))
        .stale_for(Duration::from_mins(5));
    let handle = store.handle();
    let cache = ServiceBuilder::new()
        .layer(CacheKeyLayer::public().salt("v3").ignore_query_params(["utm_*"]))
        .layer(store)
        .layer(CoalesceLayer::new())
        .layer(JitterTtlLayer::new(0.2))
        .layer(FillConcurrencyLayer::new(8));
    let app = Router::new().route("/rates", get(async || "1.08").route_layer(cache));

    assert_eq!(read(&app, "/rates").await?.0, Served::Miss);
    assert_eq!(read(&app, "/rates?utm_source=mail").await?.0, Served::Hit);
    handle.purge(Purge::path("/rates").soft()).await?;
    assert_eq!(read(&app, "/rates").await?.0, Served::Stale);
    Ok(())
}
