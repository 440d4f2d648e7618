//! Keep responses somewhere of your own: here, in a table of SQLite.
//!
//! Three methods are enough. Freshness, variants, coalescing and purges are done for you, within
//! one process: without a `Fleet`, a process trusts only the entries that it wrote itself.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use axum::Router;
use axum::routing::get;
use sqlx::SqlitePool;
use tower_herd::backend::{Backend, BackendError, BoxFuture, CacheKey, Entry, conformance};
use tower_herd::{CacheLayer, Served};

use crate::client::read;

#[derive(Clone)]
struct SqlBackend(SqlitePool);

const SCHEMA: &str = "CREATE TABLE cache (key BLOB PRIMARY KEY, entry BLOB NOT NULL, expires INTEGER NOT NULL);
                      CREATE INDEX by_expiry ON cache (expires)";

fn millis_from_now(ahead: Duration) -> i64 {
    (SystemTime::now() + ahead).duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}

impl Backend for SqlBackend {
    fn get<'a>(&'a self, key: &'a CacheKey) -> BoxFuture<'a, Result<Option<Entry>, BackendError>> {
        Box::pin(async move {
            // The key itself holds identities and query values, and may be 16 KiB long.
            let select = sqlx::query_as("SELECT entry, expires FROM cache WHERE key = ?").bind(key.digest().to_vec());
            let row: Option<(Vec<u8>, i64)> = select.fetch_optional(&self.0).await.map_err(BackendError::new)?;
            Ok(row.and_then(|(bytes, expires)| {
                let left = u64::try_from(expires - millis_from_now(Duration::ZERO)).ok()?;
                Entry::decode(key, bytes, Duration::from_millis(left))
            }))
        })
    }

    fn put(&self, entry: Entry) -> BoxFuture<'_, Result<(), BackendError>> {
        Box::pin(async move {
            let write = sqlx::query("DELETE FROM cache WHERE expires < ?; REPLACE INTO cache VALUES (?, ?, ?)")
                .bind(millis_from_now(Duration::ZERO))
                .bind(entry.key().digest().to_vec())
                .bind(entry.encode().ok_or_else(|| BackendError::new("the entry is too large"))?)
                .bind(millis_from_now(entry.keep_for()));
            write.execute(&self.0).await.map(drop).map_err(BackendError::new)
        })
    }

    fn remove<'a>(&'a self, key: &'a CacheKey) -> BoxFuture<'a, Result<(), BackendError>> {
        let delete = sqlx::query("DELETE FROM cache WHERE key = ?").bind(key.digest().to_vec());
        Box::pin(async { delete.execute(&self.0).await.map(drop).map_err(BackendError::new) })
    }

    /// Generous, for a busy test machine. In production, give it less than a fill takes.
    fn timeout(&self) -> Duration {
        Duration::from_secs(30)
    }
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let backend = SqlBackend(sqlx::sqlite::SqlitePoolOptions::new().max_connections(1).connect("sqlite::memory:").await?);
    sqlx::query(SCHEMA).execute(&backend.0).await?;

    // This line belongs in your tests. It needs the feature `conformance`.
    conformance::check(backend.clone()).await?;

    let cache = CacheLayer::public().ttl(Duration::from_hours(1)).backend(backend);
    let app = Router::new().route("/rates", get(async || "1.08").route_layer(cache));
    assert_eq!(read(&app, "/rates").await?.0, Served::Miss);
    assert_eq!(read(&app, "/rates").await?, (Served::Hit, "1.08".into()));
    Ok(())
}
