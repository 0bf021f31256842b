//! `rehome plan preempt`

use itertools::Itertools;

use super::{Failure, IntentFlags, allow::Allow};
use crate::{
    api::pb::{self, plan_evictions_request::Intent},
    cli::{
        names::{self, Namespace},
        source::Source,
    },
};

const EXAMPLES: &str = "\
Examples:
  rehome plan preempt --pod shop/checkout-7d9f
  rehome plan preempt train-0 train-1 -n ml --gang
  rehome plan preempt --pod ml/train-0 --relocate --snapshot cluster.json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Preempt {
    /// The pending pods to make room for, as NAME or NS/NAME
    #[arg(value_name = "POD", required_unless_present = "pod")]
    names: Vec<String>,
    /// A pending pod, as a flag. Repeatable
    #[arg(long, value_name = "NS/NAME")]
    pod: Vec<String>,
    #[command(flatten)]
    namespace: Namespace,
    /// A node that the pods may go to. Repeatable [default: all]
    #[arg(long, value_name = "NAME", value_parser = names::node)]
    node: Vec<String>,
    /// Place all of the pods or none
    #[arg(long)]
    gang: bool,
    /// Break disruption budgets if nothing else works, and let a workload lose its last ready replica
    #[arg(long)]
    allow_budget_violations: bool,
    /// Make room only by moving pods that have somewhere to go, whatever their priority
    #[arg(long)]
    relocate: bool,
    /// How much work the search for one pod may take [default: 200000]
    #[arg(long, value_name = "N")]
    max_steps: Option<u32>,
    #[command(flatten)]
    allow: Allow,
    /// Relocate the pods of running Jobs
    #[arg(long, requires = "relocate")]
    allow_running_jobs: bool,
}

impl IntentFlags for Preempt {
    fn qualify_names(&mut self, source: &Source) -> Result<(), Failure> {
        self.pod = self.names.iter().chain(&self.pod).map(|pod| self.namespace.pod(pod, source)).try_collect()?;
        Ok(())
    }

    fn fill(self, request: &mut pb::PlanEvictionsRequest) -> Result<(), Failure> {
        let Self { pod: pods, node: nodes, gang, allow_budget_violations, relocate, max_steps, .. } = self;
        request.intent =
            Some(Intent::Preempt(pb::Preempt { pods, nodes, gang, allow_budget_violations, relocate, max_steps }));
        request.allow = Some(pb::Allowances { running_jobs: self.allow_running_jobs, ..self.allow.into() });
        Ok(())
    }
}
