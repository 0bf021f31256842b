//! The `History` service.

use prost::Message;
use tonic::{Request, Response, Status};

use super::{App, Caller, Role, work};
use crate::{
    api::{
        Invalid, Within, check_name,
        pb::{self, history_server::History, plan_evictions_request::Intent},
        time,
    },
    store::{PlanFilter, StoredPlan},
};

const DEFAULT_PAGE_SIZE: u32 = 50;
const MAX_PAGE_SIZE: u32 = 1000;

pub(super) fn page_size(asked: u32, default: u32) -> usize {
    (if asked == 0 { default } else { asked.min(MAX_PAGE_SIZE) }) as usize
}

fn plan_id(field: &str, text: &str) -> Result<String, Invalid> {
    let id = text.parse::<uuid::Uuid>().map_err(|_| Invalid::field(field, format!("{text:?} is not a plan's id")))?;
    Ok(id.to_string())
}

fn filter(caller: &Caller, request: pb::ListPlansRequest) -> Result<PlanFilter, Status> {
    check_name("cluster", &request.cluster)?;
    check_name("caller", &request.caller)?;
    caller.require(Role::Reader, &request.cluster)?;
    let intents = [<Intent as strum::VariantNames>::VARIANTS, &["shutdown"]].concat();
    let intent = request.intent.replace('-', "_");
    if !intent.is_empty() && !intents.contains(&&*intent) {
        return Err(Invalid::field("intent", format!("expected one of {}", intents.join(", "))).into());
    }
    let set = |text: String| Some(text).filter(|text| !text.is_empty());
    let readable = || Some(caller.clusters(Role::Reader)?.into_iter().map(String::from).collect());
    let clusters = set(request.cluster.clone()).map(|cluster| vec![cluster]).or_else(readable);
    let state = pb::PlanState::try_from(request.state).within("state")?;
    Ok(PlanFilter {
        clusters,
        offline_of: request.cluster.is_empty().then(|| caller.name.clone()),
        caller: set(request.caller),
        intent: set(intent),
        state: Some(state).filter(|state| *state != pb::PlanState::Unspecified),
        since: time::read_timestamp("since", request.since)?,
        until: time::read_timestamp("until", request.until)?,
        before_id: set(request.page_token).map(|token| plan_id("page_token", &token)).transpose()?,
    })
}

impl App {
    /// A recorded plan. One that the caller may not read does not exist for it.
    pub async fn readable_plan(&self, caller: &Caller, id: &str) -> Result<StoredPlan, Status> {
        caller.require(Role::Reader, "")?;
        let plan = self.store.plan(&plan_id("id", id)?).await?;
        plan.filter(|plan| caller.may_read_plan(&plan.record))
            .ok_or_else(|| Status::not_found(format!("no plan has the id {id}")))
    }
}

#[tonic::async_trait]
impl History for App {
    async fn get_plan(&self, request: Request<pb::GetPlanRequest>) -> Result<Response<pb::GetPlanResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let stored = self.readable_plan(&caller, &request.id).await?;
        work(move |_| {
            let mut answer = stored.open()?;
            if let Some(mut plan) = answer.plan.take() {
                answer.request = answer.request.filter(|_| request.page_token.is_empty());
                let used = answer.encoded_len();
                answer.next_page_token = plan.keep_page(&request.page_token, request.max_response_bytes, used)?;
                answer.plan = Some(plan);
            }
            Ok(Response::new(answer))
        })
        .await
    }

    async fn list_plans(
        &self,
        request: Request<pb::ListPlansRequest>,
    ) -> Result<Response<pb::ListPlansResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let size = page_size(request.page_size, DEFAULT_PAGE_SIZE);
        let mut plans = self.store.list_plans(&filter(&caller, request)?, size + 1).await?;
        let next_page_token = if plans.len() > size { plans[size - 1].id.clone() } else { String::new() };
        plans.truncate(size);
        Ok(Response::new(pb::ListPlansResponse { plans, next_page_token }))
    }

    async fn replay_plan(
        &self,
        request: Request<pb::ReplayPlanRequest>,
    ) -> Result<Response<pb::ReplayPlanResponse>, Status> {
        self.replay(&*Caller::of(&request)?, &request.get_ref().id).await.map(Response::new)
    }

    async fn list_audit_events(
        &self,
        request: Request<pb::ListAuditEventsRequest>,
    ) -> Result<Response<pb::ListAuditEventsResponse>, Status> {
        self.audit_page(&*Caller::of(&request)?, request.get_ref()).await.map(Response::new)
    }
}
