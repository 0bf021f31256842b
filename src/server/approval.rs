//! Turns a recorded plan into a run, and stops one.

use std::sync::Arc;

use jiff::SignedDuration;
use tonic::Status;

use super::{App, Caller, Role, mirrors::Live, work};
use crate::{
    api::{Steps, Within, pb, trace},
    cluster::{self, Change, Object, View},
    ledger::{Order, Run, State},
    store::{self, StoreError, StoredPlan},
};

fn refusal(id: &str, cause: &str) -> Status {
    Status::failed_precondition(format!("plan {id} cannot be carried out: {cause}"))
}

/// `objects` are those that the plan's request carried.
fn order(body: &pb::GetPlanResponse, steps: &Steps, mut view: View, objects: Vec<Change>) -> Result<Order, String> {
    if body.request.as_ref().and_then(|it| it.now).or(body.shutdown_request.as_ref().and_then(|it| it.now)).is_some() {
        return Err("it rests on a supplied time".into());
    }
    for change in objects {
        match &change {
            Change::Put(Object::Pod(pod)) if !pod.is_bound() => view.apply(change),
            Change::Put(object) => return Err(format!("it rests on a supplied {}", object.key())),
            _ => {}
        }
    }
    Order::new(&view, body, steps)
}

impl App {
    /// A recorded plan for a named cluster, on which the caller has the role.
    pub(super) async fn live_plan(&self, caller: &Caller, role: Role, id: &str) -> Result<StoredPlan, Status> {
        let plan = self.readable_plan(caller, id).await?;
        caller.require(role, &plan.record.cluster)?;
        if plan.record.cluster.is_empty() {
            return Err(refusal(id, "it was made from a snapshot: plan again on a mirrored cluster, with --cluster"));
        }
        Ok(plan)
    }

    /// The run that a plan starts as. The inner error says why it cannot have one.
    pub(super) async fn first_run(&self, plan: StoredPlan, live: &Live) -> Result<Result<Run, String>, Status> {
        let pb::PlanRecord { id, cluster, intent, revision, .. } = plan.record.clone();
        // Other steps are rechecked at their claim. A new count is set only in place of the one that the plan saw.
        let view = if intent == "scale_down" && revision != live.state.revision {
            self.state_at(&cluster, State::default(), revision).await?.view
        } else {
            live.state.view.clone()
        };
        let (steps, objects) = (self.store.plan_steps(&id).await?, self.store.plan_objects(&id).await?);
        let (steps, objects) = steps.zip(objects).ok_or_else(|| Status::not_found(format!("plan {id} is gone")))?;
        work(move |_| {
            let (record, objects) = (plan.record.clone(), cluster::read(&store::unpack(&objects)?).within("objects")?);
            Ok(order(&plan.open()?, &steps, view, objects).map(|order| Run::new(&record, order)))
        })
        .await
    }

    /// A plan's run, whether it is running or has ended.
    pub(super) async fn run_of(&self, live: &Live, id: &str) -> Result<Arc<Run>, Status> {
        if let Some(run) = live.state.ledger.run(id) {
            return Ok(run.clone());
        }
        let mut connection = self.store.pool().acquire().await.map_err(StoreError::from)?;
        let ended = store::ended_run(&mut connection, id).await?;
        ended.map(Arc::new).ok_or_else(|| Status::failed_precondition(format!("plan {id} has not been approved")))
    }

    pub async fn approve(
        &self,
        caller: &Caller,
        id: &str,
        valid_for: Option<SignedDuration>,
    ) -> Result<pb::Progress, Status> {
        let plan = self.live_plan(caller, Role::Approver, id).await?;
        let pb::PlanRecord { id, cluster, .. } = plan.record.clone();
        let (mirror, live) = (self.mirror(&cluster).await?, self.latest(&cluster).await?);
        live.require_current()?;
        let (first, approver) = (self.first_run(plan, &live).await?, caller.name.clone());
        let traceparent = trace::traceparent(&tracing::Span::current());
        let written = self.write(&mirror, Some(&id), move |writing| {
            Ok(match writing.run.take() {
                Some(run) if !run.has_ended() && run.is_stopping() => {
                    Err("it is stopping; ask again once it has".into())
                }
                Some(run) if !run.has_ended() => Ok(()),
                earlier => earlier
                    .map_or(first, Ok)
                    .and_then(|run| writing.turn.approve(run.traced(traceparent), &approver, valid_for)),
            })
        });
        let (approved, live) = written.await?;
        approved.map_err(|cause| refusal(&id, &cause))?;
        Ok(self.run_of(&live, &id).await?.progress(&cluster))
    }

    pub async fn cancel(&self, caller: &Caller, id: &str) -> Result<pb::Progress, Status> {
        let record = self.live_plan(caller, Role::Approver, id).await?.record;
        let (mirror, name, unapproved) =
            (self.mirror(&record.cluster).await?, caller.name.clone(), Run::new(&record, Order::default()));
        let written = self.write(&mirror, Some(&record.id), move |writing| {
            writing.turn.cancel(writing.run.take().unwrap_or(unapproved), &name);
            Ok(())
        });
        Ok(self.run_of(&written.await?.1, &record.id).await?.progress(&record.cluster))
    }

    /// Fails the plans that are running on a cluster with no agent. Where agents come and go with single commands,
    /// these are left by one that crashed, and must not go on behind the back of the next.
    pub async fn abandon_runs(&self, cluster: &str, except: &str) -> Result<(), Status> {
        let except = except.to_owned();
        let abandoned = self
            .write(&self.mirror(cluster).await?, None, move |writing| {
                let ids: Vec<_> = writing.turn.ledger().runs().map(|run| run.id().to_owned()).collect();
                for id in ids.iter().filter(|id| **id != except && !writing.row.has_agent(writing.row.now)) {
                    writing.turn.stop(id, pb::PlanState::Failed, "the command that was carrying it out ended first");
                }
                Ok(())
            })
            .await;
        abandoned.map(drop)
    }
}
