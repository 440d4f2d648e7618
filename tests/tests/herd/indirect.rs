//! A page is purged with the routes that it calls, and with the values that those and other tasks read for it.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use futures_util::stream;
use herd_tests::{
    Boxed, HOUR, MINUTE, Origin, SECOND, assert_idle, assert_reply, boxed, get, hourly, in_turn, replies, send, settle,
    start, texts,
};
use http::{Request, Response, StatusCode};
use tokio::time::{Instant, sleep};
use tower::{Layer, service_fn};
use tower_herd::Served::{Hit, Miss, Stale};
use tower_herd::{CacheLayer, CoalesceLayer, FillConcurrencyLayer, Herd, Purge, Reason};

use crate::support::*;

/// Under `cache`, pages that each show what `inner` answers for `/1`.
fn framing(cache: CacheLayer, inner: &Boxed) -> Boxed {
    let inner = inner.clone();
    boxed(cache.layer(boxed(service_fn(move |_: Request<Body>| {
        let inner = inner.clone();
        async move { Ok::<_, Infallible>(send(&inner, get("/1")).await.text().to_owned().into_response()) }
    }))))
}

fn daily(herd: &Herd) -> CacheLayer {
    herd.public().ttl(24 * HOUR).jitter(0.0)
}

#[tokio::test(start_paused = true)]
async fn a_task_that_the_handler_spawns_reads_for_its_page_and_on_its_permit() {
    let herd = Herd::new().fill_limit(FillConcurrencyLayer::new(1));
    let (rows, database, began) = (rows(&herd), Origin::counting(), Instant::now());
    let page = async |State((rows, database)): State<(Rows, Origin)>, Path((id, _)): Path<(u32, String)>| {
        let reading = async move { rows.get_or_fill(id, move || load(database, id)).await.unwrap().to_string() };
        tokio::spawn(reading).await.unwrap()
    };
    let app = Router::new().route("/{id}/{name}", axum::routing::get(page)).layer(daily(&herd));
    let app = app.with_state((rows.clone(), database));
    let visit = async || in_turn(&app, ["/1/filled", "/1/hit", "/2/other"].map(get)).await;

    assert_eq!(visit().await, ["v1", "v1", "v2"]);
    rows.purge(1).await.unwrap();
    assert_reply(&send(&app, get("/2/other")).await, Hit, "v2");
    assert_eq!(visit().await, ["v3", "v3", "v2"]);
    assert!(began.elapsed() < SECOND, "{:?}", began.elapsed());
    assert_idle(&herd.handle());
}

#[tokio::test(start_paused = true)]
async fn what_other_tasks_read_during_a_fill_does_not_purge_its_page() {
    let (herd, database, gate) = (Herd::new(), Origin::counting(), Origin::counting());
    let rows = rows(&herd);
    let app = pages(&daily(&herd), &rows, &database, &gate);
    gate.hold();
    let clients = start(&app, [get("/1")]).await;
    read(&rows, &database, 2).await;
    gate.release();
    replies(clients).await;
    rows.purge(2).await.unwrap();
    assert_reply(&send(&app, get("/1")).await, Hit, "v1");
}

#[tokio::test(start_paused = true)]
async fn a_route_that_the_handler_calls_hands_its_values_on_whether_it_is_a_miss_a_hit_or_not_stored() {
    let herd = Herd::new();
    for (name, inner) in [("stored", daily(&herd)), ("unstored", herd.public())] {
        let (rows, database) = (herd.values(name).ttl(HOUR), Origin::counting());
        let app = framing(daily(&herd).salt(name), &pages(&inner.salt(name), &rows, &database, &Origin::counting()));
        for expected in ["v1", "v2"] {
            for (path, served) in [("/a", Miss), ("/b", Miss), ("/a", Hit), ("/b", Hit)] {
                assert_reply(&send(&app, get(path)).await, served, expected);
            }
            rows.purge(1).await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_does_not_outlive_the_values_of_a_route_that_it_called() {
    let (herd, database) = (Herd::new(), Origin::counting());
    let app = framing(daily(&herd), &pages(&daily(&herd), &rows(&herd), &database, &Origin::counting()));
    assert_eq!(in_turn(&app, ["/a", "/b"].map(get)).await, ["v1", "v1"]);
    sleep(2 * HOUR).await;
    assert_eq!(in_turn(&app, ["/a", "/b"].map(get)).await, ["v2", "v2"]);
}

#[tokio::test(start_paused = true)]
async fn a_page_that_waited_for_another_routes_stream_is_purged_with_what_that_read_later() {
    let (herd, database) = (Herd::new(), Origin::counting());
    let rows = rows(&herd);
    let own = rows.clone();
    let inner = boxed(daily(&herd).layer(boxed(service_fn(move |_: Request<Body>| {
        let row = read(&own, &database, 1);
        let body = Body::from_stream(stream::once(async {
            sleep(MINUTE / 2).await;
            Ok::<_, Infallible>(row.await)
        }));
        async { Ok::<_, Infallible>(Response::new(body)) }
    }))));
    let app = framing(daily(&herd), &inner);
    assert_eq!(texts(&replies(start(&app, ["/a", "/b"].map(get)).await).await), ["v1", "v1"]);
    assert_reply(&send(&app, get("/b")).await, Hit, "v1");
    rows.purge(1).await.unwrap();
    assert_eq!(in_turn(&app, ["/a", "/b"].map(get)).await, ["v2", "v2"]);
}

#[tokio::test(start_paused = true)]
async fn a_route_on_another_backend_keeps_a_page_from_the_store_only_if_it_was_made_from_values() {
    let (herd, database) = (Herd::new(), Origin::counting());
    let app = framing(hourly(), &pages(&daily(&herd), &rows(&herd), &database, &Origin::counting()));
    for _ in 0..2 {
        assert_eq!(send(&app, get("/")).await.reason(), Some(Reason::OtherBackend));
    }
    let app = framing(hourly(), &boxed(hourly().layer(Origin::counting())));
    for (path, served) in [("/a", Miss), ("/b", Miss), ("/a", Hit), ("/b", Hit)] {
        assert_reply(&send(&app, get(path)).await, served, "v1");
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_is_purged_with_a_route_that_it_called_and_may_outlive_it() {
    let herd = Herd::new();
    let app = framing(daily(&herd), &boxed(herd.public().ttl(MINUTE).layer(Origin::counting())));
    for expected in ["v1", "v2"] {
        assert_eq!(in_turn(&app, ["/a", "/b"].map(get)).await, [expected; 2]);
        sleep(HOUR).await;
        assert_reply(&send(&app, get("/b")).await, Hit, expected);
        herd.handle().purge(Purge::path("/1")).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_clone_that_outlives_its_fill_reads_for_nobody() {
    let (herd, database) = (Herd::new(), Origin::counting());
    let (rows, (keep, kept)) = (rows(&herd), tokio::sync::oneshot::channel());
    let (own, origin) = (rows.clone(), database.clone());
    database.hold();
    // Its read of another row goes on after the fill has ended, and so keeps the fill in memory.
    let leave_behind = move || async move {
        tokio::spawn(read(&own, &origin, 2));
        keep.send(own.clone()).unwrap();
        settle().await;
        Ok::<_, Infallible>("first".to_owned())
    };
    rows.get_or_fill(1, leave_behind).await.unwrap();
    rows.purge(1).await.unwrap();
    let kept = kept.await.unwrap();
    for text in ["second", "third"] {
        let value = kept.get_or_fill(1, async move || Ok::<_, Infallible>(text.to_owned())).await.unwrap();
        assert_eq!(*value, "second");
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_is_refreshed_from_a_routes_stale_copy_does_not_undo_a_soft_purge() {
    let herd = Herd::new();
    let app = framing(daily(&herd), &boxed(daily(&herd).layer(Origin::counting())));
    assert_reply(&send(&app, get("/a")).await, Miss, "v1");
    herd.handle().purge(Purge::path("/1").soft()).await.unwrap();
    for (served, expected) in [(Stale, "v1"), (Stale, "v1"), (Hit, "v2")] {
        assert_reply(&send(&app, get("/a")).await, served, expected);
        sleep(2 * SECOND).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_that_only_coalesces_hands_its_values_on() {
    let (herd, database) = (Herd::new(), Origin::counting());
    let rows = rows(&herd);
    let own = rows.clone();
    let inner = CoalesceLayer::new().layer(boxed(service_fn(move |_: Request<Body>| {
        let row = read(&own, &database, 1);
        async { Ok::<_, Infallible>(row.await.into_response()) }
    })));
    let app = framing(daily(&herd), &boxed(inner));
    for expected in ["v1", "v2"] {
        assert_reply(&send(&app, get("/a")).await, Miss, expected);
        assert_reply(&send(&app, get("/a")).await, Hit, expected);
        rows.purge(1).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn pages_that_did_without_a_failing_route_are_purged_with_it_and_with_its_values() {
    for purge_the_route in [false, true] {
        let (herd, database) = (Herd::new(), Origin::counting());
        let rows = rows(&herd);
        let own = rows.clone();
        let inner = boxed(daily(&herd).layer(boxed(service_fn(move |_: Request<Body>| {
            let row = read(&own, &database, 1);
            async {
                // The second page's call waits for the first's.
                sleep(SECOND).await;
                let failure = (StatusCode::SERVICE_UNAVAILABLE, [("cache-control", "no-store")], row.await);
                Ok::<_, Infallible>(failure.into_response())
            }
        }))));
        let app = framing(daily(&herd), &inner);
        replies(start(&app, ["/led", "/waited"].map(get)).await).await;
        for served in [Hit, Miss] {
            for path in ["/led", "/waited"] {
                assert_eq!(send(&app, get(path)).await.served(), served, "{path}, {purge_the_route}");
            }
            herd.handle().purge(if purge_the_route { Purge::path("/1") } else { rows.purge_of(&1) }).await.unwrap();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_begins_after_a_purge_does_not_keep_a_routes_failure_from_before_it() {
    for (control, purge_the_route) in [("no-store", false), ("no-store", true), ("public", false), ("public", true)] {
        let (herd, database) = (Herd::new(), Origin::counting());
        let rows = rows(&herd);
        let (own, runs) = (rows.clone(), Origin::counting());
        let inner = boxed(daily(&herd).layer(boxed(service_fn(move |_: Request<Body>| {
            let (row, runs) = (read(&own, &database, 1), runs.clone());
            async move {
                row.await;
                let run = send(&runs, get("/")).await.text().to_owned();
                sleep(SECOND).await;
                let status = if run == "v1" { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
                Ok::<_, Infallible>((status, [("cache-control", control)], run).into_response())
            }
        }))));
        let app = framing(daily(&herd), &inner);
        let early = start(&app, [get("/early")]).await;
        herd.handle().purge(if purge_the_route { Purge::path("/1") } else { rows.purge_of(&1) }).await.unwrap();
        assert_eq!(send(&app, get("/late")).await.text(), "v2", "{control}, {purge_the_route}");
        assert_eq!(texts(&replies(early).await), ["v1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn pages_that_show_an_error_which_came_of_a_stale_value_do_not_undo_its_soft_purge() {
    let (herd, database) = (Herd::new(), Origin::counting());
    let (rows, offers) = (rows(&herd), herd.values::<u32, String>("offer").ttl(HOUR));
    read(&rows, &database, 1).await;
    herd.handle().purge(rows.purge_of(&1).soft()).await.unwrap();
    let app = boxed(daily(&herd).layer(boxed(service_fn(move |_: Request<Body>| {
        let (offers, row) = (offers.clone(), read(&rows, &database, 1));
        let offer = async move || {
            let row = row.await;
            // The second page waits for the first's run.
            sleep(SECOND).await;
            if row == "v1" { Err(std::io::Error::other("no offer")) } else { Ok(row) }
        };
        async move {
            let text = offers.get_or_fill(1, offer).await.map_or_else(|error| error.to_string(), |row| row.to_string());
            Ok::<_, Infallible>(text.into_response())
        }
    }))));
    assert_eq!(texts(&replies(start(&app, ["/led", "/waited"].map(get)).await).await), ["no offer"; 2]);
    sleep(10 * MINUTE).await;
    assert_eq!(in_turn(&app, ["/led", "/waited"].map(get)).await, ["v2"; 2]);
}
