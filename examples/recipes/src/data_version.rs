//! Stay current when the data is changed behind the service's back, by a job or by hand.
//!
//! A trigger raises a counter in each write's own transaction. Reading that counter is far cheaper
//! than the query, and its value joins the key.

use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use sqlx::SqlitePool;
use sqlx::sqlite::SqlitePoolOptions;
use tower_herd::Served::{Hit, Miss};
use tower_herd::{CacheLayer, DataVersion};

use crate::client::read;

/// A table whose rows are also updated or deleted needs a trigger for each.
const SCHEMA: &str = "
    CREATE TABLE sales (amount INTEGER NOT NULL);
    CREATE TABLE version AS SELECT 0 AS counter;
    CREATE TRIGGER sold AFTER INSERT ON sales BEGIN UPDATE version SET counter = counter + 1; END;
    INSERT INTO sales VALUES (30)";

async fn total(State(database): State<SqlitePool>) -> Result<String, StatusCode> {
    let total = sqlx::query_scalar::<_, i64>("SELECT sum(amount) FROM sales").fetch_one(&database).await;
    total.map(|total| total.to_string()).map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let database = SqlitePoolOptions::new().max_connections(1).connect("sqlite::memory:").await?;
    sqlx::query(SCHEMA).execute(&database).await?;

    let probed = database.clone();
    let version = DataVersion::new(move |_request| {
        let database = probed.clone();
        async move { sqlx::query_scalar::<_, i64>("SELECT counter FROM version").fetch_one(&database).await }
    });
    // One counter covers every key, so requests for different keys can share a probe.
    let version = version.shared_by(|_request| ()).timeout(Duration::from_secs(10));
    let cache = CacheLayer::public().ttl(Duration::from_hours(1)).data_version(version);
    let app = Router::new().route("/total", get(total).route_layer(cache)).with_state(database.clone());

    assert_eq!(read(&app, "/total").await?, (Miss, "30".into()));
    assert_eq!(read(&app, "/total").await?, (Hit, "30".into()));
    sqlx::query("INSERT INTO sales VALUES (12)").execute(&database).await?;
    assert_eq!(read(&app, "/total").await?, (Miss, "42".into()));
    Ok(())
}
