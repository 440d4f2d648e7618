//! What browsers and CDNs are told.

use std::time::Duration;

use axum::Extension;
use herd_tests::shelf::Shelf;
use herd_tests::{Call, HOUR, MINUTE, Origin, Rig, copies, hourly, numbered, together};
use tokio::time::advance;
use tower_herd::{CacheLayer, Ttl};

use crate::support::{CHROME, Site, asking, vary};

const PUBLIC: Option<&str> = Some("public, max-age=60");

#[tokio::test(start_paused = true)]
async fn age_is_sent_only_where_the_lifetime_came_from_the_headers() {
    let stated = [("cache-control", "max-age=3600")];
    for cache in [hourly, || hourly().backend(Shelf::<Site>::default())] {
        for (origin, age) in [
            (Origin::new(numbered(200, &[("age", "5")])), None),
            (Origin::new(move |_: &Call| (Extension(Ttl(HOUR)), stated)), None),
            (Origin::new(numbered(200, &stated)), Some("600")),
        ] {
            let rig = Rig::with(cache(), origin);
            rig.get("/").await;
            advance(10 * MINUTE).await;
            let reply = rig.get("/").await;
            assert_eq!((reply.is_hit(), reply.header("age")), (true, age));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_response_from_a_stored_page_has_the_downstream_lifetime() {
    let rig = Rig::with(hourly().downstream_ttl(MINUTE), Origin::new(numbered(200, &[("etag", "\"1\"")])));
    let mut replies = together(&rig.service, &rig.origin, copies(2, "/")).await;
    advance(10 * MINUTE).await;
    for (method, headers) in [("GET", &[][..]), ("HEAD", &[]), ("GET", &[("if-none-match", "\"1\"")])] {
        replies.push(rig.request(method, "/", headers).await);
    }
    advance(50 * MINUTE).await;
    replies.push(rig.get("/").await);
    for reply in replies {
        assert_eq!(
            (reply.header("cache-control"), reply.header("age"), &*vary(&reply)),
            (PUBLIC, None, "cookie, authorization"),
            "{reply:?}"
        );
    }
    assert_eq!(rig.origin.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_added_to_a_failure_to_what_is_not_stored_or_over_the_handlers_own() {
    for (status, fields, request, expected) in [
        (404, &[][..], &[][..], None),
        (301, &[], &[], None),
        (500, &[], &[], None),
        (200, &[("set-cookie", "id=7")], &[], None),
        (200, &[], &[("cookie", "id=7")], None),
        (200, &[("expires", "Fri, 01 Jan 2100 00:00:00 GMT")], &[], None),
        (200, &[("cache-control", "max-age=5")], &[], Some("max-age=5")),
    ] {
        let rig = Rig::with(hourly().downstream_ttl(MINUTE), Origin::new(numbered(status, fields)));
        for _ in 0..2 {
            assert_eq!(rig.send(asking(request)).await.header("cache-control"), expected, "{status} {fields:?}");
        }
    }
    assert_eq!(Rig::new(CacheLayer::public().downstream_ttl(MINUTE)).get("/").await.header("cache-control"), None);
}

#[tokio::test(start_paused = true)]
async fn it_is_private_where_a_cdn_cannot_see_the_key() {
    for cache in
        [CacheLayer::per_tenant(|_| Some(1)), CacheLayer::per_user(|_| Some(1)), hourly().key_with(|_| Some(1))]
    {
        let rig = Rig::new(cache.ttl(HOUR).downstream_ttl(MINUTE));
        for _ in 0..2 {
            assert_eq!(rig.get("/").await.header("cache-control"), Some("private, max-age=60"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn it_varies_by_each_header_in_the_key() {
    let origin = Origin::new(numbered(200, &[("vary", "X-Currency")]));
    let cache = hourly().ignore_credentials().key_header("x-currency").key_header("x-region");
    let rig = Rig::with(cache.downstream_ttl(MINUTE), origin);
    for (request, more) in
        [(CHROME, ""), (&[("hx-request", "true")], ", hx-request"), (&[("accept", "text/csv")], ", accept")]
    {
        for _ in 0..2 {
            assert_eq!(vary(&rig.send(asking(request)).await), format!("X-Currency, x-region{more}"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_copy_downstream_outlasts_a_change_of_who_is_signed_in() {
    for (cache, expected) in [
        (hourly().session_cookies(["id"]), "cookie, authorization"),
        (hourly().credential_header("x-clinic"), "cookie, authorization, x-clinic"),
        (CacheLayer::per_user(|_| Some(1)).ttl(HOUR).ignore_credentials(), "cookie, authorization"),
        (hourly().ignore_credentials(), ""),
    ] {
        let rig = Rig::new(cache.downstream_ttl(MINUTE));
        for _ in 0..2 {
            assert_eq!(vary(&rig.get("/").await), expected);
        }
    }
    let rig = Rig::new(CacheLayer::per_tenant(|_| Some(1)).ttl(HOUR).downstream_ttl(MINUTE));
    assert_eq!(vary(&rig.send(asking(&[("x-tenant-id", "1")])).await), "cookie, authorization, x-tenant-id");
}

#[test]
fn a_lifetime_that_no_header_can_state_is_refused() {
    for ttl in [Duration::from_millis(500), Duration::MAX] {
        assert!(hourly().try_downstream_ttl(ttl).unwrap_err().to_string().starts_with("invalid downstream_ttl"));
    }
}
