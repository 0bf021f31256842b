//! The world that a request's `cluster` names.

use jiff::Timestamp;
use tonic::Status;

use super::App;
use crate::api::World;

impl App {
    /// A cluster as this replica has it in memory. With no name, an empty world. `intent` is the request's, if any.
    pub async fn world(&self, cluster: &str, intent: &str) -> Result<World, Status> {
        if cluster.is_empty() {
            return Ok(World::at(Timestamp::now()));
        }
        let live = self.mirror(cluster).await?.live();
        live.require_current()?;
        let now = live.now();
        Ok(World { view_age: Some(now.duration_since(live.row.heard)), ..live.state.world(now, intent) })
    }
}
