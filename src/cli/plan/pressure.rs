//! `rehome plan pressure`

use std::path::PathBuf;

use super::{Failure, IntentFlags};
use crate::{
    api::pb::{self, plan_evictions_request::Intent},
    cli::{files::read_text, names::OneNode},
};

const EXAMPLES: &str = "\
Examples:
  rehome plan pressure worker-1 --signal memory --reclaim 2Gi
  kubectl get --raw /api/v1/nodes/worker-1/proxy/stats/summary > summary.json
  rehome plan pressure worker-1 --signal disk --stats-summary summary.json";

#[derive(Clone, Copy, clap::ValueEnum)]
enum Signal {
    Memory,
    Disk,
    Inodes,
    Pid,
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Pressure {
    #[command(flatten)]
    node: OneNode,
    /// What it runs short of
    #[arg(long)]
    signal: Signal,
    /// How much must be freed, in bytes, inodes or processes [default: rank every pod]
    #[arg(long, value_name = "QUANTITY")]
    reclaim: Option<String>,
    /// What the node's kubelet serves at /stats/summary. Without it, only memory has figures, from pod metrics
    #[arg(long, value_name = "FILE")]
    stats_summary: Option<PathBuf>,
}

impl IntentFlags for Pressure {
    fn fill(self, request: &mut pb::PlanEvictionsRequest) -> Result<(), Failure> {
        let signal = match self.signal {
            Signal::Memory => pb::PressureSignal::Memory,
            Signal::Disk => pb::PressureSignal::Disk,
            Signal::Inodes => pb::PressureSignal::Inodes,
            Signal::Pid => pb::PressureSignal::Pid,
        };
        let summary = self.stats_summary.map(|path| read_text("--stats-summary", &path)).transpose()?;
        request.intent = Some(Intent::Pressure(pb::Pressure {
            node: self.node.name(),
            signal: signal.into(),
            reclaim: self.reclaim.unwrap_or_default(),
            stats_summary: summary.unwrap_or_default(),
        }));
        Ok(())
    }
}
