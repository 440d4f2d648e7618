//! Cache the query behind a page that cannot be shared, and purge every page that was made from it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::Result;
use axum::extract::{Path, State};
use axum::http::{Request, StatusCode};
use axum::routing::get;
use axum::{Extension, Router};
use tower_herd::Served::{Bypass, Hit, Miss};
use tower_herd::{Herd, Purges, Values};

use crate::client::{read, send};

const HOUR: Duration = Duration::from_hours(1);

/// A stand-in, in which every product has the same price.
#[derive(Default)]
struct Database {
    price: AtomicU32,
    queries: AtomicU32,
}

#[derive(Clone)]
struct Shop {
    database: Arc<Database>,
    prices: Values<u64, u32>,
}

impl Shop {
    async fn price(&self, id: u64) -> Result<u32, StatusCode> {
        // The function may outlive this call, so it owns what it uses.
        let database = Arc::clone(&self.database);
        let query = async move || {
            database.queries.fetch_add(1, Ordering::Relaxed);
            io::Result::Ok(database.price.load(Ordering::Relaxed))
        };
        self.prices.get_or_fill(id, query).await.map(|price| *price).map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
    }
}

async fn product(State(shop): State<Shop>, Path(id): Path<u64>) -> Result<String, StatusCode> {
    Ok(format!("{} cents", shop.price(id).await?))
}

/// It has no tags. The cache sees which values it reads.
async fn offer(State(shop): State<Shop>) -> Result<String, StatusCode> {
    Ok(format!("Two for {} cents", shop.price(1).await? * 2))
}

async fn update(State(shop): State<Shop>, Path(id): Path<u64>) -> Extension<Purges> {
    shop.database.price.store(7, Ordering::Relaxed);
    Extension(Purges::new([shop.prices.purge_of(&id)]))
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let (herd, database) = (Herd::new(), Arc::new(Database { price: 5.into(), ..Database::default() }));
    let app = Router::new()
        .route("/products/{id}", get(product).put(update))
        .route("/offer", get(offer))
        .route_layer(herd.public().ttl(HOUR))
        .with_state(Shop { database: Arc::clone(&database), prices: herd.values("price").ttl(HOUR) });

    // Signed-in visitors bypass the cache of pages, and still share the query.
    for token in ["Bearer ann", "Bearer bob"] {
        let visit = Request::get("/products/1").header("authorization", token);
        assert_eq!(send(&app, visit, "").await?, (Bypass, "5 cents".into()));
    }
    for served in [Miss, Hit] {
        assert_eq!(read(&app, "/offer").await?, (served, "Two for 10 cents".into()));
    }
    assert_eq!(database.queries.load(Ordering::Relaxed), 1);

    send(&app, Request::put("/products/1"), "").await?;
    assert_eq!(read(&app, "/offer").await?, (Miss, "Two for 14 cents".into()));
    Ok(())
}
