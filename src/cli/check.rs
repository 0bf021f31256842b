//! `rehome check`

use itertools::Itertools;

use super::{
    Exit, Failure, names,
    output::{Output, Page, Readable},
    plan::{Placement, allow::Allow},
    source::{SchedulerFlags, Source},
    tables::warnings,
};
use crate::api::{
    pb,
    words::{self, pod_name},
};

const EXAMPLES: &str = "\
Examples:
  rehome check
  rehome check -l pool=old --delete-emptydir-data -o wide
  rehome check --snapshot cluster.json -o json

Each node is tried on its own. Exit status: 0 if every node can be drained, 3 if one cannot.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Check {
    /// The nodes to try [default: all]
    #[arg(value_name = "NODE", value_parser = names::node)]
    nodes: Vec<String>,
    /// Try the nodes that have these labels
    #[arg(long, short = 'l', value_name = "LABELS")]
    selector: Option<String>,
    /// Whether a pod that will be replaced needs a destination
    #[arg(long, value_name = "MODE", default_value = "required")]
    placement: Placement,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    allow: Allow,
    #[command(flatten)]
    scheduler: SchedulerFlags,
    #[command(flatten)]
    source: Source,
}

impl Check {
    pub fn run(self) -> Result<Exit, Failure> {
        let request = pb::CheckDrainsRequest {
            nodes: self.nodes,
            selector: self.selector.unwrap_or_default(),
            placement: pb::PlacementMode::from(self.placement).into(),
            scheduler: Some(self.scheduler.read()?),
            allow: Some(self.allow.into()),
            max_response_bytes: u32::MAX,
            ..Default::default()
        };
        let answer = self.source.ask(
            request,
            |answer| answer,
            async |mut planner, request| planner.check_drains(request).await,
        )?;
        self.output.print(&answer)?;
        Ok(if answer.blocked_nodes == 0 { Exit::Done } else { Exit::FallsShort })
    }
}

impl Readable for pb::CheckDrainsResponse {
    fn write(&self, page: &mut Page) {
        page.verdict(self.blocked_nodes == 0, &self.headline, []);
        let obstacles = self.obstacles.iter().filter_map(|obstacle| Some((obstacle.reason.as_ref()?, obstacle)));
        for (first, alike) in words::by_fix(obstacles) {
            page.lines([format!("{}. {}", first.title(), first.fix())]);
            let rows = alike.into_iter().map(|(reason, obstacle)| {
                let pods = page.wide(|| obstacle.pods.iter().map(|pod| pod_name(&Some(pod.clone()))).join(","));
                let why = reason.fact().strip_prefix(&reason.object).unwrap_or(reason.fact()).trim_start();
                [reason.object.clone(), page.list(&obstacle.nodes), pods, why.into()]
            });
            let rows = rows.collect_vec();
            page.table(["AT FAULT", "NODES", "PODS", "WHY"], rows);
        }
        warnings(page, &self.warnings);
    }
}
