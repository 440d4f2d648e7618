//! Real Redis servers on free loopback ports, which a test can kill, freeze and restart.
//!
//! The variable `HERD_REDIS_SERVER` names the binary, and defaults to `redis-server`. Each server
//! is ended, by its process id, when its value is dropped. With `HERD_REDIS_RESTRICTED=1`, every URL
//! without TLS leads through a relay that refuses what rented servers do.

mod cluster;
mod port;
mod replicated;
mod restricted;
mod sentinel;
mod tls;

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue, RedisResult};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub use self::cluster::RedisCluster;
use self::port::Port;
pub use self::replicated::{Replicated, Topology};
use self::restricted::Restricted;
pub use self::sentinel::RedisSentinel;
pub use self::tls::Certificates;
use crate::wait_for;

/// Only a broken test waits this long, however loaded the machine is.
const PATIENCE: Duration = Duration::from_mins(1);
const ADMIN_PASSWORD: &str = "admin-password";

/// One `redis-server` process.
#[derive(Debug)]
pub struct RedisServer {
    process: Child,
    port: Port,
    folder: TempDir,
    /// What a client writes between `redis` and the host in its URL, and the port that it uses.
    client_prefix: String,
    client_port: u16,
    is_sentinel: bool,
    /// Ports that the server listens on besides its own.
    other_ports: Vec<Port>,
    relay: Option<Restricted>,
}

impl RedisServer {
    /// A plain server with no persistence.
    pub async fn start() -> Self {
        Self::with_config("").await
    }

    /// A server with more lines of `redis.conf`, such as `maxmemory 8mb`.
    pub async fn with_config(config: &str) -> Self {
        Self::launch(config, false, Port::reserve()).await
    }

    /// A server whose [`url`](Self::url) leads through a relay that refuses what rented servers do.
    pub async fn restricted() -> Self {
        let mut server = Self::start().await;
        server.restrict();
        server
    }

    fn restrict(&mut self) {
        let port = self.port();
        self.client_port = self.relay.get_or_insert_with(|| Restricted::before(port)).port();
    }

    /// A server that lets nobody in without a password, and has `user` with these ACL `rules`.
    /// [`url`](Self::url) logs in as that user. `password` must need no escaping in a URL.
    pub async fn with_user(user: &str, password: &str, rules: &str) -> Self {
        let mut server = Self::with_config(&format!("user default off\nuser {user} on >{password} {rules}")).await;
        server.client_prefix = format!("://{user}:{password}@");
        server
    }

    /// A server whose [`url`](Self::url) is `rediss://`, and the PEM of the authority that signed it.
    pub async fn with_tls() -> (Self, String) {
        let (certificates, port) = (Certificates::naming("127.0.0.1"), Port::reserve());
        let mut server = Self::start().await;
        certificates.install(&server);
        server.restart_with(&Certificates::config(port.number)).await;
        server.use_tls(port);
        (server, certificates.authority)
    }

    fn use_tls(&mut self, port: Port) {
        (self.client_prefix, self.client_port, self.relay) = ("s://".to_owned(), port.number, None);
        self.other_ports.push(port);
    }

    async fn launch(config: &str, is_sentinel: bool, port: Port) -> Self {
        let folder = TempDir::new().unwrap();
        let storage = if is_sentinel { "" } else { "save \"\"\nrepl-diskless-sync-delay 0" };
        let admin = format!("user admin on >{ADMIN_PASSWORD} ~* &* +@all");
        let config = format!("bind 127.0.0.1\nport {}\n{storage}\n{admin}\n{config}\n", port.number);
        std::fs::write(folder.path().join("redis.conf"), config).unwrap();
        let mut server = Self {
            process: spawn(&folder, is_sentinel),
            client_prefix: "://".to_owned(),
            client_port: port.number,
            port,
            folder,
            is_sentinel,
            other_ports: Vec::new(),
            relay: None,
        };
        if std::env::var_os("HERD_REDIS_RESTRICTED").is_some_and(|value| value == "1") {
            server.restrict();
        }
        server.wait_until_up().await;
        server
    }

    async fn wait_until_up(&mut self) {
        wait_for("the server to start", async || {
            if let Some(status) = self.process.try_wait().unwrap() {
                panic!("the server ended with {status}:\n{}", std::fs::read_to_string(self.path("log")).unwrap());
            }
            self.try_query::<String>(&["PING"]).await.is_ok()
        })
        .await;
    }

    /// A file in its working folder. With TLS, `server.pem` and `server.key` are there.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The URL for `RedisBackend::new`.
    pub fn url(&self) -> String {
        format!("redis{}127.0.0.1:{}/", self.client_prefix, self.client_port)
    }

    /// Its plain TCP port.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// The port in its [`url`](Self::url).
    pub fn client_port(&self) -> u16 {
        self.client_port
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Ends it at once, as a crash would. The port stays reserved for [`restart`](Self::restart).
    pub fn kill(&mut self) {
        // Both fail only if it has ended already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Kills it if it runs, and starts it on the same port: empty, or from the last `SAVE`.
    pub async fn restart(&mut self) {
        self.begin_restart();
        self.wait_until_up().await;
    }

    /// [`restart`](Self::restart), without waiting for it to answer.
    pub fn begin_restart(&mut self) {
        self.kill();
        self.process = spawn(&self.folder, self.is_sentinel);
    }

    /// Stops it from running, with its connections left open.
    pub fn freeze(&self) {
        kill_process(Pid::from_child(&self.process), Signal::STOP).unwrap();
    }

    /// Undoes [`freeze`](Self::freeze).
    pub fn thaw(&self) {
        kill_process(Pid::from_child(&self.process), Signal::CONT).unwrap();
    }

    /// A new connection with every right.
    pub async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(Some(PATIENCE)).set_response_timeout(Some(PATIENCE));
        let client = redis::Client::open(format!("redis://admin:{ADMIN_PASSWORD}@127.0.0.1:{}/", self.port()))?;
        client.get_multiplexed_async_connection_with_config(&config).await
    }

    /// Runs one command with every right.
    pub async fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        redis::Cmd::new().arg(command).query_async(&mut self.connect().await?).await
    }

    /// Runs one command that must succeed, and gives its reply.
    pub async fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        self.try_query(command).await.unwrap_or_else(|error| panic!("{command:?} failed: {error}"))
    }

    /// Runs one command that must succeed.
    pub async fn run(&self, command: &[&str]) {
        self.query::<redis::Value>(command).await;
    }

    /// One field of `INFO everything`, such as `role`, or an empty string if there is none.
    pub async fn info(&self, field: &str) -> String {
        let info: String = self.query(&["INFO", "everything"]).await;
        info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap_or_default().to_owned()
    }

    /// Adds `lines` to its configuration, and restarts it.
    pub async fn restart_with(&mut self, lines: &str) {
        let config = std::fs::read_to_string(self.path("redis.conf")).unwrap();
        std::fs::write(self.path("redis.conf"), format!("{config}\n{lines}\n")).unwrap();
        self.restart().await;
    }

    /// A plain server whose port leaves room for a cluster's bus, so that it can come back as a node.
    pub async fn with_room_for_a_bus() -> Self {
        let [port, bus] = Port::reserve_with_bus();
        let mut server = Self::launch("", false, port).await;
        server.other_ports.push(bus);
        server
    }

    /// Waits until it is a replica that has its primary's data.
    pub async fn wait_until_replicating(&self) {
        wait_for("the replica to sync", async || self.info("master_link_status").await == "up").await;
    }
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(folder: &TempDir, is_sentinel: bool) -> Child {
    let binary = std::env::var_os("HERD_REDIS_SERVER").unwrap_or_else(|| "redis-server".into());
    let log = std::fs::File::create(folder.path().join("log")).unwrap();
    Command::new(&binary)
        .arg(folder.path().join("redis.conf"))
        .args(is_sentinel.then_some("--sentinel"))
        .current_dir(folder.path())
        .stdin(Stdio::null())
        .stderr(log.try_clone().unwrap())
        .stdout(log)
        .spawn()
        .unwrap_or_else(|error| {
            panic!("cannot start {binary:?}: {error}. Install it, or name another in HERD_REDIS_SERVER")
        })
}

fn hosts<'a>(servers: impl IntoIterator<Item = &'a RedisServer>) -> String {
    servers.into_iter().map(|server| format!("127.0.0.1:{}", server.client_port)).collect::<Vec<_>>().join(",")
}
