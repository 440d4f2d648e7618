//! Cache a site that has sessions, forms and visitors with analytics cookies.
//!
//! One public layer with no `ttl` goes outside the session layer, and routes opt in with a lifetime.
//! Pages for signed-in people have a layer of their own, inside it.

use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::Body;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse};
use axum::routing::{get, post};
use axum::{Extension, Router, middleware};
use tower::ServiceExt;
use tower_herd::Served::{Hit, Miss};
use tower_herd::{CacheLayer, Ttl};
use tower_sessions::{MemoryStore, Session, SessionManagerLayer};

use crate::client::{exchange, send};

const HOUR: Duration = Duration::from_hours(1);

#[derive(Clone)]
struct User(u64);

async fn product() -> impl IntoResponse {
    (Extension(Ttl(HOUR)), Html("Anvil"))
}

async fn sign_in(session: Session) -> Result<(), StatusCode> {
    // Your password check goes here.
    session.insert("user", 7).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

async fn sign_out(session: Session) -> Result<(), StatusCode> {
    session.flush().await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

/// Asks the session store on every request. `Session::id()` would not do for a key: it only repeats
/// the cookie, which the browser still has after signing out.
async fn load_user(session: Session, mut request: Request) -> Result<Request, StatusCode> {
    let user = session.get("user").await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    request.extensions_mut().insert(User(user.ok_or(StatusCode::UNAUTHORIZED)?));
    Ok(request)
}

async fn orders(Extension(user): Extension<User>) -> String {
    format!("orders of user {}", user.0)
}

#[tokio::main]
pub async fn main() -> Result<()> {
    let by_user = CacheLayer::per_user(|extensions| extensions.get::<User>().map(|user| user.0)).ttl(HOUR);
    // The layer that is added last runs first.
    let app = Router::new()
        .route("/orders", get(orders).route_layer((middleware::map_request(load_user), by_user)))
        .route("/products/1", get(product))
        .route("/session", post(sign_in).delete(sign_out))
        .layer(SessionManagerLayer::new(MemoryStore::default()))
        .layer(CacheLayer::public().session_cookies(["id"]).ignore_tracking_params());

    let visit = |uri: &str, cookie: &str| Request::get(uri).header(header::COOKIE, cookie);
    assert_eq!(send(&app, visit("/products/1?utm_source=mail", "_ga=1"), "").await?.0, Miss);
    assert_eq!(send(&app, visit("/products/1", "_ga=2; some_tracker=3"), "").await?.0, Hit);

    let signed_in = app.clone().oneshot(Request::post("/session").body(Body::empty())?).await?;
    let cookie = signed_in.headers()[header::SET_COOKIE].to_str()?.split(';').next().context("no cookie")?;
    for status in ["herd; fwd=uri-miss; stored", "herd; hit"] {
        let response = app.clone().oneshot(visit("/orders", cookie).body(Body::empty())?).await?;
        // The first line is the inner layer's. The public one lets the request by.
        assert_eq!(response.headers()["cache-status"], status);
    }

    send(&app, Request::delete("/session").header(header::COOKIE, cookie), "").await?;
    assert_eq!(exchange(&app, visit("/orders", cookie), "").await?.0, StatusCode::UNAUTHORIZED);
    Ok(())
}
