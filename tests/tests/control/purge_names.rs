//! Awkward names purge exactly what they name, or are refused by name.

use std::assert_matches;

use axum::Extension;
use axum::body::Body;
use herd_tests::{Call, Rig, get, hourly};
use http::Request;
use tower_herd::Served::{Hit, Miss};
use tower_herd::{Purge, PurgeError, Tags};

use crate::support::{AnyBackend, as_tenant, hourly_per_tenant};

on_every_backend!(
    an_awkward_tag_purges_only_itself,
    an_awkward_tenant_purges_only_itself,
    an_awkward_path_purges_only_itself,
    an_awkward_prefix_purges_only_itself,
);

/// Each is a pattern for, a part of, or a near twin of another.
fn names() -> Vec<String> {
    let short = [
        "t[12]",
        "t1",
        "t2",
        "t*",
        "t?",
        "*",
        "a b",
        "a,b",
        "a:b",
        "a",
        "b",
        "A",
        "{a}",
        "a\\",
        "a\nb",
        "a\0",
        "a/b",
        "a%2Fb",
        "100%",
        "café",
        "cafe\u{301}",
        "日本語",
    ];
    let long = ["1", "2"].map(|end| "x".repeat(5000) + end);
    short.into_iter().map(str::to_owned).chain(long).collect()
}

fn as_segment(name: &str) -> String {
    let spell = |byte: u8| if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("%{byte:02X}") };
    name.bytes().map(spell).collect()
}

async fn assert_each_purges_only_itself(
    rig: &Rig,
    request: impl Fn(&str) -> Request<Body>,
    purge: impl Fn(&str) -> Purge,
) {
    let names = names();
    for name in &names {
        assert_eq!(rig.send(request(name)).await.served(), Miss, "{name:?} has an entry of its own");
    }
    for purged in &names {
        rig.purge(purge(purged)).await;
        for name in &names {
            let expected = if name == purged { Miss } else { Hit };
            assert_eq!(rig.send(request(name)).await.served(), expected, "{name:?} after a purge of {purged:?}");
        }
    }
}

async fn an_awkward_tag_purges_only_itself(backend: AnyBackend) {
    let rig = Rig::on(backend);
    rig.origin.answer_with(|call: &Call| Extension(call.head.extensions.get::<Tags>().unwrap().clone()));
    let request = |name: &str| {
        Request::get(format!("/{}", as_segment(name))).extension(Tags::new([name])).body(Body::empty()).unwrap()
    };
    assert_each_purges_only_itself(&rig, request, |name| Purge::tag(name)).await;
}

async fn an_awkward_tenant_purges_only_itself(backend: AnyBackend) {
    let rig = Rig::new(hourly_per_tenant().backend(backend));
    assert_each_purges_only_itself(&rig, |name| as_tenant(name, get("/x")), |name| Purge::tenant(name)).await;
}

async fn an_awkward_path_purges_only_itself(backend: AnyBackend) {
    let path = |name: &str| format!("/{}", as_segment(name));
    assert_each_purges_only_itself(&Rig::on(backend), |name| get(&path(name)), |name| Purge::path(path(name))).await;
}

async fn an_awkward_prefix_purges_only_itself(backend: AnyBackend) {
    let prefix = |name: &str| format!("/{}/", as_segment(name));
    let request = |name: &str| get(&format!("{}x", prefix(name)));
    assert_each_purges_only_itself(&Rig::on(backend), request, |name| Purge::prefix(prefix(name))).await;
}

#[tokio::test(start_paused = true)]
async fn a_path_is_found_however_it_is_percent_encoded() {
    let rig = Rig::new(hourly());
    let uris = ["/caf%C3%A9/a%20b", "/caf%c3%a9/%61%20b", "/café/a%20b"];
    rig.misses_among(&uris).await;
    for purge in [Purge::path("/café/a b"), Purge::path(uris[1]), Purge::prefix("/café/"), Purge::prefix("/caf%c3%A9/")]
    {
        rig.purge(purge).await;
        assert_eq!(rig.misses_among(&uris).await, uris);
    }
}

#[tokio::test(start_paused = true)]
async fn a_tag_in_a_header_may_be_any_text_without_its_separator() {
    let rig = Rig::new(hourly());
    let tags = "café: *, 5\" nails, t[12]";
    rig.origin.answer_with(move |_: &Call| [("cache-tag", http::HeaderValue::from_bytes(tags.as_bytes()).unwrap())]);
    rig.get("/x").await;
    for (tag, served) in [("café: *", Miss), ("5\" nails", Miss), (" t[12]\n", Miss), ("nails", Hit), (tags, Hit)] {
        rig.purge(Purge::tag(tag)).await;
        assert_eq!(rig.get("/x").await.served(), served, "{tag:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_deepest_prefix_that_is_accepted_finds_its_entries() {
    let rig = Rig::new(hourly());
    let uri = "/d".repeat(100);
    rig.get(&uri).await;
    rig.purge(Purge::prefix("/d".repeat(32) + "/")).await;
    assert_eq!(rig.get(&uri).await.served(), Miss);
}

#[tokio::test(start_paused = true)]
async fn a_name_that_can_match_nothing_is_refused_by_name() {
    let rig = Rig::new(hourly());
    rig.get("/x").await;
    let [path, prefix, tag]: [fn(String) -> Purge; 3] = [Purge::path, Purge::prefix, Purge::tag];
    let too_deep = "/d".repeat(33) + "/";
    for (purge, name, rule) in [
        (path, "", "begin with '/'"),
        (path, "x", "begin with '/'"),
        (path, "https://example.test/x", "without scheme or host"),
        (path, "/x?page=2", "all its queries"),
        (path, "/x\n", "white space"),
        (prefix, "/x", "end in '/'"),
        (prefix, "/x/*", "no pattern"),
        (prefix, &too_deep, "32 segments"),
        (tag, " ", "empty"),
    ] {
        let error = rig.handle.purge(purge(name.to_owned()).soft()).await.unwrap_err();
        assert_matches!(error, PurgeError::Invalid { .. });
        assert!(error.to_string().contains(&format!("{name:?}")) && error.to_string().contains(rule), "{error}");
    }
    assert_eq!(rig.get("/x").await.served(), Hit);
    assert_eq!(rig.handle.stats().purges, 0);
}
