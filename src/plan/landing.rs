//! The funnel's second half: where a pod's replacement lands, and whether that is worth the move.

use super::{Budgets, Draft, Need, PlacementMode, Terms};
use crate::{
    cluster::{Controller, Kind, NodeId, NodeSet, Pod, View},
    guard::{Code, Reason},
    schedule::{Overlay, Screening, Unknown},
};

#[derive(Default)]
pub(super) struct Landing<'v> {
    pub replaced: bool,
    pub destination: Option<NodeId>,
    /// Whether the replacement can be expected to run, and so to give back what the move took from its budget.
    pub refills: bool,
    pub unverified: Option<Reason>,
    /// The pods whose moves make the destination possible.
    pub enablers: Vec<&'v Pod>,
}

/// Whether a controller would make another pod in this one's place.
pub fn is_replaced(view: &View, pod: &Pod) -> bool {
    leaves_gap(pod) && is_kept_up(view, pod)
}

fn leaves_gap(pod: &Pod) -> bool {
    pod.is_active() && !pod.is_mirror()
}

/// Whether the pod has a controller that still wants pods.
pub(super) fn is_kept_up(view: &View, pod: &Pod) -> bool {
    let wants_pods = |(kind, controller): (Kind, &Controller)| {
        controller.metadata.deletion_timestamp.is_none() && !(kind.is_scalable() && controller.replicas() == 0)
    };
    pod.controller().is_some() && view.controller_of(&pod.metadata).map_or_else(|| !view.is_orphan(pod), wants_pods)
}

/// Finds the replacement's node, and leaves the overlay as the scheduler would see it then.
///
/// A ReplicaSet replaces a pod while it is still terminating. If that finds no node, the replacement waits for the
/// old pod to go. A StatefulSet or a DaemonSet always waits.
pub(super) fn replace<'v>(
    overlay: &mut Overlay<'v>,
    pod: &'v Pod,
    among: Option<&NodeSet>,
) -> Result<NodeId, Screening<'v>> {
    if !matches!(pod.controller_kind(), Some(Kind::StatefulSet | Kind::DaemonSet)) {
        overlay.terminate(pod);
        if let Ok(node) = overlay.place_among(pod, among) {
            return Ok(node);
        }
    }
    overlay.remove(pod);
    overlay.place_among(pod, among)
}

pub(super) fn unknown_reason(pod: &Pod, unknown: Unknown) -> Reason {
    match unknown {
        Unknown::Scheduler(name) => {
            let message = format!("its scheduler {name} has no profile: map the name to one that it behaves like");
            Reason::of_pod(Code::UnknownScheduler, pod, message)
        }
        Unknown::ResourceClaim(name) => {
            let message = format!("where its resource claim {name} can be allocated is not known");
            Reason::of_pod(Code::UnknownResourceClaim, pod, message)
        }
        Unknown::Volume(object) => {
            let message = format!("{object} is not in the input, so where the pod can mount it is not known");
            Reason::new(Code::UnknownVolume, object, message)
        }
    }
}

impl<'v> Draft<'v> {
    /// As [`is_replaced`], worked out once for all replicas.
    pub fn is_replaced(&mut self, pod: &'v Pod) -> bool {
        leaves_gap(pod) && self.kin(pod).is_kept_up
    }

    /// Makes the move in the overlay. After an error, the caller rolls that back.
    pub(super) fn land(&mut self, pod: &'v Pod, terms: &Terms<'_, 'v>) -> Result<Landing<'v>, Reason> {
        let replaced = terms.rules.destination != Need::None && self.is_replaced(pod);
        let landing = if replaced { self.predict(pod, terms)? } else { Landing::default() };
        self.overlay.remove(pod);
        if let Some(node) = landing.destination {
            if terms.rules.destination == Need::Required {
                self.spares_held_room(pod, node)?;
            }
            self.overlay.add(pod, node);
        }
        if let Some(gain) = terms.gain {
            gain(&mut self.overlay, landing.destination).map_err(|why| Reason::of_pod(Code::NoGain, pod, why))?;
        }
        Ok(landing)
    }

    fn predict(&mut self, pod: &'v Pod, terms: &Terms<'_, 'v>) -> Result<Landing<'v>, Reason> {
        let is_required = terms.rules.destination == Need::Required;
        let is_advisory = self.request.options.placement == PlacementMode::Advisory;
        let overlay = &mut self.overlay;
        let unverified = match overlay.unknown(pod).map(|unknown| unknown_reason(pod, unknown)) {
            Some(reason) if is_required && !is_advisory => return Err(reason),
            unverified => unverified,
        };
        let landing = Landing { replaced: true, refills: true, unverified, ..Landing::default() };
        let is_surged = terms.rules.budgets == Budgets::Surged;
        let among = self.steered.as_ref().filter(|(id, _)| *id == pod.id()).map(|(_, nodes)| nodes);
        match if is_surged { overlay.place_among(pod, among) } else { replace(overlay, pod, among) } {
            Ok(node) if !terms.rules.may_return && overlay.home(pod) == Some(node) => {
                let screening = overlay.screen(pod);
                let (name, obstacles) = (&pod.node_name, || overlay.obstacles(&screening));
                let message = match screening.feasible().count_ones(..) {
                    1 => {
                        format!("its replacement would come back to {name}, as it fits nowhere else ({})", obstacles())
                    }
                    _ => format!("the scheduler's scores would send its replacement back to {name}"),
                };
                Err(Reason::of_pod(Code::NoGain, pod, message))
            }
            Ok(node) => Ok(Landing { destination: Some(node), enablers: overlay.enablers(pod, node), ..landing }),
            Err(screening) if is_required && (!is_advisory || overlay.is_pinned(pod)) => {
                let message = format!("no node can take its replacement ({})", overlay.obstacles(&screening));
                let fits_later = !is_surged
                    && overlay.trying(|overlay| {
                        !overlay.remove_terminating().is_clear() && overlay.place_among(pod, among).is_ok()
                    });
                let message = if fits_later { format!("{message} until terminating pods have gone") } else { message };
                Err(Reason::of_pod(Code::NoDestination, pod, message).passing(fits_later))
            }
            Err(screening) => {
                let may_fit = || landing.unverified.is_some() || overlay.new_node_models(&screening).next().is_some();
                Ok(Landing { refills: is_advisory && may_fit(), ..landing })
            }
        }
    }
}
