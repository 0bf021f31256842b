//! Finds the nodes that can be emptied together, and so be given back.

mod headroom;
mod price;
mod search;

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use self::search::{Candidate, Search};
use super::{Draft, Drain, NodeFate, PlanError, Refusal, Request, Rules, Terms, is_replaced};
use crate::{
    cluster::{NodeId, Pod, Selector, Str, View},
    guard::{Code, DO_NOT_DISRUPT, Protections, Reason, Situation, Stay},
};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Consolidate {
    /// Only these nodes may be emptied. Any node may take their pods.
    pub selector: Option<Selector>,
    /// The node label that holds a price.
    pub price_label: Str,
    /// By node name or instance type. These win over the label.
    pub prices: BTreeMap<Str, f64>,
    /// The share of CPU and of memory that stays unrequested in each pool.
    pub headroom_percent: u32,
}

impl Consolidate {
    pub(super) fn plan(&self, draft: &mut Draft<'_>) -> Result<bool, PlanError> {
        let nodes = draft.view.nodes();
        let offered = self.selector.as_ref().map_or_else(|| nodes.all(), |selector| nodes.selected(selector));
        if let Some(selector) = self.selector.as_ref().filter(|_| offered.is_clear()) {
            return Err(PlanError::Invalid(format!("no node matches {selector}")));
        }
        if self.headroom_percent >= 100 {
            return Err(PlanError::Invalid(format!("a headroom of {}% leaves no room", self.headroom_percent)));
        }
        let prices = self.prices_of(draft, &offered)?;
        let awaited: BTreeSet<&str> = draft.view.nominated().map(|it| it.status.nominated_node_name.as_str()).collect();
        let mut candidates = Vec::new();
        for node in offered.ones() {
            match tenants(draft, node, awaited.contains(nodes.name(node).as_str())) {
                Ok(pods) => candidates.push(Candidate { node, price: prices[node], pods }),
                Err(fate) => draft.fleet.nodes.push(fate),
            }
        }
        Search::new(draft, &candidates, self.headroom_percent).finish(draft);
        Ok(true)
    }

    /// A node is emptied whole or left alone, so a move stops once anything protects another pod of its node.
    pub(super) fn evict_again<'v>(draft: &mut Draft<'v>, pod: &'v Pod) -> Result<usize, Refusal> {
        let (view, request) = (draft.view, draft.request);
        for other in view.pods_on(&pod.node_name).filter(|other| !other.is_expected) {
            if let Some(held) = protections_of(view, other, request).first() {
                let message = format!("{} cannot be emptied because of {other}: {}", pod.node_name, held.message);
                return Err(Reason::of_pod(Code::NodeBlocked, other, message).into());
            }
        }
        nominate(draft, pod, &[])
    }
}

/// What keeps a pod's node. A pod that is not evicted is lost with the node, so its protections count as well.
fn protections_of(view: &View, pod: &Pod, request: &Request) -> Vec<Reason> {
    let allow = &request.options.allow;
    let mut reasons = Protections::of(Situation::Consolidate).check(view, pod, allow, request.now, 0);
    if let Some((Stay::Ignored, own)) = Drain::default().stays(view, pod, allow, request.now) {
        // Of all the opt-outs, only Karpenter's is read on a pod that belongs to its node.
        let belongs = pod.is_daemon() || pod.is_mirror();
        reasons.retain(|reason| if belongs { reason.message.contains(DO_NOT_DISRUPT) } else { *reason != own });
    }
    reasons
}

fn rules() -> Rules {
    Rules::voluntary(Situation::Consolidate)
}

fn nominate<'v>(draft: &mut Draft<'v>, pod: &'v Pod, after: &[usize]) -> Result<usize, Refusal> {
    let needs_node = is_replaced(draft.view, pod);
    // Advisory placement would let the pod count on a node that is yet to be bought.
    let gain = |_: &mut _, destination: Option<NodeId>| match destination {
        None if needs_node => Err("its replacement would need a new node".into()),
        _ => Ok(()),
    };
    draft.evict(pod, &Terms { after, gain: Some(&gain), ..Terms::new("Consolidate", rules()) })
}

/// The pods to evict from a node, hardest to place first, unless something other than room holds the node.
fn tenants<'v>(draft: &mut Draft<'v>, id: NodeId, is_nominated: bool) -> Result<Vec<&'v Pod>, NodeFate> {
    let node = draft.view.nodes().node(id);
    let name = node.name();
    let held = |code, message: &str| Reason::new(code, format_args!("Node {name}"), format!("{name} {message}"));
    let own = if node.metadata.labels.contains(CONTROL_PLANE) {
        Some(held(Code::NodeOptedOut, &format!("has the label {CONTROL_PLANE}")))
    } else if is_nominated || draft.view.pods_on(name).any(|pod| pod.is_expected) {
        Some(held(Code::AlreadyMoving, "is about to receive a pod").passing(true))
    } else {
        Situation::Consolidate.node_opt_out(node).filter(|_| !draft.request.options.allow.opt_outs)
    };
    if let Some(reason) = own {
        return Err(NodeFate::held(name, vec![reason]));
    }
    let (mut pods, staying) = Drain::default().sort_out(draft, id);
    let keeps_node = |(pod, stay, reason): (&'v Pod, Stay, Reason)| match stay {
        Stay::Awaited => (!pod.is_deleted()).then(|| (pod, vec![reason])),
        Stay::Ignored => Some((pod, protections_of(draft.view, pod, draft.request))).filter(|(_, it)| !it.is_empty()),
    };
    let mut faults = staying.into_iter().filter_map(keeps_node).collect_vec();
    faults.extend(pods.iter().map(|pod| (*pod, draft.objections(pod, rules()))).filter(|(_, it)| !it.is_empty()));
    if faults.is_empty() {
        draft.hardest_first(&mut pods);
        return Ok(pods);
    }
    let fate = NodeFate::held_by(name, faults.iter().map(|(pod, reasons)| (*pod, &reasons[..])));
    faults.into_iter().for_each(|(pod, reasons)| draft.skip(pod, false, reasons));
    Err(fate)
}
