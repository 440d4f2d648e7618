//! Cache responses to signed-in people, and show each only to those who may see it.

use std::time::Duration;

use anyhow::Result;
use axum::http::Request;
use axum::routing::get;
use axum::{Extension, Router};
use tower_herd::Served::{Hit, Miss};
use tower_herd::{CacheLayer, Purge};

use crate::client::send;

/// Auth middleware puts this in the extensions, as in `auth_in_middleware.rs`.
#[derive(Clone, Copy)]
struct Staff {
    id: u64,
    clinic: u64,
    role: &'static str,
}

async fn rota(Extension(staff): Extension<Staff>) -> String {
    format!("{} rota of clinic {}", staff.role, staff.clinic)
}

async fn inbox(Extension(staff): Extension<Staff>) -> String {
    format!("inbox of {}", staff.id)
}

#[tokio::main]
pub async fn main() -> Result<()> {
    // The key must hold all that the handler reads: for the rota, the role as well as the clinic.
    let by_clinic = CacheLayer::per_tenant(|extensions| extensions.get::<Staff>().map(|staff| staff.clinic))
        .key_with(|request| request.extensions.get::<Staff>().map(|staff| staff.role))
        .ttl(Duration::from_mins(10));
    let by_person = CacheLayer::per_user(|extensions| extensions.get::<Staff>().map(|staff| staff.id))
        .ttl(Duration::from_mins(10));
    let clinics = by_clinic.handle();
    let app = Router::new()
        .route("/rota", get(rota).route_layer(by_clinic))
        .route("/inbox", get(inbox).route_layer(by_person));

    let ask = async |staff: Staff, uri: &str| send(&app, Request::get(uri).extension(staff), "").await;
    let nurse = Staff { id: 1, clinic: 7, role: "nurse" };
    let (colleague, stranger) = (Staff { id: 2, ..nurse }, Staff { id: 3, clinic: 8, ..nurse });
    assert_eq!(ask(nurse, "/rota").await?.0, Miss);
    assert_eq!(ask(colleague, "/rota").await?, (Hit, "nurse rota of clinic 7".into()));
    assert_eq!(ask(stranger, "/rota").await?, (Miss, "nurse rota of clinic 8".into()));
    assert_eq!(ask(Staff { id: 4, role: "doctor", ..nurse }, "/rota").await?.1, "doctor rota of clinic 7");

    assert_eq!(ask(nurse, "/inbox").await?.0, Miss);
    assert_eq!(ask(colleague, "/inbox").await?, (Miss, "inbox of 2".into()));
    assert_eq!(ask(nurse, "/inbox").await?, (Hit, "inbox of 1".into()));

    clinics.purge(Purge::tenant(7)).await?;
    assert_eq!((ask(nurse, "/rota").await?.0, ask(stranger, "/rota").await?.0), (Miss, Hit));
    Ok(())
}
