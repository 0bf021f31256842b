//! `rehome approve`, `rehome cancel` and `rehome watch`

use jiff::SignedDuration;
use tonic::Status;

use super::{
    Exit, Failure,
    backend::Backend,
    kubeconfig::KubeOptions,
    output::{Output, Page, Readable},
    progress::{Interrupts, follow, state_line},
    session::Session,
    then::Then,
};
use crate::{
    api::{
        Connection,
        pb::{self, PlanState, executor_client::ExecutorClient},
        time,
    },
    client,
    cluster::parse_duration,
};

#[derive(clap::Args)]
struct Control {
    /// The plan's id
    id: String,
    /// Follow the plan until it ends. That is always done for a plan that was made from a kubeconfig
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    kube: KubeOptions,
    #[command(flatten)]
    backend: Backend,
}

fn exit(end: &pb::Progress, wanted: PlanState) -> Exit {
    if end.state() == wanted { Exit::Done } else { Exit::Failed }
}

impl Control {
    /// `wanted` is the state that the call should lead to.
    async fn run<R: Readable>(
        self,
        wanted: PlanState,
        then: Then,
        call: impl AsyncFnOnce(ExecutorClient<Connection>, String) -> Result<tonic::Response<R>, Status>,
    ) -> Result<Exit, Failure> {
        self.output.refuse_html()?;
        let session = Session::of_plan(&self.backend, &self.kube, &self.id, wanted == PlanState::Succeeded).await?;
        let act = async {
            let interrupts = session.is_local().then(Interrupts::catch).transpose()?;
            self.output.print(call(client!(ExecutorClient, session.connection), self.id.clone()).await?.get_ref())?;
            if !self.wait && !session.is_local() && !then.is_given() {
                return Ok(Exit::Done);
            }
            Ok(exit(&follow(&session.connection, &self.id, interrupts, &then).await?, wanted))
        };
        let outcome = act.await;
        session.close().await;
        outcome
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  rehome approve 01a2b3c4-0000-7000-8000-000000000000 --server localhost:50051 --wait"
)]
pub struct Approve {
    /// No step starts after this long [default: 1h; 24h for a rolling drain]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    valid_for: Option<SignedDuration>,
    #[command(flatten)]
    then: Then,
    #[command(flatten)]
    control: Control,
}

impl Approve {
    pub async fn run(self) -> Result<Exit, Failure> {
        let valid_for = self.valid_for.map(time::duration);
        let call = async |mut executor: ExecutorClient<_>, id| {
            executor.approve_plan(pb::ApprovePlanRequest { id, valid_for }).await
        };
        self.control.run(PlanState::Succeeded, self.then, call).await
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  rehome cancel 01a2b3c4-0000-7000-8000-000000000000")]
pub struct Cancel {
    #[command(flatten)]
    control: Control,
}

impl Cancel {
    pub async fn run(self) -> Result<Exit, Failure> {
        let call = async |mut executor: ExecutorClient<_>, id| executor.cancel_plan(pb::CancelPlanRequest { id }).await;
        self.control.run(PlanState::Cancelled, Then::default(), call).await
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  rehome watch 01a2b3c4-0000-7000-8000-000000000000 --server localhost:50051\n\n\
                        Exits with 0 if the plan succeeds. Ctrl-C leaves the plan running.")]
pub struct Watch {
    /// The plan's id
    id: String,
    #[command(flatten)]
    backend: Backend,
}

impl Watch {
    pub async fn run(self) -> Result<Exit, Failure> {
        Ok(exit(&follow(&self.backend.connect().await?, &self.id, None, &Then::default()).await?, PlanState::Succeeded))
    }
}

impl Readable for pb::ApprovePlanResponse {
    fn write(&self, page: &mut Page) {
        page.lines(self.progress.iter().map(state_line));
    }
}

impl Readable for pb::CancelPlanResponse {
    fn write(&self, page: &mut Page) {
        page.lines(self.progress.iter().map(state_line));
    }
}
