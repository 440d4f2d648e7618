//! The service, in a process of its own. It prints its address, and ends with its standard input.

use std::alloc::System;
use std::path::Path;
use std::time::Duration;

use axum::extract::{self, Request, State};
use axum::http::{Extensions, HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router, middleware};
use cap::Cap;
use herd_tests::sockets::Server;
use tower_herd::backend::{Fleet, PurgeMode, Scope};
use tower_herd::{CacheLayer, FillConcurrencyLayer, Handle, MemoryBackend, Purge, Tags, TieredBackend};
use tower_herd_redis::RedisBackend;

use crate::fleet::PROCESSES;
use crate::now;
use crate::page::{Database, Provenance, Route, Row, STALE_FOR, Subject, TTL};

/// On every response: how many of this process's purges Redis has yet to acknowledge.
pub const UNDELIVERED: &str = "undelivered-purges";

/// Small enough that entries are evicted.
const MEMORY: usize = 2 << 20;
const MORE_PURGES_THAN_A_LOG_KEEPS: u64 = 300_000;
const FILLS_IN_THE_FLEET: usize = 16;
const LONGER_THAN_A_LEASE: Duration = Duration::from_secs(3);

/// Tells a leak from memory that the allocator has kept.
#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

#[derive(Clone, Copy)]
struct Caller(Option<u8>);

#[derive(Clone)]
struct App {
    database: Database,
    handle: Handle,
    memory: MemoryBackend,
    redis: RedisBackend,
}

pub async fn serve(url: &str, database: &Path) {
    tracing_subscriber::fmt()
        .with_env_filter(tracing_subscriber::EnvFilter::from_default_env())
        .with_writer(std::io::stderr)
        .init();
    // A panic in a background task would otherwise go unnoticed.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));

    let redis = RedisBackend::new(url, "shop").unwrap();
    fill_purge_log(&redis);
    let memory = MemoryBackend::new(MEMORY);
    let tiered = TieredBackend::new(memory.clone(), redis.clone());
    let budget = FillConcurrencyLayer::from_budget(FILLS_IN_THE_FLEET, PROCESSES).unwrap().shared(redis.clone(), "db");
    let caller = |extensions: &Extensions| extensions.get::<Caller>()?.0;
    let public = CacheLayer::public().backend(tiered.clone());
    let app = App { database: Database::at(database), handle: public.handle(), memory, redis: redis.clone() };
    let caches = [
        (Route::Public, public),
        (Route::Tenant, CacheLayer::per_tenant(caller).backend(tiered)),
        (Route::User, CacheLayer::per_user(caller).backend(redis)),
    ];
    let mut router = Router::new().route("/purge/{kind}/{*path}", post(purge)).route("/usage", get(usage));
    for (route, cache) in caches {
        let cache = cache.ttl(TTL).stale_for(STALE_FOR).fill_limit(budget.clone());
        router = router.route(&(route.prefix() + "{id}"), get(read).put(write).route_layer(cache));
    }
    let router = router
        .layer(middleware::map_request(authenticate))
        .layer(middleware::map_response_with_state(app.clone(), count_undelivered));

    let server = Server::axum(router.with_state(app));
    println!("{}", server.address);
    tokio::task::spawn_blocking(|| std::io::stdin().lines().count()).await.unwrap();
}

/// The run's own purges would take hours to fill it, and until then it grows as a leak does.
fn fill_purge_log(redis: &RedisBackend) {
    let log = redis.log();
    (1..=MORE_PURGES_THAN_A_LOG_KEEPS).for_each(|unused| log.apply(Scope::from_bits(unused), PurgeMode::Hard));
}

fn text(headers: &HeaderMap, name: header::HeaderName) -> &str {
    headers.get(name).map_or("", |value| value.to_str().unwrap())
}

async fn authenticate(mut request: Request) -> Request {
    let caller = Caller(text(request.headers(), header::AUTHORIZATION).parse().ok());
    request.extensions_mut().insert(caller);
    request
}

async fn count_undelivered(State(app): State<App>, mut response: Response) -> Response {
    response.headers_mut().insert(UNDELIVERED, app.redis.health().undelivered_purges.into());
    response
}

async fn read(State(app): State<App>, Extension(Caller(caller)): Extension<Caller>, request: Request) -> Response {
    let row = Row::at(request.uri().path(), caller).unwrap();
    let (query, language) = (request.uri().query().unwrap_or(""), text(request.headers(), header::ACCEPT_LANGUAGE));
    let subject = Subject { row, caller, query: query.to_owned(), language: language.to_owned() };
    let version = app.database.version(row);
    // Writes overtake it here.
    let usual = Duration::from_millis(rand::random_range(0..60));
    tokio::time::sleep(if rand::random_ratio(1, 300) { LONGER_THAN_A_LEASE } else { usual }).await;
    if row.sometimes_fails() && rand::random_ratio(1, 3) {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    }
    let page = subject.page(Provenance { version, made: now(), maker: std::process::id() });
    (row.varies().then_some([(header::VARY, "accept-language")]), Extension(Tags::new([row.name()])), page)
        .into_response()
}

async fn write(State(app): State<App>, Extension(Caller(caller)): Extension<Caller>, request: Request) -> String {
    app.database.change(Row::at(request.uri().path(), caller).unwrap()).to_string()
}

/// Changes a row behind the cache's back, and purges it by hand.
async fn purge(
    State(app): State<App>,
    Extension(Caller(caller)): Extension<Caller>,
    extract::Path((kind, path)): extract::Path<(String, String)>,
) -> String {
    let row = Row::at(&format!("/{path}"), caller).unwrap();
    let version = app.database.change(row);
    let purge = match (kind.as_str(), row.route) {
        ("soft", _) => Purge::tag(row.name()).soft(),
        ("tag", _) => Purge::tag(row.name()),
        ("wide", Route::Public) => Purge::prefix(row.route.prefix()),
        ("wide", _) => Purge::tenant(row.owner),
        _ => Purge::path(row.path()),
    };
    // One that fails must hold here all the same.
    let _ = app.handle.purge(purge).await;
    version.to_string()
}

/// Its tasks, and the bytes that it has allocated and not freed, less those of its entries.
async fn usage(State(app): State<App>) -> String {
    // A few large pages move these by a megabyte for minutes on end. Whatever is over the budget still counts.
    let entries = MEMORY.min(app.memory.usage().bytes as usize);
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    format!("{tasks} {}", HEAP.allocated().saturating_sub(entries))
}
