//! What one instance does while Redis is away, and when it is back.

use std::assert_matches;
use std::time::Duration;

use axum::http::StatusCode;
use futures_util::FutureExt;
use herd_tests::fleet::{
    HEAD, Instance, Tiers, entries, evict, fleet_cache, hear_every_purge, patient, wait_for_entries, wait_until_sharing,
};
use herd_tests::redis::{RedisCluster, RedisServer};
use herd_tests::{MINUTE, Origin, in_time, wait_for};
use tower_herd::backend::{Fleet, PurgeMode, Scope};
use tower_herd::{Purge, PurgeError, Served};

use crate::relay::Relay;

/// Keeps an instance out of Redis, which runs on with its data.
async fn lock_out(server: &RedisServer, instance: &Instance) {
    server.run(&["ACL", "SETUSER", "default", "off"]).await;
    server.run(&["CLIENT", "KILL", "USER", "default"]).await;
    wait_for("the instance to notice", async || instance.redis.unleased().is_none()).await;
}

async fn let_in(server: &RedisServer, instance: &Instance) {
    server.run(&["ACL", "SETUSER", "default", "on"]).await;
    instance.wait_until_delivered().await;
}

#[tokio::test]
async fn a_service_starts_with_redis_down_and_finds_it_later() {
    let (mut server, origin) = (RedisServer::start().await, Origin::versioned());
    server.kill();
    let early = Instance::of(patient(&server.url()).build().unwrap(), Tiers::MemoryAndRedis, &origin, fleet_cache());
    early.fill("/x").await;
    assert_eq!(origin.count(), 1);
    assert!(!early.redis.health().connected && early.redis.health().trouble.is_some());

    server.restart().await;
    origin.change("/x");
    let late = Instance::tiered(&server.url(), &origin).await;
    late.purge(Purge::path("/x")).await;
    early.wait_until_delivered().await;
    assert_eq!(early.redis.health().trouble, None);
    early.wait_for_version("/x", 2).await;
    wait_until_sharing(&early, &late).await;
}

#[tokio::test]
async fn only_the_first_request_waits_for_a_frozen_redis() {
    let (server, origin) = (RedisServer::start().await, Origin::versioned());
    let instance =
        Instance::with(patient(&server.url()).timeout(Duration::from_millis(200)), Tiers::RedisOnly, &origin).await;
    instance.fill("/x").await;
    server.freeze();
    assert_eq!(instance.version("/x").await, 1);
    wait_for("the breaker to open", async || instance.redis.unleased().is_none()).await;
    assert!(instance.redis.permit("db", 1).now_or_never().unwrap().is_err());
    assert!(instance.redis.purge(&[(Scope::from_bits(1), PurgeMode::Hard)]).now_or_never().unwrap().is_err());

    // A paused clock moves only when every task waits for a timer.
    tokio::time::pause();
    let began = tokio::time::Instant::now();
    assert_eq!(instance.version("/x").await, 1);
    assert_eq!(began.elapsed(), Duration::ZERO);
    tokio::time::resume();

    server.thaw();
    instance.fill("/x").await;
}

#[tokio::test]
async fn memory_goes_on_serving_through_a_long_outage_while_refreshes_replace_it() {
    let (mut server, origin) = (RedisServer::start().await, Origin::versioned());
    let instance = Instance::tiered(&server.url(), &origin).await;
    instance.fill("/x").await;
    server.kill();
    wait_for("the instance to notice", async || instance.redis.unleased().is_none()).await;
    // Another instance may have purged it, and this one cannot know.
    origin.change("/x");
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(11)).await;
    tokio::time::resume();
    assert_eq!(instance.version("/x").await, 1);
    instance.wait_for_version("/x", 2).await;
    assert_eq!(origin.count(), 2);
}

#[tokio::test]
async fn a_purge_made_in_an_outage_holds_here_fails_and_is_delivered_later() {
    let (server, origin) = (RedisServer::start().await, Origin::versioned());
    let purger = Instance::tiered(&server.url(), &origin).await;
    purger.fill("/purged").await;
    purger.fill("/written").await;
    wait_for_entries(&server, 2).await;
    lock_out(&server, &purger).await;

    origin.change("/purged");
    origin.change("/written");
    assert_matches!(purger.handle.purge(Purge::path("/purged")).await, Err(PurgeError::Backend(_)));
    assert_eq!(purger.request("PUT", "/written", &[]).await.status, StatusCode::OK);
    assert_eq!((purger.version("/purged").await, purger.redis.health().undelivered_purges), (2, 2));

    let_in(&server, &purger).await;
    let other = Instance::redis_only(&server.url(), &origin).await;
    assert_eq!((other.version("/purged").await, other.version("/written").await), (2, 2));
}

#[tokio::test]
async fn an_outbox_holds_a_long_pause_of_a_busy_instance_and_only_then_purges_everything() {
    let (server, origin) = (RedisServer::start().await, Origin::versioned());
    let purger = Instance::redis_only(&server.url(), &origin).await;
    for (count, overflows) in [(50_000, false), (360_000, true)] {
        let (purged, kept) = (format!("/purged/{count}"), format!("/kept/{count}"));
        purger.fill(&purged).await;
        purger.fill(&kept).await;
        lock_out(&server, &purger).await;
        origin.change(&purged);
        purger.handle.purge(Purge::path(&purged)).await.unwrap_err();
        let scopes: Vec<_> = (1..count).map(|bits| (Scope::from_bits(bits), PurgeMode::Hard)).collect();
        purger.redis.purge(&scopes).await.unwrap_err();
        assert_eq!(purger.redis.health().undelivered_purges < count as usize, overflows);
        let_in(&server, &purger).await;
        let newcomer = Instance::redis_only(&server.url(), &origin).await;
        assert_eq!((newcomer.version(&purged).await, newcomer.get(&kept).await.is_hit()), (2, !overflows));
    }
}

async fn outlive_the_trust_in_copies() {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(11)).await;
    tokio::time::resume();
}

#[tokio::test]
async fn after_an_empty_restart_copies_are_refreshed_behind_their_readers_and_recent_purges_hold() {
    let (mut server, origin) = (RedisServer::start().await, Origin::versioned());
    let relay = Relay::to(server.client_port()).await;
    let fleet = [Instance::tiered(&relay.url, &origin).await, Instance::tiered(&server.url(), &origin).await];
    let [reader, purger] = &fleet;
    // It is sent again too, and must not cost the copies that were made after it.
    purger.purge(Purge::all()).await;
    hear_every_purge(&fleet, &origin).await;
    for path in ["/copy", "/missed", "/in-the-outage"] {
        reader.fill(path).await;
        origin.change(path);
    }
    let mut nowhere = RedisServer::start().await;
    nowhere.kill();
    relay.point_at(nowhere.port());
    relay.hang_up();
    wait_for("the reader to be cut off", async || reader.redis.health().trouble.is_some()).await;
    purger.purge(Purge::path("/missed")).await;
    server.kill();
    purger.handle.purge(Purge::path("/in-the-outage")).await.unwrap_err();

    server.restart().await;
    relay.point_at(server.client_port());
    hear_every_purge(&fleet, &origin).await;
    assert_eq!((reader.version("/missed").await, reader.version("/in-the-outage").await), (2, 2));
    origin.hold();
    assert_eq!(in_time(reader.version("/copy")).await, 1);
    origin.release();
    outlive_the_trust_in_copies().await;
    assert_eq!(reader.get("/copy").await.served(), Served::Stale);
    reader.wait_for_version("/copy", 2).await;
}

#[tokio::test]
async fn after_a_restart_with_its_data_copies_are_confirmed_without_a_fill() {
    let (mut server, origin) = (RedisServer::start().await, Origin::versioned());
    let instance = Instance::tiered(&server.url(), &origin).await;
    instance.fill("/x").await;
    wait_for_entries(&server, 1).await;
    server.run(&["SAVE"]).await;
    server.restart().await;
    wait_for("the instance to be back", async || server.info("blocked_clients").await == "1").await;
    outlive_the_trust_in_copies().await;
    instance.fill("/x").await;
    assert_eq!(origin.count(), 1);
}

#[tokio::test]
async fn a_flush_of_a_running_server_drops_the_copies_in_memory_even_of_an_instance_that_was_away() {
    let (server, origin) = (RedisServer::start().await, Origin::versioned());
    let instance = Instance::tiered(&server.url(), &origin).await;
    for (version, is_away) in [(2, false), (3, true)] {
        instance.fill("/x").await;
        origin.change("/x");
        if is_away {
            lock_out(&server, &instance).await;
        }
        server.run(&["FLUSHALL"]).await;
        let_in(&server, &instance).await;
        wait_for("the copy to go", async || {
            let reply = instance.get("/x").await;
            assert_ne!(reply.served(), Served::Stale);
            reply.version() == version
        })
        .await;
    }
}

#[tokio::test]
async fn a_short_outage_costs_no_entry() {
    let (server, origin) = (RedisServer::start().await, Origin::versioned());
    let instance = Instance::tiered(&server.url(), &origin).await;
    instance.fill("/x").await;
    wait_for_entries(&server, 1).await;
    evict(&server, "*:v1:*").await;
    lock_out(&server, &instance).await;
    let_in(&server, &instance).await;
    assert!(instance.get("/x").await.is_hit());
}

#[tokio::test]
async fn a_dead_shard_costs_every_key_of_a_default_cluster() {
    let (mut cluster, origin) = (RedisCluster::start().await, Origin::versioned());
    let instance = Instance::redis_only(&cluster.url(), &origin).await;
    for page in 0..30 {
        instance.fill(&format!("/{page}")).await;
    }
    let (_, home) = cluster.first_home(HEAD).await;
    cluster.nodes[(home + 1) % 3].kill();
    let state = async || cluster.nodes[home].query::<String>(&["CLUSTER", "INFO"]).await;
    wait_for("the cluster to stop", async || state().await.contains("cluster_state:fail")).await;
    for page in 0..30 {
        assert_eq!(instance.version(&format!("/{page}")).await, 1);
    }
    assert_eq!(origin.count(), 60);
}

#[tokio::test]
async fn a_dead_shard_costs_only_its_own_keys_where_full_coverage_is_not_required() {
    let (mut cluster, origin) = (RedisCluster::start().await, Origin::versioned());
    for node in &cluster.nodes {
        node.run(&["CONFIG", "SET", "cluster-require-full-coverage", "no"]).await;
    }
    let instance = Instance::redis_only(&cluster.url(), &origin).await;
    for page in 0..30 {
        instance.fill(&format!("/{page}")).await;
    }
    let doomed = (cluster.first_home(HEAD).await.1 + 1) % 3;
    let lost = entries(&cluster.nodes[doomed]).await.len();
    cluster.nodes[doomed].kill();
    for page in 0..30 {
        assert_eq!(instance.version(&format!("/{page}")).await, 1);
    }
    assert!(lost > 0);
    assert_eq!(origin.count(), 30 + lost);
}

#[test]
fn a_backend_that_outlives_its_runtime_gives_misses_and_does_not_hang() {
    let [first, second] = [(); 2].map(|()| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());
    let (server, origin) = (second.block_on(RedisServer::start()), Origin::versioned());
    let instance = first.block_on(async {
        let instance = Instance::redis_only(&server.url(), &origin).await;
        server.freeze();
        let mut readers = [(); 2].map(|()| Box::pin(instance.get("/x")));
        assert!(readers.iter_mut().all(|reader| reader.now_or_never().is_none()));
        drop(readers);
        instance
    });
    drop(first);
    let reply = second.block_on(async { tokio::time::timeout(MINUTE, instance.get("/x")).await });
    assert_eq!(reply.expect("an answer").version(), 1);
}
