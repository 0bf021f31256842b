//! Adds a strategy and a filter to the descheduler's own, and plans with a policy that names them.
//!
//!     kubectl get nodes,pods,replicasets,deployments,pdb -A -o json | cargo run --example custom_plugins

use std::io::Read;

use jiff::Timestamp;
use rehome::{
    Cluster,
    plugins::{Filter, Move, NodeId, Outcome, Plugins, Pod, Scene, Stage, Strategy},
    v1::{Plan, PlanEvictionsRequest, Rebalance, plan_evictions_request::Intent},
};
use serde::Deserialize;

const POLICY: &str = "
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
  - name: retire
    pluginConfig:
      - {name: LeaveLabelledNodes, args: {label: example.com/retiring}}
      - {name: SameZone}
    plugins:
      deschedule: {enabled: [LeaveLabelledNodes]}
      preevictionfilter: {enabled: [SameZone]}
";

/// Moves pods off the nodes that have a label. It is read from the plugin's `args`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct LeaveLabelledNodes {
    label: String,
}

impl Strategy for LeaveLabelledNodes {
    fn complaint<'v>(&self, scene: &mut Scene<'_, 'v>, _: &'v Pod, node: NodeId) -> Option<String> {
        let is_labelled = scene.nodes().node(node).metadata.labels.contains(&self.label);
        is_labelled.then(|| format!("its node has the label {}", self.label))
    }

    fn weigh<'v>(&self, scene: &mut Scene<'_, 'v>, step: Move<'v>) -> Outcome {
        self.complaint(scene, step.pod, step.to)
            .map_or(Outcome::Helps, |_| Outcome::Harms("that node is labelled".into()))
    }
}

/// Keeps a pod whose replacement would land in another zone.
#[derive(Debug, Deserialize)]
struct SameZone {}

impl Filter for SameZone {
    fn objection<'v>(&self, scene: &mut Scene<'_, 'v>, pod: &'v Pod, destination: Option<NodeId>) -> Option<String> {
        let (here, there) = (scene.view().node(&pod.node_name)?, scene.nodes().node(destination?));
        (here.zone() != there.zone()).then(|| format!("{} is in another zone", there.name()))
    }
}

pub fn retire(objects: &[u8], now: Timestamp) -> anyhow::Result<Plan> {
    let plugins = Plugins::default()
        .with_strategy::<LeaveLabelledNodes>("LeaveLabelledNodes", Stage::Deschedule)
        .with_filter::<SameZone>("SameZone");
    let intent = Some(Intent::Rebalance(Rebalance { policy: POLICY.into(), ..Default::default() }));
    Ok(Cluster::read(objects)?
        .with_plugins(plugins)
        .plan(PlanEvictionsRequest { intent, ..Default::default() }, now)?)
}

fn main() -> anyhow::Result<()> {
    let mut objects = Vec::new();
    std::io::stdin().read_to_end(&mut objects)?;
    let plan = retire(&objects, Timestamp::now())?;
    for eviction in plan.evictions {
        println!("{} goes to {}", eviction.pod.unwrap_or_default().name, eviction.destination);
    }
    for skipped in plan.skipped {
        println!("{} stays: {}", skipped.pod.unwrap_or_default().name, skipped.reasons[0].message);
    }
    Ok(())
}
