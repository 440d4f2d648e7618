//! What rented servers refuse, and the ways in which they want to be reached.

use std::assert_matches;

use futures_util::stream::{self, BoxStream, StreamExt};
use herd_tests::fleet::{Instance, Tiers, keys, patient, wait_until_sharing};
use herd_tests::redis::{Certificates, RedisCluster, RedisServer};
use herd_tests::{Origin, wait_for};
use tokio::sync::watch;
use tower_herd_redis::redis::{BasicAuth, RedisResult, StreamingCredentialsProvider};
use tower_herd_redis::{RedisBackend, RedisBuilder, RedisConfigError};

use crate::setup::everything_works;

async fn is_shared_through(redis: RedisBuilder) {
    let origin = Origin::versioned();
    let start = || Instance::with(redis.clone(), Tiers::RedisOnly, &origin);
    let (one, other) = (start().await, start().await);
    one.redis.check().await.unwrap();
    wait_until_sharing(&one, &other).await;
}

async fn fails_with(redis: RedisBuilder, cause: &str) {
    let refused = redis.build().unwrap().check().await.unwrap_err().to_string();
    assert!(refused.contains(cause), "{refused}");
}

#[tokio::test]
async fn everything_works_under_every_vendors_restrictions_at_once() {
    let server = [RedisServer::restricted().await];
    everything_works(&server[0].url(), &server).await;

    let client = redis::Client::open(server[0].url()).unwrap();
    let patient = redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let mut connection = client.get_multiplexed_async_connection_with_config(&patient).await.unwrap();
    let refused: [(&[&str], &str); 6] = [
        (&["EVAL", "return redis.call('TIME')", "0"], "not allowed"),
        (&["EVAL", "return redis.call('INFO')", "0"], "not allowed"),
        (&["EVAL", "return redis.call('GET', 'a')", "0"], "undeclared"),
        (&["EVAL", "return 1", "2", "a", "b"], "same slot"),
        (&["EVAL", "#!lua\nreturn 1", "0"], "unexpected symbol"),
        (&["SET", "a", "b", "PXAT", "1"], "syntax"),
    ];
    for (command, cause) in refused {
        let error = redis::Cmd::new().arg(command).exec_async(&mut connection).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{command:?}: {error}");
    }
    assert!(!redis::cmd("INFO").query_async::<String>(&mut connection).await.unwrap().contains("master_replid"));
}

#[tokio::test]
async fn everything_works_without_info() {
    let server = RedisServer::with_user("shop", "secret", "~* +@all -info -cluster").await;
    everything_works(&server.url(), &[]).await;
}

#[tokio::test]
async fn the_check_names_each_thing_that_is_refused_and_leaves_nothing_behind() {
    let server = RedisServer::with_user("shop", "secret", "~* +@all -xread -zadd").await;
    let refused = patient(&server.url()).build().unwrap().check().await.unwrap_err().refused;
    let names = Vec::from_iter(refused.iter().map(|refusal| refusal.split(": ").nth(1).unwrap()));
    assert_eq!(names, ["XREAD was refused", "ZADD in a script was refused"], "{refused:?}");
    assert_eq!(keys(&server, "*scratch*").await, [""; 0]);

    server.run(&["ACL", "SETUSER", "shop", "+@all", "-@scripting"]).await;
    fails_with(patient(&server.url()), "EVAL was refused").await;
    fails_with(patient(&server.url().replace("secret", "wrong")), "WRONGPASS").await;
    server.run(&["ACL", "SETUSER", "shop", "+@all"]).await;
    server.run(&["REPLICAOF", "127.0.0.1", &RedisServer::start().await.port().to_string()]).await;
    fails_with(patient(&server.url()), "replica").await;
    let url = server.url();
    drop(server);
    fails_with(patient(&url), "cannot reach Redis").await;
}

#[tokio::test]
async fn the_check_tries_every_primary_of_a_cluster() {
    let cluster = RedisCluster::start().await;
    cluster.nodes[2].run(&["ACL", "SETUSER", "default", "-getrange"]).await;
    fails_with(patient(&cluster.url()), &format!("{}: GETRANGE was refused", cluster.nodes[2].client_port())).await;
}

struct Tokens(watch::Receiver<&'static str>);

impl StreamingCredentialsProvider for Tokens {
    fn subscribe(&self) -> BoxStream<'static, RedisResult<BasicAuth>> {
        let mut tokens = self.0.clone();
        tokens.mark_changed();
        let next = async |mut tokens: watch::Receiver<&'static str>| {
            tokens.changed().await.ok()?;
            let login = BasicAuth::new("shop".to_owned(), (*tokens.borrow_and_update()).to_owned());
            Some((Ok(login), tokens))
        };
        stream::unfold(tokens, next).boxed()
    }
}

#[tokio::test]
async fn a_rotated_password_is_used_on_open_connections_and_on_new_ones() {
    let (server, origin) = (RedisServer::with_user("shop", "first", "~* +@all").await, Origin::versioned());
    let (token, tokens) = watch::channel("first");
    let redis = patient(&server.url().replace("shop:first@", "")).credentials_provider(Tokens(tokens));
    let instance = Instance::with(redis, Tiers::RedisOnly, &origin).await;
    instance.fill("/x").await;

    server.run(&["ACL", "SETUSER", "shop", "resetpass", ">second"]).await;
    token.send_replace("second");
    wait_for("the open connections to log in again", async || {
        // Each of the test's own connections logs in once.
        let statistics: String = server.query(&["INFO", "everything"]).await;
        let count =
            |name: &str| statistics.split(name).nth(1).unwrap().split([',', '\r']).next().unwrap().parse::<usize>();
        count("cmdstat_auth:calls=").unwrap() >= count("total_connections_received:").unwrap() + 3
    })
    .await;

    server.run(&["CLIENT", "KILL", "USER", "shop"]).await;
    instance.fill("/y").await;
    assert!(instance.get("/x").await.is_hit());
}

#[tokio::test]
async fn a_url_works_as_a_file_holds_it_and_under_valkeys_name() {
    let server = RedisServer::start().await;
    let url = server.url();
    for url in [format!("{url}\n"), format!("\u{feff} {url}0\r\n"), url.replace("redis:", "Valkey:")] {
        is_shared_through(patient(&url)).await;
    }
    RedisBackend::new(url, "shop\n").unwrap();
}

#[tokio::test]
async fn a_unix_socket_works_with_a_login_and_a_database() {
    let mut server = RedisServer::with_user("shop", "secret", "~* +@all").await;
    let socket = server.path("redis.sock").display().to_string();
    server.restart_with(&format!("unixsocket {socket}")).await;
    is_shared_through(patient(&format!("unix://{socket}?db=2&user=shop&pass=secret\n"))).await;
    assert_ne!(server.info("db2").await, "");
}

#[tokio::test]
async fn a_certificate_that_nobody_vouches_for_is_accepted_only_when_asked() {
    let (server, _) = RedisServer::with_tls().await;
    fails_with(patient(&server.url()), "certificate").await;
    is_shared_through(patient(&server.url()).danger_accept_invalid_certificates()).await;
    is_shared_through(patient(&format!("{}#insecure", server.url()))).await;
    let plain = patient(&server.url().replace("rediss", "redis")).danger_accept_invalid_certificates();
    assert_matches!(plain.build(), Err(RedisConfigError::Tls(_)));
}

#[tokio::test]
async fn tls_works_on_a_cluster_whose_certificate_names_none_of_its_addresses() {
    let certificates = Certificates::naming("cache.test");
    let cluster = RedisCluster::with_tls(&certificates).await;
    let redis = patient(&cluster.url()).root_certificates(certificates.authority);
    fails_with(redis.clone(), "certificate").await;
    fails_with(redis.clone().tls_server_name("other.test"), "certificate").await;
    assert_matches!(redis.clone().tls_server_name("cache.test:6379").build(), Err(RedisConfigError::Tls(_)));
    is_shared_through(redis.tls_server_name("cache.test")).await;
}
