//! Room that an approved plan has made for a pending pod, and who would take it.

use std::collections::BTreeMap;

use super::{Draft, Held, Request, in_flight::put};
use crate::{
    cluster::{NodeId, Pod, Str, View},
    guard::{Code, Reason},
    schedule::{Filter, Overlay},
};

/// The nodes on which a pending pod would take room that is held for another pod of its priority or above.
/// Of the request, only the ledger's part and the profiles are read.
pub fn held_against(view: &View, request: &Request, pod: &Pod) -> BTreeMap<Str, Reason> {
    if request.held.is_empty() {
        return BTreeMap::new();
    }
    // No stand-ins: the pod may be the very replacement that one stands for.
    let mut view = view.clone();
    request.in_flight.iter().for_each(|flight| flight.terminate(&mut view, request.now));
    request.held.iter().for_each(|held| held.introduce(&mut view));
    let mut pending = pod.clone();
    pending.node_name.clear();
    put(&mut view, pending);
    let Some(pod) = view.pod(pod.namespace(), pod.name()) else { return BTreeMap::new() };
    let mut overlay = Overlay::new(&view, &request.options.profiles);
    overlay.remove_terminating();
    let outranks = |(other, _): &(&Pod, NodeId)| other.id() != pod.id() && view.priority(other) >= view.priority(pod);
    let held: Vec<_> = waiting(&overlay, &request.held).filter(outranks).collect();
    let clashes = clashes(&mut overlay, pod, &held).into_iter();
    clashes.map(|(node, reason)| (view.nodes().name(node).clone(), reason)).collect()
}

/// The held pods that have no node, in the cluster or in the overlay.
pub(super) fn waiting<'v>(overlay: &Overlay<'v>, held: &[Held]) -> impl Iterator<Item = (&'v Pod, NodeId)> {
    let view = overlay.view();
    let pods = held.iter().filter_map(|held| Some((held.waiting_in(view)?, view.nodes().id(&held.node)?)));
    pods.filter(|(pod, _)| overlay.copies(pod).is_empty())
}

/// The nodes that the held pods close to `pod`. A rule by zone closes more than their own.
fn clashes<'v>(overlay: &mut Overlay<'v>, pod: &'v Pod, held: &[(&'v Pod, NodeId)]) -> BTreeMap<NodeId, Reason> {
    overlay.trying(|overlay| {
        let (mut before, mut clashes) = (overlay.screen_as_is(pod).failing(Filter::is_curable), BTreeMap::new());
        for (other, home) in held.iter().copied() {
            overlay.add(other, home);
            let after = overlay.screen_as_is(pod).failing(Filter::is_curable);
            let reason = || {
                let message =
                    format!("it would take the room that is held for {other} on {}", overlay.nodes().name(home));
                Reason::of_pod(Code::RoomHeld, other, message).passing(true)
            };
            for node in after.ones().filter(|node| *node == home || !before.contains(*node)) {
                clashes.entry(node).or_insert_with(reason);
            }
            before = after;
        }
        clashes
    })
}

impl<'v> Draft<'v> {
    /// The scheduler lets a pod of higher priority take a nominee's room, so a plan must not send one there.
    pub(super) fn spares_held_room(&mut self, pod: &'v Pod, node: NodeId) -> Result<(), Reason> {
        let held: Vec<_> = waiting(&self.overlay, &self.request.held).collect();
        let fits_beside_all = |overlay: &mut Overlay<'v>| {
            held.iter().for_each(|(other, home)| overlay.add(other, *home));
            overlay.check(pod, node).is_empty()
        };
        if held.is_empty() || self.overlay.trying(fits_beside_all) {
            return Ok(());
        }
        clashes(&mut self.overlay, pod, &held).remove(&node).map_or(Ok(()), Err)
    }
}
