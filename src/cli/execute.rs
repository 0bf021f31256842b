//! `--execute`: plans, approves, and follows the plan to its end.

use std::time::Instant;

use tonic::{Response, Status, codec::CompressionEncoding};

use super::{
    Exit, Failure, block_on,
    history::whole_plan,
    output::{HoldsPlan, Output},
    progress::{Interrupts, follow},
    session::Session,
    source::{Source, manifest},
    then::Then,
};
use crate::{
    api::{
        Connection, Invalid, Question, World,
        pb::{self, executor_client::ExecutorClient, plan_evictions_request::Intent, planner_client::PlannerClient},
    },
    client,
};

#[derive(Clone, Debug, clap::Args)]
#[command(mut_arg("then", |then| then.requires("execute")))]
pub struct Execution {
    /// Carry the plan out, even if it falls short, and follow it. Ctrl-C cancels it
    #[arg(long, conflicts_with = "now", display_order = 0)]
    execute: bool,
    #[command(flatten)]
    then: Then,
}

/// A response that holds a plan.
trait Approved: HoldsPlan {
    fn outline(&self) -> Option<(&str, Option<&pb::Summary>)>;
}

impl Approved for pb::PlanEvictionsResponse {
    fn outline(&self) -> Option<(&str, Option<&pb::Summary>)> {
        self.plan.as_ref().map(|plan| (plan.id.as_str(), plan.summary.as_ref()))
    }
}

impl Approved for pb::ShutdownPlanResponse {
    fn outline(&self) -> Option<(&str, Option<&pb::Summary>)> {
        self.plan.as_ref().map(|plan| (plan.id.as_str(), plan.summary.as_ref()))
    }
}

fn refuse(cause: &str) -> Failure {
    Invalid::field("--execute", cause).into()
}

async fn open(source: &Source) -> Result<Session, Failure> {
    match &source.cluster {
        Some(cluster) => Session::named(&source.backend, cluster).await,
        None if !source.snapshot.is_empty() => Err(refuse("a plan made from a snapshot cannot be carried out")),
        None if source.backend.remote.server.is_some() => Err(refuse("with a server, name the cluster with --cluster")),
        None => Session::local(&source.backend, source.kube.connect().await?, "").await,
    }
}

impl Execution {
    pub fn is_asked(&self) -> bool {
        self.execute
    }

    pub fn plan(&self, source: &Source, output: Output, request: pb::PlanEvictionsRequest) -> Result<Exit, Failure> {
        if request.is_forecast() {
            return Err(refuse("a forecast says what Kubernetes will do by itself"));
        }
        self.check_then(match &request.intent {
            Some(Intent::Drain(drain)) => drain.pod_selector.trim().is_empty(),
            intent => matches!(intent, Some(Intent::Consolidate(_))),
        })?;
        let (dry_run, mut request) = (request.dry_run, request);
        if let Some(Intent::Rebalance(rebalance)) = &mut request.intent {
            rebalance.steer.get_or_insert(true);
        }
        let started = Instant::now();
        self.run(source, output, dry_run, request, async |mut planner, mut request| {
            // A deadline counts from the plan's present, and reading a large cluster has taken some of it.
            if let Some(Intent::Drain(pb::Drain {
                deadline: Some(pb::Deadline { within: Some(within), .. }), ..
            })) = &mut request.intent
            {
                within.seconds = (within.seconds - started.elapsed().as_secs() as i64).max(within.seconds.min(1));
            }
            planner.plan_evictions(request).await
        })
    }

    fn check_then(&self, empties_nodes: bool) -> Result<(), Invalid> {
        let is_idle = self.then.is_given() && !empties_nodes;
        if is_idle {
            Err(Invalid::field("--then", "only a drain of all pods, or a consolidation, empties nodes"))
        } else {
            Ok(())
        }
    }

    pub fn shutdown(&self, source: &Source, output: Output, request: pb::ShutdownPlanRequest) -> Result<Exit, Failure> {
        self.check_then(false)?;
        let dry_run = request.dry_run;
        self.run(source, output, dry_run, request, async |mut planner, request| planner.shutdown_plan(request).await)
    }

    fn run<Q: Question, R: Approved<Request = Q>>(
        &self,
        source: &Source,
        output: Output,
        dry_run: bool,
        mut request: Q,
        call: impl AsyncFnOnce(PlannerClient<Connection>, Q) -> Result<Response<R>, Status>,
    ) -> Result<Exit, Failure> {
        if dry_run {
            return Err(refuse("cannot be given with --dry-run"));
        }
        if !source.snapshot.is_empty() {
            let (input, mut supplied) = (request.input(), World::default());
            source.lay_over(&input, &mut supplied)?;
            *input.manifest = manifest(&supplied.view).into();
        }
        block_on(async {
            let session = open(source).await?;
            request.input().cluster.clone_from(&session.cluster);
            let carry_out = async {
                let mut interrupts = Interrupts::catch()?;
                let planner = client!(PlannerClient, session.connection).send_compressed(CompressionEncoding::Zstd);
                let answer = interrupts.before(call(planner, request.clone())).await??.into_inner();
                let (id, summary) = answer.outline().unwrap_or_default();
                output.print_plan(&answer, request)?;
                // A repeated --request-id gives a plan that may have run, and must not resume it.
                let record = interrupts.before(whole_plan(&session.connection, id)).await??.record;
                if record.is_some_and(|record| record.state() == pb::PlanState::Proposed) {
                    let approval = pb::ApprovePlanRequest { id: id.into(), valid_for: None };
                    client!(ExecutorClient, session.connection).approve_plan(approval).await?;
                }
                let end = follow(&session.connection, id, Some(interrupts), &self.then).await?;
                Ok(if end.state() == pb::PlanState::Succeeded { Exit::of(summary) } else { Exit::Failed })
            };
            let outcome = carry_out.await;
            session.close().await;
            outcome
        })
    }
}
