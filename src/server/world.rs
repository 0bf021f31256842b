//! The world that a request's `cluster` names.

use jiff::Timestamp;
use tonic::Status;

use super::App;
use crate::api::World;

impl App {
    /// A cluster as this replica has it in memory. With no name, an empty world.
    pub async fn world(&self, cluster: &str) -> Result<World, Status> {
        self.world_at(cluster, None, "").await
    }

    /// The same for a plan, whose time and intent decide which cooldowns and backoffs bind it.
    pub async fn world_at(&self, cluster: &str, now: Option<Timestamp>, intent: &str) -> Result<World, Status> {
        if cluster.is_empty() {
            return Ok(World::at(Timestamp::now()));
        }
        let live = self.mirror(cluster).await?.live();
        live.require_current()?;
        let view_age = Some(live.now().duration_since(live.row.heard));
        Ok(World { view_age, ..live.state.world(now.unwrap_or_else(|| live.now()), intent) })
    }
}
