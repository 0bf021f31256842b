//! The `Policies` service, and the task that plans a stored policy's rounds.

use std::{sync::Arc, time::Duration};

use tonic::{Request, Response, Status};
use tracing::Instrument;

use super::{App, Caller, Role, clusters::caller_on, mirrors::Mirror, work};
use crate::{
    api::{
        Invalid,
        pb::{self, RoundOutcome, planner_server::Planner, policies_server::Policies},
    },
    ledger::{PLANNING_LEASE, Round, Run},
};

/// How often a replica looks, in memory, whether a round is due.
const TICK: Duration = Duration::from_millis(250);

fn no_policy(cluster: &str) -> Status {
    Status::not_found(format!("cluster {cluster} has no stored policy"))
}

/// A round's plan, and the run that it would start as if the policy approves it.
struct Planned {
    id: String,
    headline: String,
    run: Option<Run>,
}

impl App {
    /// Every replica that follows a cluster runs this, and whichever comes first gets the round.
    pub(super) async fn keep_rounds(self, mirror: Arc<Mirror>) {
        loop {
            tokio::time::sleep(TICK).await;
            let live = mirror.live();
            if !live.state.ledger.is_round_due(live.now()) {
                continue;
            }
            let (cluster, span) = (live.row.name.clone(), tracing::info_span!("round", cluster = live.row.name));
            drop(live);
            if let Err(error) = self.play_round(&mirror, &cluster).instrument(span).await {
                tracing::warn!(cluster, "cannot record a round of the policy: {}", error.message());
                tokio::time::sleep(20 * TICK).await;
            }
        }
    }

    async fn play_round(&self, mirror: &Arc<Mirror>, cluster: &str) -> Result<(), Status> {
        let started = self.write(mirror, None, |it| Ok(it.turn.start_round(it.row.trouble(it.row.now))));
        let Some(round) = started.await?.0 else { return Ok(()) };
        let planned = tokio::time::timeout(PLANNING_LEASE.unsigned_abs(), self.plan_round(cluster, &round)).await;
        let planned = planned.unwrap_or_else(|_| Err(Status::deadline_exceeded("it took too long to plan")));
        if let Err(error) = &planned {
            tracing::warn!(cluster, "a round of the policy failed: {}", error.message());
        }
        // One turn, so that no drain or change of policy can come between the check and the approval.
        let ended = self.write(mirror, None, move |writing| {
            let turn = &mut writing.turn;
            let (outcome, id, message) = match planned {
                Err(error) => (RoundOutcome::Failed, String::new(), error.message().into()),
                Ok(Planned { id, headline, run: None }) => (RoundOutcome::Planned, id, headline),
                Ok(Planned { id, headline, run: Some(run) }) => {
                    match turn.cause_to_withhold(&round).map_or_else(|| turn.approve(run, &round.caller, None), Err) {
                        Ok(()) => (RoundOutcome::Approved, id, headline),
                        Err(cause) => (RoundOutcome::Planned, id, format!("not approved, as {cause}")),
                    }
                }
            };
            turn.end_round(round.start, outcome, &id, &message);
            Ok(())
        });
        ended.await.map(drop)
    }

    async fn plan_round(&self, cluster: &str, round: &Round) -> Result<Planned, Status> {
        let (caller, mut request) = (Caller::unrestricted(&round.caller), Request::new(round.policy.request(cluster)));
        request.extensions_mut().insert(caller.clone());
        let pb::Plan { id, summary, .. } = self.plan_evictions(request).await?.into_inner().plan.unwrap_or_default();
        let pb::Summary { headline, evictions, .. } = summary.unwrap_or_default();
        let mut run = None;
        if round.policy.approve && evictions > 0 {
            let (plan, live) = (self.live_plan(&caller, Role::Approver, &id).await?, self.latest(cluster).await?);
            run = Some(self.first_run(plan, &live).await?.map_err(Status::failed_precondition)?);
        }
        Ok(Planned { id, headline, run })
    }
}

#[tonic::async_trait]
impl Policies for App {
    async fn set_policy(
        &self,
        request: Request<pb::SetPolicyRequest>,
    ) -> Result<Response<pb::SetPolicyResponse>, Status> {
        let caller = caller_on(&request, Role::Administrator, &request.get_ref().cluster)?;
        let pb::SetPolicyRequest { cluster, policy } = request.into_inner();
        let policy =
            work(move |_| Ok(policy.ok_or_else(|| Invalid::field("policy", "is required"))?.checked()?)).await?;
        let mirror = self.mirror(&cluster).await?;
        let stored = self.write(&mirror, None, move |writing| {
            writing.turn.set_policy(Some(policy), &caller.name);
            Ok(writing.turn.ledger().describe_policy())
        });
        Ok(Response::new(pb::SetPolicyResponse { status: stored.await?.0 }))
    }

    async fn get_policy(
        &self,
        request: Request<pb::GetPolicyRequest>,
    ) -> Result<Response<pb::GetPolicyResponse>, Status> {
        let cluster = &request.get_ref().cluster;
        caller_on(&request, Role::Reader, cluster)?;
        let status = self.latest(cluster).await?.state.ledger.describe_policy().ok_or_else(|| no_policy(cluster))?;
        Ok(Response::new(pb::GetPolicyResponse { status: Some(status) }))
    }

    async fn delete_policy(
        &self,
        request: Request<pb::DeletePolicyRequest>,
    ) -> Result<Response<pb::DeletePolicyResponse>, Status> {
        let cluster = &request.get_ref().cluster;
        let (caller, mirror) = (caller_on(&request, Role::Administrator, cluster)?, self.mirror(cluster).await?);
        let deleted = self.write(&mirror, None, move |writing| {
            writing.turn.set_policy(None, &caller.name);
            Ok(Response::new(pb::DeletePolicyResponse {}))
        });
        Ok(deleted.await?.0)
    }
}
