//! Request headers that say who asks, or which form of the page is wanted.

use std::sync::Arc;

use herd_tests::shelf::Shelf;
use herd_tests::{Call, Fields, Origin, Rig, assert_reply, get, hourly, in_turn, numbered, page};
use tower_herd::Served::{Bypass, Hit, Miss};

use crate::support::{CHROME, Site, asking, echoing};

#[tokio::test(start_paused = true)]
async fn a_header_that_is_named_like_a_credential_is_one() {
    let names = "X-Shop-Token x_auth_token x-csrftoken Ocp-Apim-Subscription-Key X-Client-Secret X-Hub-Signature-256 \
                 X-Customer-Id x-userid X-Gateway-User X-Jwt X-Token-V2";
    for name in names.split(' ') {
        let invoices = move |call: &Call| page(if call.header(name).is_some() { 200 } else { 401 }, &[], "invoices");
        let rig = Rig::with(hourly(), Origin::new(invoices));
        assert_eq!(rig.send(asking(&[(name, "1")])).await.served(), Bypass, "{name}");
        assert_eq!(rig.get("/").await.status, 401, "{name}");
    }
    let rig = Rig::new(hourly());
    rig.get("/").await;
    for name in ["x-request-id", "idempotency-key", "x-user-agent", "x-monkey", "x-token-type", "1"] {
        assert_eq!(rig.send(asking(&[(name, "1")])).await.served(), Hit, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_secret_in_key_header_is_cached_by_its_value_but_authorization_never_is() {
    let rig = Rig::with(hourly().key_header("X-Origin-Secret").key_header("authorization"), echoing("x-origin-secret"));
    for (secret, served) in [("right", Miss), ("right", Hit), ("wrong", Miss)] {
        assert_reply(&rig.send(asking(&[("x-origin-secret", secret)])).await, served, secret);
    }
    assert_eq!(rig.send(asking(&[("authorization", "Bearer 1")])).await.served(), Bypass);
    let ignoring = Rig::with(hourly().ignore_credentials(), echoing("x-shop-token"));
    assert_reply(&ignoring.send(asking(&[("x-shop-token", "1")])).await, Miss, "none");
}

#[tokio::test(start_paused = true)]
async fn fragments_addresses_and_overrides_each_have_their_own_copy() {
    let names = "HX-Request HX-Target HX-Boosted Turbo-Frame X-Inertia X-Inertia-Partial-Data X-Up-Target X-Requested-With \
                 X-Forwarded-Port X-Forwarded-Prefix X-Forwarded-Ssl X-Forwarded-Scheme X-Forwarded-Uri X-Host CF-Visitor \
                 CloudFront-Forwarded-Proto X-HTTP-Method-Override X-Original-URL X-Rewrite-URL";
    for name in names.split(' ') {
        let rig = Rig::with(hourly(), echoing(name));
        for served in [Miss, Hit] {
            assert_reply(&rig.send(asking(&[(name, "a")])).await, served, "a");
            assert_reply(&rig.send(asking(&[(name, "b")])).await, served, "b");
            assert_reply(&rig.get("/").await, served, "none");
        }
    }
    let (request, target) = (("hx-request", "true"), ("hx-target", "cart"));
    assert_eq!(
        in_turn(&Rig::new(hourly()).service, [asking(&[request, target]), asking(&[target, request])]).await,
        ["v1"; 2]
    );
}

#[tokio::test(start_paused = true)]
async fn a_fragment_that_prints_the_visitors_address_gives_it_to_nobody_else() {
    let rig = Rig::with(hourly(), echoing("hx-current-url"));
    for served in [Miss, Hit] {
        for address in ["https://shop.test/reset?token=secret", "https://shop.test/"] {
            let fragment = asking(&[("hx-request", "true"), ("hx-current-url", address)]);
            assert_reply(&rig.send(fragment).await, served, address);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_header_that_only_repeats_the_protocol_changes_no_key() {
    let rig = Rig::with(hourly(), echoing("x-forwarded-server"));
    let behind = async |more: Fields<'_>| rig.send(asking(&[&[("x-forwarded-proto", "https")], more].concat())).await;
    assert_reply(&behind(&[("x-forwarded-server", "proxy-1")]).await, Miss, "none");
    let repeats = [("x-forwarded-port", "443"), ("x-forwarded-ssl", "on"), ("cf-visitor", r#"{"scheme":"https"}"#)];
    assert_eq!(behind(&repeats).await.served(), Hit);
    for other in [("x-forwarded-port", "8443"), ("x-forwarded-port", "80"), ("x-forwarded-ssl", "off")] {
        assert_eq!(behind(&[other]).await.served(), Miss, "{other:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_clients_requests_to_http_and_https_do_not_share() {
    let uris = ["http://shop.test/", "https://shop.test/", "http://shop.test/", "https://shop.test/"];
    assert_eq!(in_turn(&Rig::new(hourly()).service, uris.map(get)).await, ["v1", "v2", "v1", "v2"]);
}

// Redis may hold what an earlier release stored under these bytes.
#[tokio::test(start_paused = true)]
async fn the_key_of_a_browser_behind_a_load_balancer_is_the_released_one() {
    let shelf = Arc::new(Shelf::<Site>::default());
    let rig =
        Rig::with(hourly().backend(Arc::clone(&shelf)), Origin::new(numbered(200, &[("vary", "accept-encoding")])));
    let added =
        [("host", "shop.test"), ("x-forwarded-proto", "https"), ("x-forwarded-port", "443"), ("cookie", "_ga=1")];
    rig.send(asking(&[CHROME, &added].concat())).await;
    let plain = b"h\x09\0shop.testf\x0b\0proto:httpsp\x01\0/";
    let variant = [&plain[..], b"v\x27\0accept-encodingH\x15\0gzip,deflate,br,zstd,"].concat();
    let mut keys: Vec<Vec<u8>> = shelf.entries().keys().map(|key| key.as_bytes().to_vec()).collect();
    keys.sort();
    assert_eq!(keys, [plain.to_vec(), variant]);
}
