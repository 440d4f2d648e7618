//! Move auth from an extractor into middleware.
//!
//! A hit skips the handler and its extractors, so identity must be proved before the cache. The
//! extractor can stay as it is: a three-line middleware runs it, and passes its result on.

use std::time::Duration;

use anyhow::Result;
use axum::extract::{FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::routing::get;
use axum::{Extension, Router, middleware};
use tower_herd::CacheLayer;
use tower_herd::Served::{Hit, Miss};

use crate::client::{exchange, send};

#[derive(Clone)]
struct User(u64);

impl<S: Sync> FromRequestParts<S> for User {
    type Rejection = StatusCode;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        // Your session store or token check goes here.
        match head.headers.get(header::AUTHORIZATION).map(|token| token.as_bytes()) {
            Some(b"Bearer one") => Ok(Self(1)),
            Some(b"Bearer two") => Ok(Self(2)),
            _ => Err(StatusCode::UNAUTHORIZED),
        }
    }
}

async fn authenticate(user: User, mut request: Request) -> Request {
    request.extensions_mut().insert(user);
    request
}

/// It took `user: User` before.
async fn orders(Extension(user): Extension<User>) -> String {
    format!("orders of user {}", user.0)
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let cache =
        CacheLayer::per_user(|extensions| extensions.get::<User>().map(|user| user.0)).ttl(Duration::from_mins(10));
    // The layer that is added last runs first.
    let app = Router::new()
        .route("/orders", get(orders).route_layer(cache))
        .route_layer(middleware::map_request(authenticate));

    let with = |token: &str| Request::get("/orders").header(header::AUTHORIZATION, token);
    assert_eq!(send(&app, with("Bearer one"), "").await?.0, Miss);
    assert_eq!(send(&app, with("Bearer one"), "").await?, (Hit, "orders of user 1".into()));
    assert_eq!(send(&app, with("Bearer two"), "").await?, (Miss, "orders of user 2".into()));
    assert_eq!(exchange(&app, with("Bearer expired"), "").await?.0, StatusCode::UNAUTHORIZED);
    assert_eq!(exchange(&app, Request::get("/orders"), "").await?.0, StatusCode::UNAUTHORIZED);
    Ok(())
}
