//! What would block an upgrade: tries a drain of each node on its own, and groups the refusals by what is at fault.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use rayon::prelude::*;

use super::{Drain, PlanError, Request, Skipped};
use crate::{
    cluster::{PodRef, Str, View},
    guard::Reason,
};

/// Which nodes cannot be drained, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkup {
    /// How many nodes were tried.
    pub nodes: usize,
    /// Those that block the most nodes first.
    pub obstacles: Vec<Obstacle>,
    /// What could not be checked.
    pub warnings: Vec<Reason>,
}

/// One budget, workload or pod that blocks drains for one kind of reason.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    /// The reason of the first of its pods.
    pub reason: Reason,
    /// The nodes that it blocks.
    pub nodes: BTreeSet<Str>,
    /// The pods that it holds.
    pub pods: BTreeSet<PodRef>,
}

/// Tries the nodes that `drain` chooses. Reads all of the request but its intent.
pub fn check(view: &View, request: &Request, drain: &Drain) -> Result<Checkup, PlanError> {
    let nodes = drain.chosen_nodes(view)?;
    let partial = Drain { partial: true, ..drain.clone() };
    let try_alone = |node: &_| {
        if request.cancel.is_cancelled() {
            return None;
        }
        let mut plan = partial.plan_batch(view, request, &[view.nodes().name(*node).clone()]);
        plan.skipped.retain(|skipped| skipped.blocking);
        Some((plan.skipped, plan.warnings))
    };
    let tried: Option<(Vec<_>, Vec<_>)> = nodes.par_iter().map(try_alone).collect();
    let (blockers, warnings) = tried.filter(|_| !request.cancel.is_cancelled()).ok_or(PlanError::Cancelled)?;
    Ok(Checkup {
        nodes: nodes.len(),
        obstacles: group(view, blockers.into_iter().flatten()),
        warnings: warnings.into_iter().flatten().unique().collect(),
    })
}

fn group(view: &View, blockers: impl Iterator<Item = Skipped>) -> Vec<Obstacle> {
    let mut groups = BTreeMap::new();
    for Skipped { pod, node, reasons, .. } in blockers {
        let workload = view.same_pod(&pod).and_then(|pod| view.workload_of(pod));
        for mut reason in reasons {
            // A fault of a replica is mended in its workload's template.
            if let Some(workload) = workload.as_ref().filter(|_| reason.object == format!("Pod {pod}")) {
                reason.object = workload.to_string();
            }
            let key = (reason.code, reason.object.clone(), reason.waiting_helps);
            let blank = || Obstacle { reason, nodes: BTreeSet::new(), pods: BTreeSet::new() };
            let obstacle = groups.entry(key).or_insert_with(blank);
            obstacle.nodes.insert(node.clone());
            obstacle.pods.insert(pod.clone());
        }
    }
    groups.into_values().sorted_by_key(|obstacle| std::cmp::Reverse(obstacle.nodes.len())).collect()
}
