//! A newcomer's mistakes, each of which must end in a log line that says what to do.
//!
//! A program of its own, because some of the lines are logged once in a process.
//! `scripts/check-package` has the mistakes that need other Cargo features.

use std::assert_matches;

use axum::extract::Request;
use axum::middleware::map_request;
use axum::{Router, routing};
use futures_util::FutureExt;
use herd_tests::logs::Logs;
use herd_tests::{HOUR, Origin, Reply, get, hourly, request, send};
use tower_herd::{
    CacheKeyLayer, CacheLayer, CoalesceLayer, FillConcurrencyLayer, JitterTtlLayer, MemoryBackend, Reason, Served,
    StaleWhileRevalidateLayer,
};

#[derive(Clone)]
struct User(u64);

async fn authenticate(mut request: Request) -> Request {
    request.extensions_mut().insert(User(7));
    request
}

fn page() -> routing::MethodRouter {
    routing::get_service(Origin::counting())
}

fn store() -> StaleWhileRevalidateLayer {
    StaleWhileRevalidateLayer::new(MemoryBackend::default()).ttl(HOUR)
}

/// Asks a few times, as someone does who tries a route out, and returns the last reply.
async fn try_out(route: routing::MethodRouter, headers: &[(&str, &str)]) -> Reply {
    let app = Router::new().route("/", route);
    for _ in 0..4 {
        assert_eq!(send(&app, request("GET", "/", headers)).await.status, 200);
    }
    send(&app, request("GET", "/", headers)).await
}

#[track_caller]
fn assert_said_once(logs: &Logs, remedy: &str) {
    let lines = [logs.lines_with("WARN"), logs.lines_with("ERROR")].concat();
    assert_matches!(&lines[..], [only] if only.contains(remedy));
}

#[tokio::test]
async fn no_lifetime() {
    let logs = Logs::capture();
    assert_eq!(try_out(page().route_layer(CacheLayer::public()), &[]).await.reason(), Some(Reason::NoLifetime));
    assert_said_once(&logs, "Set `.ttl(..)`");
}

#[tokio::test]
async fn auth_inside_a_cache_per_user() {
    let logs = Logs::capture();
    let cache = CacheLayer::per_user(|extensions| extensions.get::<User>().map(|user| user.0)).ttl(HOUR);
    let route = page().route_layer(map_request(authenticate)).route_layer(cache);
    assert_eq!(try_out(route, &[("authorization", "Bearer 7")]).await.reason(), Some(Reason::NoIdentity));
    assert_said_once(&logs, "must be outside the cache layer");
}

#[tokio::test]
async fn auth_inside_a_public_cache() {
    let logs = Logs::capture();
    let route = page().route_layer(map_request(authenticate)).route_layer(hourly());
    for _ in 0..10 {
        assert_eq!(try_out(route.clone(), &[("authorization", "Bearer 7")]).await.reason(), Some(Reason::Credentials));
    }
    assert_said_once(&logs, "`per_tenant` or `per_user`");
}

// Each `route_layer` goes outside the ones before it, which is the reverse of `ServiceBuilder`.
#[tokio::test]
async fn the_key_layer_inside_the_store() {
    let logs = Logs::capture();
    let route = page().route_layer(CacheKeyLayer::public()).route_layer(store());
    assert_eq!(try_out(route, &[]).await.reason(), Some(Reason::LayerOrder));
    assert_said_once(&logs, "the order is CacheKeyLayer, StaleWhileRevalidateLayer");
}

#[tokio::test]
async fn the_fill_limit_outside_the_cache() {
    let logs = Logs::capture();
    let route = page().route_layer(hourly()).route_layer(FillConcurrencyLayer::new(2));
    assert_eq!(try_out(route, &[]).await.served(), Served::Hit);
    assert_said_once(&logs, "`CacheLayer::fill_limit`");
}

#[tokio::test]
async fn the_jitter_outside_the_store() {
    let logs = Logs::capture();
    let for_a_cdn = routing::get(async || [("cache-control", "max-age=3600")]);
    try_out(for_a_cdn.route_layer(store()).route_layer(JitterTtlLayer::new(0.2)), &[]).await;
    assert_eq!(logs.lines_with("WARN"), [""; 0]);

    try_out(page().route_layer(store()).route_layer(JitterTtlLayer::new(0.2)), &[]).await;
    assert_said_once(&logs, "`CacheLayer::jitter`");
}

#[tokio::test]
async fn another_version_of_axum_whose_nested_routes_look_alike() {
    let logs = Logs::capture();
    let cache = hourly();
    let section = |name: &'static str| {
        axum_07::Router::new().route("/page", axum_07::routing::get(async move || name).route_layer(cache.clone()))
    };
    let app: axum_07::Router = section("top").nest("/shop", section("shop")).nest("/staff", section("staff"));
    for (uri, text, served) in [
        ("/page", "top", Served::Miss),
        ("/shop/page", "shop", Served::Bypass),
        ("/staff/page", "staff", Served::Bypass),
        ("/page", "top", Served::Hit),
    ] {
        let reply = send(&app, get(uri)).await;
        assert_eq!((reply.text(), reply.served()), (text, served));
    }
    assert_said_once(&logs, "axum 0.8 and the `axum` feature");
}

/// The layers that need a runtime, each around a handler that does not answer at once.
fn slow_routes() -> [Router; 4] {
    let slow = || {
        routing::get(async || {
            tokio::task::yield_now().await;
            "slow"
        })
    };
    [
        slow().route_layer(hourly()),
        slow().route_layer(store()),
        slow().route_layer(CoalesceLayer::new()),
        slow().route_layer(FillConcurrencyLayer::new(1)),
    ]
    .map(|route| Router::new().route("/", route))
}

async fn assert_two_clients_are_answered(app: Router) {
    let (first, second) = tokio::join!(send(&app, get("/")), send(&app, get("/")));
    for reply in [first, second] {
        assert_eq!((reply.text(), reply.reason()), ("slow", Some(Reason::NoRuntime)));
    }
}

#[test]
fn no_runtime() {
    let logs = Logs::capture();
    for app in slow_routes() {
        let mut clients = Box::pin(assert_two_clients_are_answered(app));
        assert!((0..100).any(|_| clients.as_mut().now_or_never().is_some()), "the clients hang");
    }
    assert_said_once(&logs, "#[tokio::main]");
}
