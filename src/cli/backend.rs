//! Where a command's calls go: to a server, or to one in this process over the local database.

use std::ffi::OsStr;

use clap::{builder::TypedValueParser, error::ErrorKind};

use super::Failure;
use crate::{
    api::{ConnectOptions, Connection, Invalid},
    server::{App, in_process},
    store::{Location, Store},
};

/// Unlike clap's own parsers, it does not repeat a wrong value, which may hold a password.
#[derive(Clone)]
struct LocationParser;

impl TypedValueParser for LocationParser {
    type Value = Location;

    fn parse_ref(&self, _: &clap::Command, _: Option<&clap::Arg>, value: &OsStr) -> Result<Location, clap::Error> {
        let refuse =
            |cause| clap::Error::raw(ErrorKind::InvalidValue, format!("--database (REHOME_DATABASE): {cause}\n"));
        value.to_string_lossy().parse().map_err(refuse)
    }
}

#[derive(Clone, Debug, clap::Args)]
pub struct Database {
    /// A postgres:// URL or a SQLite file [default: rehome/rehome.db in the user's data folder]
    #[arg(long, global = true, env = "REHOME_DATABASE", hide_env_values = true, value_name = "URL", value_parser = LocationParser)]
    database: Option<Location>,
}

impl Database {
    pub async fn open(&self) -> Result<Store, Failure> {
        let location = self.database.clone().or_else(Location::in_data_folder);
        let location = location.ok_or_else(|| Invalid::field("--database", "is needed, as this user has no home"))?;
        let store = Store::open(&location).await?;
        tracing::info!("recording to {location}");
        Ok(store)
    }
}

#[derive(Clone, Debug, clap::Args)]
pub struct Backend {
    #[command(flatten)]
    pub database: Database,
    #[command(flatten)]
    pub remote: ConnectOptions,
}

impl Backend {
    pub async fn connect(&self) -> Result<Connection, Failure> {
        match self.remote.connect()? {
            Some(connection) => Ok(connection),
            None => Ok(in_process(&App::new(self.database.open().await?))),
        }
    }
}
