//! One pod: may it go now, why not, and where could it run.

use std::cmp::Reverse;

use super::{Draft, Drain, PlanError, Request, find_pod, in_flight::expected_view, landing, unchecked};
use crate::{
    cluster::{Node, Pod, PodRef, Str, View},
    guard::{Code, Reason, eviction_status},
    schedule::Verdict,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Explanation {
    pub pod: PodRef,
    pub node: Str,
    /// The HTTP status that the Eviction API would give now.
    pub eviction_status: u16,
    /// Why a drain would leave the pod alone. Empty if it may go.
    pub reasons: Vec<Reason>,
    /// Best first: for the pod if it is pending, else for its replacement.
    pub nodes: Vec<NodeFit>,
    pub warnings: Vec<Reason>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeFit {
    pub name: Str,
    pub feasible: bool,
    pub score: i64,
    pub reasons: Vec<Reason>,
}

/// Reads all of the request but its intent.
pub fn explain(view: &View, request: &Request, namespace: &str, name: &str) -> Result<Explanation, PlanError> {
    let eviction_status = eviction_status(view, find_pod(view, namespace, name)?, request.now);
    let view = &expected_view(view, request);
    let pod = find_pod(view, namespace, name)?;
    let mut draft = Draft::new(view, request);
    let (start, mut reasons) = (draft.mark(), Vec::new());
    if pod.is_bound() {
        let drain = Drain::default();
        if let Some(home) = draft.overlay.home(pod) {
            draft.overlay.set_cordon(home, true);
        }
        match drain.stays(view, pod, &request.options.allow, request.now) {
            Some((_, reason)) => reasons.push(reason),
            None => reasons.extend(draft.evict(pod, &drain.terms()).err().into_iter().flat_map(|it| it.reasons)),
        }
        draft.rollback(start);
        _ = landing::replace(&mut draft.overlay, pod, None);
    }
    let fit = |Verdict { node, misfits, scores }: Verdict| {
        let (name, feasible) = (view.nodes().name(node), misfits.is_empty());
        let object = format_args!("Node {name}");
        let misfits = misfits.into_iter().map(|misfit| Reason::new(misfit.filter.into(), object, misfit.message));
        let reasons = misfits.chain(avoidance(view.nodes().node(node), pod)).collect();
        NodeFit { name: name.clone(), feasible, score: scores.total(), reasons }
    };
    let mut nodes: Vec<NodeFit> = draft.overlay.evaluate(pod).into_iter().map(fit).collect();
    nodes.sort_by_key(|node| Reverse((node.feasible, node.score)));
    let mut warnings = unchecked::warnings(view, &request.options.profiles, [pod].into_iter());
    warnings.extend(draft.overlay.unknown(pod).map(|unknown| landing::unknown_reason(pod, unknown)));
    Ok(Explanation { pod: pod.reference(), node: pod.node_name.clone(), eviction_status, reasons, nodes, warnings })
}

/// What the node's `preferAvoidPods` annotation says of the pod.
fn avoidance(node: &Node, pod: &Pod) -> Option<Reason> {
    let note = match node.avoided_pods() {
        Err(error) => format!("cannot be read ({error})"),
        Ok(entries) => {
            let own = pod.controller()?;
            let entry = entries.iter().find(|entry| {
                entry.pod_signature.pod_controller.as_ref().is_some_and(|it| it.kind == own.kind && it.uid == own.uid)
            })?;
            format!(
                "names this pod's controller ({})",
                if entry.message.is_empty() { &entry.reason } else { &entry.message }
            )
        }
    };
    let message = format!("its preferAvoidPods annotation {note}; today's schedulers ignore it");
    Some(Reason::new(Code::PreferAvoidPods, format_args!("Node {}", node.name()), message))
}
