//! Keep checkout working while an empty cache is being filled, within one budget of connections.
//!
//! Fills get a pool as large as their limit, so a fill with a permit never waits for a connection.
//! Everything else gets a pool that no fill can drain.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::http::{Request, StatusCode};
use axum::routing::{get, post};
use futures_util::future::try_join_all;
use sqlx::SqlitePool;
use sqlx::sqlite::SqlitePoolOptions;
use tokio::sync::Semaphore;
use tower_herd::{CacheLayer, FillConcurrencyLayer};

use crate::client::{exchange, read};

/// The service may hold 170 connections in all, and the autoscaler may run 34 replicas.
const FOR_FILLS: usize = 68;
const FOR_THE_REST: usize = 102;
const REPLICA_CEILING: usize = 34;

/// A query that keeps its connection until `slow` lets it end.
async fn product(State((fills, slow)): State<(SqlitePool, Arc<Semaphore>)>) -> Result<&'static str, StatusCode> {
    let _connection = fills.acquire().await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    let _ = slow.acquire().await;
    Ok("A product")
}

async fn checkout(State(ordinary): State<SqlitePool>) -> Result<&'static str, StatusCode> {
    sqlx::query("SELECT 1").execute(&ordinary).await.map(|_| "paid").map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let limit = FillConcurrencyLayer::from_budget(FOR_FILLS, REPLICA_CEILING)?;
    let pool = |size: usize| SqlitePoolOptions::new().max_connections(size as u32).connect("sqlite::memory:");
    let (fills, ordinary) = (pool(limit.per_process()).await?, pool(FOR_THE_REST / REPLICA_CEILING).await?);

    // A request that bypasses the cache takes no permit. This route is the same for everyone, so
    // credentials are ignored, and signed-in visitors cannot drain the pool either.
    let cache = CacheLayer::public().ignore_credentials().ttl(Duration::from_hours(1)).fill_limit(limit.clone());
    let slow = Arc::new(Semaphore::new(0));
    let app = Router::new()
        .route("/products/{id}", get(product).route_layer(cache).with_state((fills, Arc::clone(&slow))))
        .route("/checkout", post(checkout).with_state(ordinary));

    let uris: Vec<_> = (1..=10).map(|id| format!("/products/{id}")).collect();
    let crowd = try_join_all(uris.iter().map(|uri| read(&app, uri)));
    let shopper = async {
        while limit.in_use() + limit.queued() < uris.len() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        assert_eq!((limit.in_use(), limit.queued()), (2, 8));
        assert_eq!(exchange(&app, Request::post("/checkout"), "").await?.2, "paid");
        slow.close();
        Ok(())
    };
    tokio::try_join!(crowd, shopper)?;
    Ok(())
}
