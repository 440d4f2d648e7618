//! Who may see a response: credentials, tenants, users, and responses that are one client's own.

use std::assert_matches;
use std::collections::HashSet;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use axum::routing::get_service;
use herd_tests::logs::Logs;
use herd_tests::{
    Call, HOUR, Origin, assert_reply, copies, get, get_with, hourly, in_turn, numbered, request, send, settle, texts,
    together,
};
use http::{HeaderValue, StatusCode};
use tokio::time::sleep;
use tower::Layer;
use tower_herd::{CacheLayer, Reason, Served};

use crate::support::*;

fn issuing_sessions() -> Origin {
    Origin::new(|call: &Call| ([("set-cookie", format!("session={}", call.number))], "home"))
}

#[tokio::test(start_paused = true)]
async fn a_session_cookie_never_reaches_the_next_client() {
    let app = hourly().layer(issuing_sessions());
    let (first, second) = (send(&app, get("/home")).await, send(&app, get("/home")).await);
    assert_eq!((first.header("set-cookie"), second.header("set-cookie")), (Some("session=1"), Some("session=2")));
    assert_eq!(second.reason(), Some(Reason::SetCookie));
}

#[tokio::test(start_paused = true)]
async fn ten_clients_at_once_get_ten_different_cookies() {
    let origin = issuing_sessions();
    let replies = together(&hourly().layer(origin.clone()), &origin, copies(10, "/home")).await;
    assert_eq!(replies.iter().map(|reply| reply.header("set-cookie").unwrap()).collect::<HashSet<_>>().len(), 10);
}

#[tokio::test(start_paused = true)]
async fn a_session_layer_inside_the_cache_keeps_each_form_token_to_its_client() {
    let sessions = from_fn(async |request: Request, next: Next| {
        ([("set-cookie", "session=new"), ("vary", "cookie")], next.run(request).await)
    });
    let app = Router::new().route("/form", get_service(Origin::counting()).route_layer((hourly(), sessions)));
    assert_eq!(in_turn(&app, copies(2, "/form")).await, ["v1", "v2"]);
}

#[tokio::test(start_paused = true)]
async fn a_check_outside_the_cache_guards_hits_whatever_header_it_reads() {
    let guard = from_fn(async |request: Request, next: Next| match request.headers().contains_key("x-badge") {
        true => next.run(request).await,
        false => StatusCode::UNAUTHORIZED.into_response(),
    });
    let app = Router::new().route("/report", get_service(Origin::counting()).route_layer((guard, hourly())));
    for served in [Served::Miss, Served::Hit] {
        assert_reply(&send(&app, get_with("/report", "x-badge", "7")).await, served, "v1");
    }
    assert_eq!(send(&app, get("/report")).await.status, 401);
}

#[tokio::test(start_paused = true)]
async fn a_key_check_inside_the_cache_is_never_skipped() {
    let app = hourly().layer(Origin::new(|call: &Call| match call.header("x-api-key") {
        Some("valid") => "report".into_response(),
        _ => StatusCode::UNAUTHORIZED.into_response(),
    }));
    assert_eq!(send(&app, get_with("/report", "x-api-key", "valid")).await.text(), "report");
    assert_eq!(send(&app, get_with("/report", "x-api-key", "wrong")).await.status, 401);
    assert_eq!(send(&app, get("/report")).await.status, 401);
}

#[tokio::test(start_paused = true)]
async fn requests_without_a_usable_key_never_meet_in_a_flight() {
    let unkeyed = [
        (CacheLayer::per_tenant(clinic), Reason::NoIdentity),
        (CacheLayer::per_user(staff_id), Reason::NoIdentity),
        (CacheLayer::public().key_with(|_| None::<u8>), Reason::NoKeyPart),
        (CacheLayer::public().key_with(|_| Some("x".repeat(70_000))), Reason::KeyTooLong),
    ];
    for (cache, reason) in unkeyed {
        let (origin, uris) = (echoing(), ["/a?x=%1E", "/b?y=%1E", "/a?x=%1E"]);
        let replies = together(&cache.ttl(HOUR).layer(origin.clone()), &origin, uris.map(get)).await;
        assert_eq!((texts(&replies), origin.peak()), (uris.to_vec(), 3));
        assert!(replies.iter().all(|reply| (reply.served(), reply.reason()) == (Served::Bypass, Some(reason))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_local_that_is_set_inside_the_cache_reaches_fills_and_refreshes() {
    tokio::task_local!(static CLINIC: u32);
    let scope = from_fn(async |request: Request, next: Next| {
        CLINIC.scope(clinic(request.extensions()).unwrap(), next.run(request)).await
    });
    let origin = Origin::new(|call: &Call| format!("{} v{}", CLINIC.try_get().unwrap_or(0), call.number));
    let cache = CacheLayer::per_tenant(clinic).ttl(HOUR).jitter(0.0);
    let app = Router::new().route("/plan", get_service(origin).route_layer((cache, scope)));

    assert_reply(&send(&app, by_staff("/plan", 7, 1)).await, Served::Miss, "7 v1");
    sleep(HOUR).await;
    assert_reply(&send(&app, by_staff("/plan", 7, 1)).await, Served::Stale, "7 v1");
    settle().await;
    assert_reply(&send(&app, by_staff("/plan", 7, 1)).await, Served::Hit, "7 v2");
}

#[tokio::test(start_paused = true)]
async fn a_request_with_credentials_neither_reads_nor_fills_a_public_cache() {
    let names = "authorization proxy-authorization cookie x-api-key x-auth-token x-tenant-id x-user-id x-badge";
    let mut requests: Vec<_> = names.split(' ').map(|name| get_with("/", name, "a=b")).collect();
    requests.push(get("http://user:password@example.test/"));
    requests.push(get_with("/", "x-anything", "secret"));
    requests.last_mut().unwrap().headers_mut().values_mut().for_each(|value| value.set_sensitive(true));

    let origin = Origin::counting();
    let app = hourly().credential_header("X-Badge").layer(origin.clone());
    send(&app, get("/")).await;
    for request in requests {
        let headers = request.headers().clone();
        let reply = send(&app, request).await;
        assert_eq!((reply.served(), reply.reason()), (Served::Bypass, Some(Reason::Credentials)), "{headers:?}");
        assert_eq!(origin.calls().last().unwrap().head.headers, headers);
    }
    assert_reply(&send(&app, get("/")).await, Served::Hit, "v1");
}

#[tokio::test(start_paused = true)]
async fn ignored_cookies_share_an_entry_and_never_reach_the_fill() {
    let origin = Origin::new(|call: &Call| ([("vary", "cookie")], call.header("cookie").unwrap_or("none").to_owned()));
    let app = hourly().ignore_cookies(["_ga*", "theme"]).layer(origin);
    assert_reply(&send(&app, get_with("/", "cookie", "_ga_X=1; theme=dark")).await, Served::Miss, "none");
    assert_reply(&send(&app, get_with("/", "cookie", "_ga=2")).await, Served::Hit, "none");
    assert_reply(&send(&app, get("/")).await, Served::Hit, "none");
    for cookies in ["_ga=1; session=a", "themes=a", "Theme=a", "x_ga=1", "=theme"] {
        assert_reply(&send(&app, get_with("/", "cookie", cookies)).await, Served::Bypass, cookies);
    }
    let two_lines = request("GET", "/", &[("cookie", "_ga=1"), ("cookie", "session=a")]);
    assert_eq!(send(&app, two_lines).await.served(), Served::Bypass);
}

#[tokio::test(start_paused = true)]
async fn ignored_credentials_reach_neither_a_fill_nor_a_refresh() {
    let origin = Origin::counting();
    let app = hourly().ignore_credentials().credential_header("x-badge").layer(origin.clone());
    let signed_in = || request("GET", "/", &[("authorization", "a"), ("cookie", "s=a"), ("x-badge", "a")]);
    assert_eq!(in_turn(&app, [signed_in(), get("/"), signed_in()]).await, ["v1"; 3]);
    sleep(HOUR).await;
    send(&app, signed_in()).await;
    settle().await;
    assert_eq!(origin.calls().iter().map(|call| call.head.headers.len()).collect::<Vec<_>>(), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_tenant_shares_among_its_members_and_with_nobody_else() {
    let origin = Origin::counting();
    let app = CacheLayer::per_tenant(clinic).ttl(HOUR).layer(origin.clone());
    let staff = || {
        [(1, 1), (2, 2), (1, 3), (2, 4)].map(|(clinic, id)| {
            let mut request = by_staff("/rota", clinic, id);
            request.headers_mut().insert("authorization", id.into());
            request
        })
    };
    assert_eq!(texts(&together(&app, &origin, staff()).await), ["v1", "v2", "v1", "v2"]);
    assert_eq!(in_turn(&app, staff()).await, ["v1", "v2", "v1", "v2"]);
    assert_eq!(origin.calls()[0].header("authorization"), Some("1"));
}

#[tokio::test(start_paused = true)]
async fn a_private_response_is_kept_only_under_per_user() {
    for (cache, expected) in [
        (CacheLayer::public(), ["v1", "v2", "v3", "v4"]),
        (CacheLayer::per_tenant(clinic), ["v1", "v2", "v3", "v4"]),
        (CacheLayer::per_user(staff_id), ["v1", "v1", "v1", "v2"]),
    ] {
        let origin = Origin::new(numbered(200, &[("cache-control", "private, max-age=60")]));
        let app = cache.layer(origin.clone());
        let at_once = together(&app, &origin, [by_staff("/", 1, 1), by_staff("/", 1, 1)]).await;
        assert_eq!(texts(&at_once), expected[..2]);
        assert_eq!(in_turn(&app, [by_staff("/", 1, 1), by_staff("/", 1, 2)]).await, expected[2..]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_for_one_request_is_not_reused_even_for_the_same_user() {
    for (header, reason) in [
        (("set-cookie", "a=b"), Reason::SetCookie),
        (("cache-control", "max-age=60, No-Store"), Reason::NoStore),
        (("vary", "accept, *"), Reason::VaryStar),
        (("x-draft", "1"), Reason::Refused),
    ] {
        let origin = Origin::new(numbered(200, &[header]));
        let cache = CacheLayer::per_user(staff_id).ttl(HOUR).store_if(|head| !head.headers.contains_key("x-draft"));
        let app = cache.layer(origin.clone());
        assert_eq!(texts(&together(&app, &origin, [by_staff("/", 1, 1), by_staff("/", 1, 1)]).await), ["v1", "v2"]);
        let later = send(&app, by_staff("/", 1, 1)).await;
        assert_eq!((later.text(), later.reason()), ("v3", Some(reason)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_header_that_is_marked_sensitive_is_not_shared() {
    let app = hourly().layer(Origin::new(|call: &Call| {
        let mut token = HeaderValue::from(call.number);
        token.set_sensitive(true);
        [("x-token", token)]
    }));
    send(&app, get("/")).await;
    assert_eq!(send(&app, get("/")).await.header("x-token"), Some("2"));
}

#[tokio::test(start_paused = true)]
async fn an_identity_function_that_finds_nothing_is_warned_about_once() {
    let logs = Logs::capture();
    let working = CacheLayer::per_user(staff_id).ttl(HOUR).layer(Origin::counting());
    in_turn(&working, [by_staff("/", 1, 1), get("/")]).await;
    in_turn(&CacheLayer::per_tenant(clinic).ttl(HOUR).layer(Origin::counting()), copies(5, "/")).await;
    let warnings = logs.lines_with("WARN");
    assert_matches!(&warnings[..], [only] if only.contains("per_tenant") && only.contains("outside"));
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_bypasses_nearly_everything_warns_once_with_the_remedy() {
    let logs = Logs::capture();
    let with_cookie = || get_with("/", "cookie", "theme=secret");
    in_turn(
        &hourly().layer(Origin::counting()),
        (0..200).flat_map(|_| [get("/"), get("/"), get("/"), get("/"), with_cookie()]),
    )
    .await;
    assert_eq!(logs.lines_with("WARN"), [""; 0]);

    in_turn(&hourly().layer(Origin::counting()), (0..300).map(|_| with_cookie())).await;
    let warnings = logs.lines_with("WARN");
    assert_matches!(&warnings[..], [only] if only.contains("ignore_cookies"));
    assert_eq!(logs.lines_with("secret"), [""; 0]);
}
