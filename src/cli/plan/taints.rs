//! `rehome plan taints`

use super::{Failure, IntentFlags};
use crate::api::pb::{self, plan_evictions_request::Intent};

const EXAMPLES: &str = "\
Examples:
  rehome plan taints
  rehome plan taints --node worker-1 --add maintenance=kernel:NoExecute";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Taints {
    /// A node to look at. Repeatable [default: all]
    #[arg(long, value_name = "NAME")]
    node: Vec<String>,
    /// Suppose that those nodes had this taint too. Repeatable
    #[arg(long, value_name = "KEY[=VALUE]:EFFECT", requires = "node")]
    add: Vec<String>,
}

impl IntentFlags for Taints {
    fn fill(self, request: &mut pb::PlanEvictionsRequest) -> Result<(), Failure> {
        request.intent = Some(Intent::Taints(pb::Taints { nodes: self.node, add: self.add }));
        Ok(())
    }
}
