//! Commits that the cache cannot see leave no old page, on a real PostgreSQL.

use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use herd_tests::{MINUTE, SECOND, in_time, wait_for};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until};
use tower_herd::Herd;

use crate::postgres_server::Postgres;
use crate::prices::{AUTOCOMMIT, DROP_RESPONSE, HOST, Prices, READ_BEFORE_COMMIT, WRITERS};

const WRITES: i32 = 2000;

/// A server with `rows` prices of zero, and a connection to it.
async fn database(rows: i32) -> (Postgres, PgConnection) {
    let postgres = Postgres::start();
    let mut connection = PgConnection::connect(&postgres.url()).await.unwrap();
    let create = format!(
        "CREATE TABLE prices (id INT PRIMARY KEY, cents INT NOT NULL);
         INSERT INTO prices SELECT generate_series(1, {rows}), 0"
    );
    connection.execute(AssertSqlSafe(create)).await.unwrap();
    (postgres, connection)
}

async fn wait_for_count(connection: &mut PgConnection, rows: &str, wanted: i32) {
    let count = format!("SELECT COUNT(*)::INT FROM {rows}");
    wait_for(&format!("{wanted} of {rows}"), async || {
        sqlx::query_scalar::<_, i32>(AssertSqlSafe(count.as_str())).fetch_one(&mut *connection).await.unwrap() == wanted
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn no_write_that_commits_in_outer_middleware_leaves_an_old_page() {
    let (postgres, _) = database(50).await;
    let prices = Prices::start(&Herd::new(), &postgres, &postgres);
    let mut old = 0;
    for cents in 1..=u64::from(WRITES.unsigned_abs()) / 4 {
        // Two of the writes are sure to lose the race with the reader, and two take their chance.
        for (id, headers) in [(1, &[READ_BEFORE_COMMIT][..]), (2, &[READ_BEFORE_COMMIT]), (3, &[]), (4, &[])] {
            prices.write(id, headers).await;
            old += prices.old_pages([id], cents).await;
        }
    }
    assert_eq!(old, 0, "of {WRITES} writes");

    // The same race does leave old pages if the purge on leaving comes before the commit.
    for id in 11..=50 {
        prices.write(id, &[READ_BEFORE_COMMIT, DROP_RESPONSE]).await;
        old += prices.old_pages([id], 1).await;
    }
    println!("old pages: 0 of {WRITES}, and {old} of 40 without the purge on leaving");
    assert!(old > 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn no_write_that_commits_after_its_client_has_left_leaves_an_old_page() {
    let (postgres, mut gate) = database(WRITES).await;
    // A deferred trigger runs inside the commit, which then waits for as long as the test has the lock.
    gate.execute(
        "CREATE FUNCTION pass_gate() RETURNS trigger LANGUAGE plpgsql
         AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER gate AFTER UPDATE ON prices INITIALLY DEFERRED
         FOR EACH ROW EXECUTE FUNCTION pass_gate()",
    )
    .await
    .unwrap();
    let herd = Herd::new();
    let prices = Prices::start(&herd, &postgres, &postgres);

    for last in (1..=WRITES / WRITERS).map(|batch| batch * WRITERS) {
        let ids = last - WRITERS + 1..=last;
        prices.keep_reading(last - last / WRITERS % 4);
        gate.execute("SELECT pg_advisory_lock(1)").await.unwrap();
        let clients = join_all(ids.clone().map(async |id| {
            // Half leave while the handler waits for its commit, and half while the middleware does.
            let headers = if id % 4 < 2 { &[HOST, AUTOCOMMIT][..] } else { &[HOST] };
            let lines: Vec<_> = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
            let mut client = TcpStream::connect(prices.server.address).await.unwrap();
            client.write_all(format!("PUT /{id} HTTP/1.1\r\n{}\r\n", lines.concat()).as_bytes()).await.unwrap();
            client
        }))
        .await;
        wait_for_count(&mut gate, "pg_locks WHERE locktype = 'advisory' AND NOT granted", WRITERS).await;
        join_all(clients.into_iter().map(async |mut client| {
            client.shutdown().await.unwrap();
            assert_eq!(in_time(client.read(&mut [0])).await.unwrap(), 0, "the server has dropped the request");
        }))
        .await;
        // So every page is made again between its client's leaving and its commit.
        assert_eq!(prices.old_pages(ids.clone(), 1).await, ids.count());
        gate.execute("SELECT pg_advisory_unlock(1)").await.unwrap();
        wait_for_count(&mut gate, "prices WHERE cents = 1", last).await;
    }

    herd.handle().flush(MINUTE).await.unwrap();
    println!("old pages after the flush: {} of {WRITES}", prices.old_pages(1..=WRITES, 1).await);
    // On a busy machine, a commit can be held for so long that only the last purge follows it.
    wait_for("every page to be new", async || prices.old_pages(1..=WRITES, 1).await == 0).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL"]
async fn no_page_that_was_read_from_a_late_replica_outlives_the_replica_lag() {
    /// Far above the replica's delay, to which a busy machine adds.
    const LAG: Duration = Duration::from_secs(5);
    let (primary, _) = database(WRITES + 100).await;
    let replica = primary.replica(SECOND * 3 / 10);
    let mut applied = PgConnection::connect(&replica.url()).await.unwrap();

    let mut old_pages = async |herd: Herd, first: i32, last: i32, lag: Duration| {
        let prices = Prices::start(&herd, &primary, &replica);
        let write_and_read = async |id| {
            prices.write(id, &[]).await;
            prices.old_pages([id], 1).await
        };
        let seen: Vec<_> = stream::iter(first..=last).map(write_and_read).buffer_unordered(10).collect().await;
        let end_of_lag = Instant::now() + lag;
        prices.stop_reading();
        wait_for_count(&mut applied, "prices WHERE cents = 1", last).await;
        sleep_until(end_of_lag).await;
        (seen.iter().sum::<usize>(), prices.old_pages(first..=last, 1).await)
    };
    let (at_first, in_the_end) = old_pages(Herd::new().replica_lag(LAG), 1, WRITES, LAG).await;
    let (_, without) = old_pages(Herd::new(), WRITES + 1, WRITES + 100, Duration::ZERO).await;
    println!("old pages: {at_first} of {WRITES} at first, {in_the_end} after the lag, {without} of 100 without it");
    assert_eq!(in_the_end, 0);
    assert!(at_first > 0 && without > 0, "the replica was never behind");
}
