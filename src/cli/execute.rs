//! `--execute`: plans, approves, and follows the plan to its end.

use tonic::{Response, Status, codec::CompressionEncoding};

use super::{
    Exit, Failure, block_on,
    output::{Output, Readable},
    progress::{Interrupts, follow},
    session::Session,
    source::{Source, manifest},
};
use crate::{
    api::{
        Connection, Invalid, Question, World,
        pb::{self, planner_client::PlannerClient},
    },
    client,
};

#[derive(Clone, Debug, clap::Args)]
pub struct Execution {
    /// Carry the plan out, even if it falls short, and follow it. Ctrl-C cancels it
    #[arg(long, conflicts_with = "now", display_order = 0)]
    execute: bool,
}

/// A response that holds a plan.
trait Approved: Readable {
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
        let (dry_run, request) = (request.dry_run, pb::PlanEvictionsRequest { approve: true, ..request });
        self.run(source, output, dry_run, request, async |mut planner, request| planner.plan_evictions(request).await)
    }

    pub fn shutdown(&self, source: &Source, output: Output, request: pb::ShutdownPlanRequest) -> Result<Exit, Failure> {
        let (dry_run, request) = (request.dry_run, pb::ShutdownPlanRequest { approve: true, ..request });
        self.run(source, output, dry_run, request, async |mut planner, request| planner.shutdown_plan(request).await)
    }

    fn run<Q: Question, R: Approved>(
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
            input.lay_over(&mut supplied, source.objects()?)?;
            *input.manifest = manifest(&supplied.view).into();
        }
        block_on(async {
            let session = open(source).await?;
            request.input().cluster.clone_from(&session.cluster);
            let carry_out = async {
                // From before the approval, so that no Ctrl-C can leave the plan running unseen.
                let interrupts = Interrupts::catch()?;
                let planner = client!(PlannerClient, session.connection).send_compressed(CompressionEncoding::Zstd);
                let answer = call(planner, request).await?.into_inner();
                let (id, summary) = answer.outline().unwrap_or_default();
                let printed = output.print(&answer);
                let end = follow(&session.connection, id, Some(interrupts)).await?;
                printed?;
                Ok(if end.state() == pb::PlanState::Succeeded { Exit::of(summary) } else { Exit::Failed })
            };
            let outcome = carry_out.await;
            session.close().await;
            outcome
        })
    }
}
