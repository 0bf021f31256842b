//! `--then` and `rehome report-back`: the caller's part in a plan that empties nodes.

use std::{collections::HashSet, io, process::Stdio};

use backon::{ConstantBuilder, Retryable};
use futures::{Stream, StreamExt, future::ready};
use tonic::{Code, Status};

use super::{Exit, Failure, backend::Backend, progress::Display};
use crate::{
    api::{
        Connection,
        pb::{self, executor_client::ExecutorClient},
    },
    client,
};

#[derive(Clone, Debug)]
struct Command {
    program: String,
    arguments: Vec<String>,
}

impl Command {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let mut words = shlex::split(text).ok_or("a quote is not closed")?.into_iter();
        Ok(Self { program: words.next().ok_or("the command is empty")?, arguments: words.collect() })
    }

    /// The error says how it failed. Standard output is kept for the plan.
    async fn run(&self, node: &str) -> Result<(), String> {
        let mut command = tokio::process::Command::new(&self.program);
        match command.args(&self.arguments).arg(node).stdin(Stdio::null()).stdout(io::stderr()).status().await {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(format!("{} ended with {status}", self.program)),
            Err(error) => Err(format!("{} could not be run: {error}", self.program)),
        }
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Then {
    /// Run this for each emptied node, with its name as the last argument and no shell. In a rolling drain, its success
    /// reports the node back
    #[arg(long, value_name = "COMMAND", value_parser = Command::parse, display_order = 1)]
    then: Option<Command>,
}

/// Outlasts a restart of the server.
async fn report(connection: &Connection, id: &str, node: &str, failure: &str) -> Result<(), Status> {
    let request = pb::ReportNodeBackRequest { id: id.into(), node: node.into(), failure: failure.into() };
    let call = || async { client!(ExecutorClient, connection).report_node_back(request.clone()).await.map(drop) };
    let may_pass =
        |status: &Status| matches!(status.code(), Code::Unavailable | Code::Unknown | Code::ResourceExhausted);
    call.retry(ConstantBuilder::new().with_max_times(600)).when(may_pass).await
}

impl Then {
    pub fn is_given(&self) -> bool {
        self.then.is_some()
    }

    /// Sees to each node once, as it is emptied. Returns whether all went well.
    pub async fn serve(
        &self,
        nodes: impl Stream<Item = pb::NodeProgress>,
        connection: &Connection,
        id: &str,
        display: &Display,
    ) -> bool {
        let mut seen = HashSet::new();
        let emptied =
            nodes.filter(|node| ready(node.state() == pb::NodeState::Empty && seen.insert(node.name.clone())));
        let see_to = async |pb::NodeProgress { name, awaits_report, .. }| {
            let Some(command) = &self.then else {
                if awaits_report {
                    display.line(&format!("{name} is empty. Once it is back: rehome report-back {id} {name}"));
                }
                return true;
            };
            let failure = command.run(&name).await.err();
            failure.iter().for_each(|cause| display.line(&format!("failed  {name}: {cause}")));
            if awaits_report && let Err(status) = report(connection, id, &name, failure.as_deref().unwrap_or("")).await
            {
                display.line(&format!("failed  to report {name}: {}", status.message()));
                return false;
            }
            failure.is_none()
        };
        emptied.map(see_to).buffer_unordered(usize::MAX).fold(true, async |all, one| all && one).await
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  rehome report-back 01a2b3c4-0000-7000-8000-000000000000 worker-1 worker-2")]
pub struct ReportBack {
    /// The plan's id
    id: String,
    /// The nodes that are back, replaced or removed
    #[arg(value_name = "NODE", required = true)]
    nodes: Vec<String>,
    /// Say instead why they are not coming back. No further batch starts, and the plan fails
    #[arg(long, value_name = "CAUSE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    failure: Option<String>,
    #[command(flatten)]
    backend: Backend,
}

impl ReportBack {
    pub async fn run(self) -> Result<Exit, Failure> {
        let mut executor = client!(ExecutorClient, self.backend.connect().await?);
        for node in self.nodes {
            let (id, failure) = (self.id.clone(), self.failure.clone().unwrap_or_default());
            executor.report_node_back(pb::ReportNodeBackRequest { id, node, failure }).await?;
        }
        Ok(Exit::Done)
    }
}
