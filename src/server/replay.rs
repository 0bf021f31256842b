//! Computes a recorded plan again, from what it saw.

use itertools::Itertools;
use serde_json::Value;
use tonic::Status;

use super::{App, Caller, Role, work};
use crate::{
    api::{Question, Within, World, pb, time},
    cluster,
    ledger::State,
    store::{StoreError, unpack},
};

const MOST_DIFFERENCES: usize = 100;

fn compare(path: String, stored: &Value, replayed: &Value, found: &mut Vec<pb::PlanDifference>) {
    let text = |value: &Value| if value.is_null() { String::new() } else { format!("{:.2000}", value.to_string()) };
    match (stored, replayed) {
        _ if stored == replayed || found.len() == MOST_DIFFERENCES => {}
        (Value::Object(old), Value::Object(new)) => {
            for key in old.keys().chain(new.keys()).unique() {
                compare(format!("{path}.{key}"), &stored[key], &replayed[key], found);
            }
        }
        (Value::Array(old), Value::Array(new)) => {
            (0..old.len().max(new.len()))
                .for_each(|at| compare(format!("{path}[{at}]"), &stored[at], &replayed[at], found));
        }
        _ => {
            let path = path.trim_start_matches('.').into();
            found.push(pb::PlanDifference { path, stored: text(stored), replayed: text(replayed) });
        }
    }
}

fn json(plan: impl serde::Serialize) -> Result<Value, Status> {
    serde_json::to_value(plan).map_err(|error| StoreError::Damaged(error.to_string()).into())
}

impl App {
    pub(super) async fn replay(&self, caller: &Caller, id: &str) -> Result<pb::ReplayPlanResponse, Status> {
        let plan = self.readable_plan(caller, id).await?;
        let pb::PlanRecord { id, cluster, revision, intent, summary, .. } = plan.record.clone();
        caller.require(Role::Planner, &cluster)?;
        let objects =
            self.store.plan_objects(&id).await?.ok_or_else(|| Status::not_found(format!("plan {id} is gone")))?;
        let state = self.state_at(&cluster, State::default(), revision).await?;
        work(move |cancel| {
            let (summary, body) = (summary.unwrap_or_default(), plan.open()?);
            let now = time::read_timestamp("now", summary.now)?.unwrap_or_default();
            let view_age = time::read_duration("view_age", summary.view_age)?;
            let mut world = World { view_age, cancel, ..state.world(now, &intent) };
            world.view.load(cluster::read(&unpack(&objects)?).within("objects")?).within("objects")?;
            let (stored, replayed) = match (body.request, body.shutdown_request) {
                (Some(request), _) => (json(body.plan)?, json(pb::Plan { id, ..request.answer(&world)?.0 })?),
                (None, request) => {
                    let replayed = request.unwrap_or_default().answer(&world)?.0;
                    (json(body.shutdown)?, json(pb::Shutdown { id, ..replayed })?)
                }
            };
            let mut differences = Vec::new();
            compare(String::new(), &stored, &replayed, &mut differences);
            Ok(pb::ReplayPlanResponse { identical: differences.is_empty(), differences })
        })
        .await
    }
}
