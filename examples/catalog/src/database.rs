//! The database: two pools, a count of queries, and the data to start with.

use std::path::Path;

use anyhow::{Context, ensure};
use sqlx::any::{AnyArguments, AnyConnectOptions, AnyPoolOptions, AnyRow};
use sqlx::query::QueryAs;
use sqlx::{Any, AnyConnection, AnyPool, ConnectOptions, Connection, FromRow};

use crate::Budget;

type Query<'q, T> = QueryAs<'q, Any, T, AnyArguments>;

/// Fills have a pool of their own, so a cold cache cannot keep a write or a balance waiting.
#[derive(Clone, Debug)]
pub struct Database {
    fills: AnyPool,
    direct: AnyPool,
    behind_pooler: bool,
}

impl Database {
    /// Uses these pools. `behind_pooler` says that they lead to a pooler in transaction mode.
    pub fn new(fills: AnyPool, direct: AnyPool, behind_pooler: bool) -> Self {
        Self { fills, direct, behind_pooler }
    }

    /// Creates a SQLite database in `folder`, with this many generated `products`.
    pub async fn embedded(folder: &Path, products: u32, budget: &Budget) -> anyhow::Result<Self> {
        let url = format!("sqlite:{}/catalog.db?mode=rwc", folder.display());
        let mut connection = connect_for_seeding(&url).await?;
        // With a write-ahead log, a write does not wait for a long search.
        sqlx::raw_sql("PRAGMA journal_mode = WAL").execute(&mut connection).await?;
        seed(&mut connection, products).await?;
        connection.close().await?;
        Self::open(&url, budget, false).await
    }

    /// Connects to PostgreSQL, and generates this many `products` if the tables are not there yet.
    pub async fn postgres(url: &str, products: u32, budget: &Budget, behind_pooler: bool) -> anyhow::Result<Self> {
        let is_postgres = url.starts_with("postgres://") || url.starts_with("postgresql://");
        ensure!(is_postgres, "the database URL must start with postgres://");
        let mut connection = connect_for_seeding(url).await?;
        let mut transaction = connection.begin().await?;
        // Of replicas that start together, one seeds and the others wait for it.
        sqlx::raw_sql("SELECT 1 FROM pg_advisory_xact_lock(hashtext('catalog'))").execute(&mut *transaction).await?;
        let is_empty = sqlx::query_scalar("SELECT to_regclass('products') IS NULL").persistent(false);
        if is_empty.fetch_one(&mut *transaction).await? {
            seed(&mut transaction, products).await?;
        }
        transaction.commit().await?;
        connection.close().await?;
        Self::open(url, budget, behind_pooler).await
    }

    async fn open(url: &str, budget: &Budget, behind_pooler: bool) -> anyhow::Result<Self> {
        let pool = |size: u32| AnyPoolOptions::new().max_connections(size);
        let direct = pool(budget.direct_connections).connect(url).await.context("cannot connect to the database")?;
        Ok(Self::new(pool(budget.fill_connections).connect_lazy(url)?, direct, behind_pooler))
    }

    /// Runs a cached route's `query`, and counts it under `name`.
    pub async fn fill<T>(&self, name: &'static str, query: Query<'_, T>) -> sqlx::Result<Vec<T>>
    where
        T: for<'r> FromRow<'r, AnyRow> + Send + Unpin,
    {
        self.run(&self.fills, name, query).await
    }

    /// Runs a write or an uncached read, and counts it under `name`.
    pub async fn direct<T>(&self, name: &'static str, query: Query<'_, T>) -> sqlx::Result<Vec<T>>
    where
        T: for<'r> FromRow<'r, AnyRow> + Send + Unpin,
    {
        self.run(&self.direct, name, query).await
    }

    async fn run<T>(&self, pool: &AnyPool, name: &'static str, query: Query<'_, T>) -> sqlx::Result<Vec<T>>
    where
        T: for<'r> FromRow<'r, AnyRow> + Send + Unpin,
    {
        metrics::counter!("catalog_queries_total", "query" => name).increment(1);
        if !self.behind_pooler {
            return query.fetch_all(pool).await;
        }
        // A pooler lends a server for one transaction, and a prepared statement must not outlive that.
        let mut transaction = pool.begin().await?;
        let rows = query.persistent(false).fetch_all(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(rows)
    }

    /// Sets the gauges of what each pool holds of the database, and the most that it may.
    pub fn measure(&self) {
        for (name, pool) in [("fills", &self.fills), ("direct", &self.direct)] {
            // An idle connection to a pooler costs the database nothing.
            let free = if self.behind_pooler { pool.num_idle() as u32 } else { 0 };
            metrics::gauge!("catalog_db_connections", "pool" => name).set(pool.size().saturating_sub(free));
            metrics::gauge!("catalog_db_connections_limit", "pool" => name).set(pool.options().get_max_connections());
        }
    }

    /// Waits for running queries, and closes every connection.
    pub async fn close(&self) {
        tokio::join!(self.fills.close(), self.direct.close());
    }
}

/// Seeding is slow by nature, so this connection does not warn of slow statements.
async fn connect_for_seeding(url: &str) -> anyhow::Result<AnyConnection> {
    sqlx::any::install_default_drivers();
    let options = url.parse::<AnyConnectOptions>()?.disable_statement_logging();
    options.connect().await.context("cannot connect to the database")
}

async fn seed(connection: &mut AnyConnection, products: u32) -> anyhow::Result<()> {
    sqlx::raw_sql(include_str!("schema.sql")).execute(&mut *connection).await.context("cannot create the tables")?;
    let generate = sqlx::query(include_str!("seed.sql")).bind(i64::from(products)).persistent(false);
    generate.execute(connection).await.context("cannot generate the products")?;
    Ok(())
}
