//! A dry run changes no response, and tells what the cache would have done.

use std::time::Duration;

use axum::body::Body;
use futures_util::stream;
use herd_tests::logs::Logs;
use herd_tests::{HOUR, Origin, Rig, get, get_with, hourly, limited_to, page, replies, send, start, texts};
use tower::{Layer, ServiceBuilder};
use tower_herd::{
    CacheKeyLayer, CacheLayer, CoalesceLayer, FillConcurrencyLayer, Handle, MemoryBackend, Purge, Reason,
    StaleWhileRevalidateLayer,
};

use crate::shop::{MISTAKES, route, send_traffic, shop, wait_for_verdicts};

fn for_a_minute() -> CacheLayer {
    CacheLayer::public().ttl(Duration::from_mins(1))
}

#[tokio::test(start_paused = true)]
async fn it_finds_five_planted_mistakes_and_nothing_else() {
    let (logs, cache) = (Logs::capture(), for_a_minute().dry_run());
    send_traffic(&shop(&cache), 4000).await;
    let (handle, report) = (cache.handle(), cache.handle().report());
    println!("{report}");

    let mut wrong: Vec<_> =
        report.routes.iter().filter(|route| route.mismatches.is_some()).map(|route| &route.route).collect();
    wrong.sort();
    assert_eq!(wrong, MISTAKES);
    assert!(["/products/{id}", "/about"].iter().all(|name| route(&handle, name).checks > 100));
    let found = |name: &str| route(&handle, name).mismatches.unwrap();
    assert_eq!(found("/reports").suspects, ["the header `x-staff-level`"]);
    assert_eq!(found("/reports").differences, ["the status"]);
    assert_eq!(found("/prices").suspects, ["the header `x-currency`"]);
    assert_eq!(found("/prices").differences, ["the body"]);
    assert!(found("/prices").advice.contains(r#".key_header("x-currency")"#));
    for (name, input) in [("/internal", "ConnectInfo<"), ("/greeting", "::Seat")] {
        let found = found(name);
        assert!(found.suspects.is_empty() && found.extensions.len() == 1 && found.advice.contains(input), "{found:?}");
    }
    let stock = found("/stock");
    assert!(stock.suspects.is_empty() && stock.extensions.is_empty() && stock.advice.contains("without a purge"));

    assert_eq!(handle.stats().mismatches, MISTAKES.iter().map(|name| found(name).count).sum::<u64>());
    let logged = logs.lines_with("a copy and a new run differed");
    assert_eq!(logged.len(), MISTAKES.len());
    let text = format!("{report}{logged:?}");
    assert!(
        ["secret seat", "EUR", "admin", "192.0.2.1", "Firefox"].iter().all(|value| !text.contains(value)),
        "{text}"
    );
}

#[tokio::test(start_paused = true)]
async fn it_predicts_the_hit_ratio_within_two_points() {
    let ratio = |handle: Handle| {
        let routes = handle.report().routes;
        let (hits, requests) = routes.iter().fold((0, 0), |sum, route| (sum.0 + route.hits, sum.1 + route.requests));
        assert_eq!(
            (requests, hits),
            (4000, handle.stats().dry_run_hits + handle.stats().hits + handle.stats().stale_hits)
        );
        hits as f64 / requests as f64
    };
    let (trial, live) = (for_a_minute().dry_run(), for_a_minute());
    send_traffic(&shop(&trial), 4000).await;
    send_traffic(&shop(&live), 4000).await;
    let (predicted, real) = (ratio(trial.handle()), ratio(live.handle()));
    println!("predicted {predicted:.3}, real {real:.3}");
    assert!((0.3..0.9).contains(&real) && (predicted - real).abs() < 0.02, "{predicted} and {real}");
}

#[tokio::test(start_paused = true)]
async fn every_request_and_response_passes_as_it_is() {
    let origin = Origin::new(|call| {
        let chunks = [call.header("cookie").unwrap_or("none").to_owned(), "!".to_owned()];
        page(200, &[("x-request-id", "7")], Body::from_stream(stream::iter(chunks.map(Ok::<_, std::io::Error>))))
    });
    let rig = Rig::with(hourly().generate_etag().downstream_ttl(HOUR).dry_run(), origin.clone());
    for cookie in ["_ga=1", "_ga=2"] {
        let (mut reply, bare) =
            (rig.send(get_with("/", "cookie", cookie)).await, send(&origin, get_with("/", "cookie", cookie)).await);
        assert_eq!(reply.headers.remove("cache-status").unwrap(), "herd; fwd=bypass; detail=dry-run");
        assert_eq!((&reply.headers, reply.text()), (&bare.headers, bare.text()));
    }
    wait_for_verdicts().await;
    assert_eq!(route(&rig.handle, "/").mismatches.unwrap().suspects, ["the cookie `_ga`"]);
    assert_eq!(rig.handle.stats().entries, 0);
}

#[tokio::test(start_paused = true)]
async fn nobody_waits_for_another_or_for_a_permit_and_a_crowd_counts_as_collapsed() {
    let store = StaleWhileRevalidateLayer::new(MemoryBackend::default()).ttl(HOUR).dry_run();
    let (bundle, origins) = (limited_to(1).dry_run(), [Origin::counting(), Origin::counting()]);
    let by_hand = ServiceBuilder::new()
        .layer(CacheKeyLayer::public())
        .layer(store.clone())
        .layer(CoalesceLayer::new())
        .layer(FillConcurrencyLayer::new(1))
        .service(origins[1].clone());
    let apps = [herd_tests::boxed(bundle.layer(origins[0].clone())), herd_tests::boxed(by_hand)];
    for ((app, origin), handle) in apps.iter().zip(origins).zip([bundle.handle(), store.handle()]) {
        origin.hold();
        let signed_in = get_with("/", "authorization", "Bearer a");
        let clients = start(app, [get("/"), get("/"), get("/"), signed_in].into_iter()).await;
        assert_eq!(origin.running(), 4);
        origin.release();
        assert_eq!(texts(&replies(clients).await), ["v1", "v2", "v3", "v4"]);
        assert_eq!((handle.stats().dry_run_hits, handle.stats().not_cached(Reason::DryRun)), (2, 3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_purges_a_moment_after_its_commit_is_no_mismatch() {
    let rig = Rig::with(hourly().dry_run(), Origin::versioned());
    rig.get("/a").await;
    rig.origin.change("/a");
    rig.get("/a").await;
    rig.purge(Purge::path("/a")).await;
    rig.get("/a").await;
    rig.get("/a").await;
    wait_for_verdicts().await;
    let stats = rig.handle.stats();
    assert_eq!((stats.dry_run_hits, stats.checks, stats.mismatches), (2, 1, 0));
}

#[tokio::test(start_paused = true)]
async fn parts_heads_and_failures_are_not_compared() {
    let origin = Origin::new(|call| match (call.header("if-none-match"), call.header("x-fail")) {
        (Some(_), _) => page(304, &[], ""),
        (_, Some(_)) => page(503, &[], "down"),
        _ => page(200, &[], "whole"),
    });
    let rig = Rig::with(hourly().dry_run(), origin);
    rig.get("/").await;
    assert_eq!(rig.request("GET", "/", &[("if-none-match", "\"a\"")]).await.status, 304);
    assert_eq!(rig.request("GET", "/", &[("x-fail", "1")]).await.status, 503);
    rig.request("HEAD", "/", &[]).await;
    wait_for_verdicts().await;
    assert_eq!((rig.handle.stats().dry_run_hits, rig.handle.stats().checks), (3, 0));
}
