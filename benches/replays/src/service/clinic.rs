//! A multi-tenant app with three heavy pages.

use std::time::Duration;

use axum::extract::{Path, Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::middleware::map_request;
use axum::routing::get;
use axum::{Extension, Json, Router};
use catalog::Error;
use serde::{Deserialize, Serialize};
use sqlx::{AnyPool, FromRow};
use tower_herd::{CacheLayer, DataVersion, FillConcurrencyLayer};

use super::{Flags, Mode};

pub const PAGES: [&str; 3] = ["appointments", "patients", "invoices"];
pub const INSTANCES: usize = 2;
pub const BARE_POOL: u32 = 50;
pub const FILL_SHARE: usize = 16;
const PROBES: u32 = 4;

#[derive(Clone, Copy, Debug)]
struct Clinic(i64);

/// A page, which says whose it is and how current.
#[derive(Debug, Deserialize, FromRow, Serialize)]
pub struct Page {
    pub clinic: i64,
    pub name: String,
    pub version: i64,
}

pub async fn routes(flags: &Flags) -> anyhow::Result<Router> {
    let pages = if flags.mode == Mode::BareClinic {
        get(page).with_state(flags.pool(BARE_POOL)?)
    } else {
        let fills = FillConcurrencyLayer::from_budget(FILL_SHARE, INSTANCES)?;
        let pool = flags.pool(fills.per_process().try_into()?)?;
        let cache = CacheLayer::per_tenant(|extensions| extensions.get::<Clinic>().map(|clinic| clinic.0))
            .ttl(Duration::from_hours(1))
            .data_version(data_version(flags.pool(PROBES)?))
            .backend(flags.tiered().await?)
            .fill_limit(fills);
        get(page).with_state(pool).route_layer(cache)
    };
    Ok(Router::new().route("/{page}", pages).route_layer(map_request(sign_in)))
}

fn data_version(pool: AnyPool) -> DataVersion {
    let read = move |request: &Parts| {
        let (pool, clinic) = (pool.clone(), request.extensions.get::<Clinic>().map(|clinic| clinic.0));
        async move {
            sqlx::query_scalar::<_, i64>("SELECT version FROM clinics WHERE id = $1")
                .bind(clinic)
                .fetch_one(&pool)
                .await
        }
    };
    DataVersion::new(read).shared_by(|_| ()).limit(PROBES as usize)
}

/// A clinic's token is its number.
async fn sign_in(mut request: Request) -> Result<Request, StatusCode> {
    let token = request.headers().get(header::AUTHORIZATION);
    let clinic = token.and_then(|value| value.to_str().ok()?.strip_prefix("Bearer ")?.parse().ok());
    request.extensions_mut().insert(Clinic(clinic.ok_or(StatusCode::UNAUTHORIZED)?));
    Ok(request)
}

async fn page(
    State(pool): State<AnyPool>,
    Extension(Clinic(clinic)): Extension<Clinic>,
    Path(name): Path<String>,
) -> Result<Json<Page>, Error> {
    let sql = "SELECT id AS clinic, $2 AS name, version FROM clinics WHERE id = $1 AND work(id || '/' || $2)";
    Ok(Json(sqlx::query_as(sql).bind(clinic).bind(name).fetch_one(&pool).await?))
}
