//! Orders moves so that a pod with few places to go is not crowded out by pods with many.

use std::cmp::Reverse;

use foldhash::HashSet;

use super::{Budgets, Draft, Need};
use crate::cluster::{NodeId, Pod, Resources};

/// How many of the latest tight moves each move is compared with, which bounds the edges.
const LOOK_BACK: usize = 64;

impl<'v> Draft<'v> {
    /// Sorts pods into the order in which they are likeliest all to fit: fewest allowed nodes, then largest.
    /// Pods with no successor come last, since they hand no budget on.
    pub fn hardest_first(&mut self, pods: &mut [&'v Pod]) {
        pods.sort_by_cached_key(|pod| {
            let asked = &pod.spec.load.requests;
            // Alike pods must sort together whatever their nodes.
            let size = asked.bulk();
            let choice = self.overlay.allowed_nodes(pod).count_ones(..);
            let is_special = !asked.others.is_empty() || pod.claim_names().next().is_some();
            (!self.is_replaced(pod), choice.max(1).ilog2(), !is_special, Reverse(size), pod.key())
        });
    }

    /// Replacements bind in any order. So a move whose replacement has just one place goes before each later move
    /// whose replacement could take it.
    pub(super) fn keep_scarce_room(&mut self) {
        let mut tight: Vec<(usize, NodeId)> = Vec::new();
        for index in 0..self.moves.len() {
            let (pod, rules) = (self.moves[index].pod, self.moves[index].eviction.rules);
            let can_wait = rules.budgets == Budgets::InWaves && rules.destination == Need::Required;
            if !can_wait || !self.moves[index].eviction.replaced || self.is_cancelled() {
                continue;
            }
            if !tight.is_empty() {
                self.wait_for_rivals(index, &tight[tight.len().saturating_sub(LOOK_BACK)..]);
            }
            let is_tight = |node: &NodeId| {
                let (overlay, allocatable) = (&mut self.overlay, self.view.nodes().allocatable(*node));
                !pod.spec.load.requests.fits(overlay.requested(*node), allocatable)
                    && overlay.trying(|overlay| {
                        overlay.withdraw(pod, *node);
                        overlay.screen(pod).feasible().ones().all(|other| other == *node)
                    })
            };
            tight.extend(self.moves[index].destination.filter(is_tight).map(|node| (index, node)));
        }
    }

    fn wait_for_rivals(&mut self, index: usize, tight: &[(usize, NodeId)]) {
        let pod = self.moves[index].pod;
        let allowed = self.overlay.allowed_nodes(pod);
        let mut awaited: HashSet<u32> = self.moves[index].eviction.after.iter().copied().collect();
        for (earlier, node) in tight.iter().rev().copied() {
            let (rival, id) = (self.moves[earlier].pod, self.moves[earlier].eviction.id);
            if !awaited.contains(&id) {
                let mut used: Resources = self.overlay.requested(node).clone();
                used.add(&rival.spec.load.requests, -1);
                // Pods of one shape can swap places, and one that is bound for this node has its room there.
                let could_take = pod.spec != rival.spec
                    && self.moves[index].destination != Some(node)
                    && allowed.contains(node)
                    && pod.spec.load.requests.fits(&used, self.view.nodes().allocatable(node));
                if !could_take {
                    continue;
                }
                self.moves[index].eviction.after.push(id);
            }
            awaited.extend(&self.moves[earlier].eviction.after);
        }
    }
}
