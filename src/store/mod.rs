//! The database: SQLite for one process, Postgres for many. Every query is written once, for both.
//!
//! Portable SQL numbers its arguments (`$1`), and its columns are 64-bit integers, text and bytes.

mod audit;
mod batch;
mod blob;
mod cluster_log;
mod clusters;
mod location;
mod plan_list;
mod plans;
mod retention;

use std::{io, time::Duration};

use itertools::Itertools;
use jiff::Timestamp;
use sqlx::{
    Any, AnyConnection, AnyPool, ConnectOptions, Connection, Executor, Transaction,
    any::{AnyConnectOptions, AnyPoolOptions},
    migrate::{MigrateError, Migrator},
};
use tonic::Status;

pub use audit::{AuditPlace, AuditRange};
pub use blob::{pack_json_in_parts, unpack};
pub use cluster_log::stretch;
pub use clusters::{ClusterRow, Packed, ended_run};
pub use location::Location;
pub use plan_list::PlanFilter;
pub use plans::{NewPlan, StoredPlan, first_id_at, insert_plans, new_plan_id};

/// How long a call waits for a connection before it fails.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(3);
const PROBE_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// Trying again may help.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// The database holds what this release cannot read. Trying again does not help.
    #[error("the database holds a damaged record: {0}")]
    Damaged(String),
    #[error("the database was written by a newer release of Rehome (schema {0}); it has been left as it is")]
    Newer(i64),
    #[error("the database's schema could not be brought up to date: {0}")]
    Migration(MigrateError),
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::ColumnDecode { .. } | sqlx::Error::Decode(_) => Self::Damaged(error.to_string()),
            sqlx::Error::PoolTimedOut => Self::Unavailable(format!("no connection within {ACQUIRE_TIMEOUT:?}")),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<prost::DecodeError> for StoreError {
    fn from(error: prost::DecodeError) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<StoreError> for Status {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Unavailable(_) => Self::unavailable(error.to_string()),
            StoreError::Damaged(_) => Self::data_loss(error.to_string()),
            StoreError::Newer(_) | StoreError::Migration(_) => Self::internal(error.to_string()),
        }
    }
}

/// A handle on the database, cheap to clone.
#[derive(Clone)]
pub struct Store {
    pool: AnyPool,
    postgres: bool,
    writer: batch::Writer,
}

impl Store {
    /// Connects, and brings the schema up to date.
    pub async fn open(location: &Location) -> Result<Self, StoreError> {
        sqlx::any::install_default_drivers();
        let postgres = matches!(location, Location::Postgres(_));
        let url = location.prepare().map_err(|error| StoreError::Unavailable(format!("{location}: {error}")))?;
        let options = url.parse::<AnyConnectOptions>()?.disable_statement_logging();
        migrate(&options, postgres).await?;
        let settings = if postgres {
            // A replica that vanishes in a transaction must not hold its locks for ever.
            "SET idle_in_transaction_session_timeout = '30s'"
        } else {
            "PRAGMA busy_timeout = 20000; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864"
        };
        let pool = AnyPoolOptions::new()
            .max_connections(if postgres { 16 } else { 8 })
            .acquire_timeout(ACQUIRE_TIMEOUT)
            .test_before_acquire(false)
            // Only a connection that has lain idle is worth the round trip of a test.
            .before_acquire(|connection, about| {
                Box::pin(async move {
                    if about.idle_for > Duration::from_secs(1) {
                        connection.ping().await?;
                    }
                    Ok(true)
                })
            })
            // The pool's own test has no time limit, so a connection that died silently would keep its place for good.
            .after_release(move |connection, _| {
                Box::pin(async move {
                    if postgres {
                        tokio::time::timeout(ACQUIRE_TIMEOUT, connection.ping()).await.map_err(io::Error::from)??;
                    }
                    Ok(true)
                })
            })
            .after_connect(move |connection, _| Box::pin(async move { connection.execute(settings).await.map(drop) }))
            .connect_lazy_with(options);
        Ok(Self { writer: batch::Writer::start(pool.clone()), pool, postgres })
    }

    pub fn pool(&self) -> &AnyPool {
        &self.pool
    }

    /// Starts a transaction that will write.
    pub async fn begin(&self) -> Result<Transaction<'static, Any>, StoreError> {
        // SQLite does not wait for the lock when a reader turns writer, so it is taken at the start.
        Ok(self.pool.begin_with(if self.postgres { "BEGIN" } else { "BEGIN IMMEDIATE" }).await?)
    }

    /// An SQL expression for the database's clock, in milliseconds since 1970.
    pub fn now_millis_sql(&self) -> &'static str {
        if self.postgres {
            "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT)"
        } else {
            "CAST(unixepoch('subsec') * 1000 AS INTEGER)"
        }
    }

    /// The database's clock, which every replica shares.
    pub async fn now(&self, connection: &mut AnyConnection) -> Result<Timestamp, StoreError> {
        let query = sqlx::AssertSqlSafe(format!("SELECT {}", self.now_millis_sql()));
        let millis = sqlx::query_scalar(query).fetch_one(connection).await?;
        Timestamp::from_millisecond(millis).map_err(|error| StoreError::Damaged(error.to_string()))
    }

    /// Checks that the database answers, that its schema is still this release's and, if `writes`, that it has room.
    pub async fn probe(&self, writes: bool) -> Result<(), StoreError> {
        let schema = sqlx::query_scalar("SELECT max(version) FROM _sqlx_migrations").fetch_one(&self.pool).await?;
        if !migrator(self.postgres).version_exists(schema) {
            return Err(StoreError::Newer(schema));
        }
        if !writes {
            return Ok(());
        }
        sqlx::query("INSERT INTO probes VALUES ($1)").bind(vec![0_u8; PROBE_BYTES]).execute(&self.pool).await?;
        Ok(self.pool.execute("DELETE FROM probes").await.map(drop)?)
    }

    /// Waits a moment for the connections to close, which leaves a SQLite database as one file.
    pub async fn close(&self) {
        _ = tokio::time::timeout(ACQUIRE_TIMEOUT, self.pool.close()).await;
    }
}

/// `($1, $2), ($3, $4)`, for so many rows of so many columns.
fn placeholders(rows: usize, columns: usize) -> String {
    (0..rows).map(|row| format!("(${})", (row * columns + 1..=(row + 1) * columns).format(", $"))).join(", ")
}

fn migrator(postgres: bool) -> Migrator {
    if postgres { sqlx::migrate!("migrations/postgres") } else { sqlx::migrate!("migrations/sqlite") }
}

async fn migrate(options: &AnyConnectOptions, postgres: bool) -> Result<(), StoreError> {
    // Outside the pool, so that a refusal is reported as itself and not as a timeout.
    let mut connection = options.connect().await?;
    migrator(postgres).run_direct(None, &mut connection, false).await.map_err(|error| match error {
        MigrateError::VersionMissing(version) => StoreError::Newer(version),
        other => StoreError::Migration(other),
    })?;
    if !postgres {
        connection.execute("PRAGMA journal_mode = WAL").await?;
    }
    Ok(connection.close().await?)
}
