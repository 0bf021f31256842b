//! Which pods a ReplicaSet, a Deployment or a StatefulSet removes when it shrinks.

use std::cmp::Reverse;

use itertools::Itertools;
use strum::EnumMessage;

use super::{
    Action, Draft, Need, Order, PlanError, Rules, Terms,
    ordering::{by_size_newer, by_size_older, is_active_replica_set, sort_loosely, with_ranks},
    shrink_order::Census,
};
use crate::{
    cluster::{Amount, Controller, Kind, Pod, View, Workload},
    guard::{Code, Reason},
};

#[derive(Clone, Debug, PartialEq)]
pub struct ScaleDown {
    /// Its kind may be written as kubectl takes it, such as `deploy`.
    pub workload: Workload,
    pub replicas: u32,
    pub order: Order,
}

const KINDS: [(Kind, &str); 4] = [
    (Kind::Deployment, "deploy"),
    (Kind::ReplicaSet, "rs"),
    (Kind::StatefulSet, "sts"),
    (Kind::ReplicationController, "rc"),
];

impl ScaleDown {
    /// The workload's object.
    pub fn target<'v>(&self, view: &'v View) -> Result<(Kind, &'v Controller), PlanError> {
        let Workload { kind: written, namespace, name } = &self.workload;
        let word = written.strip_suffix(".apps").unwrap_or(written);
        let is_meant = |(kind, short): &(Kind, &str)| {
            [kind.name(), kind.plural(), short].iter().any(|known| known.eq_ignore_ascii_case(word))
        };
        let Some((kind, _)) = KINDS.into_iter().find(is_meant) else {
            return Err(PlanError::not_found("scalable kind", written, KINDS.map(|it| it.0.name().to_lowercase())));
        };
        let known = view.all(kind).map(|each| format!("{}/{}", each.metadata().namespace, each.metadata().name));
        let controller = view.controller(kind, namespace, name);
        Ok((kind, controller.ok_or_else(|| PlanError::not_found(kind.name(), &format!("{namespace}/{name}"), known))?))
    }

    pub(super) fn plan(&self, draft: &mut Draft<'_>) -> Result<bool, PlanError> {
        let (view, wanted) = (draft.view, i64::from(self.replicas));
        let (kind, controller) = self.target(view)?;
        let workload = named(kind, controller);
        if wanted > controller.replicas().max(active_pods(view.pods_of(&workload)).len() as i64) {
            let has = controller.replicas();
            return Err(PlanError::Invalid(format!("{workload} has {has} replicas, so {wanted} is no scale-down")));
        }
        if let Some(owner) = view.count_owner(kind, controller) {
            let message = format!("{owner} sets the replica count of {workload}, and may set it back");
            draft.warn(Reason::new(Code::CountOwnedElsewhere, &workload, message));
        }
        match kind {
            Kind::StatefulSet if self.order != Order::Controller => {
                return Err(PlanError::Invalid(format!(
                    "{workload} always loses its highest ordinals: leave out the order"
                )));
            }
            Kind::StatefulSet => shrink_stateful_set(draft, controller, wanted),
            Kind::Deployment if !view.knows(Kind::ReplicaSet) => {
                return Err(PlanError::Invalid(format!(
                    "the input has no ReplicaSet, so the pods of {workload} are unknown"
                )));
            }
            Kind::Deployment => {
                for (set, size) in set_sizes(view, controller, wanted) {
                    self.shrink(draft, &workload, Kind::ReplicaSet, set, size);
                }
            }
            _ => self.shrink(draft, &workload, kind, controller, wanted),
        }
        Ok(true)
    }

    fn shrink<'v>(&self, draft: &mut Draft<'v>, workload: &Workload, kind: Kind, set: &'v Controller, size: i64) {
        if self.order == Order::Controller {
            return shrink_set(draft, kind, set, size);
        }
        let mut census = Census::new(draft, self.order, &active_pods(draft.view.pods_of(workload)));
        let mut pods =
            ranked(draft, kind, set).into_iter().map(|(pod, _)| (pod, draft.overlay.home(pod))).collect_vec();
        while pods.len() as i64 > size
            && !draft.is_cancelled()
            && let Some((pod, cause, detail)) = census.pick(&mut pods)
        {
            remove(draft, pod, cause, &detail, &[]);
        }
    }
}

fn named(kind: Kind, controller: &Controller) -> Workload {
    Workload::new(kind.name(), &controller.metadata.namespace, &controller.metadata.name)
}

fn active_pods(pods: Vec<&Pod>) -> Vec<&Pod> {
    pods.into_iter().filter(|pod| pod.is_active() && !pod.is_expected).sorted_by_key(|pod| pod.key()).collect()
}

fn remove<'v>(draft: &mut Draft<'v>, pod: &'v Pod, cause: &str, detail: &str, after: &[usize]) -> Option<usize> {
    let rules = Rules { destination: Need::None, limited: true, ..Rules::FORCED };
    let terms = Terms { detail, after, action: Action::ByKubernetes, ..Terms::new(cause, rules) };
    draft.evict(pod, &terms).map_err(|refusal| draft.skip(pod, true, refusal.reasons)).ok()
}

/// The new size of each of a Deployment's active ReplicaSets. During a rollout they shrink in proportion.
fn set_sizes<'v>(view: &'v View, deployment: &Controller, wanted: i64) -> Vec<(&'v Controller, i64)> {
    let owned = view.controllers_owned_by(&named(Kind::Deployment, deployment)).into_iter().map(|(_, set)| set);
    let mut sets: Vec<&Controller> = owned.filter(|set| is_active_replica_set(set)).collect();
    if let [only] = sets[..] {
        return vec![(only, wanted)];
    }
    let strategy = &deployment.spec.strategy;
    let surge = strategy.rolling_update.max_surge.unwrap_or(Amount::Percent(25)).of(wanted);
    let allowed = if wanted == 0 || strategy.kind == "Recreate" { wanted } else { wanted + surge };
    let total: i64 = sets.iter().map(|set| set.replicas()).sum();
    let mut left = allowed - total;
    sets.sort_by(|own, other| if left > 0 { by_size_newer(own, other) } else { by_size_older(own, other) });
    let grows = left > 0;
    let resize = |set: &'v Controller| {
        let noted = set.metadata.annotations.get("deployment.kubernetes.io/max-replicas");
        let before = noted.and_then(|text| text.parse().ok()).filter(|most| *most > 0).unwrap_or(total);
        let share = (set.replicas() as f64 * allowed as f64 / before as f64).round() as i64 - set.replicas();
        let change = match left {
            0 => 0,
            _ if grows => share.min(left),
            _ => share.max(left),
        };
        left -= change;
        (set, set.replicas() + change)
    };
    let mut sizes: Vec<_> = sets.into_iter().map(resize).collect();
    if let Some((_, size)) = sizes.first_mut() {
        *size = (*size + left).max(0);
    }
    sizes
}

/// A set's active pods in the order in which its controller deletes them, each with its rank.
pub(super) fn ranked<'v>(draft: &Draft<'v>, kind: Kind, set: &'v Controller) -> Vec<(&'v Pod, usize)> {
    let (view, meta) = (draft.view, &set.metadata);
    let parent = meta.controller().map(|owner| Workload::new(&owner.kind, &meta.namespace, &owner.name));
    let selectors = parent.iter().flat_map(|parent| view.controllers_owned_by(parent)).filter_map(|it| it.1.selector());
    let related = selectors.flat_map(|selector| view.pods_matching(&meta.namespace, &selector));
    let related = related.filter(|pod| pod.is_active() && !pod.is_expected).unique_by(|pod| pod.id());
    let crowds = related.counts_by(|pod| &pod.node_name);
    let pods = active_pods(view.pods_owned_by(&named(kind, set))).into_iter();
    let mut pods: Vec<_> = pods.map(|pod| (pod, crowds.get(&pod.node_name).copied().unwrap_or(0))).collect();
    sort_loosely(&mut pods, &|left, right| with_ranks(*left, *right, draft.request.now).0.is_lt());
    pods
}

fn shrink_set<'v>(draft: &mut Draft<'v>, kind: Kind, set: &'v Controller, size: i64) {
    let pods = ranked(draft, kind, set);
    let (victims, kept) = pods.split_at(pods.len().saturating_sub(size as usize));
    for victim in victims {
        match kept.first() {
            None => remove(draft, victim.0, "AllReplicas", "its set keeps no replica", &[]),
            Some(next) => {
                let (_, rule) = with_ranks(*victim, *next, draft.request.now);
                let detail = format!("goes before {}: {}", next.0.name(), rule.get_message().unwrap_or_default());
                remove(draft, victim.0, rule.into(), &detail, &[])
            }
        };
    }
}

fn shrink_stateful_set<'v>(draft: &mut Draft<'v>, set: &'v Controller, wanted: i64) {
    let workload = named(Kind::StatefulSet, set);
    let ordinal = |pod: &Pod| pod.name().rsplit_once('-')?.1.parse::<i32>().ok().map(i64::from);
    let pods =
        active_pods(draft.view.pods_owned_by(&workload)).into_iter().filter_map(|pod| Some((ordinal(pod)?, pod)));
    let start = i64::from(set.spec.ordinals.start);
    let (kept, surplus): (Vec<_>, Vec<_>) =
        pods.sorted_by_key(|it| Reverse(it.0)).partition(|it| (start..start + wanted).contains(&it.0));
    let is_ordered = set.spec.pod_management_policy != "Parallel";
    let mut last = None;
    for (ordinal, pod) in &surplus {
        let detail = format!("its ordinal {ordinal} is not among the {wanted} that stay");
        last = remove(draft, pod, "HighestOrdinal", &detail, last.filter(|_| is_ordered).as_slice());
    }
    // In order, the controller deletes nothing while a pod that stays is down, or one that goes later.
    let unready: Vec<_> = surplus.iter().chain(&kept).filter(|(_, pod)| !pod.is_ready()).collect();
    let holdup = match unready.iter().find(|it| kept.contains(it)).or(unready.get(1)) {
        _ if !is_ordered || surplus.is_empty() => return,
        Some((_, pod)) => format!("{} is ready", pod.name()),
        None if (kept.len() as i64) < wanted => "every replica that stays exists and is ready".into(),
        None => return,
    };
    let message = format!("{workload} scales in order, so it cannot finish until {holdup}");
    draft.warn(Reason::new(Code::ScaleDownWaits, &workload, message).passing(true));
}
