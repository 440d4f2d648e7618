//! A primary that is replaced, with or without its latest writes, and a slot that moves.

use axum::http::StatusCode;
use herd_tests::fleet::{HEAD, Instance, entries, hear_every_purge, wait_for_entries, wait_until_sharing};
use herd_tests::logs::Logs;
use herd_tests::redis::{RedisCluster, RedisServer, Replicated, Topology};
use herd_tests::{Origin, wait_for};
use tower_herd::backend::Fleet;
use tower_herd::{Purge, Served};

use crate::relay::Relay;

#[tokio::test]
async fn an_instance_leaves_a_demoted_primary_that_keeps_its_connections_open() {
    let (old, new, origin) = (RedisServer::start().await, RedisServer::start().await, Origin::versioned());
    let relay = Relay::to(old.client_port()).await;
    let instance = Instance::redis_only(&relay.url, &origin).await;
    old.run(&["REPLICAOF", "127.0.0.1", &new.port().to_string()]).await;
    assert_eq!((instance.version("/x").await, instance.version("/x").await), (1, 1));
    instance.handle.purge(Purge::path("/x")).await.unwrap_err();

    relay.point_at(new.client_port());
    instance.wait_until_delivered().await;
    instance.fill("/x").await;
    assert_eq!(entries(&new).await.len(), 1);
    instance.purge(Purge::path("/x")).await;
}

#[tokio::test]
async fn a_purge_lost_with_the_primary_is_sent_again_though_its_author_is_gone() {
    let (mut server, origin) = (RedisServer::start().await, Origin::versioned());
    let (author, witness) =
        (Instance::tiered(&server.url(), &origin).await, Instance::tiered(&server.url(), &origin).await);
    for path in ["/x", "/heard"] {
        witness.fill(path).await;
        origin.change(path);
    }
    wait_for_entries(&server, 2).await;
    server.run(&["SAVE"]).await;
    author.purge(Purge::path("/x")).await;
    author.purge(Purge::path("/heard")).await;
    witness.wait_for_version("/heard", 2).await;
    drop(author);

    server.kill();
    wait_for("the witness to notice", async || witness.redis.health().trouble.is_some()).await;
    server.restart().await;
    witness.wait_until_delivered().await;
    assert_eq!(Instance::redis_only(&server.url(), &origin).await.version("/x").await, 2);
}

/// Copies a primary, and then promotes the copy while the primary lives on.
async fn fork(old: &RedisServer) -> RedisServer {
    let new = RedisServer::with_config(&format!("replicaof 127.0.0.1 {}", old.port())).await;
    new.wait_until_replicating().await;
    old.run(&["SET", "last", "write"]).await;
    wait_for("the replica to catch up", async || new.query(&["EXISTS", "last"]).await).await;
    new.run(&["REPLICAOF", "NO", "ONE"]).await;
    new
}

async fn move_to(new: &RedisServer, relay: &Relay) {
    let followers = async || new.info("blocked_clients").await.parse::<usize>().unwrap();
    let before = followers().await;
    relay.point_at(new.client_port());
    relay.hang_up();
    wait_for("the instance to move", async || followers().await > before).await;
}

async fn a_purge_that_lands_late_on_the_old_primary_holds(rights: &str) {
    let (old, origin) = (RedisServer::start().await, Origin::versioned());
    let relays = [Relay::to(old.client_port()).await, Relay::to(old.client_port()).await];
    old.run(&["ACL", "SETUSER", "default", rights]).await;
    let fleet = [Instance::redis_only(&relays[0].url, &origin).await, Instance::tiered(&relays[1].url, &origin).await];
    let [late, early] = &fleet;
    late.fill("/kept").await;
    let new = fork(&old).await;
    new.run(&["ACL", "SETUSER", "default", rights]).await;

    move_to(&new, &relays[1]).await;
    let newcomer = Instance::redis_only(&new.url(), &origin).await;
    wait_until_sharing(early, &newcomer).await;
    early.fill("/p").await;
    newcomer.fill("/p").await;
    origin.change("/p");
    late.request("PUT", "/p", &[]).await;
    move_to(&new, &relays[0]).await;
    assert_eq!(late.version("/p").await, 2);
    early.wait_for_version("/p", 2).await;
    assert!(newcomer.version("/p").await == 2 && newcomer.get("/kept").await.is_hit());
    assert_eq!(origin.calls().iter().filter(|call| call.head.uri == "/kept").count(), 1);
}

#[tokio::test]
async fn a_purge_that_lands_on_the_old_primary_reaches_a_page_filled_on_the_new_one() {
    a_purge_that_lands_late_on_the_old_primary_holds("+@all").await;
}

#[tokio::test]
async fn a_failover_of_servers_that_do_not_say_who_they_are_loses_no_purge() {
    a_purge_that_lands_late_on_the_old_primary_holds("-info").await;
}

#[tokio::test]
async fn positions_that_are_given_out_twice_are_noticed() {
    let (old, origin) = (RedisServer::start().await, Origin::versioned());
    let relay = Relay::to(old.client_port()).await;
    let veteran = Instance::tiered(&relay.url, &origin).await;
    veteran.fill("/lost").await;
    veteran.fill("/unheard").await;
    wait_for_entries(&old, 2).await;
    let new = fork(&old).await;
    new.run(&["ACL", "SETUSER", "default", "-info"]).await;
    let newcomer = Instance::redis_only(&new.url(), &origin).await;
    for (instance, path) in [(&veteran, "/lost"), (&newcomer, "/unheard")] {
        origin.change(path);
        instance.purge(Purge::path(path)).await;
    }
    move_to(&new, &relay).await;
    newcomer.wait_for_version("/lost", 2).await;
    veteran.wait_for_version("/unheard", 2).await;
}

#[tokio::test]
async fn a_failover_costs_only_the_pages_whose_purges_it_lost_and_each_is_sent_again_once() {
    let (mut redis, origin) = (Replicated::start(Topology::Sentinel).await, Origin::versioned());
    let fleet = Instance::many(4, &redis.url(), &origin).await;
    for path in ["/kept", "/hard", "/soft"] {
        fleet[0].fill(path).await;
    }
    wait_for_entries(redis.primary(), 3).await;
    redis.cut_replication().await;
    for (path, purge) in [("/hard", Purge::path("/hard")), ("/soft", Purge::path("/soft").soft())] {
        origin.change(path);
        fleet[0].purge(purge).await;
    }
    redis.crash().await;
    wait_for("the fleet to move", async || redis.primary().info("blocked_clients").await == "4").await;
    hear_every_purge(&fleet, &origin).await;

    let newcomer = Instance::redis_only(&redis.url(), &origin).await;
    assert!(newcomer.get("/kept").await.is_hit() && fleet[0].get("/kept").await.is_hit());
    assert_eq!((newcomer.version("/hard").await, newcomer.get("/soft").await.served()), (2, Served::Stale));
    assert_eq!(redis.primary().query::<usize>(&["SCARD", "herd:shop:{shop}:resent"]).await, 2);
}

/// The reader begins before or after the restart, and in either case has not heard the purge.
#[tokio::test]
async fn a_snapshot_from_before_a_purge_that_nobody_knows_of_brings_back_no_fallback_for_an_error() {
    for reader_starts in ["before the purge", "before the restart", "after the restart"] {
        let (mut server, origin) = (RedisServer::start().await, Origin::versioned());
        let url = server.url();
        server.restart_with("user away on >away ~* +@all").await;
        let start_if = async |moment: &str| match moment == reader_starts {
            true => Some(Instance::redis_only(&url.replace("//", "//away:away@"), &origin).await),
            false => None,
        };
        Instance::redis_only(&url, &origin).await.fill("/x").await;
        server.run(&["SAVE"]).await;
        let locked_out = start_if("before the purge").await;
        if let Some(reader) = &locked_out {
            server.run(&["ACL", "SETUSER", "away", "off"]).await;
            server.run(&["CLIENT", "KILL", "USER", "away"]).await;
            let is_refused = |cause: String| cause.contains("WRONGPASS");
            wait_for("the refusal", async || reader.redis.health().trouble.is_some_and(is_refused)).await;
        }
        Instance::redis_only(&url, &origin).await.purge(Purge::path("/x")).await;
        let young = start_if("before the restart").await;
        origin.answer_with(|_| StatusCode::BAD_GATEWAY);
        server.restart().await;

        let reader = locked_out.or(young).or(start_if("after the restart").await).unwrap();
        wait_for("the reader to be back", async || server.info("blocked_clients").await == "1").await;
        assert_eq!(reader.get("/x").await.status, StatusCode::BAD_GATEWAY, "{reader_starts}");
    }
}

async fn wait_until_serving(node: &RedisServer) {
    let is_serving = async || node.query::<String>(&["CLUSTER", "INFO"]).await.contains("cluster_state:ok");
    wait_for("the cluster to serve", is_serving).await;
}

#[tokio::test]
async fn a_login_that_is_refused_only_when_asking_the_way_shows_that_a_purge_may_be_unheard() {
    let logs = Logs::capture();
    let (mut server, origin) = (RedisServer::with_room_for_a_bus().await, Origin::versioned());
    server.restart_with("cluster-enabled yes\nuser away on >away ~* +@all").await;
    let mut add_slots = redis::cmd("CLUSTER");
    add_slots.arg("ADDSLOTS").arg(Vec::from_iter(0..16_384));
    add_slots.exec_async(&mut server.connect().await.unwrap()).await.unwrap();
    wait_until_serving(&server).await;
    // The reader asks the way at one address and is sent to another, so that the second alone can be cut.
    let (seed, primary) = (Relay::to(server.port()).await, Relay::to(server.port()).await);
    for relay in [&seed, &primary] {
        relay.rewrite(&format!(":{}\r\n", server.port()), &format!(":{}\r\n", primary.port));
    }
    let reader = Instance::redis_only(&seed.url.replace("//", "//away:away@"), &origin).await;
    reader.fill("/x").await;
    server.run(&["SAVE"]).await;

    primary.cut();
    wait_for("the reader to notice", async || reader.redis.health().trouble.is_some()).await;
    server.run(&["ACL", "SETUSER", "away", "off"]).await;
    server.run(&["CLIENT", "KILL", "USER", "away"]).await;
    wait_for("the refusal", async || !logs.lines_with("WRONGPASS").is_empty()).await;
    origin.change("/x");
    Instance::redis_only(&server.url(), &origin).await.purge(Purge::path("/x")).await;

    server.restart().await;
    wait_until_serving(&server).await;
    primary.point_at(server.port());
    reader.wait_until_delivered().await;
    assert_eq!(reader.version("/x").await, 2);
}

#[tokio::test]
async fn a_first_replica_costs_no_entry() {
    let (server, origin) = (RedisServer::start().await, Origin::versioned());
    Instance::redis_only(&server.url(), &origin).await.fill("/x").await;
    let replid = server.info("master_replid").await;
    let replica = RedisServer::with_config(&format!("replicaof 127.0.0.1 {}", server.port())).await;
    replica.wait_until_replicating().await;
    assert_ne!(server.info("master_replid").await, replid);
    assert!(Instance::redis_only(&server.url(), &origin).await.get("/x").await.is_hit());
}

#[tokio::test]
async fn moving_the_records_slot_costs_no_entry_whether_or_not_an_instance_is_running() {
    let (cluster, origin) = (RedisCluster::start().await, Origin::versioned());
    let (slot, home) = cluster.first_home(HEAD).await;
    let [second, third] = [1, 2].map(|step| (home + step) % 3);
    let veteran = Instance::redis_only(&cluster.url(), &origin).await;
    veteran.fill("/x").await;
    cluster.move_slot(slot, home, second).await;
    wait_for("the instance to follow", async || cluster.nodes[second].info("blocked_clients").await == "1").await;
    assert!(veteran.get("/x").await.is_hit());
    drop(veteran);

    cluster.move_slot(slot, second, third).await;
    assert!(Instance::redis_only(&cluster.url(), &origin).await.get("/x").await.is_hit());
    assert_eq!(origin.count(), 1);
}

#[tokio::test]
async fn an_address_that_comes_back_as_a_node_of_a_cluster_is_used_as_one() {
    let (mut server, origin) = (RedisServer::with_room_for_a_bus().await, Origin::versioned());
    let (one, other) =
        (Instance::redis_only(&server.url(), &origin).await, Instance::redis_only(&server.url(), &origin).await);
    let cluster = RedisCluster::start().await;
    server.restart_with("cluster-enabled yes").await;
    server.run(&["CLUSTER", "MEET", "127.0.0.1", &cluster.nodes[0].port().to_string()]).await;
    wait_until_sharing(&one, &other).await;
}

#[tokio::test]
async fn a_primary_that_becomes_a_writable_replica_is_left_and_its_purges_are_sent_again() {
    let (old, origin) = (RedisServer::with_config("replica-read-only no").await, Origin::versioned());
    let relay = Relay::to(old.client_port()).await;
    let instance = Instance::redis_only(&relay.url, &origin).await;
    instance.fill("/x").await;
    let new = fork(&old).await;
    old.run(&["REPLICAOF", "127.0.0.1", &new.port().to_string()]).await;
    origin.change("/x");
    instance.request("PUT", "/x", &[]).await;
    let is_replica = |cause: String| cause.contains("replica");
    wait_for("the instance to notice", async || instance.redis.health().trouble.is_some_and(is_replica)).await;

    move_to(&new, &relay).await;
    Instance::redis_only(&new.url(), &origin).await.wait_for_version("/x", 2).await;
}

#[tokio::test]
async fn a_server_that_is_still_loading_its_snapshot_is_not_used() {
    // It answers after each 2 MB that it has loaded.
    let config = "key-load-delay 300000\nrdbcompression no";
    let (mut server, origin) = (RedisServer::with_config(config).await, Origin::versioned());
    let instance = Instance::redis_only(&server.url(), &origin).await;
    instance.fill("/x").await;
    server.run(&["EVAL", "for i = 1, 100 do redis.call('SETRANGE', i, 1048576, 'x') end", "0"]).await;
    server.run(&["SAVE"]).await;
    server.begin_restart();
    let is_refused = |cause: String| cause.starts_with("127.0.0.1") && cause.contains("loading");
    wait_for("the new connection to be given up", async || {
        instance.redis.health().trouble.is_some_and(is_refused) && instance.redis.unleased().is_none()
    })
    .await;
    server.restart_with("key-load-delay 0").await;
    origin.change("/x");
    instance.wait_until_delivered().await;
    instance.purge(Purge::path("/x")).await;
    assert_eq!(instance.version("/x").await, 2);
}

#[tokio::test]
async fn entries_and_purges_follow_a_slot_that_is_still_being_moved() {
    let (cluster, origin) = (RedisCluster::start().await, Origin::versioned());
    let instance = Instance::redis_only(&cluster.url(), &origin).await;
    instance.fill("/x").await;
    let mut keys = vec![HEAD.to_owned()];
    for node in &cluster.nodes {
        keys.extend(entries(node).await);
    }
    assert_eq!(keys.len(), 2);
    for key in keys {
        let (slot, home) = cluster.first_home(&key).await;
        cluster.move_keys(slot, home, (home + 1) % 3).await;
        assert!(instance.get("/x").await.is_hit(), "after moving {key}");
    }
    origin.change("/x");
    instance.purge(Purge::path("/x")).await;
    assert_eq!(instance.version("/x").await, 2);
}
