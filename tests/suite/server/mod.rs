//! Tests of `rehome serve`, as its callers see it. `tests/live` runs those of `records` and `upkeep` again, on Postgres.

mod access;
mod authority;
mod collector;
mod extender;
pub mod harness;
mod lifecycle;
mod limits;
mod process;
mod records;
mod roles;
mod settings;
mod telemetry;
mod tls;
mod upkeep;
mod upload;

/// A new, empty database.
async fn database(folder: &std::path::Path) -> String {
    folder.join("plans.db").display().to_string()
}
