//! `rehome explain`

use super::{
    Exit, Failure,
    names::Namespace,
    output::Output,
    source::{SchedulerFlags, Source},
};
use crate::api::pb;

const EXAMPLES: &str = "\
Examples:
  rehome explain web-0 -n shop
  rehome explain --pod shop/new --cluster prod --snapshot pending-pod.yaml --server localhost:50051";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Explain {
    /// The pod, running or pending, as NAME or NS/NAME
    #[arg(value_name = "POD", required_unless_present = "pod", conflicts_with = "pod")]
    name: Option<String>,
    /// The pod, as a flag
    #[arg(long, value_name = "NS/NAME")]
    pod: Option<String>,
    #[command(flatten)]
    namespace: Namespace,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    scheduler: SchedulerFlags,
    #[command(flatten)]
    source: Source,
}

impl Explain {
    pub fn run(self) -> Result<Exit, Failure> {
        let request = pb::ExplainPodRequest {
            pod: self.namespace.pod(&self.name.or(self.pod).unwrap_or_default(), &self.source)?,
            scheduler: Some(self.scheduler.read()?),
            max_response_bytes: u32::MAX,
            ..Default::default()
        };
        let answer = self.source.ask(
            request,
            |answer| answer,
            async |mut planner, request| planner.explain_pod(request).await,
        )?;
        self.output.print(&answer)?;
        Ok(Exit::Done)
    }
}
