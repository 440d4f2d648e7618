//! Change one product, and purge every page that shows it.

use std::time::Duration;

use anyhow::Result;
use axum::extract::Path;
use axum::http::Request;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Router};
use tower_herd::Served::{Hit, Miss, Stale};
use tower_herd::{CacheLayer, Purge, Purges, Tags};

use crate::client::{read, send};

fn tag(product: u64) -> String {
    format!("product:{product}")
}

async fn offers() -> impl IntoResponse {
    (Extension(Tags::new([1, 3].map(tag))), "Products 1 and 3 are on offer")
}

/// The layer purges the write's own path. The handler names the rest.
async fn update(Path(id): Path<u64>) -> impl IntoResponse {
    (Extension(Purges::new([Purge::tag(tag(id))])), "saved")
}

#[tokio::main]
pub async fn main() -> Result<()> {
    // A purge reaches the routes that share a backend, as the clones of a layer do.
    let cache = CacheLayer::public().ttl(Duration::from_hours(1));
    let handle = cache.handle();
    let app = Router::new()
        .route("/products/{id}", get(async || "A product").put(update).route_layer(cache.clone()))
        .route("/offers", get(offers).route_layer(cache));

    for uri in ["/products/1", "/products/2", "/offers"] {
        read(&app, uri).await?;
    }
    send(&app, Request::put("/products/1"), "").await?;
    for (uri, served) in [("/products/1", Miss), ("/products/2", Hit), ("/offers", Miss)] {
        assert_eq!(read(&app, uri).await?.0, served);
    }

    // After an import: softly, so that nobody waits while the pages are made again.
    handle.purge(Purge::prefix("/products/").soft()).await?;
    assert_eq!(read(&app, "/products/2").await?.0, Stale);
    Ok(())
}
