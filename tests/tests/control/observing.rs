//! `Cache-Status`, the typed outcome, tracing events, and the counters on the handle.

use std::assert_matches;
use std::sync::Arc;

use herd_tests::logs::Logs;
use herd_tests::redis::RedisServer;
use herd_tests::shelf::Shelf;
use herd_tests::{Call, HOUR, MINUTE, Reply, Rig, SECOND, get, hourly, settle};
use http::StatusCode;
use tokio::time::advance;
use tower_herd::Served::{Bypass, Collapsed, Hit, Miss, Stale, StaleOnError};
use tower_herd::{CacheLayer, FillConcurrencyLayer, Handle, MemoryBackend, Purge, PurgeError, Reason, TieredBackend};
use tower_herd_redis::RedisBackend;

use crate::support::{as_tenant, hourly_per_tenant};

pub fn with_one_permit() -> CacheLayer {
    hourly().stale_if_error(HOUR).fill_limit(FillConcurrencyLayer::new(1))
}

/// Takes a cache from `with_one_permit` through every outcome.
pub async fn every_outcome(rig: &Rig) -> Vec<Reply> {
    rig.origin.hold();
    let (leader, waiter) = (rig.begin(get("/x")).await, rig.begin(get("/x")).await);
    let shed = rig.get("/queued").await;
    rig.origin.release();
    let mut replies = vec![leader.await.unwrap(), waiter.await.unwrap(), shed];
    advance(7 * SECOND).await;
    replies.push(rig.get("/x").await);
    replies.push(rig.request("GET", "/x", &[("cookie", "a=1")]).await);
    replies.push(rig.request("PUT", "/other", &[]).await);

    rig.origin.answer_with(|_: &Call| StatusCode::BAD_GATEWAY);
    advance(HOUR).await;
    replies.push(rig.get("/x").await);
    settle().await;
    advance(10 * MINUTE).await;
    replies.push(rig.get("/x").await);
    rig.origin.answer_with(|_: &Call| [("set-cookie", "a=1")]);
    replies.push(rig.get("/login").await);
    replies
}

#[tokio::test(start_paused = true)]
async fn every_response_says_where_it_came_from() {
    let replies = every_outcome(&Rig::new(with_one_permit())).await;
    let seen: Vec<_> = replies
        .iter()
        .map(|reply| (reply.header("cache-status").unwrap(), reply.served(), reply.reason(), reply.header("age")))
        .collect();
    let expected = [
        ("herd; fwd=uri-miss; stored", Miss, None, None),
        ("herd; fwd=uri-miss; collapsed", Collapsed, None, None),
        ("herd; fwd=uri-miss; detail=shed", Miss, Some(Reason::Shed), None),
        ("herd; hit", Hit, None, None),
        ("herd; fwd=bypass; detail=credentials", Bypass, Some(Reason::Credentials), None),
        ("herd; fwd=method; detail=method", Bypass, Some(Reason::Method), None),
        ("herd; hit; detail=stale", Stale, None, None),
        ("herd; fwd=stale; detail=stale-on-error", StaleOnError, None, None),
        ("herd; fwd=uri-miss; detail=set-cookie", Miss, Some(Reason::SetCookie), None),
    ];
    assert_eq!(seen, expected);
}

#[tokio::test(start_paused = true)]
async fn the_counters_agree_with_what_clients_saw() {
    let rig = Rig::new(with_one_permit());
    let replies = every_outcome(&rig).await;
    let stats = rig.handle.stats();
    assert_eq!(stats.requests(), replies.len() as u64);
    assert_eq!((stats.hits, stats.stale_hits, stats.stale_on_error), (1, 1, 1));
    assert_eq!((stats.misses, stats.collapsed, stats.bypasses), (3, 1, 2));
    assert_eq!((stats.fills, stats.sheds, stats.refreshes, stats.failed_refreshes, stats.purges), (4, 1, 1, 1, 1));
    assert_eq!([Reason::SetCookie, Reason::Shed, Reason::Private].map(|reason| stats.not_cached(reason)), [1, 1, 0]);
    assert_eq!(stats.entries, 1);
}

#[tokio::test(start_paused = true)]
async fn levels_rise_with_the_work_and_return_to_zero_when_clients_leave() {
    let rig = Rig::new(with_one_permit());
    let levels = || {
        let stats = rig.handle.stats();
        (stats.flights, stats.waiters, stats.queued, stats.permits_in_use)
    };
    rig.origin.hold();
    let mut clients = Vec::new();
    for uri in ["/a", "/a", "/a", "/b", "/b"] {
        clients.push(rig.begin(get(uri)).await);
    }
    assert_eq!(levels(), (2, 3, 1, 1));
    clients.iter().for_each(tokio::task::JoinHandle::abort);
    settle().await;
    assert_eq!(levels(), (1, 0, 0, 1));
    rig.origin.release();
    settle().await;
    assert_eq!(levels(), (0, 0, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_group_counts_a_layer_and_a_shared_backend_once() {
    let memory = MemoryBackend::default();
    let [a, b] = ["a", "b"].map(|salt| Rig::new(hourly().salt(salt).backend(memory.clone())));
    a.get("/x").await;
    b.get("/x").await;
    let stats = Handle::group([a.handle.clone(), b.handle, a.handle]).stats();
    assert_eq!((stats.misses, stats.entries, stats.bytes), (2, 2, memory.usage().bytes));
}

#[tokio::test(start_paused = true)]
async fn an_upstream_caches_status_stays_before_ours() {
    let rig = Rig::new(hourly());
    rig.origin.answer_with(|_: &Call| [("cache-status", "origin; hit")]);
    for (ours, then) in [("herd; fwd=uri-miss; stored", "/y"), ("herd; hit", "/x"), ("herd; hit; detail=stale", "/y")] {
        let reply = rig.get("/x").await;
        assert_eq!(reply.headers.get_all("cache-status").iter().collect::<Vec<_>>(), ["origin; hit", ours]);
        rig.purge(Purge::path(then).soft()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn events_name_the_path_and_digest_identities_and_query_values() {
    let (rig, logs) = (Rig::new(hourly_per_tenant().name("records")), Logs::capture());
    for _ in 0..2 {
        rig.send(as_tenant("mercy-clinic", get("/patients?name=lovelace&hopper"))).await;
    }
    let [miss, hit] = &logs.lines_with("tower_herd::request")[..] else { panic!("an event for each request") };
    assert!(miss.contains(r#"layer="records" outcome="miss" stored=true"#), "{miss}");
    assert!(hit.contains(r#"outcome="hit""#) && hit.contains("path=/patients query=name=#"), "{hit}");
    for secret in ["mercy", "lovelace", "hopper"] {
        assert!(logs.lines_with(secret).is_empty(), "{secret}");
    }
}

#[tokio::test]
async fn a_purge_that_does_not_reach_the_backend_is_counted_and_logged() {
    let (mut server, logs) = (RedisServer::start().await, Logs::capture());
    server.kill();
    let rig = Rig::new(hourly().backend(RedisBackend::new(server.url(), "shop").unwrap()));
    assert_eq!(rig.request("PUT", "/x", &[]).await.status, 200);
    assert_matches!(rig.handle.purge(Purge::all()).await, Err(PurgeError::Backend(_)));
    assert_eq!(rig.handle.stats().backend_errors, 2);
    assert_eq!(logs.lines_with("the cache backend failed").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_group_counts_each_memory_once_and_every_layers_errors() {
    struct Own;
    let (back, one, other) = (Arc::new(Shelf::<Own>::default()), MemoryBackend::default(), MemoryBackend::default());
    let tiered = |front: &MemoryBackend| Rig::new(hourly().backend(TieredBackend::new(front.clone(), back.clone())));
    let rigs = [tiered(&one), tiered(&other), Rig::new(hourly().backend(one.clone()))];
    back.hold_gets(true);
    for (page, rig) in [0, 1, 1, 2].into_iter().map(|index| &rigs[index]).enumerate() {
        rig.get(&format!("/{page}")).await;
    }
    let errors = rigs.each_ref().map(|rig| rig.handle.stats().backend_errors);
    assert!(errors[0] > 0 && errors[1] > 0, "{errors:?}");

    let group = |members: &[usize]| Handle::group(members.iter().map(|index| rigs[*index].handle.clone())).stats();
    assert_eq!((group(&[0, 1]).entries, group(&[0, 2]).entries), (4, 2));
    assert_eq!(group(&[0, 1]).backend_errors, errors[0] + errors[1]);
}

#[tokio::test(start_paused = true)]
async fn debug_output_is_short_and_neither_it_nor_the_log_shows_a_secret() {
    let (logs, cache) = (Logs::capture(), hourly_per_tenant().name("products").salt("hunter2"));
    let rig = Rig::new(cache.clone());
    rig.origin.answer_with(|_: &Call| "hunter2");
    let request = || as_tenant("hunter2", get("http://me:hunter2@shop.test/a?token=hunter2"));
    assert_eq!(rig.handle.warm(rig.service.clone(), [request()]).await.filled, 1);
    let hit = tower::ServiceExt::oneshot(rig.service.clone(), request()).await.unwrap();

    let as_bytes = format!("{:?}", b"hunter2").replace(['[', ']'], "");
    for text in [format!("{cache:?}"), format!("{:?}", rig.service), format!("{:?}", rig.handle), format!("{hit:?}")] {
        assert!(text.len() < 2500 && !text.contains("hunter2") && !text.contains(&as_bytes), "{text}");
    }
    assert!(format!("{:?}", rig.handle).contains("products"));
    assert_eq!((logs.lines_with("host=shop.test").len(), logs.lines_with("hunter2")), (2, Vec::new()));
}
