//! Whether a victim is still needed when its turn comes.

use super::{GANG_CAUSES, making_room};
use crate::{
    cluster::{Effect, NodeId, Pod, Taint},
    guard::{Code, Reason},
    plan::{Draft, Eviction, Placement, Refusal, held::waiting},
    schedule::Filter,
};

impl Placement {
    /// Whether a victim was refused because this pod has been scheduled or deleted, which is no failure of the plan.
    pub fn has_no_more_need(&self, refusal: &Refusal) -> bool {
        refusal.reasons.iter().any(|reason| reason.code == Code::NoGain && reason.object == format!("Pod {}", self.pod))
    }
}

impl<'v> Draft<'v> {
    /// Why a victim is spared at its claim. `victims` are all that running plans have taken or still mean to.
    pub(in crate::plan) fn lapse(&mut self, eviction: &Eviction, victims: &[Eviction]) -> Option<Reason> {
        let (view, Placement { pod: name, node }) = (self.view, eviction.preemptor.as_ref()?);
        let has_begun = |other: &Eviction| {
            (&other.cause, &other.preemptor) == (&eviction.cause, &eviction.preemptor)
                && view.same_pod(&other.pod).is_none_or(Pod::is_deleted)
        };
        // What is left of a gang cannot run.
        if GANG_CAUSES.contains(&eviction.cause.as_str()) && victims.iter().any(has_begun) {
            return None;
        }
        let reason = |code, why: &str| {
            Reason::new(code, format_args!("Pod {name}"), format!("{name}, which needs its room, {why}"))
        };
        Some(match (view.pod_meant_by(name).filter(|pod| pod.is_active()), view.nodes().id(node)) {
            (None, _) => reason(Code::NoGain, "has been deleted"),
            // A pod with a UID has been created, so it is either on its way into the view or gone.
            (Some(pod), _) if pod.is_expected && !name.uid.is_empty() => {
                reason(Code::PreemptorUnseen, "is not in the cluster").passing(true)
            }
            (Some(pod), _) if pod.is_bound() => {
                reason(Code::NoGain, &format!("has been scheduled to {}", pod.node_name))
            }
            (_, None) => reason(Code::NodeBlocked, &format!("was to go to {node}, which is gone")),
            (Some(pod), Some(id)) => {
                let failed = self.failure(pod, id, victims)?;
                reason(failed.into(), &format!("would fail {} on {node} all the same", failed.plugin()))
            }
        })
    }

    /// A filter that the pod would fail once the victims have gone and the other held pods have their nodes.
    fn failure(&mut self, pod: &'v Pod, node: NodeId, victims: &[Eviction]) -> Option<Filter> {
        let view = self.view;
        let others: Vec<_> = waiting(&self.overlay, &self.request.held).filter(|it| it.0.id() != pod.id()).collect();
        let failures = self.overlay.trying(|overlay| {
            overlay.remove_terminating();
            victims.iter().filter_map(|victim| view.same_pod(&victim.pod)).for_each(|victim| overlay.remove(victim));
            others.into_iter().for_each(|(other, home)| overlay.add(other, home));
            overlay.check(pod, node)
        });
        let is_no_bar = |taint: &Taint| {
            taint.key == making_room().key
                || taint.effect == Effect::PreferNoSchedule
                || taint.is_tolerated_by(&pod.spec.tolerations)
        };
        failures.into_iter().find(|filter| match filter {
            Filter::Taint => !view.nodes().node(node).spec.taints.iter().all(is_no_bar),
            // It depends on the order in which the held pods bind.
            Filter::TopologySpread => false,
            filter => !filter.is_curable() || !victims.is_empty(),
        })
    }
}
