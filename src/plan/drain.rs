//! Empties nodes, all at once, so that no pod moves twice.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use jiff::Timestamp;

use super::{Action, Draft, NodeChange, PlanError, Refusal, Rules, Terms, find_node};
use crate::{
    cluster::{CRITICAL_PRIORITY, Kind, NodeId, Pod, Selector, Str, View},
    guard::{Allowances, Code, Reason, Situation, Stay, stays_in_drain},
};

/// kubectl's `--force` and `--delete-emptydir-data` are among the request's allowances.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Drain {
    pub nodes: Vec<Str>,
    /// More nodes, by their labels.
    pub selector: Option<Selector>,
    /// Only these pods are the drain's concern.
    pub pod_selector: Option<Selector>,
    /// Evict what can go from a node even if another pod blocks it.
    pub partial: bool,
    /// Delete pods instead of evicting them. Budgets still order the plan.
    pub disable_eviction: bool,
    pub grace_seconds: Option<i64>,
    /// If above zero: do not wait for a pod whose deletion is more than this many seconds overdue.
    pub skip_wait_for_delete_seconds: i64,
}

/// The pods that stay on each node, and why.
pub type Refusals<'v> = BTreeMap<NodeId, Vec<(&'v Pod, Refusal)>>;

impl Drain {
    /// The nodes that it names and selects, in order of name.
    pub fn chosen_nodes(&self, view: &View) -> Result<Vec<NodeId>, PlanError> {
        let mut chosen: BTreeSet<NodeId> = self.nodes.iter().map(|name| find_node(view, name)).try_collect()?;
        match &self.selector {
            Some(selector) => chosen.extend(view.nodes().selected(selector).ones()),
            None if chosen.is_empty() => return Err(PlanError::Invalid("a drain needs nodes or a selector".into())),
            None => {}
        }
        match &self.selector {
            Some(selector) if chosen.is_empty() => Err(PlanError::Invalid(format!("no node matches {selector}"))),
            _ => Ok(chosen.into_iter().collect()),
        }
    }

    /// The pods that keep a node from being empty: those to evict, and those to wait for.
    pub fn remaining<'v>(&self, view: &'v View, node: &str, allow: &Allowances, now: Timestamp) -> Vec<&'v Pod> {
        let counts = |pod: &&Pod| !matches!(self.stays(view, pod, allow, now), Some((Stay::Ignored, _)));
        self.concerned(view, node).filter(counts).collect()
    }

    fn concerned<'v>(&self, view: &'v View, node: &str) -> impl Iterator<Item = &'v Pod> {
        let selected = |pod: &Pod| self.pod_selector.as_ref().is_none_or(|selector| selector.matches(pod.labels()));
        view.pods_on(node).filter(move |pod| !pod.is_expected && selected(pod))
    }

    /// Why there is no need to evict the pod, if there is none.
    pub fn stays(&self, view: &View, pod: &Pod, allow: &Allowances, now: Timestamp) -> Option<(Stay, Reason)> {
        let stay =
            |stay, code, message| Some((stay, Reason::of_pod(code, pod, message).passing(stay == Stay::Awaited)));
        // As in kubectl, a DaemonSet is looked up by name alone.
        let set_exists =
            |name: &str| !view.knows(Kind::DaemonSet) || view.get(Kind::DaemonSet, pod.namespace(), name).is_some();
        let overdue = pod.metadata.deletion_timestamp.map(|due| now.duration_since(due).as_secs());
        if pod.is_mirror() {
            return stay(Stay::Ignored, Code::MirrorPod, "it is a static pod, which stays with its kubelet");
        }
        if pod.is_daemon() && !pod.is_finished() && pod.controller().is_some_and(|owner| set_exists(&owner.name)) {
            return stay(Stay::Ignored, Code::DaemonSet, "it belongs to a DaemonSet, and stays with its node");
        }
        match (stays_in_drain(pod).filter(|_| !allow.opt_outs), overdue) {
            (Some((Stay::Ignored, reason)), _) => Some((Stay::Ignored, reason)),
            (_, Some(overdue)) if (1..overdue).contains(&self.skip_wait_for_delete_seconds) => {
                stay(Stay::Ignored, Code::Terminating, "it has been terminating for too long to wait for")
            }
            (_, Some(_)) => stay(Stay::Awaited, Code::Terminating, "it is terminating already"),
            _ if view.is_closing(pod.namespace()) => {
                stay(Stay::Awaited, Code::Terminating, "its namespace is being deleted")
            }
            (asked, None) => asked,
        }
    }

    /// The pods to evict from a node, and the others with the reason why they stay.
    pub fn sort_out<'v>(&self, draft: &Draft<'v>, node: NodeId) -> (Vec<&'v Pod>, Vec<(&'v Pod, Stay, Reason)>) {
        let (view, request) = (draft.view, draft.request);
        self.concerned(view, view.nodes().name(node)).partition_map(|pod| {
            match self.stays(view, pod, &request.options.allow, request.now) {
                None => itertools::Either::Left(pod),
                Some((stay, reason)) => itertools::Either::Right((pod, stay, reason)),
            }
        })
    }

    pub fn terms<'v>(&self) -> Terms<'_, 'v> {
        Terms {
            action: if self.disable_eviction { Action::Delete } else { Action::Evict },
            grace_seconds: self.grace_seconds,
            thorough: true,
            ..Terms::new("Drain", Rules::voluntary(Situation::Drain))
        }
    }

    pub(super) fn plan(&self, draft: &mut Draft<'_>) -> Result<bool, PlanError> {
        let mut leaving = BTreeMap::new();
        for node in self.chosen_nodes(draft.view)? {
            let (pods, staying) = self.sort_out(draft, node);
            staying.into_iter().for_each(|(pod, _, reason)| draft.skip(pod, false, [reason]));
            leaving.insert(node, pods);
        }
        let (start, terms) = (draft.mark(), self.terms());
        // A blocked node is not cordoned, which changes where the others' pods land. So each one found means a new round.
        loop {
            leaving.keys().for_each(|node| draft.change_node(*node, NodeChange::Cordon));
            let cordoned = draft.mark();
            let mut refusals = evict_all(draft, leaving.values().flatten().copied().collect(), &terms);
            if self.partial {
                refusals.into_values().flatten().for_each(|(pod, refusal)| draft.skip(pod, true, refusal.reasons));
                return Ok(true);
            }
            let is_own_fault = |(_, refusal): &(&Pod, Refusal)| refusal.reasons.iter().any(|it| !is_contended(it.code));
            if refusals.values().flatten().any(is_own_fault) {
                refusals.retain(|_, refused| refused.iter().any(is_own_fault));
            } else if !refusals.is_empty() {
                draft.rollback(cordoned);
                refusals = take_turns(draft, &leaving, &refusals, &terms);
            }
            if refusals.is_empty() || draft.is_cancelled() {
                return Ok(true);
            }
            draft.rollback(start);
            for (node, refused) in refusals {
                hold_node(draft, leaving.remove(&node).unwrap_or_default(), refused);
            }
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
    terms: &Terms<'_, 'v>,
) -> Refusals<'v> {
    let (troubled, clear): (Vec<_>, Vec<_>) = leaving.iter().partition(|(node, _)| troubled.contains_key(node));
    let clear = clear.into_iter().flat_map(|(_, pods)| pods).copied().collect();
    let mut refusals = Refusals::new();
    for pods in [clear].into_iter().chain(troubled.into_iter().map(|(_, pods)| pods.clone())) {
        let mark = draft.mark();
        let refused = evict_all(draft, pods, terms);
        if !refused.is_empty() {
            draft.rollback(mark);
        }
        refusals.extend(refused);
    }
    refusals
}

/// Leaves all of a node's pods where they are, for the sake of those that were refused.
pub fn hold_node<'v>(draft: &mut Draft<'v>, pods: Vec<&'v Pod>, refused: Vec<(&'v Pod, Refusal)>) {
    let Some((first, _)) = refused.first() else { return };
    let message = format!("it could go, but {} is blocked by {first}", first.node_name);
    let passes = refused.iter().all(|(_, refusal)| refusal.waiting_helps());
    let held = Reason::of_pod(Code::NodeBlocked, first, message).passing(passes);
    for pod in pods.into_iter().filter(|pod| refused.iter().all(|(other, _)| other.id() != pod.id())) {
        draft.skip(pod, false, [held.clone()]);
    }
    refused.into_iter().for_each(|(pod, refusal)| draft.skip(pod, true, refusal.reasons));
}

/// When a pod leaves its node. What serves the others, or carries out the plan, goes after them.
fn tier(view: &View, pod: &Pod) -> u8 {
    match view.priority(pod) {
        _ if pod.labels().get("app.kubernetes.io/name") == Some("rehome") => 3,
        priority if priority > CRITICAL_PRIORITY => 2,
        priority => (priority == CRITICAL_PRIORITY).into(),
    }
}

/// Nominates pods of nodes that are being emptied, hardest to place first, and returns those that stay.
pub fn evict_all<'v>(draft: &mut Draft<'v>, mut pods: Vec<&'v Pod>, terms: &Terms<'_, 'v>) -> Refusals<'v> {
    let view = draft.view;
    draft.hardest_first(&mut pods);
    pods.sort_by_key(|pod| tier(view, pod));
    let (mut refusals, mut gone) = (Refusals::new(), BTreeMap::<&str, Vec<usize>>::new());
    for alike in pods.chunk_by(|left, right| tier(view, left) == tier(view, right)) {
        let (mut waiting, first) = (alike.to_vec(), draft.moves().len());
        // A pod that must be near others, or spread among them, may find a node only once they have moved.
        while !waiting.is_empty() {
            let (before, mut refused) = (draft.moves().len(), Vec::new());
            for pod in waiting.drain(..) {
                let after = [terms.after, gone.get(pod.node_name.as_str()).map_or(&[], Vec::as_slice)].concat();
                refused
                    .extend(draft.evict(pod, &Terms { after: &after, ..*terms }).err().map(|refusal| (pod, refusal)));
            }
            for (pod, refusal) in refused {
                let is_sociable = !pod.spec.affinity.pod_affinity.required.is_empty()
                    || !pod.spec.affinity.pod_anti_affinity.required.is_empty()
                    || !pod.spec.topology_spread_constraints.is_empty();
                let only_lacks_node = refusal.reasons.iter().all(|reason| reason.code == Code::NoDestination);
                if is_sociable && only_lacks_node && draft.moves().len() > before {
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
