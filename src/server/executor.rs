//! The `Executor` service.

use std::{sync::Arc, time::Duration};

use jiff::SignedDuration;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::{
    App, Caller, Role,
    clusters::{caller_on, require_epoch},
    mirrors::{Live, Mirror, Writing},
};
use crate::{
    api::{
        Invalid,
        pb::{self, executor_server::Executor},
        time,
    },
    ledger::{LEASE, Run},
};

const LONGEST_APPROVAL: SignedDuration = SignedDuration::from_hours(30 * 24);
/// How long a claim waits for a step.
const CLAIM_WAIT: Duration = Duration::from_secs(3);
/// A change wakes a waiting claim at once. This is for steps that wait for a time.
const CLAIM_TICK: Duration = Duration::from_millis(250);
const STEPS_PER_MESSAGE: usize = 1000;

type Updates = mpsc::Sender<Result<pb::WatchPlanResponse, Status>>;

fn claim(Writing { turn, row, .. }: &mut Writing, epoch: u64) -> Result<Vec<pb::Step>, Status> {
    require_epoch(row, epoch)?;
    if row.trouble(row.now).is_some() {
        return Ok(Vec::new());
    }
    turn.settle(true);
    Ok(turn.claim(&row.agent))
}

fn progress_of(run: &Run, live: &Live) -> pb::Progress {
    let mut progress = run.progress(&live.row.name);
    if let Some(trouble) = live.row.trouble(live.now()).filter(|_| !run.has_ended()) {
        progress.message = format!("the cluster is not current: {trouble}");
    }
    progress
}

impl App {
    /// What a new watch of the plan would be told first, in one piece.
    pub(super) async fn progress_now(&self, record: &pb::PlanRecord) -> Result<pb::WatchPlanResponse, Status> {
        let live = self.latest(&record.cluster).await?;
        let run = self.run_of(&live, &record.id).await?;
        Ok(pb::WatchPlanResponse {
            progress: Some(progress_of(&run, &live)),
            steps: run.steps_since(None),
            nodes: run.nodes(),
        })
    }

    async fn send_progress(&self, mirror: &Mirror, id: &str, updates: &Updates) -> Result<(), Status> {
        let (mut changes, mut last) = (mirror.subscribe(), None::<(Arc<Run>, pb::Progress, Vec<pb::NodeProgress>)>);
        loop {
            let live = changes.borrow_and_update().clone();
            let run = self.run_of(&live, id).await?;
            let (progress, nodes) = (progress_of(&run, &live), run.nodes());
            let mut steps = run.steps_since(last.as_ref().map(|it| &*it.0));
            let is_new = |node: &&pb::NodeProgress| last.as_ref().is_none_or(|it| !it.2.contains(node));
            let mut new_nodes: Vec<_> = nodes.iter().filter(is_new).cloned().collect();
            let mut has_news = !steps.is_empty() || last.as_ref().is_none_or(|it| it.1 != progress);
            while has_news {
                let part = steps.drain(..steps.len().min(STEPS_PER_MESSAGE)).collect();
                let nodes = std::mem::take(&mut new_nodes);
                _ = updates
                    .send(Ok(pb::WatchPlanResponse { progress: Some(progress.clone()), steps: part, nodes }))
                    .await;
                has_news = !steps.is_empty();
            }
            if run.has_ended() {
                return Ok(());
            }
            last = Some((run, progress, nodes));
            // An agent's silence is no change, so it takes a tick to notice.
            _ = timeout(Duration::from_secs(1), changes.changed()).await;
        }
    }
}

#[tonic::async_trait]
impl Executor for App {
    type WatchPlanStream = ReceiverStream<Result<pb::WatchPlanResponse, Status>>;

    async fn approve_plan(
        &self,
        request: Request<pb::ApprovePlanRequest>,
    ) -> Result<Response<pb::ApprovePlanResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let valid_for = time::read_duration("valid_for", request.valid_for)?;
        if valid_for.is_some_and(|span| !span.is_positive() || span > LONGEST_APPROVAL) {
            return Err(Invalid::field("valid_for", "must be above zero, and at most 30 days").into());
        }
        Ok(Response::new(pb::ApprovePlanResponse {
            progress: Some(self.approve(&caller, &request.id, valid_for).await?),
        }))
    }

    async fn cancel_plan(
        &self,
        request: Request<pb::CancelPlanRequest>,
    ) -> Result<Response<pb::CancelPlanResponse>, Status> {
        let progress = self.cancel(&*Caller::of(&request)?, &request.get_ref().id).await?;
        Ok(Response::new(pb::CancelPlanResponse { progress: Some(progress) }))
    }

    async fn watch_plan(
        &self,
        request: Request<pb::WatchPlanRequest>,
    ) -> Result<Response<Self::WatchPlanStream>, Status> {
        let record = self.live_plan(&*Caller::of(&request)?, Role::Reader, &request.get_ref().id).await?.record;
        self.latest(&record.cluster).await?;
        let (app, mirror, (updates, stream)) = (self.clone(), self.mirror(&record.cluster).await?, mpsc::channel(4));
        tokio::spawn(async move {
            let ended = tokio::select! {
                ended = app.send_progress(&mirror, &record.id, &updates) => ended,
                () = app.stopping.cancelled() => Err(Status::unavailable("the server is stopping; watch again")),
                () = updates.closed() => Ok(()),
            };
            if let Err(status) = ended {
                _ = updates.send(Err(status)).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }

    async fn report_node_back(
        &self,
        request: Request<pb::ReportNodeBackRequest>,
    ) -> Result<Response<pb::ReportNodeBackResponse>, Status> {
        let (caller, request) = (Caller::of(&request)?, request.into_inner());
        let pb::PlanRecord { id, cluster, .. } = self.live_plan(&caller, Role::Approver, &request.id).await?.record;
        let report = move |writing: &mut Writing| {
            writing
                .turn
                .report_back(&id, &request.node, &request.failure, &caller.name)
                .map_err(Status::failed_precondition)
        };
        self.write(&self.mirror(&cluster).await?, None, report).await?;
        Ok(Response::new(pb::ReportNodeBackResponse {}))
    }

    async fn get_node_shutdown(
        &self,
        request: Request<pb::GetNodeShutdownRequest>,
    ) -> Result<Response<pb::GetNodeShutdownResponse>, Status> {
        let pb::GetNodeShutdownRequest { cluster, node } = request.get_ref();
        caller_on(&request, Role::Reader, cluster)?;
        let live = self.latest(cluster).await?;
        let shutdown = live.state.ledger.shutdown(node);
        let shutdown =
            shutdown.ok_or_else(|| Status::not_found(format!("no shutdown of node {node:.253?} has been approved")))?;
        Ok(Response::new(pb::GetNodeShutdownResponse {
            plan_id: shutdown.plan.clone(),
            shutting_down: shutdown.is_active,
            start_time: Some(time::timestamp(shutdown.start)),
            end_time: shutdown.end.map(time::timestamp),
        }))
    }

    async fn claim_steps(
        &self,
        request: Request<pb::ClaimStepsRequest>,
    ) -> Result<Response<pb::ClaimStepsResponse>, Status> {
        let (pb::ClaimStepsRequest { cluster, epoch }, give_up) =
            (request.get_ref().clone(), Instant::now() + CLAIM_WAIT);
        caller_on(&request, Role::Agent, &cluster)?;
        let mirror = self.mirror(&cluster).await?;
        let (mut changes, mut steps) = (mirror.subscribe(), Vec::new());
        while Instant::now() < give_up && !self.stopping.is_cancelled() {
            let (live, started) = (changes.borrow_and_update().clone(), Instant::now());
            if live.state.ledger.runs().next().is_some() || require_epoch(&live.row, epoch).is_err() {
                (steps, _) = self.write(&mirror, None, move |writing| claim(writing, epoch)).await?;
            }
            if !steps.is_empty() {
                break;
            }
            // Looking in vain holds the cluster for at most half the time, however fast it changes.
            sleep(started.elapsed().min(CLAIM_TICK)).await;
            _ = timeout(CLAIM_TICK, changes.changed()).await;
        }
        Ok(Response::new(pb::ClaimStepsResponse { steps, lease: Some(time::duration(LEASE)) }))
    }

    async fn report_steps(
        &self,
        request: Request<pb::ReportStepsRequest>,
    ) -> Result<Response<pb::ReportStepsResponse>, Status> {
        caller_on(&request, Role::Agent, &request.get_ref().cluster)?;
        let pb::ReportStepsRequest { cluster, reports } = request.into_inner();
        let take = move |writing: &mut Writing| {
            reports.iter().for_each(|report| writing.turn.report(report));
            Ok(())
        };
        self.write(&self.mirror(&cluster).await?, None, take).await?;
        Ok(Response::new(pb::ReportStepsResponse {}))
    }
}
