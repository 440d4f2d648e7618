//! What a hit costs with Redis behind it.

use futures_util::future::join_all;

use super::server::Redis;
use crate::{
    contenders::on_redis::{self, OnRedis},
    harness::{
        KIB,
        entrant::Entrant,
        origin::Page,
        report::{Table, Target, cells, least},
        rounds::{interleave, median, medians, thread_cpu_nanos, timed},
        traffic::Traffic,
    },
    suites::variants::{self, Variant},
};

/// What a cache adds is small beside the system calls, so there are many short rounds.
const CPU_ROUNDS: usize = 61;
const CPU_BATCH: usize = 96;
/// A cache counts each of its first requests for its report. The rounds are too short to outlast that.
const SETTLING_HITS: usize = 10_000;
const READERS: usize = 1_000;

pub async fn tiered() {
    let table = variants::table("A tiered hit", "The plain hit has a `MemoryBackend` alone.");
    for keys in [1_000, 20_000] {
        let (redis, traffic) = (Redis::start().await, Traffic::over(keys));
        let entrant = OnRedis::Tiered.filled(redis.address, &Page::of(KIB), &traffic).await;
        variants::compare(&table, &traffic, vec![Variant { label: "Tiered", entrant, limit: 1.1 }]).await;
    }
}

fn headings<'a>(before: &[&'a str], after: &[&'a str]) -> Vec<&'a str> {
    [before, &on_redis::ALL.map(OnRedis::name), after].concat()
}

async fn filled(redis: &Redis, page: &Page, traffic: &Traffic) -> Vec<Entrant> {
    let mut entrants = Vec::new();
    for cache in on_redis::ALL {
        entrants.push(cache.filled(redis.address, page, traffic).await);
    }
    entrants
}

pub async fn client_cpu() {
    let table = Table::new(
        "A hit in Redis: the client's CPU",
        "Nanoseconds of CPU on the client's one thread: a bare `GET` in all, and what each cache adds to it in the \
         same round, after 10,000 hits that are not timed.",
        &headings(&["Case", "Bare `GET`"], &["Ours ÷ better peer"]),
    );
    let mut server_rows = Vec::new();
    for kib in [1, 64] {
        let (redis, page, traffic) = (Redis::start().await, Page::of(kib * KIB), Traffic::over(CPU_BATCH));
        let mut entrants = vec![on_redis::bare_get(redis.address, &page, &traffic).await];
        entrants.extend(filled(&redis, &page, &traffic).await);
        for entrant in &entrants {
            entrant.client.drive(&mut traffic.clone(), SETTLING_HITS).await;
        }
        for at_once in [1, 16] {
            let samples = interleave(CPU_ROUNDS, entrants.len(), async |index| {
                cpu_per_hit(&redis, &entrants[index], &traffic, at_once).await
            })
            .await;
            let (label, bare) = (format!("{kib} KiB, {at_once} at a time"), &samples[0]);
            let over_bare = |cache: &Vec<Cpu>| median(cache.iter().zip(bare).map(|(a, b)| a.client - b.client));
            let added: Vec<f64> = samples[1..].iter().map(over_bare).collect();
            // Noise can put a peer below the floor, and a negative ratio would meet any target.
            let ratio = added[0] / least(&added[1..]).max(1.0);
            let figures = [median(bare.iter().map(|cpu| cpu.client))].into_iter().chain(added);
            table.row(&cells(&label, figures), ratio, Target::AtMost(1.0));
            server_rows.push(cells(&label, samples.iter().map(|each| median(each.iter().map(|cpu| cpu.server)))));
        }
    }
    let table = Table::without_targets(
        "A hit in Redis: the server's CPU",
        "Nanoseconds in all, in the same rounds. Only tower-herd also learns of purges.",
        &headings(&["Case", "Bare `GET`"], &[]),
    );
    server_rows.iter().for_each(|row| table.plain_row(row));
}

struct Cpu {
    client: f64,
    server: f64,
}

/// Every key is read once, so no two requests can share a read.
async fn cpu_per_hit(redis: &Redis, entrant: &Entrant, traffic: &Traffic, at_once: usize) -> Cpu {
    let share = CPU_BATCH / at_once;
    let mut cursors: Vec<Traffic> = (0..at_once).map(|lane| traffic.skipping(lane * share)).collect();
    let (runs, server) = (entrant.origin.runs(), redis.cpu_nanos().await);
    let start = thread_cpu_nanos();
    let bytes = join_all(cursors.iter_mut().map(|cursor| entrant.client.drive(cursor, share))).await;
    let client = thread_cpu_nanos() - start;
    assert_eq!(entrant.origin.runs(), runs, "a hit ran the handler");
    assert_eq!(bytes.iter().sum::<usize>(), CPU_BATCH * entrant.origin.page.body_len);
    Cpu { client: client / CPU_BATCH as f64, server: (redis.cpu_nanos().await - server) / CPU_BATCH as f64 }
}

pub async fn many_readers() {
    let table = Table::new(
        "1,000 readers of one key in Redis",
        "Hits a second, with no memory in front. Each reader is a task, on two workers.",
        &headings(&["Case"], &["Ours ÷ better peer"]),
    );
    for (kib, reads) in [(1, 20), (64, 4)] {
        let (redis, traffic) = (Redis::start().await, Traffic::over(1));
        let entrants = filled(&redis, &Page::of(kib * KIB), &traffic).await;
        let rates = medians(7, entrants.len(), async |index| hits_per_second(&entrants[index], &traffic, reads).await);
        let rates = rates.await;
        let ratio = rates[0] / rates[1].max(rates[2]);
        table.row(&cells(&format!("{kib} KiB"), rates), ratio, Target::AtLeast(10.0));
    }
}

async fn hits_per_second(entrant: &Entrant, traffic: &Traffic, reads: usize) -> f64 {
    let runs = entrant.origin.runs();
    let reader = |_| {
        let (client, mut traffic) = (entrant.client.clone(), traffic.clone());
        tokio::spawn(async move { client.drive(&mut traffic, reads).await })
    };
    let (nanos, ()) = timed(async {
        for task in (0..READERS).map(reader).collect::<Vec<_>>() {
            assert_eq!(task.await.expect("no panic"), reads * entrant.origin.page.body_len);
        }
    })
    .await;
    assert_eq!(entrant.origin.runs(), runs, "a hit ran the handler");
    (READERS * reads) as f64 / (nanos / 1e9)
}
