//! One fill per key, and whom its response reaches.

use std::assert_matches;

use herd_tests::logs::Logs;
use herd_tests::{
    Call, MINUTE, Origin, SECOND, assert_reply, copies, get, get_with, hourly, in_turn, limited_to, numbered, replies,
    send, settle, spawn, start, statuses, texts, together,
};
use tokio::time::{sleep, timeout};
use tower::Layer;
use tower_herd::Served;
use tracing::Instrument;

use crate::support::*;

fn by_encoding() -> Origin {
    Origin::new(|call: &Call| ([("vary", "accept-encoding")], call.header("accept-encoding").unwrap().to_owned()))
}

#[tokio::test(start_paused = true)]
async fn waiters_are_served_when_the_first_client_disconnects() {
    let origin = Origin::counting();
    let app = hourly().layer(origin.clone());
    origin.hold();
    let first = spawn(&app, get("/slow"));
    let waiters = start(&app, copies(20, "/slow")).await;
    first.abort();
    settle().await;
    origin.release();
    assert_eq!(texts(&replies(waiters).await), ["v1"; 20]);
}

#[tokio::test(start_paused = true)]
async fn a_fill_whose_only_client_timed_out_is_still_stored() {
    let origin = Origin::counting();
    let app = hourly().layer(origin.clone());
    origin.hold();
    assert!(timeout(SECOND, send(&app, get("/slow"))).await.is_err());
    origin.release();
    assert_eq!(send(&app, get("/slow")).await.text(), "v1");
    assert_reply(&send(&app, get("/slow")).await, Served::Hit, "v1");
}

#[tokio::test(start_paused = true)]
async fn waiters_for_another_variant_share_a_second_fill() {
    let origin = by_encoding();
    let app = hourly().layer(origin.clone());
    let encodings = [&["gzip"][..], &["br"; 10]].concat();
    let requests = encodings.iter().map(|encoding| get_with("/page", "accept-encoding", encoding));
    assert_eq!(texts(&together(&app, &origin, requests).await), encodings);
    assert_reply(&send(&app, get_with("/page", "accept-encoding", "br")).await, Served::Hit, "br");
    assert_eq!(origin.count(), 2);
}

#[tokio::test(start_paused = true)]
async fn waiters_on_an_unshareable_response_are_released_at_once_through_the_fill_limit() {
    let origin = Origin::new(numbered(200, &[("cache-control", "no-store")]));
    let app = limited_to(5).layer(origin.clone());
    origin.hold();
    let clients = start(&app, copies(20, "/")).await;
    origin.release_through(1);
    settle().await;
    assert_eq!(origin.running(), 5);
    origin.release();
    assert_eq!(statuses(&replies(clients).await), [200; 20]);
    assert_eq!((origin.count(), origin.peak()), (20, 5));
}

/// How many handlers run when five clients ask at once.
async fn runs_at_once(app: &tower_herd::Cache<Origin>, origin: &Origin) -> usize {
    origin.hold();
    let clients = start(app, copies(5, "/")).await;
    let running = origin.running();
    origin.release();
    replies(clients).await;
    running
}

#[tokio::test(start_paused = true)]
async fn after_an_unshareable_success_nobody_waits_in_vain_for_a_while() {
    let origin = Origin::new(numbered(200, &[("set-cookie", "a=b")]));
    let app = hourly().layer(origin.clone());
    assert_eq!(runs_at_once(&app, &origin).await, 1);
    assert_eq!(runs_at_once(&app, &origin).await, 5);
    sleep(MINUTE).await;
    assert_eq!(runs_at_once(&app, &origin).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_hit_for_miss_key_is_stored_and_coalesced_again_once_its_response_can_be_shared() {
    let origin = Origin::new(numbered(200, &[("set-cookie", "a=b")]));
    let app = hourly().ttl(SECOND).layer(origin.clone());
    send(&app, get("/")).await;
    origin.answer_with(numbered(200, &[]));
    assert_eq!(in_turn(&app, copies(2, "/")).await, ["v2", "v2"]);
    sleep(seconds(2)).await;
    assert_eq!(runs_at_once(&app, &origin).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_leaves_no_hit_for_miss() {
    for status in [400, 401, 403, 429] {
        let origin = Origin::new(numbered(status, &[]));
        let app = hourly().layer(origin.clone());
        send(&app, get("/")).await;
        assert_eq!(runs_at_once(&app, &origin).await, 1, "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_clients_401_or_429_reaches_nobody_else_and_the_waiters_elect_a_new_leader() {
    for status in [401, 429] {
        let origin = Origin::new(numbered(status, &[("cache-control", "max-age=60")]));
        let app = hourly().layer(origin.clone());
        origin.hold();
        let clients = start(&app, copies(20, "/")).await;
        origin.answer_with(numbered(200, &[]));
        origin.release_through(1);
        settle().await;
        origin.release();
        let replies = replies(clients).await;
        assert_eq!((replies[0].status.as_u16(), texts(&replies[1..])), (status, vec!["v2"; 19]));
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_second_refusal_the_waiters_stop_taking_turns() {
    let origin = Origin::new(numbered(429, &[]));
    let app = hourly().layer(origin.clone());
    origin.hold();
    let _clients = start(&app, copies(20, "/")).await;
    for (answered, running) in [(1, 1), (2, 18)] {
        origin.release_through(answered);
        settle().await;
        assert_eq!(origin.running(), running);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fill_runs_in_the_span_of_its_leader() {
    let logs = Logs::capture();
    let app = hourly().layer(Origin::new(|_: &Call| tracing::info!("querying")));
    send(&app, get("/")).instrument(tracing::info_span!("the_leader")).await;
    assert_matches!(&logs.lines_with("querying")[..], [only] if only.contains("the_leader"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_second_fill_slips_in_between_a_flight_and_its_entry() {
    let origin = echoing();
    let app = hourly().layer(origin.clone());
    let clients: Vec<_> = (0..8)
        .map(|_| {
            let app = app.clone();
            tokio::spawn(async move {
                for number in 0..500 {
                    let uri = format!("/{number}");
                    assert_eq!(send(&app, get(&uri)).await.text(), uri);
                }
            })
        })
        .collect();
    for client in clients {
        client.await.unwrap();
    }
    assert_eq!(origin.count(), 500);
}

fn speaking(language: &str) -> http::Request<axum::body::Body> {
    get_with("/", "accept-language", language)
}

#[tokio::test(start_paused = true)]
async fn a_variant_that_is_being_filled_is_not_filled_again_while_its_key_has_no_vary_record() {
    let origin = Origin::new(numbered(200, &[("vary", "accept-language")]));
    let cache = hourly();
    let app = cache.layer(origin.clone());
    origin.hold();
    let mut clients = start(&app, [speaking("fr"), speaking("en")]).await;
    cache.handle().purge(tower_herd::Purge::all()).await.unwrap();
    origin.release_through(1);
    settle().await;
    clients.extend(start(&app, [speaking("en")]).await);
    origin.release();
    assert_eq!(texts(&replies(clients).await), ["v1", "v2", "v2"]);
}

#[tokio::test(start_paused = true)]
async fn a_first_fill_that_is_still_streaming_is_not_repeated_once_its_key_has_a_vary_record() {
    let origin = Origin::new(|call: &Call| {
        ([("vary", "accept-language")], if call.number == 1 { stalled_body() } else { "whole".into() })
    });
    let app = hourly().layer(origin.clone());
    let _first = start(&app, [speaking("fr")]).await;
    assert_eq!(send(&app, speaking("en")).await.text(), "whole");
    let _second = start(&app, [speaking("fr")]).await;
    assert_eq!(origin.count(), 2);
}
