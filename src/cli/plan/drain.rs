//! `rehome plan drain`

use clap::{Arg, ArgAction, ArgGroup};
use jiff::SignedDuration;

use super::{Failure, IntentFlags, allow::Allow};
use crate::{
    api::{
        pb::{self, plan_evictions_request::Intent},
        time,
    },
    cli::names,
    cluster::parse_duration,
};

const EXAMPLES: &str = "\
Examples:
  rehome plan drain --node worker-1
  rehome plan drain --selector pool=old --delete-emptydir-data --placement advisory
  rehome plan drain --selector pool=old --max-unavailable 10% --afterwards replaced --surge
  rehome plan drain spot-7 --deadline 2m --execute
  rehome plan drain worker-1 worker-2 --snapshot cluster.json -o json";

/// Lets a switch be written as kubectl also takes it: `--force=true`.
fn with_optional_value(flag: Arg) -> Arg {
    if !matches!(flag.get_action(), ArgAction::SetTrue) {
        return flag;
    }
    let flag = flag.action(ArgAction::Set).num_args(0..=1).require_equals(true).value_name("BOOL");
    flag.default_value("false").default_missing_value("true").hide_default_value(true).hide_possible_values(true)
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_args = with_optional_value)]
#[command(group = ArgGroup::new("nodes").args(["names", "node", "selector"]).required(true).multiple(true))]
pub struct Drain {
    /// The nodes to empty
    #[arg(value_name = "NODE", value_parser = names::node)]
    names: Vec<String>,
    /// A node to empty. Repeatable
    #[arg(long, value_name = "NAME", value_parser = names::node)]
    node: Vec<String>,
    /// Empty the nodes that have these labels
    #[arg(long, short = 'l', value_name = "LABELS")]
    selector: Option<String>,
    /// Evict only the pods that have these labels
    #[arg(long, value_name = "LABELS")]
    pod_selector: Option<String>,
    /// Evict what can go from a node even if another pod blocks it
    #[arg(long)]
    partial: bool,
    /// Label each node that is cordoned, such as node.kubernetes.io/exclude-from-external-load-balancers=true
    #[arg(long, value_name = "KEY=VALUE")]
    node_label: Option<String>,
    /// Accepted as in kubectl. The pods of DaemonSets always stay, and never block
    #[arg(long)]
    ignore_daemonsets: bool,
    /// Delete pods instead of evicting them. Disruption budgets still order the plan
    #[arg(long)]
    disable_eviction: bool,
    /// The time that each pod gets to stop. If negative, its own grace period
    #[arg(long, value_name = "SECONDS", default_value_t = -1, allow_negative_numbers = true)]
    grace_period: i32,
    /// Do not wait for a pod whose deletion is more than this overdue. 0 always waits
    #[arg(long, value_name = "SECONDS", default_value_t = 0)]
    skip_wait_for_delete_timeout: u32,
    /// Let the pods of running Jobs finish, instead of evicting them
    #[arg(long)]
    wait_for_jobs: bool,
    /// Start an extra replica first for a Deployment that would otherwise be down or blocked
    #[arg(long)]
    surge: bool,
    /// The time until the nodes go regardless, such as 2m. Overrides every protection, and needs no destination
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    deadline: Option<SignedDuration>,
    /// Under a deadline, delete a pod past its budget at the last moment that gives it its grace
    #[arg(long, requires = "deadline")]
    allow_budget_violations: bool,
    #[command(flatten)]
    rolling: Rolling,
    #[command(flatten)]
    allow: Allow,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Afterwards {
    /// The same node comes back
    Rebooted,
    /// A fresh node like it joins
    Replaced,
    /// It is gone for good
    Removed,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Rolling")]
struct Rolling {
    /// What becomes of each node once it is empty
    #[arg(long, value_name = "FATE")]
    afterwards: Option<Afterwards>,
    /// How many of the nodes may be out at once, such as 3 or 10%
    #[arg(long, value_name = "N", requires = "afterwards")]
    max_unavailable: Option<String>,
    /// Finish one zone before the next
    #[arg(long, requires = "afterwards")]
    by_zone: bool,
    /// A pod with nowhere else to go may be down until its node is back
    #[arg(long, requires = "afterwards")]
    let_pods_wait: bool,
}

impl Rolling {
    fn read(self) -> Option<pb::Rolling> {
        let afterwards = match self.afterwards? {
            Afterwards::Rebooted => pb::Afterwards::Rebooted,
            Afterwards::Replaced => pb::Afterwards::Replaced,
            Afterwards::Removed => pb::Afterwards::Removed,
        };
        Some(pb::Rolling {
            max_unavailable: self.max_unavailable.unwrap_or_default(),
            by_zone: self.by_zone,
            afterwards: afterwards.into(),
            let_pods_wait: self.let_pods_wait,
        })
    }
}

impl IntentFlags for Drain {
    fn fill(self, request: &mut pb::PlanEvictionsRequest) -> Result<(), Failure> {
        request.allow = Some(self.allow.into());
        request.intent = Some(Intent::Drain(pb::Drain {
            nodes: [self.names, self.node].concat(),
            selector: self.selector.unwrap_or_default(),
            pod_selector: self.pod_selector.unwrap_or_default(),
            partial: self.partial,
            disable_eviction: self.disable_eviction,
            grace_period_seconds: self.grace_period.try_into().ok(),
            skip_wait_for_delete_timeout_seconds: self.skip_wait_for_delete_timeout,
            wait_for_jobs: self.wait_for_jobs,
            surge: self.surge,
            node_label: self.node_label.unwrap_or_default(),
            rolling: self.rolling.read(),
            deadline: self.deadline.map(|within| pb::Deadline {
                within: Some(time::duration(within)),
                allow_budget_violations: self.allow_budget_violations,
            }),
        }));
        Ok(())
    }
}
