//! URLs, logins and TLS, and what is said when they are wrong.

use std::assert_matches;
use std::time::Duration;

use herd_tests::fleet::{Instance, Tiers, fleet_cache, patient, wait_until_sharing};
use herd_tests::logs::Logs;
use herd_tests::redis::{RedisCluster, RedisSentinel, RedisServer};
use herd_tests::{Origin, wait_for};
use tower_herd::Purge;
use tower_herd::backend::Fleet;
use tower_herd_redis::{RedisBackend, RedisConfigError};

use crate::relay::Relay;

const PASSWORD: &str = "hunter2";

async fn wait_for_refusals(server: &RedisServer, code: &str) {
    let count =
        async || server.info(&format!("errorstat_{code}")).await.trim_start_matches("count=").parse().unwrap_or(0);
    wait_for("several attempts", async || count().await > 3).await;
}

#[tokio::test]
async fn a_bad_url_is_refused_with_its_cause_and_without_its_password() {
    let causes = [
        ("", "must begin with"),
        ("http://:hunter2@127.0.0.1/", "must begin with"),
        ("redis://:hunter2@/", "a host must be"),
        ("redis://:hunter2@127.0.0.1,/", "a host must be"),
        ("redis://:hunter2@127.0.0.1:99999/", "a port must be"),
        ("redis://:hunter2@127.0.0.1/db", "database must be"),
        ("redis://hunter2@127.0.0.1/", "needs a password"),
        ("redis://hunter2:1/x@127.0.0.1/", "percent-encode"),
        ("redis://127.0.0.1/?password=hunter2", "only a Sentinel URL"),
        ("redis+sentinel://:hunter2@127.0.0.1/", "name the primary"),
        ("redis+sentinel://127.0.0.1/main?pasword=hunter2", "only options are"),
    ];
    for (url, cause) in causes {
        let error = RedisBackend::new(url, "shop").unwrap_err();
        let shown = format!("{error} {error:?} {:?}", RedisBackend::builder(url, "shop"));
        assert!(shown.contains(cause) && !shown.contains(PASSWORD), "{url}: {shown}");
    }
}

#[tokio::test]
async fn a_bad_namespace_or_setting_is_refused() {
    let server = RedisServer::start().await;
    for namespace in ["", "a{b}", "a b", "a\r\nFLUSHALL", &"x".repeat(129)] {
        assert!(
            matches!(RedisBackend::new(server.url(), namespace), Err(RedisConfigError::Namespace(_))),
            "{namespace:?}"
        );
    }
    let builder = patient(&server.url());
    for duration in [Duration::ZERO, Duration::MAX] {
        assert_matches!(builder.clone().timeout(duration).build(), Err(RedisConfigError::Setting(_)));
        assert_matches!(builder.clone().lease(duration).build(), Err(RedisConfigError::Setting(_)));
    }
    let outside_a_runtime = std::thread::spawn(move || builder.build()).join().unwrap();
    assert_eq!(outside_a_runtime.unwrap_err(), RedisConfigError::NoRuntime);
}

#[tokio::test]
async fn a_wrong_password_is_logged_once_and_never_shown() {
    let logs = Logs::capture();
    let server = RedisServer::with_user("shop", "the-right-one", "~* +@all").await;
    let redis = patient(&server.url().replace("the-right-one", PASSWORD)).build().unwrap();
    let instance = Instance::of(redis.clone(), Tiers::MemoryAndRedis, &Origin::versioned(), fleet_cache());
    assert_eq!(instance.version("/x").await, 1);
    let refused = instance.handle.purge(Purge::all()).await.unwrap_err();
    wait_for_refusals(&server, "WRONGPASS").await;

    let (log, reports) = (logs.lines_with("").join("\n"), logs.lines_with("invalid username-password pair"));
    assert!(reports.len() == 1, "{log}");
    assert!(!format!("{log} {redis:?} {:?} {refused} {refused:?}", instance.handle).contains(PASSWORD));

    server.run(&["ACL", "SETUSER", "shop", &format!(">{PASSWORD}")]).await;
    instance.wait_until_delivered().await;
}

#[tokio::test]
async fn a_password_that_the_server_quotes_back_is_never_shown() {
    let logs = Logs::capture();
    let server = RedisServer::start().await;
    let relay = Relay::to(server.client_port()).await;
    // Redis quotes the arguments of a command that it does not know, as when `AUTH` has been renamed.
    relay.rewrite("AUTH", "AUTX");
    let redis = patient(&relay.url.replace("//", &format!("//:{PASSWORD}@"))).build().unwrap();
    wait_for("the refusal", async || redis.health().trouble.is_some()).await;
    let shown = format!("{} {redis:?}", logs.lines_with("").join("\n"));
    assert!(shown.contains("unknown command") && !shown.contains(PASSWORD), "{shown}");
}

#[tokio::test]
async fn a_server_that_is_too_old_is_logged_once_and_used_once_it_is_upgraded() {
    let (logs, server) = (Logs::capture(), RedisServer::start().await);
    let relay = Relay::to(server.client_port()).await;
    let version = format!("redis_version:{}", server.info("redis_version").await);
    relay.rewrite(&version, &format!("{:0<1$}", "redis_version:5.", version.len()));
    let instance =
        Instance::of(patient(&relay.url).build().unwrap(), Tiers::RedisOnly, &Origin::versioned(), fleet_cache());
    wait_for("several attempts", async || relay.connections() > 3).await;
    assert_eq!(instance.version("/x").await, 1);
    assert_eq!(logs.lines_with("Redis 6.0 or later is needed").len(), 1);

    relay.rewrite(&version, &version);
    instance.fill("/x").await;
}

fn documented_rights() -> &'static str {
    let manual = include_str!("../../../docs/redis.md");
    manual.lines().find_map(|line| line.strip_prefix("ACL SETUSER shop on >password ")).unwrap()
}

pub async fn everything_works(url: &str, servers: &[RedisServer]) {
    let origin = Origin::new(|call| format!("{} {}", call.version, ".".repeat(200_000)));
    let (one, other) = (Instance::redis_only(url, &origin).await, Instance::tiered(url, &origin).await);
    one.redis.check().await.unwrap();
    one.fill("/x").await;
    assert!(other.get("/x").await.is_hit() && one.redis.permit("db", 1).await.unwrap().is_some());
    origin.change("/x");
    one.purge(Purge::path("/x")).await;
    other.wait_for_version("/x", 2).await;
    for server in servers {
        assert_eq!(server.query::<Vec<redis::Value>>(&["ACL", "LOG"]).await, []);
    }
}

#[tokio::test]
async fn the_documented_rights_are_enough_and_cannot_flush() {
    let server = [RedisServer::with_user("shop", PASSWORD, documented_rights()).await];
    everything_works(&(server[0].url() + "3"), &server).await;
    assert_ne!(server[0].info("db3").await, "");

    let client = redis::Client::open(server[0].url()).unwrap();
    let patient = redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let mut connection = client.get_multiplexed_async_connection_with_config(&patient).await.unwrap();
    for command in [&["FLUSHALL"][..], &["FLUSHDB"], &["SWAPDB", "0", "3"], &["KEYS", "*"], &["SCRIPT", "FLUSH"]] {
        let refusal = redis::Cmd::new().arg(command).exec_async(&mut connection).await.unwrap_err();
        assert_eq!(refusal.code(), Some("NOPERM"), "{command:?}");
    }
}

#[tokio::test]
async fn the_documented_rights_are_enough_for_a_cluster() {
    let cluster = RedisCluster::start().await;
    let command = format!("ACL SETUSER shop on >{PASSWORD} {}", documented_rights());
    for node in &cluster.nodes {
        node.run(&Vec::from_iter(command.split(' '))).await;
    }
    everything_works(&cluster.url().replace("//", &format!("//shop:{PASSWORD}@")), &cluster.nodes).await;
}

#[tokio::test]
async fn sentinels_and_servers_can_have_different_logins() {
    let watched = RedisSentinel::start().await;
    watched.sentinel.run(&["ACL", "SETUSER", "default", "resetpass", ">for-sentinels"]).await;
    for server in &watched.servers {
        server.run(&["ACL", "SETUSER", "shop", "on", ">for-servers", "~*", "+@all"]).await;
    }
    let url = watched.url().replace("//", "//shop:for-servers@") + "?sentinel_password=for-sentinels";
    everything_works(&url, &watched.servers).await;
}

#[tokio::test]
async fn a_missing_right_is_logged_once() {
    let logs = Logs::capture();
    let server = RedisServer::with_user("shop", PASSWORD, "~* +@all -xread").await;
    let redis = patient(&server.url()).build().unwrap();
    wait_for_refusals(&server, "NOPERM").await;
    assert_eq!(logs.lines_with("xread").len(), 1);
    assert!(!redis.health().connected);
}

#[tokio::test]
async fn a_server_that_asks_for_a_client_certificate_gets_one() {
    let (server, authority) = RedisServer::with_tls().await;
    server.run(&["CONFIG", "SET", "tls-auth-clients", "yes"]).await;
    let anonymous = patient(&server.url()).root_certificates(authority);
    let [chain, key] = ["server.pem", "server.key"].map(|name| std::fs::read(server.path(name)).unwrap());
    Instance::with(anonymous.clone().client_certificate(chain, key), Tiers::RedisOnly, &Origin::versioned())
        .await
        .fill("/x")
        .await;

    let refused = anonymous.build().unwrap();
    wait_for("the handshake to fail", async || refused.health().trouble.is_some()).await;
}

#[tokio::test]
async fn tls_works_with_the_servers_authority_and_with_no_other() {
    let ((server, authority), (_, stranger), origin) =
        (RedisServer::with_tls().await, RedisServer::with_tls().await, Origin::versioned());
    let start =
        || Instance::with(patient(&server.url()).root_certificates(authority.clone()), Tiers::RedisOnly, &origin);
    wait_until_sharing(&start().await, &start().await).await;

    let mistrustful = patient(&server.url()).root_certificates(stranger).build().unwrap();
    wait_for("the handshake to fail", async || {
        mistrustful.health().trouble.is_some_and(|cause| cause.contains("certificate"))
    })
    .await;
    assert_matches!(patient(&server.url()).root_certificates("no PEM").build(), Err(RedisConfigError::Tls(_)));
    assert_matches!(
        patient(&server.url().replace("rediss", "redis")).root_certificates(authority).build(),
        Err(RedisConfigError::Tls(_))
    );
}

#[tokio::test]
async fn separate_servers_are_not_taken_for_a_cluster() {
    let (one, other) = (RedisServer::start().await, RedisServer::start().await);
    let redis = patient(&format!("redis://127.0.0.1:{},127.0.0.1:{}", one.port(), other.port())).build().unwrap();
    wait_for("the complaint", async || {
        redis.health().trouble.is_some_and(|cause| cause.contains("not a node of a cluster"))
    })
    .await;
}
