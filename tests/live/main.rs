//! Tests against a real control plane and Postgres. They need the tools of `lab/README.md` on PATH, and
//! `REHOME_TEST_POSTGRES`, the URL of a server on which they may create databases.

mod answers;
#[path = "../suite/server/authority.rs"]
mod authority;
mod budgets;
#[path = "../suite/server/collector.rs"]
mod collector;
mod control;
mod doubles;
mod drain;
mod exposed;
mod fleet;
#[path = "../suite/server/harness.rs"]
mod harness;
mod lab;
mod log;
mod mirror;
mod preempt;
#[path = "../suite/server/process.rs"]
mod process;
mod rebalance;
#[path = "../suite/server/records.rs"]
mod records;
mod served;
mod shrink;
#[path = "../suite/support/mod.rs"]
mod support;
#[path = "../suite/server/upkeep.rs"]
mod upkeep;
mod witness;

use sqlx::{AssertSqlSafe, Connection, PgConnection};

/// A new, empty database.
async fn database(_folder: &std::path::Path) -> String {
    let server = std::env::var("REHOME_TEST_POSTGRES").expect("set REHOME_TEST_POSTGRES");
    let name = format!("test_{}", uuid::Uuid::now_v7().simple());
    let mut connection = PgConnection::connect(&server).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&mut connection).await.unwrap();
    let mut url = url::Url::parse(&server).unwrap();
    url.set_path(&name);
    url.into()
}
