//! Moves a Deployment's pod by starting one more replica first.

use crate::{
    cluster::{Controller, Kind, Pod, View, Workload},
    guard::{Code, Reason},
    plan::{Budgets, Draft, Refusal, Rules, Terms},
};

/// The Deployment of a pod, through its ReplicaSet.
pub fn deployment_of<'v>(view: &'v View, pod: &Pod) -> Option<&'v Controller> {
    let (_, set) = view.controller_of(&pod.metadata)?;
    view.controller_of(&set.metadata).filter(|(kind, _)| *kind == Kind::Deployment).map(|(_, found)| found)
}

fn as_workload(deployment: &Controller) -> Workload {
    Workload::new(Kind::Deployment.name(), &deployment.metadata.namespace, &deployment.metadata.name)
}

/// Evicts the pod plainly if that does no harm, and else with a surge.
pub(super) fn evict<'v>(draft: &mut Draft<'v>, pod: &'v Pod, terms: &Terms<'_, 'v>) -> Result<usize, Refusal> {
    let (view, mark) = (draft.view, draft.mark());
    let plain = draft.evict(pod, terms);
    let is_needed = match &plain {
        Ok(index) => draft.moves[*index].eviction.downtime,
        Err(refusal) => refusal.reasons.iter().any(|it| matches!(it.code, Code::DisruptionBudget | Code::LastReplica)),
    };
    let Some(deployment) = deployment_of(view, pod).filter(|_| is_needed && pod.is_healthy()) else { return plain };
    draft.rollback(mark);
    let surged = match hazard(view, pod, deployment) {
        Some(hazard) => {
            let held = plain.as_ref().err().into_iter().flat_map(|refusal| refusal.reasons.clone());
            Err(Refusal { reasons: held.chain([hazard]).collect() })
        }
        None => {
            // The count is raised by one at a time.
            let siblings = view.pods_of(&as_workload(deployment)).into_iter().filter_map(|other| draft.move_of(other));
            let after: Vec<usize> = siblings.max().into_iter().chain(terms.after.iter().copied()).collect();
            let rules = Rules { budgets: Budgets::Surged, ..terms.rules };
            draft.evict(pod, &Terms { rules, after: &after, detail: "an extra replica starts first", ..*terms })
        }
    };
    match surged {
        Err(_) if plain.is_ok() && draft.request.options.allow.last_replica => draft.evict(pod, terms),
        Ok(_) if !view.knows(Kind::HorizontalPodAutoscaler) => {
            let message = "the input has no HorizontalPodAutoscaler, so whether one would undo a surge was not checked";
            draft.warn(Reason::new(Code::KindAbsent, "", message));
            surged
        }
        _ => surged,
    }
}

/// What makes one more replica unsafe, if anything.
pub(super) fn hazard(view: &View, pod: &Pod, deployment: &Controller) -> Option<Reason> {
    let workload = as_workload(deployment);
    let is_rolling_out = view.controllers_owned_by(&workload).iter().filter(|(_, set)| set.replicas() > 0).count() > 1;
    let single_writer = pod.volumes.iter().find(|volume| {
        let claim = volume.persistent_volume_claim.as_ref().map(|it| view.claim(pod.namespace(), &it.claim_name));
        claim.is_some_and(|claim| claim.is_none_or(|it| !it.has_mode("ReadWriteMany") && !it.has_mode("ReadOnlyMany")))
            || volume.disk().is_some_and(|(_, disk)| !disk.read_only)
    });
    let (cause, passes) = if let Some(owner) = view.count_owner(Kind::Deployment, deployment) {
        (format!("{owner} sets its replica count"), false)
    } else if let Some(volume) = single_writer {
        (format!("its volume {} may take only one writer", volume.name), false)
    } else if deployment.spec.strategy.kind == "Recreate" {
        ("its Recreate strategy says that two pods must not overlap".into(), false)
    } else if is_rolling_out {
        ("it is in the middle of a rollout".into(), true)
    } else {
        return None;
    };
    Some(Reason::new(Code::SurgeUnsafe, &workload, format!("{workload} cannot surge: {cause}")).passing(passes))
}
