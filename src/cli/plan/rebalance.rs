//! `rehome plan rebalance`

use std::path::PathBuf;

use super::{Failure, IntentFlags, allow::Allow};
use crate::{
    api::pb::{self, plan_evictions_request::Intent},
    cli::files::read_config,
};

const EXAMPLES: &str = "\
Examples:
  rehome plan rebalance --policy policy.yaml
  rehome plan rebalance --policy descheduler-configmap.yaml --snapshot cluster.json --steer";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Rebalance {
    /// A DeschedulerPolicy, bare or inside its ConfigMap
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    /// Taint the nodes being relieved with PreferNoSchedule while the plan runs [default: only if it is carried out at once]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    steer: Option<bool>,
    #[command(flatten)]
    allow: Allow,
}

impl IntentFlags for Rebalance {
    fn fill(self, request: &mut pb::PlanEvictionsRequest) -> Result<(), Failure> {
        let policy = read_config("--policy", &self.policy, "DeschedulerPolicy")?;
        request.intent = Some(Intent::Rebalance(pb::Rebalance { policy, steer: self.steer }));
        request.allow = Some(self.allow.into());
        Ok(())
    }
}
