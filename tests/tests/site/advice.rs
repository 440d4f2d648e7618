//! The warnings that say why little is cached.

use std::assert_matches;

use axum::{Extension, Router, routing};
use herd_tests::logs::Logs;
use herd_tests::{Body, HOUR, Origin, Rig, copies, get, hourly, in_turn, numbered, request};
use http::Request;
use tower_herd::{CacheLayer, Ttl};
use tower_sessions::{MemoryStore, SessionManagerLayer};

use crate::support::asking;

async fn warnings(rig: Rig, requests: impl IntoIterator<Item = Request<Body>>) -> Vec<String> {
    let logs = Logs::capture();
    in_turn(&rig.service, requests).await;
    assert_eq!(logs.lines_with("hunter2"), [""; 0]);
    logs.lines_with("WARN")
}

#[track_caller]
fn assert_one_with(warnings: &[String], wanted: &[&str]) {
    assert_matches!(warnings, [only] if wanted.iter().all(|text| only.contains(text)));
    assert!(!warnings[0].contains("ignore_credentials"), "{warnings:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_cookie_that_appears_after_a_long_quiet_time_is_named_among_many_rare_ones() {
    let usual = (0..10_000).map(|number| if number % 10 == 0 { asking(&[("cookie", "id=hunter2")]) } else { get("/") });
    let rare = |number: usize| (0..10).map(|index| format!("r{number}_{index}=1; ")).collect::<String>();
    let later = (0..3500).map(|number| asking(&[("cookie", &format!("{}_ga=1; _new=hunter2", rare(number)))]));
    let warnings = warnings(Rig::new(hourly()), usual.chain(later)).await;
    assert_one_with(&warnings, &[r#"`.ignore_cookies(["_new"])`"#, "session_cookies"]);
}

#[tokio::test(start_paused = true)]
async fn a_header_is_named_with_the_line_that_fits_it() {
    let sending = |name: &'static str| (0..200).map(move |_| asking(&[(name, "hunter2")]));
    assert_one_with(&warnings(Rig::new(hourly()), sending("x-cdn-secret")).await, &[r#".key_header("x-cdn-secret")"#]);
    let signed_in = warnings(Rig::new(hourly()), sending("authorization")).await;
    assert_one_with(&signed_in, &["`authorization`", "per_user"]);
    assert!(!signed_in[0].contains("key_header"));
}

#[tokio::test(start_paused = true)]
async fn signed_in_visitors_are_no_mistake_once_their_cookie_is_named() {
    let signed_in = (0..200).map(|_| asking(&[("cookie", "id=hunter2")]));
    assert_eq!(warnings(Rig::new(hourly().session_cookies(["id"])), signed_in).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_session_layer_outside_is_named_with_the_lines_to_add() {
    let logs = Logs::capture();
    let app = Router::new().route("/", routing::get(async || "page")).layer(hourly());
    in_turn(&app.layer(SessionManagerLayer::new(MemoryStore::default())), copies(20, "/")).await;
    let lines = ["Put the cache outside", ".ignore_extension::<Session>()", ".ignore_extension::<Cookies>()"];
    assert_one_with(&logs.lines_with("WARN"), &lines);
}

#[tokio::test(start_paused = true)]
async fn a_session_layer_inside_is_never_sent_outside() {
    let rig = Rig::with(hourly(), Origin::new(numbered(200, &[("set-cookie", "id=hunter2; Path=/")])));
    let warnings = warnings(rig, copies(200, "/")).await;
    assert_one_with(&warnings, &["the cookie `id`"]);
    assert!(!warnings[0].contains("outside"));
}

#[tokio::test(start_paused = true)]
async fn post_query_layer_is_suggested_only_for_what_looks_like_a_read() {
    let sending = |method: &'static str, uri: &'static str| (0..200).map(move |_| request(method, uri, &[]));
    for (method, uri) in [("POST", "/orders"), ("PUT", "/search"), ("DELETE", "/cart")] {
        assert_eq!(warnings(Rig::new(hourly()), sending(method, uri)).await, [""; 0]);
    }
    assert_one_with(&warnings(Rig::new(hourly()), sending("POST", "/graphql")).await, &["PostQueryLayer::graphql()"]);
    assert_one_with(&warnings(Rig::new(hourly()), sending("POST", "/search")).await, &["If those change nothing"]);
}

#[tokio::test(start_paused = true)]
async fn routes_that_do_not_opt_in_are_no_mistake() {
    let logs = Logs::capture();
    let app = Router::new().route("/", routing::get(async || Extension(Ttl(HOUR)))).fallback(async || "cart");
    in_turn(&app.layer(CacheLayer::public()), [get("/")].into_iter().chain(copies(200, "/cart"))).await;
    assert_eq!(logs.lines_with("WARN"), [""; 0]);
}
