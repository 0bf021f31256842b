//! What a plan that empties nodes says of them.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{
    cluster::{Pod, Str},
    guard::Reason,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fleet {
    /// Those that are emptied, by batch, then those that stay. Otherwise in order of name.
    pub nodes: Vec<NodeFate>,
    /// More nodes that would give every blocked pod a destination that a new node can give.
    pub extra_nodes: Vec<ExtraNodes>,
    /// For a consolidation: the sum of the emptied nodes' prices.
    pub saved: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeFate {
    pub node: Str,
    /// The batch in which it is emptied, from 1. `None` if it stays.
    pub batch: Option<u32>,
    /// What holds a node that stays.
    pub reasons: Vec<Reason>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ExtraNodes {
    /// A node of the shape that is needed.
    pub like: Str,
    pub zone: Str,
    pub count: u32,
}

impl NodeFate {
    pub(super) fn emptied(node: &Str) -> Self {
        Self { node: node.clone(), batch: Some(1), reasons: Vec::new() }
    }

    pub(super) fn held(node: &Str, reasons: Vec<Reason>) -> Self {
        Self { node: node.clone(), batch: None, reasons }
    }

    /// Sums up why pods stay: one reason of each kind, told of the first pod that has it.
    pub(super) fn held_by<'a>(node: &Str, pods: impl IntoIterator<Item = (&'a Pod, &'a [Reason])>) -> Self {
        let all = pods.into_iter().flat_map(|(pod, reasons)| reasons.iter().map(move |reason| (pod, reason)));
        let all = all.sorted_by_key(|(pod, reason)| (reason.code, pod.key())).collect_vec();
        let sum_up = |alike: &[(&Pod, &Reason)]| {
            let (pod, reason) = alike[0];
            let others = if alike.len() > 1 { format!(" and {} more", alike.len() - 1) } else { String::new() };
            Reason::new(reason.code, &reason.object, format!("{pod}{others}: {}", reason.message))
                .passing(alike.iter().all(|(_, reason)| reason.waiting_helps))
        };
        Self::held(node, all.chunk_by(|left, right| left.1.code == right.1.code).map(sum_up).collect())
    }
}

impl Fleet {
    pub(super) fn sort(&mut self) {
        self.nodes.sort_by_cached_key(|fate| (fate.batch.unwrap_or(u32::MAX), fate.node.clone()));
    }
}
