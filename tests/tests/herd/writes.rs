//! Writes whose commit the cache cannot see, and purges that used to go astray.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::middleware::{Next, from_fn, map_response};
use axum::response::Response;
use axum::routing::{MethodRouter, get_service, post};
use axum::{Extension, Router};
use herd_tests::logs::Logs;
use herd_tests::{HOUR, MINUTE, Origin, Rig, SECOND, assert_reply, get, hourly, request, send, settle, spawn};
use http::StatusCode;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::Barrier;
use tokio::time::sleep;
use tower_herd::Served::{Hit, Miss};
use tower_herd::{CacheLayer, Herd, MemoryBackend, Purge, Purges};
use tower_http::timeout::TimeoutLayer;

use crate::support::*;

/// The row changes when `commit` lets a call through, whether or not anyone still waits for that.
async fn commit_to(database: Origin, commit: Origin) {
    let committing = async move {
        send(&commit, get("/")).await;
        database.change("/row");
    };
    tokio::spawn(committing).await.unwrap();
}

fn row(database: &Origin) -> MethodRouter {
    get_service(database.clone()).put(async || "saved").route_layer(hourly())
}

/// `route` at `/row`, whose write commits in middleware outside the cache.
fn committing(route: MethodRouter, database: &Origin, commit: &Origin) -> Router {
    let (database, commit) = (database.clone(), commit.clone());
    Router::new().route("/row", route).layer(from_fn(move |request: Request, next: Next| {
        let commit = (request.method() == "PUT").then(|| commit_to(database.clone(), commit.clone()));
        async {
            let response = next.run(request).await;
            futures_util::future::OptionFuture::from(commit).await;
            response
        }
    }))
}

#[tokio::test(start_paused = true)]
async fn a_read_between_the_handlers_answer_and_the_commit_leaves_no_old_page() {
    for is_response_rebuilt in [false, true] {
        let (database, commit) = (Origin::versioned(), Origin::counting());
        let rebuild = map_response(async |response: Response| Response::new(response.into_body()));
        let route = if is_response_rebuilt { row(&database).layer(rebuild) } else { row(&database) };
        let app = committing(route, &database, &commit);
        commit.hold();
        let writer = spawn(&app, request("PUT", "/row", &[]));
        settle().await;
        let old = send(&app, get("/row")).await.version();
        commit.release();
        writer.await.unwrap();
        assert_eq!(send(&app, get("/row")).await.version(), old + 1, "rebuilt: {is_response_rebuilt}");
        sleep(2 * MINUTE).await;
        send(&app, get("/row")).await;
        settle().await;
        assert_eq!(database.count(), 2, "a response that was sent purges no more");
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_lands_after_the_client_has_left_leaves_no_old_page() {
    for delay in [SECOND / 2, 5 * SECOND, 59 * SECOND] {
        let (database, commit) = (Origin::versioned(), Origin::counting());
        let app = committing(row(&database), &database, &commit);
        commit.hold();
        let writer = spawn(&app, request("PUT", "/row", &[]));
        settle().await;
        writer.abort();
        sleep(delay).await;
        let old = send(&app, get("/row")).await.version();
        commit.release();
        sleep(delay * 2).await;
        assert_eq!(send(&app, get("/row")).await.version(), old + 1, "{delay:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_lands_after_a_timeout_inside_the_cache_leaves_no_old_page() {
    let statuses = [StatusCode::REQUEST_TIMEOUT, StatusCode::GATEWAY_TIMEOUT, StatusCode::INTERNAL_SERVER_ERROR];
    for (status, client_stays) in statuses.into_iter().flat_map(|status| [(status, true), (status, false)]) {
        let (database, commit) = (Origin::versioned(), Origin::counting());
        let (row, gate) = (database.clone(), commit.clone());
        let route = get_service(database).put(async move || commit_to(row, gate).await);
        let app = Router::new().route("/row", route).layer(TimeoutLayer::with_status_code(status, SECOND));
        let app = app.layer(hourly().stale_for(Duration::ZERO));
        commit.hold();
        let patience = if client_stays { MINUTE } else { SECOND / 2 };
        let reply = tokio::time::timeout(patience, send(&app, request("PUT", "/row", &[]))).await;
        assert_eq!(reply.ok().map(|reply| reply.status), client_stays.then_some(status));
        sleep(3 * SECOND).await;
        let old = send(&app, get("/row")).await.version();
        commit.release();
        sleep(8 * SECOND).await;
        assert_eq!(send(&app, get("/row")).await.version(), old + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_client_leaves_goes_on_and_then_purges_and_a_flush_waits_for_it() {
    let (database, commit, cache) = (Origin::versioned(), Origin::counting(), hourly());
    let (row, gate) = (database.clone(), commit.clone());
    let write = async move || {
        commit_to(row, gate).await;
        Extension(Purges::new([Purge::path("/list")]))
    };
    let route = get_service(database.clone()).put(write).route_layer(cache.clone());
    let app = Router::new().route("/row", route.clone()).route("/list", route);
    commit.hold();
    let writer = spawn(&app, request("PUT", "/row", &[]));
    settle().await;
    writer.abort();
    sleep(30 * SECOND).await;
    let old = send(&app, get("/row")).await.version();
    send(&app, get("/list")).await;
    assert_eq!(
        cache.handle().flush(SECOND).await.unwrap_err().to_string(),
        "1 purges have not reached the shared backend yet"
    );

    commit.release();
    cache.handle().flush(SECOND).await.unwrap();
    assert_eq!(send(&app, get("/row")).await.version(), old + 1);
    assert_eq!(send(&app, get("/list")).await.served(), Miss);
}

#[tokio::test(start_paused = true)]
async fn a_write_without_a_client_is_dropped_at_the_fill_timeout() {
    let rig = Rig::new(hourly().fill_timeout(5 * SECOND));
    rig.origin.hold();
    let writer = rig.begin(request("PUT", "/", &[])).await;
    sleep(MINUTE).await;
    writer.abort();
    sleep(4 * SECOND).await;
    assert_eq!(rig.origin.running(), 1);
    sleep(2 * SECOND).await;
    assert_eq!(rig.origin.running(), 0);
}

fn purging_the_list() -> MethodRouter {
    post(async || Extension(Purges::new([Purge::path("/list")])))
}

async fn write_through(route: MethodRouter) {
    send(&Router::new().route("/", route), request("POST", "/", &[])).await;
}

#[tokio::test(start_paused = true)]
async fn named_purges_reach_every_layer_that_was_given_no_backend_whatever_they_pass() {
    let logs = Logs::capture();
    let lists = [Rig::new(hourly()), Rig::new(Herd::new().public().ttl(HOUR))];
    for route in [purging_the_list(), purging_the_list().route_layer(hourly())] {
        for list in &lists {
            list.get("/list").await;
        }
        write_through(route).await;
        for list in &lists {
            assert_eq!(list.misses_among(&["/list", "/list"]).await, ["/list"]);
        }
    }
    assert_eq!(logs.lines_with("ERROR"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn named_purges_that_pass_no_layer_and_cannot_reach_a_backend_say_so() {
    let (logs, cache) = (Logs::capture(), hourly().backend(MemoryBackend::default()));
    let list = Rig::new(cache.clone());
    list.get("/list").await;
    write_through(purging_the_list().route_layer(cache)).await;
    assert_eq!((list.get("/list").await.served(), logs.lines_with("ERROR").len()), (Miss, 0));
    write_through(purging_the_list()).await;
    assert_eq!(logs.lines_with("Put a layer of that herd on the route").len(), 1);
}

#[test]
fn named_purges_stay_on_their_own_runtime() {
    let step = Arc::new(Barrier::new(2));
    let test = |writes: bool| {
        // It is built outside its runtime, as a `main` that makes its own may do.
        let (list, step) = (Rig::new(hourly()), Arc::clone(&step));
        std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
                list.get("/list").await;
                step.wait().await;
                if writes {
                    write_through(purging_the_list()).await;
                }
                step.wait().await;
                list.get("/list").await.served()
            })
        })
    };
    assert_eq!([test(true), test(false)].map(|test| test.join().unwrap()), [Miss, Hit]);
}

#[tokio::test(start_paused = true)]
async fn no_copy_that_is_made_inside_the_replica_lag_outlives_it() {
    let herd = Herd::new().replica_lag(SECOND);
    let (rig, rows, database) = (Rig::new(herd.public().ttl(HOUR)), rows(&herd), Origin::counting());
    rig.request("PUT", "/a", &[]).await;
    rows.purge(1).await.unwrap();
    sleep(SECOND / 2).await;
    assert_reply(&rig.get("/a").await, Miss, "v2");
    assert_reply(&rig.get("/a").await, Hit, "v2");
    assert_eq!([read(&rows, &database, 1).await, read(&rows, &database, 1).await], ["v1", "v1"]);
    rig.get("/other").await;

    sleep(SECOND / 2).await;
    assert_reply(&rig.get("/a").await, Miss, "v4");
    assert_eq!(read(&rows, &database, 1).await, "v2");
    sleep(MINUTE).await;
    assert_eq!((rig.misses_among(&["/a", "/other"]).await.len(), read(&rows, &database, 1).await.as_str()), (0, "v2"));
}

#[tokio::test(start_paused = true)]
async fn a_fill_that_began_inside_the_replica_lag_and_ended_after_it_is_not_stored() {
    let rig = Rig::new(hourly().replica_lag(SECOND));
    rig.purge(Purge::path("/a")).await;
    rig.origin.hold();
    let reader = rig.begin(get("/a")).await;
    sleep(2 * SECOND).await;
    rig.origin.release();
    reader.await.unwrap();
    assert_reply(&rig.get("/a").await, Miss, "v2");
}

#[tokio::test(start_paused = true)]
async fn a_final_slash_does_not_hide_a_page_from_a_purge_or_a_write() {
    let (rig, both) = (Rig::new(hourly()), ["/a/b", "/a/b/"]);
    for spelling in both {
        rig.misses_among(&both).await;
        rig.purge(Purge::path(spelling)).await;
        assert_eq!(rig.misses_among(&both).await, both);
        rig.request("PUT", spelling, &[]).await;
        assert_eq!(rig.misses_among(&both).await, both);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pattern_is_refused_and_the_error_points_to_prefixes_and_tags() {
    let rig = Rig::new(hourly());
    let patterns = ["/products/*", "/products*", "/products/{id}", "/products/:id/photo", "/files/{*rest}"];
    for purge in patterns.map(Purge::path).into_iter().chain(["/shops/*/", "/shops/{id}/"].map(Purge::prefix)) {
        let error = rig.handle.purge(purge).await.unwrap_err().to_string();
        assert!(error.contains("`Purge::prefix` or a tag"), "{error}");
    }
    let literal = ["/products/*", "/wiki/Help:Contents"];
    rig.misses_among(&literal).await;
    rig.purge(Purge::path("/products/%2A")).await;
    rig.purge(Purge::path(literal[1])).await;
    assert_eq!(rig.misses_among(&literal).await, literal);
}

/// The share of reads that are hits, when 500 users read their carts and 2% of requests are writes.
async fn cart_hits(cache: CacheLayer) -> f64 {
    let (rig, mut random) = (Rig::new(cache.ttl(HOUR)), StdRng::seed_from_u64(1));
    let (mut reads, mut hits) = (0, 0);
    for number in 0..12_000 {
        let is_write = random.random_ratio(1, 50);
        let mut visit = request(if is_write { "PUT" } else { "GET" }, "/cart", &[]);
        visit.extensions_mut().insert(random.random_range(0..500_u32));
        let reply = rig.send(visit).await;
        if number >= 4000 && !is_write {
            (reads, hits) = (reads + 1, hits + u32::from(reply.is_hit()));
        }
    }
    f64::from(hits) / f64::from(reads)
}

#[tokio::test(start_paused = true)]
async fn a_write_purges_every_users_copy_unless_it_is_confined_to_its_own() {
    let per_user = || CacheLayer::per_user(|extensions| extensions.get::<u32>().copied());
    let (by_default, confined) = (cart_hits(per_user()).await, cart_hits(per_user().confine_writes_to_user()).await);
    println!("hits: {by_default:.3} by default, {confined:.3} confined");
    assert!(by_default < 0.15 && (0.95..0.99).contains(&confined), "{by_default} and {confined}");
}
