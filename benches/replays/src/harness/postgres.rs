//! PostgreSQL and PgBouncer on loopback, in temporary folders.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, ensure};
use rustix::process::{Signal, geteuid};
use sqlx::{Connection, PgConnection};
use tempfile::TempDir;

use super::process::{Process, free_port};

const NOBODY: u32 = 65_534;

pub struct Postgres {
    port: u16,
    process: Process,
}

impl Postgres {
    pub const MAX_CONNECTIONS: usize = 500;

    /// A new server with the superuser `admin`, and the ordinary users `service` and `neighbour`.
    pub async fn start() -> anyhow::Result<Self> {
        let (folder, port) = (TempDir::new()?, free_port()?);
        let created = unprivileged("initdb", &folder)?
            .args(["--pgdata=data", "--username=admin", "--auth=trust", "--no-sync", "--no-locale", "--encoding=UTF8"])
            .output()
            .context("cannot run initdb")?;
        ensure!(created.status.success(), "initdb failed: {}", String::from_utf8_lossy(&created.stderr));

        let mut command = unprivileged("postgres", &folder)?;
        command
            .args(["-D", "data", "-h", "127.0.0.1", "-p", &port.to_string(), "-N", &Self::MAX_CONNECTIONS.to_string()])
            .args(["--unix_socket_directories=", "--fsync=off", "--synchronous_commit=off", "--autovacuum=off"])
            // Hundreds of queries wait for a simulated core, and none of them is in a deadlock.
            .args(["--deadlock_timeout=5min", "--jit=off"]);
        // SIGQUIT is the immediate shutdown, in which the server ends its children first.
        let mut process = Process::spawn(&mut command, folder, Signal::QUIT)?;
        process.logged("ready to accept connections").await?;
        let server = Self { port, process };
        server.run("CREATE ROLE service LOGIN; CREATE ROLE neighbour LOGIN").await?;
        Ok(server)
    }

    pub fn url(&self, user: &str, database: &str) -> String {
        url(user, self.port, database)
    }

    /// Runs `sql` as the superuser.
    pub async fn run(&self, sql: &str) -> anyhow::Result<()> {
        let mut connection = PgConnection::connect(&self.url("admin", "postgres")).await?;
        sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(&mut connection).await?;
        Ok(connection.close().await?)
    }

    /// How many connections it has refused, by its log.
    pub fn refusals(&self) -> anyhow::Result<usize> {
        let is_refusal = |line: &&str| line.contains("too many clients") || line.contains("remaining connection slots");
        Ok(self.process.log()?.lines().filter(is_refusal).count())
    }
}

/// PgBouncer in transaction mode.
pub struct PgBouncer {
    pub url: String,
    _process: Process,
}

impl PgBouncer {
    pub async fn start(server: &Postgres, database: &str) -> anyhow::Result<Self> {
        let (folder, port) = (TempDir::new()?, free_port()?);
        // Its own pool is as large as the server allows, so that only the service's budget holds it back.
        let (server_port, pool) = (server.port, Postgres::MAX_CONNECTIONS);
        let config = format!(
            "[databases]\n{database} = host=127.0.0.1 port={server_port} user=service\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
             pool_mode = transaction\ndefault_pool_size = {pool}\nmax_client_conn = 5000\n\
             ignore_startup_parameters = extra_float_digits\n"
        );
        fs::write(folder.path().join("pgbouncer.ini"), config)?;
        let mut command = unprivileged("pgbouncer", &folder)?;
        let mut process = Process::spawn(command.arg("pgbouncer.ini"), folder, Signal::KILL)?;
        process.logged("process up").await?;
        Ok(Self { url: url("service", port, database), _process: process })
    }
}

fn url(user: &str, port: u16, database: &str) -> String {
    format!("postgres://{user}@127.0.0.1:{port}/{database}")
}

/// Both servers refuse to run as root.
fn unprivileged(program: &str, folder: &TempDir) -> anyhow::Result<Command> {
    let mut command = Command::new(program);
    command.current_dir(folder);
    if geteuid().is_root() {
        std::os::unix::fs::chown(folder, Some(NOBODY), Some(NOBODY))?;
        command.uid(NOBODY).gid(NOBODY);
    }
    Ok(command)
}
