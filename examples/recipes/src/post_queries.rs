//! Cache searches and GraphQL queries, which are reads although they are sent by POST.

use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::http::{Request, header};
use axum::response::IntoResponse;
use axum::routing::post;
use tower_herd::Served::{Bypass, Hit, Miss};
use tower_herd::{CacheLayer, PostQueryLayer};

use crate::client::send;

async fn execute(query: String) -> impl IntoResponse {
    let has_errors = query.contains("broken");
    (has_errors.then_some([(header::CACHE_CONTROL, "no-store")]), format!("the result of {query}"))
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let cache = CacheLayer::public().ttl(Duration::from_mins(10));
    let app = Router::new()
        .route("/search", post(execute).route_layer((PostQueryLayer::new(), cache.clone())))
        .route("/graphql", post(execute).route_layer((PostQueryLayer::graphql(), cache)));

    for (uri, body, served) in [
        ("/search", r#"{"text":"anvil"}"#, Miss),
        ("/search", r#"{"text":"rocket"}"#, Miss),
        ("/search", r#"{"text":"anvil"}"#, Hit),
        ("/graphql", r#"{"query":"{ stock }"}"#, Miss),
        ("/graphql", r#"{"query":"{ stock }"}"#, Hit),
        // A 200 that reports errors says `no-store`.
        ("/graphql", r#"{"query":"{ broken }"}"#, Miss),
        ("/graphql", r#"{"query":"{ broken }"}"#, Miss),
        // A mutation always runs, and purges the endpoint's queries.
        ("/graphql", r#"{"query":"mutation { sell }"}"#, Bypass),
        ("/graphql", r#"{"query":"{ stock }"}"#, Miss),
    ] {
        let request = Request::post(uri).header(header::CONTENT_TYPE, "application/json");
        assert_eq!(send(&app, request, body).await?, (served, format!("the result of {body}")));
    }
    Ok(())
}
