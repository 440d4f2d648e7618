//! A value has the protections that a page has.

use std::assert_matches;
use std::future::pending;
use std::io;
use std::sync::Arc;

use futures_util::future::join_all;
use herd_tests::{Call, HOUR, MINUTE, Origin, SECOND, assert_idle, page, settle};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tower_herd::{FillConcurrencyLayer, Herd, MemoryBackend, Purge, Reason, ValueError};

use crate::support::*;

/// Starts a caller for each id, and lets them all get as far as they can.
async fn callers(
    rows: &Rows,
    origin: &Origin,
    ids: impl IntoIterator<Item = u32>,
) -> Vec<JoinHandle<Result<Arc<String>, ValueError>>> {
    let callers = ids.into_iter().map(|id| tokio::spawn(try_read(rows, origin, id))).collect();
    settle().await;
    callers
}

#[tokio::test(start_paused = true)]
async fn a_crowd_runs_the_function_once_and_all_get_the_one_value_even_if_the_first_caller_leaves() {
    let (herd, origin) = (Herd::new(), Origin::counting());
    origin.hold();
    let mut crowd = callers(&rows(&herd), &origin, [1; 1000]).await;
    crowd.remove(0).abort();
    settle().await;
    origin.release();
    let hit = try_read(&rows(&herd), &origin, 1).await.unwrap();
    assert!(join_all(crowd).await.into_iter().all(|value| Arc::ptr_eq(&value.unwrap().unwrap(), &hit)));
    assert!(Arc::ptr_eq(&try_read(&rows(&herd), &origin, 1).await.unwrap(), &hit));
    assert_eq!((origin.count(), herd.handle().stats().hits), (1, 1));
    assert_idle(&herd.handle());
}

#[tokio::test(start_paused = true)]
async fn every_waiter_gets_the_functions_own_error_and_it_is_not_stored() {
    let (rows, origin) = (rows(&Herd::new()), Origin::new(|_: &Call| page(500, &[], "the pool is closed")));
    origin.hold();
    let crowd = callers(&rows, &origin, [1; 10]).await;
    origin.release();
    for error in join_all(crowd).await.into_iter().map(|result| result.unwrap().unwrap_err()) {
        assert_eq!(error.to_string(), "the pool is closed");
        assert_eq!(error.downcast_ref::<io::Error>().map(io::Error::kind), Some(io::ErrorKind::Other));
    }
    origin.answer_with(|_| "mended");
    assert_eq!((read(&rows, &origin, 1).await.as_str(), origin.count()), ("mended", 2));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_a_shed_fill_and_a_panic_are_told_apart() {
    let herd = Herd::new().fill_limit(FillConcurrencyLayer::new(1).queue_timeout(SECOND));
    let rows = rows(&herd).fill_timeout(MINUTE);
    let never = || pending::<io::Result<String>>();
    let (stuck, queued) = tokio::join!(rows.get_or_fill(1, never), rows.get_or_fill(2, never));
    assert_matches!((stuck, queued), (Err(ValueError::Timeout), Err(ValueError::Shed)));
    let broken = rows.get_or_fill(3, || -> std::future::Ready<io::Result<String>> { panic!("a bug in the function") });
    assert_matches!(broken.await, Err(ValueError::Panicked));
    assert_idle(&herd.handle());
}

#[tokio::test(start_paused = true)]
async fn an_expired_value_is_given_out_during_its_one_refresh_and_in_place_of_an_error() {
    let (rows, origin) = (rows(&Herd::new()).stale_for(MINUTE).stale_if_error(HOUR), Origin::counting());
    read(&rows, &origin, 1).await;
    sleep(HOUR).await;
    origin.hold();
    assert_eq!(join_all((0..10).map(|_| read(&rows, &origin, 1))).await, ["v1"; 10]);
    origin.release();
    settle().await;
    assert_eq!((read(&rows, &origin, 1).await.as_str(), origin.count()), ("v2", 2));

    origin.answer_with(|_| page(500, &[], "down"));
    sleep(HOUR + 2 * MINUTE).await;
    assert_eq!((read(&rows, &origin, 1).await.as_str(), origin.count()), ("v2", 3));
    sleep(HOUR).await;
    assert_eq!(try_read(&rows, &origin, 1).await.unwrap_err().to_string(), "down");
}

#[tokio::test(start_paused = true)]
async fn values_that_were_filled_together_do_not_expire_together() {
    let (rows, origin) = (Herd::new().values("row").ttl(HOUR), Origin::counting());
    for _ in 0..2 {
        join_all((0..200).map(|id| read(&rows, &origin, id))).await;
        sleep(54 * MINUTE).await;
    }
    assert!((250..350).contains(&origin.count()), "{}", origin.count());
}

#[tokio::test(start_paused = true)]
async fn purges_reach_a_value_by_its_key_its_tag_its_name_and_whatever_its_salt() {
    let (herd, origin) = (Herd::new(), Origin::counting());
    let tagged = rows(&herd).salt("v2").tags(|id, _| [format!("parity:{}", id % 2)]);
    let others = herd.values("other").ttl(HOUR);
    let refills = async |purge: Purge| {
        herd.handle().purge(purge).await.unwrap();
        let before = origin.count();
        join_all((0..4).map(|id| read(&tagged, &origin, id)).chain([read(&others, &origin, 0)])).await;
        origin.count() - before
    };
    assert_eq!(refills(Purge::all()).await, 5);
    assert_eq!(refills(rows(&herd).purge_of(&0)).await, 1);
    assert_eq!(refills(Purge::tag("parity:1")).await, 2);
    assert_eq!(refills(tagged.purge_of_all()).await, 4);
    assert_eq!(refills(Purge::path("/0")).await, 0);
    assert_eq!(refills(Purge::all()).await, 5);
}

#[tokio::test(start_paused = true)]
async fn values_of_another_salt_or_type_are_kept_apart() {
    let (herd, origin) = (Herd::new(), Origin::counting());
    assert_eq!(read(&rows(&herd), &origin, 1).await, "v1");
    assert_eq!(read(&rows(&herd).salt(tower_herd::source_hash!("tests/herd/values.rs")), &origin, 1).await, "v2");
    let numbers = herd.values::<u32, u64>("row").ttl(HOUR);
    assert_eq!(*numbers.get_or_fill(1, async || io::Result::Ok(7)).await.unwrap(), 7);
    assert_eq!(read(&rows(&herd), &origin, 1).await, "v1");
}

#[tokio::test(start_paused = true)]
async fn switched_off_values_are_neither_shared_nor_stored_but_keep_to_the_limit() {
    let (herd, origin) = (Herd::new().fill_limit(FillConcurrencyLayer::new(2)), Origin::counting());
    let rows = rows(&herd);
    read(&rows, &origin, 1).await;
    herd.handle().disable();
    origin.hold();
    let crowd = callers(&rows, &origin, [1; 5]).await;
    origin.release();
    join_all(crowd).await;
    assert_eq!((origin.count(), origin.peak(), herd.handle().stats().not_cached(Reason::Disabled)), (6, 2, 5));
    herd.handle().enable();
    assert_eq!(read(&rows, &origin, 1).await, "v1");
}

#[tokio::test(start_paused = true)]
async fn a_warm_up_fills_values_and_reports_those_that_fail() {
    let origin = Origin::new(|call: &Call| page(if call.head.uri == "/7" { 500 } else { 200 }, &[], "row"));
    let (rows, database) = (rows(&Herd::new()), origin.clone());
    read(&rows, &origin, 0).await;
    let report = rows.warm(0..10, move |id| load(database.clone(), id)).concurrency(2).await;
    assert_eq!(report.to_string(), "8 filled, 1 already fresh, 1 failed (first /row: row)");
    read(&rows, &origin, 9).await;
    assert_eq!(origin.count(), 10);
}

#[tokio::test(start_paused = true)]
async fn values_that_read_values_do_not_deadlock_under_a_limit_of_one() {
    let (herd, origin) = (Herd::new().fill_limit(FillConcurrencyLayer::new(1)), Origin::counting());
    let (rows, sums, gate) = (rows(&herd), herd.values::<(), String>("sum").ttl(HOUR), Origin::counting());
    gate.hold();
    let (inner, database, held) = (rows.clone(), origin.clone(), gate.clone());
    let sum = tokio::spawn(async move {
        let add = async move || {
            load(held, 0).await?;
            io::Result::Ok(join_all([1, 2].map(|id| read(&inner, &database, id))).await.join(" "))
        };
        sums.get_or_fill((), add).await
    });
    settle().await;
    // This fill queues behind the sum, which then waits for it.
    let queued = callers(&rows, &origin, [1]).await;
    assert_eq!(herd.handle().stats().queued, 1);
    gate.release();
    assert_eq!(sum.await.unwrap().unwrap().split(' ').count(), 2);
    assert!(join_all(queued).await.into_iter().all(|row| row.unwrap().is_ok()));
    assert_eq!((origin.count(), origin.peak()), (2, 1));
    assert_idle(&herd.handle());
}

#[tokio::test(start_paused = true)]
async fn a_function_that_asks_for_its_own_key_or_a_key_that_is_too_long_bypasses() {
    let texts = Herd::new().values::<String, usize>("text").ttl(HOUR);
    let inner = texts.clone();
    let recursive = async move || inner.get_or_fill("a".into(), async || io::Result::Ok(1)).await.map(|one| *one + 1);
    assert_eq!(*texts.get_or_fill("a".into(), recursive).await.unwrap(), 2);
    for length in [20_000, 70_000, 20_000 + 65_536] {
        assert_eq!(*texts.get_or_fill("x".repeat(length), async move || io::Result::Ok(length)).await.unwrap(), length);
    }
}

#[tokio::test(start_paused = true)]
async fn values_are_charged_to_the_memory_budget() {
    let memory = MemoryBackend::new(1 << 20);
    let blobs = Herd::new().backend(memory.clone()).values::<u32, Vec<u8>>("blob").ttl(HOUR).size_with(Vec::capacity);
    for id in 0..100 {
        blobs.get_or_fill(id, async || io::Result::Ok(vec![0; 100 << 10])).await.unwrap();
    }
    assert!((5..=10).contains(&memory.usage().entries), "{memory:?}");
}

#[test]
fn bad_settings_are_refused_by_name() {
    let herd = Herd::new();
    assert!(herd.try_values::<u8, u8>(" ").unwrap_err().to_string().contains("name of values"));
    assert!(herd.values::<u8, u8>("a").try_jitter(2.0).unwrap_err().to_string().contains("jitter"));
    assert!(Herd::worker(MemoryBackend::default()).unwrap_err().to_string().contains("only through a shared one"));
}
