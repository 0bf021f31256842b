//! The protections that a voluntary plan can be told to waive.

use crate::api::pb;

#[derive(clap::Args)]
#[command(next_help_heading = "Protections to waive")]
pub struct Allow {
    /// Evict pods that no controller would bring back
    #[arg(long)]
    force: bool,
    /// Evict pods whose emptyDir data would be lost
    #[arg(long)]
    delete_emptydir_data: bool,
    /// The name of a volume whose data may be lost, such as a service mesh's. Repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    disposable_volume: Vec<String>,
    /// Evict pods even if that fails their Job
    #[arg(long)]
    allow_failing_jobs: bool,
    /// Evict members of a running gang
    #[arg(long)]
    allow_gangs: bool,
    /// Take down the last ready replica of a replicated workload
    #[arg(long)]
    allow_last_replica: bool,
    /// Overrule annotations such as karpenter.sh/do-not-disrupt
    #[arg(long)]
    ignore_opt_outs: bool,
}

impl From<Allow> for pb::Allowances {
    fn from(allow: Allow) -> Self {
        Self {
            bare_pods: allow.force,
            local_data: allow.delete_emptydir_data,
            disposable_volumes: allow.disposable_volume,
            failing_jobs: allow.allow_failing_jobs,
            running_jobs: false,
            gangs: allow.allow_gangs,
            last_replica: allow.allow_last_replica,
            opt_outs: allow.ignore_opt_outs,
            owned_count: false,
        }
    }
}
