//! Empties a set of nodes at once, so that no pod moves twice.

use std::collections::BTreeMap;

use super::Drain;
use crate::{
    cluster::{CRITICAL_PRIORITY, NodeId, Pod, View},
    guard::{Code, Reason},
    plan::{Draft, NodeChange, NodeFate, Refusal},
};

/// The pods that stay on each node, and why.
pub type Refusals<'v> = BTreeMap<NodeId, Vec<(&'v Pod, Refusal)>>;

/// Puts a pod through the funnel, to go after the given moves.
pub type Nominate<'a, 'v> = &'a dyn Fn(&mut Draft<'v>, &'v Pod, &[usize]) -> Result<usize, Refusal>;

impl Drain {
    /// Empties those of the nodes that it can, and returns what blocks the others.
    pub(super) fn empty<'v>(&self, draft: &mut Draft<'v>, nodes: &[NodeId]) -> Refusals<'v> {
        let mut leaving = BTreeMap::new();
        for node in nodes {
            let (pods, staying) = self.sort_out(draft, *node);
            staying.into_iter().for_each(|(pod, _, reason)| draft.skip(pod, false, [reason]));
            leaving.insert(*node, pods);
        }
        let blocked = if self.partial || self.deadline.is_some() {
            self.empty_partly(draft, &leaving)
        } else {
            self.empty_wholly(draft, &mut leaving)
        };
        for node in nodes {
            let name = draft.view.nodes().name(*node);
            draft.fleet.nodes.push(match blocked.get(node) {
                None => NodeFate::emptied(name),
                Some(refused) => NodeFate::held_by(name, refused.iter().map(|(pod, it)| (*pod, &it.reasons[..]))),
            });
        }
        blocked.values().flatten().for_each(|(pod, refusal)| draft.skip(pod, true, refusal.reasons.clone()));
        blocked
    }

    fn empty_partly<'v>(&self, draft: &mut Draft<'v>, leaving: &BTreeMap<NodeId, Vec<&'v Pod>>) -> Refusals<'v> {
        leaving.keys().for_each(|node| draft.change_node(*node, NodeChange::Cordon));
        let pods = leaving.values().flatten().copied().collect();
        match self.deadline {
            Some(deadline) => deadline.evict_all(self, draft, pods),
            None => evict_all(draft, pods, &|draft, pod, after| self.nominate(draft, pod, after)),
        }
    }

    fn empty_wholly<'v>(&self, draft: &mut Draft<'v>, leaving: &mut BTreeMap<NodeId, Vec<&'v Pod>>) -> Refusals<'v> {
        let nominate: Nominate<'_, 'v> = &|draft, pod, after| self.nominate(draft, pod, after);
        let (start, mut blocked) = (draft.mark(), Refusals::new());
        // A blocked node is not cordoned, which changes where the others' pods land. So each one found means a new round.
        loop {
            leaving.keys().for_each(|node| draft.change_node(*node, NodeChange::Cordon));
            let cordoned = draft.mark();
            let mut refusals = evict_all(draft, leaving.values().flatten().copied().collect(), nominate);
            let is_own_fault = |(_, refusal): &(&Pod, Refusal)| refusal.reasons.iter().any(|it| !is_contended(it.code));
            if refusals.values().flatten().any(is_own_fault) {
                refusals.retain(|_, refused| refused.iter().any(is_own_fault));
            } else if !refusals.is_empty() {
                draft.rollback(cordoned);
                refusals = take_turns(draft, leaving, &refusals, nominate);
            }
            if refusals.is_empty() || draft.is_cancelled() {
                return blocked;
            }
            draft.rollback(start);
            for (node, refused) in &refusals {
                hold_others(draft, leaving.remove(node).unwrap_or_default(), refused);
            }
            blocked.append(&mut refusals);
        }
    }
}

/// Whether the refusal may be due only to what other nodes' pods have taken.
fn is_contended(code: Code) -> bool {
    matches!(code, Code::NoDestination | Code::TotalLimit | Code::NamespaceLimit | Code::WorkloadLimit)
}

/// When not all nodes can be emptied: those that had no trouble go together, then each of the rest whole or not at all.
fn take_turns<'v>(
    draft: &mut Draft<'v>,
    leaving: &BTreeMap<NodeId, Vec<&'v Pod>>,
    troubled: &Refusals<'v>,
    nominate: Nominate<'_, 'v>,
) -> Refusals<'v> {
    let (troubled, clear): (Vec<_>, Vec<_>) = leaving.iter().partition(|(node, _)| troubled.contains_key(node));
    let clear = clear.into_iter().flat_map(|(_, pods)| pods).copied().collect();
    let mut refusals = Refusals::new();
    for pods in [clear].into_iter().chain(troubled.into_iter().map(|(_, pods)| pods.clone())) {
        let mark = draft.mark();
        let refused = evict_all(draft, pods, nominate);
        if !refused.is_empty() {
            draft.rollback(mark);
        }
        refusals.extend(refused);
    }
    refusals
}

/// Leaves a node's other pods where they are, for the sake of those that were refused.
fn hold_others<'v>(draft: &mut Draft<'v>, pods: Vec<&'v Pod>, refused: &[(&'v Pod, Refusal)]) {
    let Some((first, _)) = refused.first() else { return };
    let message = format!("it could go, but {} is blocked by {first}", first.node_name);
    let passes = refused.iter().all(|(_, refusal)| refusal.waiting_helps());
    let held = Reason::of_pod(Code::NodeBlocked, first, message).passing(passes);
    for pod in pods.into_iter().filter(|pod| refused.iter().all(|(other, _)| other.id() != pod.id())) {
        draft.skip(pod, false, [held.clone()]);
    }
}

/// When a pod leaves its node. What serves the others, or carries out the plan, goes after them.
pub(super) fn tier(view: &View, pod: &Pod) -> u8 {
    match view.priority(pod) {
        _ if pod.labels().get("app.kubernetes.io/name") == Some("rehome") => 3,
        priority if priority > CRITICAL_PRIORITY => 2,
        priority => (priority == CRITICAL_PRIORITY).into(),
    }
}

/// Nominates pods of nodes that are being emptied, hardest to place first, and returns those that stay.
pub fn evict_all<'v>(draft: &mut Draft<'v>, mut pods: Vec<&'v Pod>, nominate: Nominate<'_, 'v>) -> Refusals<'v> {
    draft.hardest_first(&mut pods);
    evict_in_order(draft, pods, nominate)
}

/// As [`evict_all`], but within each tier in the order given.
pub(super) fn evict_in_order<'v>(
    draft: &mut Draft<'v>,
    mut pods: Vec<&'v Pod>,
    nominate: Nominate<'_, 'v>,
) -> Refusals<'v> {
    let view = draft.view;
    pods.sort_by_key(|pod| tier(view, pod));
    let (mut refusals, mut gone) = (Refusals::new(), BTreeMap::<&str, Vec<usize>>::new());
    for alike in pods.chunk_by(|left, right| tier(view, left) == tier(view, right)) {
        let (mut waiting, first) = (alike.to_vec(), draft.moves().len());
        // A pod that must be near others, or spread among them, may find a node only once they have moved.
        while !waiting.is_empty() {
            let (before, mut refused) = (draft.moves().len(), Vec::new());
            for pod in waiting.drain(..) {
                let after = gone.get(pod.node_name.as_str()).map_or(&[][..], Vec::as_slice);
                refused.extend(nominate(draft, pod, after).err().map(|refusal| (pod, refusal)));
            }
            for (pod, refusal) in refused {
                let is_sociable = !pod.spec.affinity.pod_affinity.required.is_empty()
                    || !pod.spec.affinity.pod_anti_affinity.required.is_empty()
                    || !pod.spec.topology_spread_constraints.is_empty();
                if is_sociable && refusal.only_lacks_node() && draft.moves().len() > before {
                    waiting.push(pod);
                } else if let Some(node) = view.nodes().id(&pod.node_name) {
                    refusals.entry(node).or_default().push((pod, refusal));
                }
            }
        }
        for (index, each) in draft.moves().iter().enumerate().skip(first) {
            gone.entry(&each.pod.node_name).or_default().push(index);
        }
    }
    refusals
}
