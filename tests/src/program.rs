//! Runs an example's real binary and talks to it over loopback.

use std::assert_matches;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Stdio;

use axum::body::Body;
use futures_util::future::join_all;
use http::{Request, Response, Version};
use hyper::body::Incoming;
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::process::{Process, Signal};
use crate::sockets::Connection;
use crate::{Reply, in_time, wait_for};

#[derive(Debug)]
pub struct Program {
    pub address: SocketAddr,
    process: Process,
    folder: TempDir,
}

impl Program {
    /// Starts `binary` on a free port, and returns when it prints its address.
    pub async fn start(binary: &str, flags: &[&str], environment: &[(&str, &str)]) -> Self {
        // Several tests may each hold a thousand sockets. The server inherits the limit.
        rlimit::increase_nofile_limit(16_384).unwrap();
        let folder = TempDir::new().unwrap();
        let mut process = Process::start(
            command(binary, flags)
                .args(["--listen", "127.0.0.1:0"])
                .env("TMPDIR", folder.path())
                .envs(environment.iter().copied())
                .stderr(fs::File::create(folder.path().join("log")).unwrap()),
        );
        let Some(first) = process.next_line().await else {
            panic!("the server did not start: {}", log(folder.path()));
        };
        let address = first.strip_prefix("Listening on http://").unwrap();
        Self { address: address.parse().unwrap(), process, folder }
    }

    pub async fn connect(&self) -> Connection {
        Connection::open(self.address).await
    }

    /// Returns as soon as the head has come.
    pub async fn open(&self, version: Version, request: Request<Body>) -> Response<Incoming> {
        in_time(self.connect().await.send(version, request)).await.unwrap()
    }

    pub async fn send(&self, request: Request<Body>) -> Reply {
        in_time(self.connect().await.reply(Version::HTTP_11, request)).await
    }

    pub async fn send_http2(&self, request: Request<Body>) -> Reply {
        in_time(self.connect().await.reply(Version::HTTP_2, request)).await
    }

    /// Opens a connection for each request, and only then sends them all.
    pub async fn send_at_once(&self, requests: impl Iterator<Item = Request<Body>>) -> Vec<Reply> {
        let exchanges = join_all(requests.map(async |request| (self.connect().await, request))).await;
        let replies = exchanges.into_iter().map(|(connection, request)| connection.reply(Version::HTTP_11, request));
        in_time(join_all(replies)).await
    }

    /// Kills curl partway through `path`, has another resume it, and gives the finished file.
    pub async fn download_in_two_parts(&self, path: &str) -> String {
        let curl = || {
            let mut curl = Command::new("curl");
            curl.args(["--disable", "--silent", "--show-error", "--noproxy", "*"])
                .arg(format!("http://{}{path}", self.address))
                .stdout(Stdio::piped())
                .kill_on_drop(true);
            curl
        };
        let mut first = curl().spawn().expect("these tests need curl on the PATH");
        let mut start = vec![0; 100_000];
        in_time(first.stdout.as_mut().unwrap().read_exact(&mut start)).await.unwrap();
        first.kill().await.unwrap();

        let file = self.folder.path().join("download");
        fs::write(&file, start).unwrap();
        let resume = curl().args(["--continue-at", "-", "--write-out", "%{http_code}", "--output"]).arg(&file).output();
        let resumed = in_time(resume).await.unwrap();
        assert!(resumed.status.success(), "{resumed:?}");
        assert_eq!(resumed.stdout, b"206");
        fs::read_to_string(file).unwrap()
    }

    pub async fn until_logged(&self, text: &str) {
        wait_for(&format!("{text:?} to be logged"), async || log(self.folder.path()).contains(text)).await;
    }

    /// Returns once the server has begun to stop.
    pub async fn signal(&self, signal: Signal) {
        self.process.signal(signal);
        self.until_logged("stopping").await;
    }

    pub async fn assert_clean_exit(mut self) {
        let status = self.process.wait().await;
        assert!(status.success(), "{status}: {}", log(self.folder.path()));
        let left: Vec<_> = fs::read_dir(&self.folder).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        assert_eq!(left, ["log"], "temporary files were left behind");
    }
}

/// The error that `binary` prints as it refuses to start with these flags.
pub async fn refusal(binary: &str, flags: &[&str]) -> String {
    let output = in_time(command(binary, flags).output()).await.unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert_matches!(output.status.code(), Some(1 | 2), "{flags:?}: {error}");
    error
}

fn command(binary: &str, flags: &[&str]) -> Command {
    let mut command = Command::new(binary);
    command.args(flags).env_clear().kill_on_drop(true);
    command
}

fn log(folder: &Path) -> String {
    fs::read_to_string(folder.join("log")).unwrap()
}
