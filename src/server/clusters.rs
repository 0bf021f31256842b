//! The `Clusters` service.

use tonic::{Request, Response, Status};

use super::{App, Caller, Role, mirrors::Writing};
use crate::{
    api::{
        Invalid, check_name,
        pb::{self, clusters_server::Clusters},
        time,
    },
    cluster::Kind,
    store::ClusterRow,
};

pub(super) fn require_name(field: &str, name: &str) -> Result<(), Invalid> {
    if name.is_empty() { Err(Invalid::field(field, "is required")) } else { check_name(field, name) }
}

/// The cluster's name must be given: for an empty one, the role on any cluster would do.
pub(super) fn caller_on<T>(request: &Request<T>, role: Role, cluster: &str) -> Result<std::sync::Arc<Caller>, Status> {
    let caller = Caller::of(request)?;
    caller.require(role, cluster)?;
    require_name("cluster", cluster)?;
    Ok(caller)
}

pub(super) fn require_epoch(row: &ClusterRow, epoch: u64) -> Result<(), Status> {
    if row.epoch as u64 == epoch && !row.agent.is_empty() {
        return Ok(());
    }
    Err(Status::aborted(format!("epoch {epoch} of cluster {} is over", row.name)))
}

fn sync(Writing { turn, row, .. }: &mut Writing, request: pb::SyncClusterRequest, agent: String) -> Result<(), Status> {
    let is_new_epoch = request.epoch == 0;
    if is_new_epoch && row.has_agent(row.now) && row.agent != agent {
        return Err(Status::aborted(format!("cluster {} has an agent: {}", row.name, row.agent)));
    } else if is_new_epoch {
        (row.epoch, row.agent) = (row.epoch + 1, agent);
    } else {
        require_epoch(row, request.epoch)?;
    }
    // The database has lost changes, as after a restore, so the agent must list afresh.
    if request.sequence > row.sequence as u64 + 1 && !is_new_epoch {
        return Err(Status::aborted(format!("cluster {} lacks the changes before {}", row.name, request.sequence)));
    }
    row.heard = row.now;
    if is_new_epoch || request.sequence as i64 > row.sequence {
        let problem = request.problem.chars().filter(|c| !c.is_control()).take(1000).collect();
        (row.sequence, row.problem) = (request.sequence as i64, problem);
        turn.observe(request.changes);
    }
    if request.leaving {
        row.agent.clear();
    }
    Ok(())
}

impl App {
    /// The clusters that a caller may read: the named one, or with no name all.
    pub(super) async fn readable_clusters(&self, caller: &Caller, named: &str) -> Result<Vec<String>, Status> {
        caller.require(Role::Reader, named)?;
        let mut names = self.store.cluster_names().await?;
        names.retain(|name| (named.is_empty() || name == named) && caller.may(Role::Reader, name));
        Ok(names)
    }
}

#[tonic::async_trait]
impl Clusters for App {
    async fn sync_cluster(
        &self,
        request: Request<pb::SyncClusterRequest>,
    ) -> Result<Response<pb::SyncClusterResponse>, Status> {
        let caller = caller_on(&request, Role::Agent, &request.get_ref().cluster)?;
        let request = request.into_inner();
        require_name("agent", &request.agent)?;
        if request.epoch == 0 {
            self.store.create_cluster(&request.cluster).await?;
        }
        let (mirror, agent) = (self.mirror(&request.cluster).await?, format!("{}/{}", caller.name, request.agent));
        let ((), live) = self.write(&mirror, None, |writing| sync(writing, request, agent)).await?;
        Ok(Response::new(pb::SyncClusterResponse { epoch: live.row.epoch as u64, revision: live.row.revision as u64 }))
    }

    async fn list_clusters(
        &self,
        request: Request<pb::ListClustersRequest>,
    ) -> Result<Response<pb::ListClustersResponse>, Status> {
        let mut clusters = Vec::new();
        for name in self.readable_clusters(&*Caller::of(&request)?, &request.get_ref().cluster).await? {
            let live = self.latest(&name).await?;
            clusters.push(pb::ClusterStatus {
                name,
                problem: live.row.trouble(live.now()).unwrap_or_default(),
                agent: live.row.agent.clone(),
                heard_time: Some(time::timestamp(live.row.heard)),
                revision: live.row.revision as u64,
                nodes: live.state.view.count(Kind::Node) as u32,
                pods: live.state.view.count(Kind::Pod) as u32,
                running_plans: live.state.ledger.runs().map(|run| run.id().into()).collect(),
            });
        }
        Ok(Response::new(pb::ListClustersResponse { clusters }))
    }

    async fn get_budgets(
        &self,
        request: Request<pb::GetBudgetsRequest>,
    ) -> Result<Response<pb::GetBudgetsResponse>, Status> {
        caller_on(&request, Role::Reader, &request.get_ref().cluster)?;
        let live = self.latest(&request.get_ref().cluster).await?;
        Ok(Response::new(live.state.ledger.describe_budgets(live.now())))
    }

    async fn set_budgets(
        &self,
        request: Request<pb::SetBudgetsRequest>,
    ) -> Result<Response<pb::SetBudgetsResponse>, Status> {
        let caller = caller_on(&request, Role::Administrator, &request.get_ref().cluster)?;
        let request = request.into_inner();
        let mirror = self.mirror(&request.cluster).await?;
        let ((), live) = self.write(&mirror, None, move |it| Ok(it.turn.set_budgets(&request, &caller.name)?)).await?;
        Ok(Response::new(pb::SetBudgetsResponse { budgets: live.state.ledger.describe_budgets(live.now()).budgets }))
    }
}
