//! `rehome shutdown`

use std::path::PathBuf;

use jiff::SignedDuration;

use super::{
    Exit, Failure,
    execute::Execution,
    files::read_config,
    names::OneNode,
    output::Output,
    source::{Recording, Source},
};
use crate::{
    api::{pb, time},
    cluster::parse_duration,
};

const EXAMPLES: &str = "\
Examples:
  rehome shutdown worker-1 --kubelet-config /var/lib/kubelet/config.yaml
  kubectl get --raw /api/v1/nodes/worker-1/proxy/configz | rehome shutdown worker-1 --kubelet-config -
  rehome shutdown worker-1 --grace-period 3m --critical-grace-period 30s --deadline 2m";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Shutdown {
    #[command(flatten)]
    node: OneNode,
    /// The node's KubeletConfiguration, bare or as /configz wraps it; - is standard input
    #[arg(long, value_name = "FILE", required_unless_present = "grace_period")]
    kubelet_config: Option<PathBuf>,
    /// In place of a configuration: the kubelet's shutdownGracePeriod
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with = "kubelet_config")]
    grace_period: Option<SignedDuration>,
    /// In place of a configuration: the kubelet's shutdownGracePeriodCriticalPods
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with = "kubelet_config")]
    critical_grace_period: Option<SignedDuration>,
    /// The time that the node has left, such as 2m. The bands are fitted into it, highest priority first
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    deadline: Option<SignedDuration>,
    #[command(flatten)]
    execution: Execution,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    recording: Recording,
    #[command(flatten)]
    source: Source,
}

impl Shutdown {
    pub fn run(self) -> Result<Exit, Failure> {
        let config = self
            .kubelet_config
            .map(|path| read_config("--kubelet-config", &path, "KubeletConfiguration"))
            .transpose()?;
        let mut request = pb::ShutdownPlanRequest {
            node: self.node.name(),
            cluster: self.source.cluster.clone().unwrap_or_default(),
            kubelet_config: config.unwrap_or_default(),
            grace_period: self.grace_period.map(time::duration),
            critical_grace_period: self.critical_grace_period.map(time::duration),
            deadline: self.deadline.map(time::duration),
            dry_run: self.recording.dry_run(),
            request_id: self.recording.request_id(),
            ..Default::default()
        };
        request.trim()?;
        if self.execution.is_asked() {
            return self.execution.shutdown(&self.source, self.output, request);
        }
        let answer = self.source.ask(
            request.clone(),
            |(plan, _)| pb::ShutdownPlanResponse { plan: Some(plan) },
            async |mut planner, request| planner.shutdown_plan(request).await,
        )?;
        self.output.print_plan(&answer, request)?;
        Ok(Exit::of(answer.plan.as_ref().and_then(|plan| plan.summary.as_ref())))
    }
}
