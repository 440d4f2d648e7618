//! How fast a warm-up fills the catalogue example, on its own database.

use std::{ops::Range, time::Duration};

use axum::{Router, body::Body, routing::get};
use catalog::{Budget, Database, products};
use futures_util::{StreamExt, stream};
use http::{Request, StatusCode};
use tower_herd::{FillConcurrencyLayer, Herd};

use crate::contenders::herd;
use crate::harness::{
    client::{Client, drain},
    report::{Table, Target, cells},
    rounds::{medians, timed, two_workers},
    traffic::ROUTE,
};

const PRODUCTS: usize = 180_000;
const CONCURRENCY: usize = 8;
/// The catalogue is taken in this many parts, so that the two sides can take turns.
const PARTS: usize = 15;

pub fn run() {
    let table = Table::new(
        "Warm-up of the catalogue",
        "Products a second, eight at a time on two workers, over all 180,000. The direct calls reach the same \
         handler and SQLite database through a `Router` with no cache.",
        &["Case", "Direct", "Warm-up", "Share of the rate"],
    );
    let rates = two_workers().block_on(rates());
    let share = rates[1] / rates[0];
    table.row(&cells("`GET /products/{id}`", rates), share, Target::AtLeast(0.8));
}

async fn rates() -> Vec<f64> {
    let folder = tempfile::tempdir().expect("a folder for the database");
    let fills = FillConcurrencyLayer::new(CONCURRENCY);
    let budget = Budget { fills, fill_connections: CONCURRENCY as u32, direct_connections: 1 };
    let database = Database::embedded(folder.path(), PRODUCTS as u32, &budget).await.expect("a database");
    let direct: Router = Router::new().route(ROUTE, get(products::show)).with_state(database.clone());
    // Shorter lives would end during the run, since a warm-up gives each entry a random fraction.
    let lifetime = Duration::from_hours(24);
    let cache = Herd::new().backend(herd::roomy()).fill_limit(budget.fills);
    let (cached, handle) = (catalog::routes(database.clone(), &cache, lifetime), cache.handle());

    let part = PRODUCTS / PARTS;
    let mut next_id = [1, 1];
    let rates = medians(PARTS, 2, async |side| {
        let ids = next_id[side]..next_id[side] + part;
        next_id[side] = ids.end;
        // Each side is driven from a task, as the catalogue's own warm-up is.
        let nanos = if side == 0 {
            tokio::spawn(timed(call_directly(direct.clone(), ids))).await.expect("no panic").0
        } else {
            let warm_up = handle.warm(cached.clone(), ids.map(request)).concurrency(CONCURRENCY);
            let (nanos, report) = tokio::spawn(timed(warm_up.into_future())).await.expect("no panic");
            assert_eq!(report.filled, part as u64, "{report}");
            nanos
        };
        part as f64 / (nanos / 1e9)
    })
    .await;
    database.close().await;
    rates
}

/// Each call is a task, as it is in a server and in a fill.
async fn call_directly(router: Router, ids: Range<usize>) {
    let calls = stream::iter(ids).map(move |id| {
        let response = router.send(request(id));
        tokio::spawn(async move {
            let response = response.await;
            assert_eq!(response.status(), StatusCode::OK);
            assert!(drain(response.into_body()).await > 0);
        })
    });
    calls.buffer_unordered(CONCURRENCY).for_each(|call| async { call.expect("no panic") }).await;
}

fn request(id: usize) -> Request<Body> {
    Request::get(format!("/products/{id}")).body(Body::empty()).expect("a valid request")
}
