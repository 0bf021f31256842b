//! Plans, from the core to their messages.

use std::sync::OnceLock;

use strum::IntoEnumIterator;

use super::{World, fleet, pb, time};
use crate::{
    cluster::PodRef,
    guard::{Code, Reason},
    plan::{Action, Budgets, Eviction, Measure, NodeChange, NodeStep, Placement, Plan, Skipped},
};

pub(super) fn all<'a, T: 'a, M: From<&'a T>>(entries: impl IntoIterator<Item = &'a T>) -> Vec<M> {
    entries.into_iter().map(M::from).collect()
}

/// Seconds have 32 bits in the API, where JSON would otherwise quote them.
pub(super) fn seconds(count: i64) -> i32 {
    count.clamp(i32::MIN.into(), i32::MAX.into()) as i32
}

/// "1 wave", or "2 waves".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl From<Code> for pb::ReasonCode {
    fn from(code: Code) -> Self {
        let named = |code: Code| Self::from_str_name(&format!("REASON_CODE_{code}")).unwrap_or_default();
        static BY_CODE: OnceLock<Vec<pb::ReasonCode>> = OnceLock::new();
        BY_CODE.get_or_init(|| Code::iter().map(named).collect())[code as usize]
    }
}

impl From<Reason> for pb::Reason {
    fn from(Reason { code, message, object, waiting_helps }: Reason) -> Self {
        Self { code: pb::ReasonCode::from(code).into(), message, object, waiting_helps }
    }
}

impl From<&Reason> for pb::Reason {
    fn from(reason: &Reason) -> Self {
        reason.clone().into()
    }
}

impl From<&PodRef> for pb::PodRef {
    fn from(PodRef { namespace, name, uid }: &PodRef) -> Self {
        Self { namespace: namespace.as_str().into(), name: name.as_str().into(), uid: uid.as_str().into() }
    }
}

impl From<Action> for pb::Action {
    fn from(action: Action) -> Self {
        match action {
            Action::Evict => Self::Evict,
            Action::Delete => Self::Delete,
            Action::HandOff => Self::HandOff,
            Action::ByKubernetes => Self::ByKubernetes,
        }
    }
}

impl From<&Eviction> for pb::Eviction {
    fn from(eviction: &Eviction) -> Self {
        Self {
            id: eviction.id,
            pod: Some((&eviction.pod).into()),
            node: eviction.node.as_str().into(),
            destination: eviction.destination.as_deref().unwrap_or_default().into(),
            wave: eviction.wave,
            after: eviction.after.clone(),
            not_before: eviction.not_before.map(time::timestamp),
            cause: eviction.cause.as_str().into(),
            detail: eviction.detail.clone(),
            action: pb::Action::from(eviction.action).into(),
            workload: eviction.workload.as_ref().map(ToString::to_string).unwrap_or_default(),
            grace_period_seconds: eviction.grace_seconds.map(seconds),
            replaced: eviction.replaced,
            downtime: eviction.downtime,
            unverified: eviction.unverified.as_ref().map(Into::into),
            violates_budget: eviction.violates_budget,
            batch: eviction.batch,
            surge: eviction.rules.budgets == Budgets::Surged,
            last_start: eviction.last_call.map(|call| time::timestamp(call.at)),
            waits_for_node: eviction.waits_for_node,
            preemptor: eviction.preemptor.as_ref().map(|placement| (&placement.pod).into()),
        }
    }
}

impl From<&Skipped> for pb::Skipped {
    fn from(Skipped { pod, node, blocking, reasons }: &Skipped) -> Self {
        Self { pod: Some(pod.into()), node: node.as_str().into(), blocking: *blocking, reasons: all(reasons) }
    }
}

impl From<&Placement> for pb::Placement {
    fn from(Placement { pod, node }: &Placement) -> Self {
        Self { pod: Some(pod.into()), node: node.as_str().into() }
    }
}

impl From<&Measure> for pb::Measure {
    fn from(Measure { profile, strategy, name, before, after }: &Measure) -> Self {
        let [before, after] = [before, after].map(|count| i32::try_from(*count).unwrap_or(i32::MAX));
        Self { profile: profile.to_string(), strategy: strategy.to_string(), name: name.to_string(), before, after }
    }
}

impl From<&NodeStep> for pb::NodeStep {
    fn from(NodeStep { node, change }: &NodeStep) -> Self {
        let change = match change {
            NodeChange::Cordon => pb::node_step::Change::Cordon(true),
            NodeChange::Taint(taint) => pb::node_step::Change::Taint(taint.to_string()),
            NodeChange::Label(key, value) => pb::node_step::Change::Label(format!("{key}={value}")),
        };
        Self { node: node.as_str().into(), change: Some(change) }
    }
}

impl pb::Summary {
    /// With no counts yet. `facts` finishes the headline.
    pub(super) fn new(goal_met: bool, facts: &str, world: &World) -> Self {
        let (verdict, words) =
            if goal_met { (pb::Verdict::GoalMet, "Goal met") } else { (pb::Verdict::FallsShort, "Falls short") };
        Self {
            verdict: verdict.into(),
            headline: format!("{words}: {facts}."),
            now: Some(time::timestamp(world.now)),
            view_age: world.view_age.map(time::duration),
            ..Self::default()
        }
    }

    fn of(plan: &Plan, world: &World) -> Self {
        let waves = plan.evictions.iter().map(|eviction| eviction.wave).max().unwrap_or(0);
        let downtime = plan.evictions.iter().filter(|eviction| eviction.downtime).count();
        let blockers: Vec<_> = plan.skipped.iter().filter(|skipped| skipped.blocking).collect();
        let mut facts = match plan.evictions.len() {
            0 => "no evictions".into(),
            count => format!("{} in {}", counted(count, "eviction"), counted(waves as usize, "wave")),
        };
        if !plan.placements.is_empty() {
            facts = format!("{} placed, {facts}", counted(plan.placements.len(), "pod"));
        }
        if downtime > 0 {
            facts += &format!(", {downtime} with downtime");
        }
        if let Some(nodes) = fleet::headline(&plan.fleet) {
            facts = format!("{nodes}; {facts}");
        }
        if !blockers.is_empty() {
            let may_pass = blockers.iter().flat_map(|blocker| &blocker.reasons).all(|reason| reason.waiting_helps);
            let outlook = if may_pass { "waiting may help" } else { "waiting is not enough" };
            facts = format!("{} ({outlook}); {facts}", counted(blockers.len(), "blocker"));
        }
        Self {
            evictions: plan.evictions.len() as u32,
            waves,
            blockers: blockers.len() as u32,
            skipped: plan.skipped.len() as u32,
            downtime: downtime as u32,
            warnings: plan.warnings.len() as u32,
            estimated_duration: Some(pbjson_types::Duration { seconds: seconds(plan.seconds).into(), nanos: 0 }),
            saved: plan.fleet.saved,
            ..Self::new(plan.goal_met, &facts, world)
        }
    }
}

impl pb::Plan {
    /// The whole plan, with no id.
    pub fn of(plan: &Plan, world: &World) -> Self {
        Self {
            id: String::new(),
            summary: Some(pb::Summary::of(plan, world)),
            evictions: all(&plan.evictions),
            skipped: all(&plan.skipped),
            placements: all(&plan.placements),
            node_steps: all(&plan.node_steps),
            warnings: all(&plan.warnings),
            measures: all(&plan.measures),
            node_loads: super::load::node_loads(plan, &world.view),
            nodes: all(&plan.fleet.nodes),
            extra_nodes: all(&plan.fleet.extra_nodes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_is_in_the_api() {
        let missing: Vec<_> = Code::iter().filter(|&code| pb::ReasonCode::Unspecified == code.into()).collect();
        assert_eq!(missing, [], "add these to reason.proto");
    }
}
