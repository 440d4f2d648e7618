//! How long a response is fresh, and what the client is told.

use std::assert_matches;
use std::time::Duration;

use axum::Extension;
use herd_tests::logs::Logs;
use herd_tests::{Call, HOUR, MINUTE, Origin, SECOND, copies, distinct, get, get_with, in_turn, numbered, send};
use tokio::time::sleep;
use tower::Layer;
use tower_herd::{CacheLayer, Reason, Ttl};

use crate::support::*;

const DATE: (&str, &str) = ("date", "Thu, 01 Jan 2099 00:00:00 GMT");
const EXPIRES_IN_40: (&str, &str) = ("expires", "Thu, 01 Jan 2099 00:00:40 GMT");

/// For how many whole seconds after its fill a response is a hit.
async fn fresh_seconds(cache: CacheLayer, origin: Origin) -> u64 {
    let app = cache.jitter(0.0).layer(origin);
    send(&app, get("/")).await;
    let mut elapsed = 0;
    while send(&app, get("/")).await.is_hit() {
        sleep(SECOND).await;
        elapsed += 1;
    }
    elapsed
}

fn minute() -> CacheLayer {
    CacheLayer::public().ttl(MINUTE)
}

#[tokio::test(start_paused = true)]
async fn the_extension_beats_the_headers_which_beat_the_ttl() {
    let all = [("cache-control", "s-maxage=20"), ("cache-control", "max-age=30"), EXPIRES_IN_40, DATE];
    for (skipped, expected) in [20, 30, 40, 60].into_iter().enumerate() {
        assert_eq!(fresh_seconds(minute(), Origin::new(numbered(200, &all[skipped..]))).await, expected);
    }
    let with_headers = numbered(200, &all);
    let origin = Origin::new(move |call: &Call| (Extension(Ttl(seconds(90))), with_headers(call)));
    assert_eq!(fresh_seconds(minute(), origin).await, 90);
}

#[tokio::test(start_paused = true)]
async fn with_no_lifetime_nothing_is_stored_and_one_warning_says_what_to_set() {
    let logs = Logs::capture();
    let app = CacheLayer::public().layer(Origin::counting());
    assert_eq!(in_turn(&app, copies(3, "/")).await, ["v1", "v2", "v3"]);
    assert_eq!(send(&app, get("/")).await.reason(), Some(Reason::NoLifetime));
    assert_matches!(&logs.lines_with("WARN")[..], [only] if only.contains(".ttl("));
}

#[tokio::test(start_paused = true)]
async fn the_ttl_covers_only_statuses_that_describe_the_resource() {
    for status in 200..600 {
        let expected = match status {
            200 | 203 | 204 | 300 | 301 | 308 => 60,
            404 | 410 => 10,
            _ => 0,
        };
        assert_eq!(fresh_seconds(minute(), Origin::new(numbered(status, &[]))).await, expected, "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn another_status_is_stored_with_a_lifetime_of_its_own_unless_it_answers_one_client() {
    for (status, expected) in [(302, 5), (307, 5), (403, 5), (503, 5), (401, 0), (429, 0), (206, 0)] {
        let origin = Origin::new(numbered(status, &[("cache-control", "max-age=5")]));
        assert_eq!(fresh_seconds(minute(), origin).await, expected, "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_page_is_remembered_for_the_negative_ttl() {
    for (cache, expected) in [
        (CacheLayer::public().ttl(seconds(3)), 3),
        (minute().negative_ttl(seconds(30)), 30),
        (minute().negative_ttl(Duration::ZERO), 0),
        (CacheLayer::public(), 0),
    ] {
        assert_eq!(fresh_seconds(cache, Origin::new(numbered(404, &[]))).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_entries_expire_evenly_over_the_last_fifth_of_their_lifetime() {
    const ENTRIES: usize = 10_000;
    let origin = Origin::counting();
    let app = CacheLayer::public().ttl(seconds(1000)).stale_for(Duration::ZERO).layer(origin.clone());
    in_turn(&app, distinct(ENTRIES)).await;

    // An entry that has expired is filled again, and outlives the test.
    let mut expired = Vec::new();
    for step in [800_000 - 1, 50_000, 50_000, 50_000, 50_001] {
        sleep(Duration::from_millis(step)).await;
        let before = origin.count();
        in_turn(&app, distinct(ENTRIES)).await;
        expired.push(origin.count() - before);
    }
    assert_eq!((expired[0], expired.iter().sum()), (0, ENTRIES), "{expired:?}");
    // Seven standard deviations.
    assert!(expired[1..].iter().all(|count| count.abs_diff(ENTRIES / 4) < 300), "{expired:?}");
}

#[tokio::test(start_paused = true)]
async fn jitter_inside_a_store_leaves_the_headers_as_the_handler_sent_them() {
    let app = CacheLayer::public().jitter(0.9).layer(Origin::new(numbered(200, &[("cache-control", "max-age=9999")])));
    for request in [get("/"), get("/"), get_with("/", "authorization", "a")] {
        assert_eq!(send(&app, request).await.header("cache-control"), Some("max-age=9999"));
    }
}

#[tokio::test(start_paused = true)]
async fn the_log_of_a_request_shows_its_path_but_no_identity_or_query_value() {
    let logs = Logs::capture();
    let app = CacheLayer::per_user(staff_id).ttl(HOUR).layer(Origin::counting());
    in_turn(&app, [0, 1].map(|_| by_staff("/records?name=smith", 1, 987_654_321))).await;
    assert_eq!(logs.lines_with("path=/records").len(), 2);
    assert_eq!([logs.lines_with("smith"), logs.lines_with("987654321")].concat(), [""; 0]);
}
