//! A setting that cannot work is refused where it is made, by name and value.

use std::time::Duration;

use herd_tests::{Origin, copies, in_turn};
use tower_herd::{CacheLayer, CoalesceLayer, FillConcurrencyLayer, JitterTtlLayer, MemoryBackend};

#[test]
fn a_bad_setting_gets_an_error_that_names_its_value() {
    let (cache, limit) = (CacheLayer::public, FillConcurrencyLayer::default);
    let too_long = format!("{:?}", Duration::MAX);
    for (error, setting, value) in [
        (FillConcurrencyLayer::try_new(0).err(), "fill limit", "0"),
        (FillConcurrencyLayer::from_budget(0, 1).err(), "share", "0"),
        (FillConcurrencyLayer::from_budget(1, 0).err(), "replica ceiling", "0"),
        (FillConcurrencyLayer::from_budget(10, 11).err(), "replica ceiling", "11 for a share of 10"),
        (limit().try_queue_timeout(Duration::MAX).err(), "queue_timeout", &too_long),
        (JitterTtlLayer::try_new(-0.1).err(), "jitter", "-0.1"),
        (JitterTtlLayer::try_new(1.5).err(), "jitter", "1.5"),
        (cache().try_jitter(f64::NAN).err(), "jitter", "NaN"),
        (cache().try_ttl(Duration::MAX).err(), "ttl", &too_long),
        (cache().try_negative_ttl(Duration::MAX).err(), "negative_ttl", &too_long),
        (cache().try_stale_for(Duration::MAX).err(), "stale_for", &too_long),
        (cache().try_stale_if_error(Duration::MAX).err(), "stale_if_error", &too_long),
        (cache().try_fill_timeout(Duration::ZERO).err(), "fill_timeout", "0ns"),
        (CoalesceLayer::new().try_fill_timeout(Duration::MAX).err(), "fill_timeout", &too_long),
        (cache().try_max_body(0).err(), "max_body", "0"),
        (cache().try_key_header("x plan").err(), "key_header", "\"x plan\""),
        (cache().try_credential_header("").err(), "credential_header", "\"\""),
        (cache().try_ignore_cookies(["a; b"]).err(), "ignore_cookies", "\"a; b\""),
        (cache().try_ignore_query_params(["*_id"]).err(), "ignore_query_params", "\"*_id\""),
        (MemoryBackend::try_new(0).err(), "memory budget", "0"),
    ] {
        let message = error.unwrap_or_else(|| panic!("{setting} {value} was accepted")).to_string();
        assert!(message.starts_with(&format!("invalid {setting} {value}: ")), "{message}");
    }
}

#[test]
#[should_panic(expected = "invalid jitter 20.0: it must be between 0 and 1")]
fn a_setter_for_values_in_the_source_panics_with_the_same_message() {
    let _ = CacheLayer::public().jitter(20.0);
}

#[tokio::test(start_paused = true)]
async fn the_largest_settings_that_are_accepted_overflow_nothing() {
    let century = Duration::from_hours(100 * 365 * 24);
    let limit = FillConcurrencyLayer::new(usize::MAX).queue_timeout(century).max_queue(usize::MAX);
    let cache = CacheLayer::public().ttl(century).stale_for(century).stale_if_error(century).fill_timeout(century);
    let cache = cache.max_body(usize::MAX).backend(MemoryBackend::new(usize::MAX)).fill_limit(limit);
    let app = tower::Layer::layer(&cache, Origin::counting());
    assert_eq!(in_turn(&app, copies(2, "/")).await, ["v1", "v1"]);
}
