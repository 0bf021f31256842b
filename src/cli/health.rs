//! `rehome health`

use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use super::{Exit, Failure};
use crate::api::{ConnectOptions, Invalid};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  rehome health --server localhost:50051")]
pub struct Health {
    #[command(flatten)]
    remote: ConnectOptions,
}

impl Health {
    pub async fn run(self) -> Result<Exit, Failure> {
        let server = self.remote.connect()?.ok_or_else(|| Invalid::field("--server", "is required"))?;
        match HealthClient::new(server).check(HealthCheckRequest::default()).await?.get_ref().status() {
            ServingStatus::Serving => Ok(Exit::Done),
            _ => Err(anyhow::anyhow!("the server is not ready; its log says why").into()),
        }
    }
}
