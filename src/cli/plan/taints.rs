//! `rehome plan taints`

use super::{Failure, IntentFlags};
use crate::{
    api::pb::{self, plan_evictions_request::Intent},
    cli::names,
};

const EXAMPLES: &str = "\
Examples:
  rehome plan taints
  rehome plan taints worker-1 --add maintenance=kernel:NoExecute";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Taints {
    /// The nodes to look at [default: all]
    #[arg(value_name = "NODE", value_parser = names::node, group = "nodes")]
    names: Vec<String>,
    /// A node to look at. Repeatable
    #[arg(long, value_name = "NAME", value_parser = names::node, group = "nodes")]
    node: Vec<String>,
    /// Suppose that those nodes had this taint too. Repeatable
    #[arg(long, value_name = "KEY[=VALUE]:EFFECT", requires = "nodes")]
    add: Vec<String>,
}

impl IntentFlags for Taints {
    fn fill(self, request: &mut pb::PlanEvictionsRequest) -> Result<(), Failure> {
        request.intent = Some(Intent::Taints(pb::Taints { nodes: [self.names, self.node].concat(), add: self.add }));
        Ok(())
    }
}
