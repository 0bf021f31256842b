//! The world that a request's `cluster` names.

use jiff::Timestamp;
use tonic::Status;

use super::App;
use crate::api::World;

impl App {
    /// A cluster as it is now. With no name, an empty world.
    pub async fn world(&self, cluster: &str) -> Result<World, Status> {
        if cluster.is_empty() {
            return Ok(World::at(Timestamp::now()));
        }
        Err(Status::not_found(format!("no agent has synced a cluster named {cluster:?}")))
    }
}
