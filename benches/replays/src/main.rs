//! Five outages, replayed on real servers with and without tower-herd. Run it with `scripts/replay`.

mod harness;
mod outages;
mod service;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::{Parser, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};

use crate::outages::Outage;

const LONGEST_REPLAY: Duration = Duration::from_mins(5);

#[derive(Debug, Parser)]
enum Command {
    /// Replays outages, and fails if a target is missed
    #[command(override_usage = "scripts/replay [--out FOLDER] [OUTAGES]...")]
    Run {
        /// [default: all]
        outages: Vec<Outage>,
        /// Where each replay writes its data and its chart
        #[arg(long, value_name = "FOLDER", default_value = "target/replays")]
        out: PathBuf,
    },
    /// One service process of a replay
    #[command(hide = true)]
    Serve(service::Flags),
}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    let (outages, out) = match Command::parse() {
        Command::Serve(flags) => return service::serve(flags).await.map(|()| ExitCode::SUCCESS),
        Command::Run { outages, out } if outages.is_empty() => (Outage::value_variants().to_vec(), out),
        Command::Run { outages, out } => (outages, out),
    };
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    // Dropping a replay ends its processes and deletes its folders.
    tokio::select! {
        biased;
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
        result = replay(&outages, &out) => return result,
    }
    anyhow::bail!("interrupted")
}

async fn replay(outages: &[Outage], out: &Path) -> anyhow::Result<ExitCode> {
    std::fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;
    let mut reports = Vec::new();
    for outage in outages {
        let name = format!("{outage:?}").to_lowercase();
        eprintln!("== {name}");
        let timed = tokio::time::timeout(LONGEST_REPLAY, outage.replay()).await;
        let report = timed.with_context(|| format!("{name} did not end in {LONGEST_REPLAY:?}"))??;
        report.chart.write(&out.join(name))?;
        reports.push(report);
    }
    eprintln!("Data and charts are in {}", out.display());
    reports.iter().for_each(|report| println!("\n{report}"));
    Ok(if reports.iter().all(harness::Report::is_met) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
