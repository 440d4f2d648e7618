//! Herds that share a Redis.

use std::assert_matches;
use std::io;

use herd_tests::fleet::patient;
use herd_tests::logs::Logs;
use herd_tests::redis::RedisServer;
use herd_tests::{HOUR, MINUTE, Origin, SECOND, get, send, wait_for};
use serde::{Deserialize, Serialize};
use tower_herd::{Herd, MemoryBackend, Purge, PurgeError, TieredBackend};
use tower_herd_redis::RedisBackend;

use crate::support::*;

async fn connect(server: &RedisServer) -> RedisBackend {
    let redis = patient(&server.url()).build().unwrap();
    redis.connected().await;
    redis
}

async fn herd_on(server: &RedisServer) -> Herd {
    Herd::new().backend(TieredBackend::new(MemoryBackend::default(), connect(server).await))
}

#[tokio::test]
async fn a_shared_value_is_filled_once_for_the_fleet_and_any_other_once_for_each_instance() {
    let (server, database) = (RedisServer::start().await, Origin::counting());
    let herds = [herd_on(&server).await, Herd::new().backend(connect(&server).await)];
    for (herd, own) in herds.iter().zip(["v2", "v3"]) {
        assert_eq!(read(&rows(herd).shared(), &database, 1).await, "v1");
        assert_eq!(read(&rows(herd), &database, 1).await, own);
    }
    server.freeze();
    assert_eq!(read(&rows(&herds[1]).shared(), &database, 1).await, "v1", "a hit is in memory");
    server.thaw();
}

#[tokio::test]
async fn a_workers_purge_of_a_value_reaches_it_and_its_pages_on_every_instance() {
    let (server, database) = (RedisServer::start().await, Origin::versioned());
    let mut apps = Vec::new();
    for is_shared in [false, true] {
        let herd = herd_on(&server).await;
        let rows = if is_shared { rows(&herd).shared() } else { rows(&herd) };
        apps.push(pages(&herd.public().ttl(HOUR), &rows, &database, &Origin::counting()));
    }
    let worker = Herd::worker(connect(&server).await).unwrap();
    for round in 0..10 {
        let version = database.change("/1");
        rows(&worker).purge(1).await.unwrap();
        // The instance that asks first fills the page, and the other finds it in Redis.
        for app in [&apps[round % 2], &apps[1 - round % 2]] {
            wait_for("the new page", async || send(app, get("/1")).await.version() == version).await;
        }
    }
}

#[tokio::test]
async fn a_page_from_a_value_whose_purge_this_instance_has_not_heard_yet_is_kept_from_the_fleet() {
    let (server, database) = (RedisServer::start().await, Origin::versioned());
    let (deaf, other) = (herd_on(&server).await, herd_on(&server).await);
    let [on_deaf, on_other] =
        [&deaf, &other].map(|herd| pages(&herd.public().ttl(HOUR), &rows(herd), &database, &Origin::counting()));
    let old = send(&on_deaf, get("/1/first")).await.version();
    // Without this command an instance hears no purge, and can still fill.
    server.run(&["ACL", "SETUSER", "default", "-xread"]).await;
    wait_for("the feed to be lost", async || !server.query::<String>(&["CLIENT", "LIST"]).await.contains("flags=b"))
        .await;

    let new = database.change("/1");
    rows(&other).purge(1).await.unwrap();
    assert_eq!(send(&on_deaf, get("/1")).await.version(), old);
    assert_eq!(send(&on_other, get("/1")).await.version(), new);
}

#[tokio::test]
async fn a_value_that_another_release_wrote_in_another_shape_is_filled_again() {
    let server = RedisServer::start().await;
    {
        #[derive(Serialize, Deserialize)]
        struct Product {
            price: u32,
        }
        let products = herd_on(&server).await.values("product").ttl(HOUR).shared();
        products.get_or_fill(1, async || io::Result::Ok(Product { price: 5 })).await.unwrap();
    }
    {
        #[derive(Serialize, Deserialize)]
        struct Product {
            price: u32,
            discount: Option<u32>,
        }
        // The second instance finds what the first has put in the old one's place.
        for made_now in [2, 3] {
            let products = herd_on(&server).await.values("product").ttl(HOUR).shared();
            let product = async move || io::Result::Ok(Product { price: 5, discount: Some(made_now) });
            assert_eq!(products.get_or_fill(1, product).await.unwrap().discount, Some(2));
        }
    }
}

#[tokio::test]
async fn a_flush_waits_for_a_purge_that_redis_has_not_taken_and_a_herd_that_ends_with_one_says_so() {
    let (logs, server) = (Logs::capture(), RedisServer::start().await);
    let redis = RedisBackend::new(server.url(), "shop").unwrap();
    redis.connected().await;
    let [flushed, dropped] = [(); 2].map(|()| Herd::new().backend(redis.clone()).handle());
    server.freeze();
    assert_matches!(flushed.purge(Purge::tag("a")).await, Err(PurgeError::Backend(_)));
    assert_matches!(flushed.flush(SECOND / 10).await, Err(PurgeError::Undelivered { count: 1 }));
    drop(dropped);
    assert_eq!(logs.lines_with("Await `Handle::flush`").len(), 1);

    server.thaw();
    flushed.flush(MINUTE).await.unwrap();
    drop(flushed);
    assert_eq!(logs.lines_with("Await `Handle::flush`").len(), 1);
}
