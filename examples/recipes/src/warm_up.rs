//! Fill the cache before a new pod takes traffic.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{Request, StatusCode};
use axum::routing::get;
use tower_herd::{CacheLayer, Served};

use crate::client::{exchange, send};

async fn readiness(State(is_warm): State<Arc<AtomicBool>>) -> StatusCode {
    if is_warm.load(Ordering::SeqCst) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let cache = CacheLayer::public().ttl(Duration::from_hours(24));
    let (handle, is_warm) = (cache.handle(), Arc::<AtomicBool>::default());
    let app = Router::new()
        .route("/products/{id}", get(async || "A product").route_layer(cache))
        .route("/ready", get(readiness).with_state(Arc::clone(&is_warm)));
    assert_eq!(exchange(&app, Request::get("/ready"), "").await?.0, StatusCode::SERVICE_UNAVAILABLE);

    // A stream of rows from the database does as well as an iterator.
    let requests = (1..=200).flat_map(|id| Request::get(format!("/products/{id}")).body(Body::empty()));
    let report = handle
        .warm(app.clone(), requests)
        // These are in the key, so they must be what the load balancer sends.
        .host("shop.example")
        .header("x-forwarded-proto", "https")
        .per_second(1000)
        // A pod that is half warm is better than one that never starts.
        .cancel_on(tokio::time::sleep(Duration::from_mins(2)))
        .await;
    println!("warm-up: {report}");
    is_warm.store(true, Ordering::SeqCst);

    assert_eq!(report.filled, 200);
    assert_eq!(exchange(&app, Request::get("/ready"), "").await?.0, StatusCode::OK);
    let live = Request::get("/products/42").header("host", "shop.example").header("x-forwarded-proto", "https");
    assert_eq!(send(&app, live, "").await?.0, Served::Hit);
    Ok(())
}
