//! A product catalogue on axum and sqlx. [`routes`] holds every decision about caching.

pub mod auth;
mod budget;
mod database;
mod error;
pub mod operations;
pub mod orders;
pub mod products;

use std::time::Duration;

use axum::Router;
use axum::handler::Handler;
use axum::middleware::from_fn;
use axum::routing::get;
use tower_herd::{Herd, source_hash};

use crate::auth::Tenant;
pub use crate::budget::Budget;
pub use crate::database::Database;
pub use crate::error::Error;

const MINUTE: Duration = Duration::from_mins(1);
/// Room for a million products. A body that is not stored cannot be resumed.
const MAX_EXPORT_BYTES: usize = 64 << 20;

/// The service's routes, cached by `herd`. Products live for `ttl`.
pub fn routes(database: Database, herd: &Herd, ttl: Duration) -> Router {
    let public = |name: &str| {
        herd.public()
            .name(name)
            // These pages are the same for everyone, so a token or a cookie need not bypass.
            .ignore_credentials()
            .generate_etag()
            // A release that edits this file gets new keys. Any other keeps its entries.
            .salt(source_hash!("src/products.rs"))
    };

    let product = public("product").ttl(ttl).ignore_tracking_params();
    let search = public("search").ttl(MINUTE);
    let export = public("export")
        .ttl(ttl)
        .max_body(MAX_EXPORT_BYTES)
        // Otherwise each new query string would cost a whole export.
        .ignore_query_params(["*"]);
    let by_tenant = herd.per_tenant(|extensions| extensions.get::<Tenant>().map(|tenant| tenant.0));
    let orders = by_tenant.name("orders").ttl(MINUTE).salt(source_hash!("src/orders.rs"));
    // Values stay in memory unless they are `.shared()`, and a keystroke is not worth a trip to Redis.
    let suggestions = herd.values("suggest").ttl(MINUTE);

    let signed_in = Router::new()
        .route("/orders", get(orders::list).post(orders::place).route_layer(orders))
        .route("/balance", get(orders::balance))
        // Outside the cache, so that a hit is checked too.
        .route_layer(from_fn(auth::tenant));
    let set_price = products::set_price.layer(from_fn(auth::tenant));
    Router::new()
        .route("/products/{id}", get(products::show).put(set_price).route_layer(product))
        .route("/search", get(products::search).route_layer(search))
        .route("/suggest", get(products::suggest).with_state((database.clone(), suggestions)))
        .route("/export.csv", get(products::export).route_layer(export))
        .merge(signed_in)
        .with_state(database)
}
