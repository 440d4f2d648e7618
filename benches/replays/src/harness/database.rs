//! One run's database: the catalogue's tables, a cost for each query, and the record of its load.

use std::sync::atomic::{AtomicU32, Ordering};

use catalog::Budget;
use sqlx::postgres::PgPoolOptions;
use sqlx::{FromRow, PgPool};

use super::Postgres;
use super::load::Clock;

/// The simulated capacity. See `cost.sql`.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub cores: i32,
    pub query_seconds: f64,
}

impl Cost {
    /// The percentage of the cores' time that `queries` took between `from` and `to`.
    pub fn load(self, queries: &[Query], from: f64, to: f64) -> f64 {
        let busy: f64 = queries.iter().map(|query| (query.ended.min(to) - query.began.max(from)).max(0.0)).sum();
        100.0 * busy / (to - from) / f64::from(self.cores)
    }
}

impl std::fmt::Display for Cost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (cores, ms) = (self.cores, self.query_seconds * 1000.0);
        let capacity = f64::from(cores) / self.query_seconds;
        write!(
            f,
            "The database has {cores} simulated cores, and a query sleeps {ms} ms on one: {capacity:.0} a second."
        )
    }
}

/// A query as the database recorded it, in seconds of the run. It got a core when it `began`.
#[derive(Debug, FromRow)]
pub struct Query {
    pub key: String,
    pub arrived: f64,
    pub began: f64,
    pub ended: f64,
}

pub struct Database {
    pub name: String,
    /// For the service, which is no superuser.
    pub url: String,
    /// The superuser's, who has reserved connections when all others are taken.
    pub admin: PgPool,
}

impl Database {
    /// A new database with this many products. Queries are free until [`charge`](Self::charge).
    pub async fn create(server: &Postgres, products: u32) -> anyhow::Result<Self> {
        static CREATED: AtomicU32 = AtomicU32::new(0);
        let name = format!("run{}", CREATED.fetch_add(1, Ordering::Relaxed));
        server.run(&format!("CREATE DATABASE {name}")).await?;
        let admin_url = server.url("admin", &name);
        catalog::Database::postgres(&admin_url, products, &Budget::new(2, 1, None)?, false).await?.close().await;
        let admin = PgPoolOptions::new().max_connections(1).connect(&admin_url).await?;
        let database = Self { url: server.url("service", &name), name, admin };
        database.define(include_str!("cost.sql")).await?;
        Ok(database)
    }

    /// Runs `sql`, and lets the service use what it creates.
    pub async fn define(&self, sql: &str) -> anyhow::Result<()> {
        let grant = "GRANT ALL ON ALL TABLES IN SCHEMA public TO service;
                     GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO service; ANALYZE";
        sqlx::raw_sql(sqlx::AssertSqlSafe(format!("{sql};{grant}"))).execute(&self.admin).await?;
        Ok(())
    }

    /// From now on, queries have this `cost` and are recorded.
    pub async fn charge(&self, cost: Cost) -> anyhow::Result<()> {
        let insert = sqlx::query("INSERT INTO cost VALUES ($1, $2)").bind(cost.cores).bind(cost.query_seconds);
        insert.execute(&self.admin).await?;
        Ok(())
    }

    /// The queries that arrived since `clock` started, and have ended.
    pub async fn queries(&self, clock: Clock) -> anyhow::Result<Vec<Query>> {
        let sql = "SELECT key, arrived - $1 AS arrived, began - $1 AS began, ended - $1 AS ended
                   FROM query_log WHERE arrived >= $1";
        Ok(sqlx::query_as(sql).bind(clock.unix_start).fetch_all(&self.admin).await?)
    }

    /// The service's connections to the server: all, and those in a query.
    pub async fn connections(&self) -> anyhow::Result<(i64, i64)> {
        let sql =
            "SELECT count(*), count(*) FILTER (WHERE state = 'active') FROM pg_stat_activity WHERE usename = 'service'";
        Ok(sqlx::query_as(sql).fetch_one(&self.admin).await?)
    }

    /// Waits until the service has no query left, abandoned or not.
    pub async fn drained(&self) -> anyhow::Result<()> {
        while self.connections().await?.1 > 0 {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        Ok(())
    }
}
