//! The `Planner` service.

use std::time::Instant;

use ring::digest;
use tonic::{Request, Response, Status};
use tracing::info_span;

use super::{App, Caller, Role, metrics::Metrics, work};
use crate::{
    api::{
        Invalid, Question, Steps, World, check_name,
        pb::{self, planner_server::Planner},
        time,
    },
    cluster::{self, View},
    plan::PlanError,
    store::{NewPlan, StoredPlan, new_plan_id},
};

/// What a request asks to be done with its plan.
struct Handling {
    intent: &'static str,
    dry_run: bool,
    approve: bool,
    request_id: String,
}

/// A request whose answer is a plan.
trait Planned: Question {
    fn handling(&self) -> Handling;

    /// Leaves only what planning reads, which is what may be recorded.
    fn trim_for_record(&mut self) -> Result<(), PlanError>;

    /// The request and its answer, as the history keeps them.
    fn with_answer(self, id: String, answer: Self::Answer) -> (pb::GetPlanResponse, Steps);
}

impl Planned for pb::PlanEvictionsRequest {
    fn handling(&self) -> Handling {
        let intent = self.intent_name();
        Handling { intent, dry_run: self.dry_run, approve: self.approve, request_id: self.request_id.clone() }
    }

    fn trim_for_record(&mut self) -> Result<(), PlanError> {
        self.max_response_bytes = 0;
        if let Some(pb::plan_evictions_request::Intent::Rebalance(asked)) = &mut self.intent {
            asked.trim()?;
        }
        Ok(self.scheduler.iter_mut().try_for_each(pb::Scheduler::trim)?)
    }

    fn with_answer(self, id: String, (plan, steps): Self::Answer) -> (pb::GetPlanResponse, Steps) {
        (pb::GetPlanResponse { plan: Some(pb::Plan { id, ..plan }), request: Some(self), ..Default::default() }, steps)
    }
}

impl Planned for pb::ShutdownPlanRequest {
    fn handling(&self) -> Handling {
        Handling {
            intent: "shutdown",
            dry_run: self.dry_run,
            approve: self.approve,
            request_id: self.request_id.clone(),
        }
    }

    fn trim_for_record(&mut self) -> Result<(), PlanError> {
        self.trim()
    }

    fn with_answer(self, id: String, (plan, steps): Self::Answer) -> (pb::GetPlanResponse, Steps) {
        let shutdown = Some(pb::Shutdown { id, ..plan });
        (pb::GetPlanResponse { shutdown, shutdown_request: Some(self), ..Default::default() }, steps)
    }
}

/// Takes the objects out of a request and lays them over the world. Returns them as a view of their own.
fn read_input(request: &mut impl Question, world: &mut World) -> Result<View, Invalid> {
    let _span = info_span!("read").entered();
    let mut input = request.input();
    let objects = input.take_objects()?;
    if input.cluster.is_empty() {
        input.lay_over(world, objects)?;
        return Ok(world.view.clone());
    }
    let mut supplied = View::default();
    objects.iter().cloned().for_each(|change| supplied.apply(change));
    input.lay_over(world, objects)?;
    Ok(supplied)
}

/// Of what is recorded, so that the order of objects and of their fields, which clients do not keep, has no say.
fn fingerprint(request: &impl Planned, objects: &[u8]) -> Vec<u8> {
    let mut digest = digest::Context::new(&digest::SHA256);
    digest.update(request.handling().intent.as_bytes());
    digest.update(&request.encode_length_delimited_to_vec());
    digest.update(objects);
    digest.finish().as_ref().into()
}

/// The answer that a `request_id` got before, if it was for the same request.
fn first_answer(first: StoredPlan, fingerprint: &[u8]) -> Result<pb::GetPlanResponse, Status> {
    if first.digest != fingerprint {
        let id = &first.record.id;
        return Err(Status::already_exists(format!(
            "request_id: it was used for another request, which got plan {id}"
        )));
    }
    Ok(first.open()?)
}

/// Plans, and unless that is a dry run, makes the plan's row.
fn decide<R: Planned>(
    mut request: R,
    mut world: World,
    caller: String,
    metrics: &Metrics,
) -> Result<(pb::GetPlanResponse, Option<NewPlan>), Status> {
    let Handling { intent, dry_run, request_id, .. } = request.handling();
    let supplied = read_input(&mut request, &mut world)?;
    let (started, _planning) = (Instant::now(), metrics.planning());
    let answer = info_span!("plan", intent).in_scope(|| request.answer(&world))?;
    let took = started.elapsed();
    request.trim_for_record()?;
    let (id, cluster) = (if dry_run { String::new() } else { new_plan_id() }, request.input().cluster.clone());
    let (body, steps) = request.clone().with_answer(id.clone(), answer);
    metrics.planned(intent, took, body.plan.as_ref());
    if dry_run {
        return Ok((body, None));
    }
    let objects = cluster::write(&supplied);
    let retry = (!request_id.is_empty()).then(|| (request_id, fingerprint(&request, &objects)));
    let summary = body.plan.as_ref().map(|it| &it.summary).or(body.shutdown.as_ref().map(|it| &it.summary));
    let steps = (!cluster.is_empty()).then_some(&steps);
    let record = pb::PlanRecord {
        id,
        create_time: None,
        cluster,
        caller,
        intent: intent.into(),
        state: pb::PlanState::Proposed.into(),
        summary: summary.cloned().flatten(),
        revision: world.revision,
    };
    let mut row = NewPlan::new(record, &body, &objects, steps);
    row.retry = retry;
    Ok((body, Some(row)))
}

impl App {
    async fn repeated<R: Planned>(&self, caller: &Caller, request: &R) -> Result<Option<pb::GetPlanResponse>, Status> {
        let Handling { request_id, dry_run, .. } = request.handling();
        if request_id.is_empty() || dry_run {
            return Ok(None);
        }
        let Some(first) = self.store.plan_for_request(&caller.name, &request_id).await? else { return Ok(None) };
        let mut request = request.clone();
        work(move |_| {
            let objects = cluster::write(&read_input(&mut request, &mut World::default())?);
            request.trim_for_record()?;
            first_answer(first, &fingerprint(&request, &objects)).map(Some)
        })
        .await
    }

    /// Answers a question that records nothing. `fit` cuts the answer to size.
    async fn advise<Q: Question>(
        &self,
        request: Request<Q>,
        fit: fn(&Q, &mut Q::Answer),
    ) -> Result<Response<Q::Answer>, Status> {
        let (caller, mut request) = (Caller::of(&request)?, request.into_inner());
        let cluster = request.input().cluster.clone();
        caller.require(Role::Reader, &cluster)?;
        check_name("cluster", &cluster)?;
        let world = self.world(&cluster).await?;
        work(move |cancel| {
            let mut world = World { cancel, ..world };
            read_input(&mut request, &mut world)?;
            let mut answer = request.answer(&world)?;
            fit(&request, &mut answer);
            Ok(Response::new(answer))
        })
        .await
    }

    /// The whole plan for a request: recorded, and approved if it asks for that.
    async fn plan<R: Planned>(&self, request: Request<R>) -> Result<pb::GetPlanResponse, Status> {
        let (caller, approves) = (Caller::of(&request)?, request.get_ref().handling().approve);
        let body = self.propose(&caller, request.into_inner()).await?;
        // A repeated request must not resume a plan that has run since.
        if approves && body.record.as_ref().is_none_or(|record| record.state() == pb::PlanState::Proposed) {
            let id = body.plan.as_ref().map(|it| &it.id).or(body.shutdown.as_ref().map(|it| &it.id));
            self.approve(&caller, id.map_or("", |id| id), None).await?;
        }
        Ok(body)
    }

    async fn propose<R: Planned>(&self, caller: &Caller, mut request: R) -> Result<pb::GetPlanResponse, Status> {
        let (handling, cluster) = (request.handling(), request.input().cluster.clone());
        caller.require(if handling.approve { Role::Approver } else { Role::Planner }, &cluster)?;
        check_name("cluster", &cluster)?;
        check_name("request_id", &handling.request_id)?;
        if handling.approve && handling.dry_run {
            return Err(Invalid::field("approve", "a dry run cannot be approved").into());
        }
        if handling.approve && cluster.is_empty() {
            return Err(Invalid::field("approve", "only a plan for a named cluster can be approved").into());
        }
        if let Some(first) = self.repeated(caller, &request).await? {
            return Ok(first);
        }
        let now = time::read_timestamp("now", *request.input().now)?;
        let world = self.world_at(&cluster, now, handling.intent).await?;
        let (name, metrics) = (caller.name.clone(), self.metrics.clone());
        let (body, row) = work(move |cancel| decide(request, World { cancel, ..world }, name, &metrics)).await?;
        let Some(row) = row else { return Ok(body) };
        let retry = row.retry.clone();
        if let (false, Some((request_id, fingerprint))) = (self.store.insert_plan(row).await?, retry) {
            // A call with the same request_id ended first.
            let first = self.store.plan_for_request(&caller.name, &request_id).await?;
            let first = first.ok_or_else(|| Status::aborted("the first plan of this request_id is gone; try again"))?;
            return work(move |_| first_answer(first, &fingerprint)).await;
        }
        Ok(body)
    }
}

#[tonic::async_trait]
impl Planner for App {
    async fn plan_evictions(
        &self,
        request: Request<pb::PlanEvictionsRequest>,
    ) -> Result<Response<pb::PlanEvictionsResponse>, Status> {
        let max_bytes = request.get_ref().max_response_bytes;
        let mut plan = self.plan(request).await?.plan.unwrap_or_default();
        let next_page_token = plan.keep_page("", max_bytes, 0)?;
        Ok(Response::new(pb::PlanEvictionsResponse { plan: Some(plan), next_page_token }))
    }

    async fn shutdown_plan(
        &self,
        request: Request<pb::ShutdownPlanRequest>,
    ) -> Result<Response<pb::ShutdownPlanResponse>, Status> {
        Ok(Response::new(pb::ShutdownPlanResponse { plan: self.plan(request).await?.shutdown }))
    }

    async fn explain_pod(
        &self,
        request: Request<pb::ExplainPodRequest>,
    ) -> Result<Response<pb::ExplainPodResponse>, Status> {
        self.advise(request, |request, answer| answer.fit(request.max_response_bytes)).await
    }

    async fn check_drains(
        &self,
        request: Request<pb::CheckDrainsRequest>,
    ) -> Result<Response<pb::CheckDrainsResponse>, Status> {
        self.advise(request, |request, answer| answer.fit(request.max_response_bytes)).await
    }

    async fn admit(&self, request: Request<pb::AdmitRequest>) -> Result<Response<pb::AdmitResponse>, Status> {
        self.admission(request).await.map(Response::new)
    }
}
