//! Memory, tasks and connections: they must level off under load, and be given back after it.

use std::time::Duration;

use herd_tests::{MINUTE, SECOND};
use tokio::time::sleep;

use crate::fleet::{Fleet, PROCESSES, Process};
use crate::{Fault, now};

const SAMPLE_EVERY: Duration = Duration::from_secs(2);
const SHOW_EVERY: usize = 15;
/// Before this the caches are still filling.
const SHORTEST_JUDGED: Duration = Duration::from_mins(10);
/// Three, and one on which it may ask a cluster the way.
const CONNECTIONS_PER_PROCESS: usize = 4;
/// Two of a sentinel, and the one that asks.
const OTHER_CONNECTIONS: usize = 3;

/// What is sampled, and by how much its median may rise from the run's second third to its last.
const GAUGES: [(&str, u64); 6] = [
    ("KiB resident", 2048),
    // The buffers for Redis move it by about 400: they grow to fit a burst, and last as long as their connections.
    ("KiB allocated beside entries", 768),
    ("tasks", 5),
    ("open files", 5),
    ("Redis's KiB", 1536),
    ("Redis's clients", PROCESSES as u64 + 1),
];

type Sample = [u64; GAUGES.len()];

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    resident_kib: u64,
    allocated_kib: u64,
    tasks: u64,
    open_files: u64,
}

impl Usage {
    pub async fn of(process: &Process) -> Result<Self, Fault> {
        let usage = process.send(herd_tests::get("/usage")).await?.ok_or("the process was killed")?;
        let (tasks, allocated) = usage.text().split_once(' ').unwrap();
        let status = std::fs::read_to_string(format!("/proc/{}/status", process.id)).expect("Linux's /proc");
        let resident = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        Ok(Self {
            resident_kib: resident.trim_end_matches("kB").trim().parse().unwrap(),
            allocated_kib: allocated.parse::<u64>().unwrap() >> 10,
            tasks: tasks.parse().unwrap(),
            open_files: std::fs::read_dir(format!("/proc/{}/fd", process.id)).unwrap().count() as u64,
        })
    }
}

/// Samples Redis and the process that is never killed, and shows progress.
pub async fn watch(fleet: &Fleet, end: Duration) -> Result<Vec<Sample>, Fault> {
    let (began, mut samples) = (now(), Vec::new());
    while now() < end {
        let Usage { resident_kib, allocated_kib, tasks, open_files } = Usage::of(&fleet.process(0)).await?;
        let redis = fleet.redis.read().await;
        let field = async |name: &str| redis.primary().info(name).await.parse::<u64>().unwrap();
        let sample = [
            resident_kib,
            allocated_kib,
            tasks,
            open_files,
            field("used_memory").await >> 10,
            field("connected_clients").await,
        ];
        drop(redis);
        if samples.len() % SHOW_EVERY == 0 {
            let (history, seconds) = (fleet.history.borrow(), (now() - began).as_secs());
            let counts = ["reads", "writes", "incidents"].map(|what| format!("{} {what}", history.count_of(what)));
            let gauges: Vec<String> =
                GAUGES.iter().zip(sample).map(|((name, _), value)| format!("{value} {name}")).collect();
            println!("{:>3}:{:02}  {}; {}", seconds / 60, seconds % 60, counts.join(", "), gauges.join(", "));
        }
        samples.push(sample);
        sleep(SAMPLE_EVERY).await;
    }
    Ok(samples)
}

pub fn check_level(samples: &[Sample], length: Duration) -> Result<(), Fault> {
    if length < SHORTEST_JUDGED {
        println!(
            "Whether usage levels off is judged only in a run of {} minutes or more.",
            SHORTEST_JUDGED.as_secs() / 60
        );
        return Ok(());
    }
    for (gauge, (name, margin)) in GAUGES.into_iter().enumerate() {
        let [first, second, last] = [0, 1, 2].map(|third| {
            let part = &samples[samples.len() * third / 3..samples.len() * (third + 1) / 3];
            let mut values: Vec<u64> = part.iter().map(|sample| sample[gauge]).collect();
            values.sort_unstable();
            values[values.len() / 2]
        });
        println!("{name}, the median of each third of the run: {first}, {second}, {last}");
        if last > second + margin {
            return Err(format!("{name} did not level off"));
        }
    }
    Ok(())
}

/// Waits for every process to be back at the tasks and files of one that has yet to serve.
pub async fn check_idle(fleet: &Fleet, idle: Usage) -> Result<(), Fault> {
    // A write that failed repeats its purge a minute later.
    let deadline = now() + 2 * MINUTE;
    loop {
        match leftovers(fleet, idle).await? {
            None => break,
            Some(left) if now() > deadline => return Err(format!("two minutes after the last request, {left}")),
            Some(_) => sleep(SECOND).await,
        }
    }
    println!(
        "Each process is back at {} tasks and {} open files at most, and holds no lease or permit.",
        idle.tasks, idle.open_files
    );
    Ok(())
}

async fn leftovers(fleet: &Fleet, idle: Usage) -> Result<Option<String>, Fault> {
    for process in (0..PROCESSES).map(|place| fleet.process(place)) {
        process.hang_up();
        let usage = Usage::of(&process).await?;
        if usage.tasks > idle.tasks || usage.open_files > idle.open_files {
            return Ok(Some(format!("process {} has {usage:?}, where it began with {idle:?}", process.id)));
        }
    }
    let (replicated, mut leases) = (fleet.redis.read().await, Vec::new());
    for primary in replicated.primaries() {
        leases.extend(primary.query::<Vec<String>>(&["KEYS", "*:lease"]).await);
    }
    let redis = replicated.primary();
    let unlapsed = now().as_micros().to_string();
    let permits: usize = redis.query(&["ZCOUNT", "herd:shop:{shop}:permits:db", &unlapsed, "(+inf"]).await;
    let clients = redis.info("connected_clients").await.parse::<usize>().unwrap();
    let is_clean =
        leases.is_empty() && permits == 0 && clients <= PROCESSES * CONNECTIONS_PER_PROCESS + OTHER_CONNECTIONS;
    Ok((!is_clean).then(|| format!("Redis has {clients} clients, {permits} permits out, and the leases {leases:?}")))
}
