//! What is kept in Redis, and what it costs to get it back.

use std::assert_matches;

use axum::body::Bytes;
use futures_util::future::join_all;
use herd_tests::fleet::{FEED, HEAD, Instance, calls, entries, evict, keys, wait_for_entries};
use herd_tests::redis::{RedisCluster, RedisServer};
use herd_tests::{MINUTE, Origin, get_with, wait_for};
use tower_herd::Purge;
use tower_herd::backend::Fleet;

async fn run_with_bytes(server: &RedisServer, command: &[&str], bytes: &[u8]) {
    redis::Cmd::new().arg(command).arg(bytes).exec_async(&mut server.connect().await.unwrap()).await.unwrap();
}

#[tokio::test]
async fn a_truncated_foreign_or_oversized_value_is_a_miss_and_is_replaced() {
    let (server, origin) = (RedisServer::start().await, Origin::versioned());
    let instance = Instance::redis_only(&server.url(), &origin).await;
    instance.fill("/other").await;
    let other_key = entries(&server).await.remove(0);
    instance.fill("/x").await;
    let key = entries(&server).await.into_iter().find(|key| *key != other_key).unwrap();
    let is_replaced = async |damage: &str| {
        let (version, runs) = (origin.change("/x"), origin.count());
        assert_eq!(instance.version("/x").await, version, "{damage}");
        instance.fill("/x").await;
        assert_eq!(origin.count(), runs + 1, "{damage}");
    };

    let whole: Vec<u8> = server.query(&["GET", &key]).await;
    let others: Vec<u8> = server.query(&["GET", &other_key]).await;
    let values = [
        ("cut", &whole[..whole.len() - 1]),
        ("headless", &whole[1..]),
        ("empty", b""),
        ("text", b"hello"),
        ("another key's", &others),
    ];
    for (damage, value) in values {
        run_with_bytes(&server, &["SETEX", &key, "3600"], value).await;
        is_replaced(damage).await;
    }
    server.run(&["SETRANGE", &key, "20", "damage"]).await;
    is_replaced("damaged").await;
    server.run(&["SETRANGE", &key, "50000000", "end"]).await;
    is_replaced("oversized").await;
    server.run(&["DEL", &key]).await;
    server.run(&["LPUSH", &key, "item"]).await;
    is_replaced("a list").await;
}

#[tokio::test]
async fn foreign_values_in_place_of_the_bookkeeping_are_replaced() {
    let (server, origin) = (RedisServer::start().await, Origin::versioned());
    let (writer, reader) =
        (Instance::redis_only(&server.url(), &origin).await, Instance::tiered(&server.url(), &origin).await);
    writer.fill("/x").await;
    drop(writer.redis.permit("db", 1).await.unwrap());
    let lease = entries(&server).await.remove(0) + ":lease";
    for key in keys(&server, "herd:shop:{shop}:*").await.into_iter().chain([lease]) {
        reader.fill("/x").await;
        server.run(&["EVAL", "redis.call('DEL', KEYS[1]) redis.call('HSET', KEYS[1], 'a', 'b')", "1", &key]).await;
        let version = origin.change("/x");
        writer.purge(Purge::path("/x")).await;
        assert_eq!(writer.version("/x").await, version, "{key}");
        writer.fill("/x").await;
        reader.wait_for_version("/x", version).await;
    }
}

#[tokio::test]
async fn an_entry_in_the_feed_that_is_no_text_does_not_cut_an_instance_off() {
    const ADD_BYTES: &str = "local last = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1][1] \
        redis.call('XADD', KEYS[1], string.sub(last, 1, -2) .. '1', 'scope', string.char(255))";
    let (server, origin) = (RedisServer::start().await, Origin::versioned());
    let (writer, reader) =
        (Instance::redis_only(&server.url(), &origin).await, Instance::tiered(&server.url(), &origin).await);
    reader.fill("/x").await;
    server.run(&["EVAL", ADD_BYTES, "1", FEED]).await;
    let version = origin.change("/x");
    writer.purge(Purge::path("/x")).await;
    reader.wait_for_version("/x", version).await;
    reader.wait_until_delivered().await;
}

#[tokio::test]
async fn an_entry_in_the_feed_that_is_past_the_head_does_not_empty_memory_for_ever() {
    let (server, origin) = (RedisServer::start().await, Origin::versioned());
    let instance = Instance::tiered(&server.url(), &origin).await;
    server.run(&["XADD", FEED, "9000000000000000-0", "left", "by hand"]).await;
    let past_the_head = async || server.query::<Vec<redis::Value>>(&["XRANGE", FEED, "9000000000000000-0", "+"]).await;
    wait_for("the feed to be cleared", async || past_the_head().await.is_empty()).await;
    wait_for("a copy to stay in memory", async || {
        instance.fill("/x").await;
        let reads = calls(&server, "getrange").await;
        instance.get("/x").await.is_hit() && calls(&server, "getrange").await == reads
    })
    .await;
}

/// The file has each key that the first release left after one fill, its lifetime, and its value in hex.
#[tokio::test]
async fn what_the_first_release_stored_is_found_whole_and_can_be_purged() {
    let (server, origin) = (RedisServer::start().await, Origin::versioned());
    for line in include_str!("version_1.txt").lines() {
        let [key, lifetime, hex] = Vec::from_iter(line.split(' ')).try_into().unwrap();
        let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
        let command: &[&str] = if key == HEAD { &["SET", key] } else { &["PSETEX", key, lifetime] };
        run_with_bytes(&server, command, &Vec::from_iter(bytes)).await;
    }
    // As if it were the same server. Another's id would count as a failover.
    server.run(&["SETRANGE", HEAD, "32", &server.info("master_replid").await]).await;

    let instance = Instance::redis_only(&server.url(), &origin).await;
    let get = || instance.request("GET", "/products/0000007", &[("host", "shop.example")]);
    let reply = get().await;
    assert!(reply.is_hit() && reply.text() == ".".repeat(16), "{reply:?}");
    assert_eq!(
        ["content-type", "content-length", "cache-control", "etag"].map(|name| reply.header(name).unwrap()),
        ["application/json", "16", "public, max-age=3600", "\"5f3a9c1e7b2d\""]
    );
    instance.purge(Purge::prefix("/products/")).await;
    assert_eq!(get().await.version(), 1);
}

#[tokio::test]
async fn every_key_expires_but_the_head_the_bounded_feed_and_the_note_of_the_server() {
    let origin = Origin::new(|call| ([("cache-tag", "tag"), ("vary", "accept")], call.version.to_string()));
    let server = RedisServer::start().await;
    let instance = Instance::redis_only(&server.url(), &origin).await;
    instance.fill("/a/b").await;
    instance.purge(Purge::tag("tag")).await;
    let _permit = instance.redis.permit("db", 1).await.unwrap();
    origin.hold();
    instance.spawn_get("/held");
    origin.wait_for_calls(2).await;

    let mut lasting = Vec::new();
    for key in keys(&server, "*").await {
        assert!(key.starts_with("herd:shop:"), "{key}");
        if server.query::<i64>(&["PTTL", &key]).await == -1 {
            lasting.push(key);
        }
    }
    lasting.sort();
    assert_eq!(lasting, [FEED, HEAD, "herd:shop:{shop}:server"]);
}

async fn bodies_of_every_size_come_back_whole(url: &str) {
    let body =
        |path: &str| (0..path[1..].parse::<usize>().unwrap()).map(|index| (index % 251) as u8).collect::<Bytes>();
    let origin = Origin::new(move |call| body(call.head.uri.path()));
    let (writer, reader) = (Instance::redis_only(url, &origin).await, Instance::tiered(url, &origin).await);
    // The middle ones lie on both sides of the size at which a value changes lanes.
    let sizes: Vec<usize> = [0, 1, 8 << 20].into_iter().chain((130_700..131_100).step_by(25)).collect();
    for path in sizes.iter().map(|size| format!("/{size}")) {
        writer.fill(&path).await;
        let reply = reader.get(&path).await;
        assert!(reply.is_hit() && reply.body == body(&path), "{path}");
    }
    assert_eq!(origin.count(), sizes.len());
}

#[tokio::test]
async fn a_new_instance_starts_warm_with_bodies_of_every_size() {
    let server = RedisServer::start().await;
    bodies_of_every_size_come_back_whole(&server.url()).await;
    assert_eq!(keys(&server, "*:upload:*").await, [""; 0]);
}

#[tokio::test]
async fn a_cluster_keeps_bodies_of_every_size() {
    bodies_of_every_size_come_back_whole(&RedisCluster::start().await.url()).await;
}

#[tokio::test]
async fn a_hit_in_memory_does_not_read_redis() {
    let (server, origin) = (RedisServer::start().await, Origin::versioned());
    let instance = Instance::tiered(&server.url(), &origin).await;
    instance.fill("/x").await;
    wait_for_entries(&server, 1).await;
    let reads = calls(&server, "getrange").await;
    for _ in 0..100 {
        assert!(instance.get("/x").await.is_hit());
    }
    assert_eq!(calls(&server, "getrange").await, reads);
}

#[tokio::test]
async fn a_copy_that_moves_into_memory_does_not_begin_its_life_again() {
    let (server, origin) = (RedisServer::start().await, Origin::versioned());
    let filler = Instance::redis_only(&server.url(), &origin).await;
    origin.answer_with(|call| ([("cache-control", "max-age=3600"), ("age", "3000")], call.version.to_string()));
    filler.fill("/x").await;
    let newcomer = Instance::tiered(&server.url(), &origin).await;
    assert!(newcomer.get("/x").await.is_hit());
    evict(&server, "*:v1:*").await;
    assert!(newcomer.get("/x").await.is_hit());
    tokio::time::pause();
    tokio::time::advance(11 * MINUTE).await;
    tokio::time::resume();
    wait_for("the instance to be back", async || newcomer.redis.health().connected).await;
    assert!(!newcomer.get("/x").await.is_hit());
}

/// How often the server has run each of `commands` for requests. Following the feed makes one script,
/// one `MGET` and one `XREVRANGE` at a time.
async fn counts<const N: usize>(server: &RedisServer, commands: [&str; N]) -> [i64; N] {
    let statistics: String = server.query(&["INFO", "commandstats"]).await;
    let calls = |name: &str| {
        let calls = statistics.split(&format!("cmdstat_{name}:calls=")).nth(1);
        calls.map_or(0, |calls| calls.split(',').next().unwrap().parse::<i64>().unwrap())
    };
    commands.map(|name| calls(name) - if matches!(name, "evalsha" | "mget") { calls("xrevrange") } else { 0 })
}

#[tokio::test]
async fn a_hit_is_one_plain_read_and_asks_for_records_only_once_if_it_is_older_than_the_instance() {
    let (server, origin) = (RedisServer::start().await, Origin::versioned());
    let veteran = Instance::redis_only(&server.url(), &origin).await;
    let paths = Vec::from_iter((0..16).map(|page| format!("/{page}")));
    for path in &paths {
        veteran.fill(path).await;
    }
    veteran.purge(Purge::path("/another")).await;
    let newcomer = Instance::redis_only(&server.url(), &origin).await;
    let cost_of_hits = async |instance: &Instance| {
        let before = counts(&server, ["getrange", "evalsha", "mget", "get"]).await;
        assert!(join_all(paths.iter().map(|path| instance.get(path))).await.iter().all(|reply| reply.is_hit()));
        let after = counts(&server, ["getrange", "evalsha", "mget", "get"]).await;
        std::array::from_fn::<i64, 4, _>(|index| after[index] - before[index])
    };
    assert_eq!(cost_of_hits(&newcomer).await, [16, 0, 16, 1]);
    // Two entries may want the same place in the instance's notes.
    assert_matches!(cost_of_hits(&newcomer).await, [16, 0, 0 | 1, 1]);
    wait_for("the veteran to hear its purge", async || cost_of_hits(&veteran).await == [16, 0, 0, 1]).await;
}

#[tokio::test]
async fn a_cluster_spreads_hits_over_its_nodes() {
    let (cluster, origin) = (RedisCluster::start().await, Origin::versioned());
    let instance = Instance::redis_only(&cluster.url(), &origin).await;
    let paths = Vec::from_iter((0..90).map(|page| format!("/{page}")));
    join_all(paths.iter().map(|path| instance.fill(path))).await;
    let commands = async || {
        let of_node = async |node| counts(node, ["getrange", "evalsha", "mget", "get"]).await.iter().sum::<i64>();
        join_all(cluster.nodes.iter().map(of_node)).await
    };
    let before = commands().await;
    assert!(join_all(paths.iter().map(|path| instance.get(path))).await.iter().all(|reply| reply.is_hit()));
    let shares = Vec::from_iter(commands().await.iter().zip(before).map(|(after, before)| after - before));
    assert!(shares.iter().all(|share| (15..=45).contains(share)), "{shares:?}");
}

#[tokio::test]
async fn a_flipped_bit_in_a_trailer_is_a_miss() {
    let (server, origin) = (RedisServer::start().await, Origin::versioned());
    let instance = Instance::redis_only(&server.url(), &origin).await;
    // Two scopes, five numbers, two lengths, the checksum and the magic.
    for from_the_end in 1..=68 {
        instance.fill("/x").await;
        let key = entries(&server).await.remove(0);
        let mut value: Vec<u8> = server.query(&["GET", &key]).await;
        *value.iter_mut().nth_back(from_the_end - 1).unwrap() ^= 1 << (from_the_end % 8);
        run_with_bytes(&server, &["SETEX", &key, "3600"], &value).await;
        let version = origin.change("/x");
        assert_eq!(instance.version("/x").await, version, "byte {from_the_end} from the end");
    }
}

#[tokio::test]
async fn no_entry_outlives_a_purge_that_follows_a_flipped_bit_in_the_head() {
    let (server, origin) = (RedisServer::start().await, Origin::versioned());
    for byte in 0..24 {
        let purger = Instance::redis_only(&server.url(), &origin).await;
        purger.purge(Purge::path("/another")).await;
        purger.fill("/x").await;
        let head: Vec<u8> = server.query(&["GET", HEAD]).await;
        // Clearing a bit takes the position back, which is the worse way.
        let flipped = if head[byte] == 0 { 1 } else { head[byte] & (head[byte] - 1) };
        run_with_bytes(&server, &["SETRANGE", HEAD, &byte.to_string()], &[flipped]).await;
        let version = origin.change("/x");
        wait_for("the purge to arrive", async || purger.handle.purge(Purge::path("/x")).await.is_ok()).await;
        drop(purger);
        assert_eq!(Instance::redis_only(&server.url(), &origin).await.version("/x").await, version, "byte {byte}");
    }
}

#[tokio::test]
async fn concurrent_fills_of_new_variants_keep_to_the_cap() {
    let origin = Origin::new(|call| ([("vary", "x-theme")], call.version.to_string()));
    let server = RedisServer::start().await;
    let fleet = Instance::many(8, &server.url(), &origin).await;
    let fill = |theme: usize| fleet[theme % 8].send(get_with("/x", "x-theme", &theme.to_string()));
    for round in 0..5 {
        join_all((40 * round..40 * (round + 1)).map(fill)).await;
    }
    assert_eq!(origin.count(), 200);
    wait_for("the last fills to end", async || keys(&server, "*:lease").await.is_empty()).await;
    // The vary record is one of them.
    wait_for("the oldest variants to go", async || (33..=65).contains(&entries(&server).await.len())).await;
}

#[tokio::test]
async fn a_namespace_is_unused_until_an_entry_is_stored_in_it() {
    let (server, origin) = (RedisServer::start().await, Origin::versioned());
    let instance = Instance::redis_only(&server.url(), &origin).await;
    instance.purge(Purge::all()).await;
    assert!(instance.redis.is_unused().await.unwrap());
    instance.fill("/x").await;
    assert!(!instance.redis.is_unused().await.unwrap());
}

#[tokio::test]
async fn a_thousand_readers_of_one_key_share_their_reads() {
    let (server, origin) = (RedisServer::start().await, Origin::versioned());
    let instance = Instance::redis_only(&server.url(), &origin).await;
    instance.fill("/x").await;
    let before = calls(&server, "getrange").await;
    for reply in join_all((0..1000).map(|_| instance.spawn_get("/x"))).await {
        assert!(reply.unwrap().is_hit());
    }
    let reads = calls(&server, "getrange").await - before;
    assert!((2..50).contains(&reads), "{reads} reads");
}

#[tokio::test]
async fn dropping_the_last_clone_closes_every_connection() {
    let (server, origin) = (RedisServer::start().await, Origin::versioned());
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let instance = Instance::tiered(&server.url(), &origin).await;
    instance.fill("/x").await;
    instance.purge(Purge::all()).await;
    drop(instance);
    wait_for("only the test's own connection to be left", async || server.info("connected_clients").await == "1").await;
    wait_for("every task to end", async || tasks() == 0).await;
}
