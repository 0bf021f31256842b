//! A forecast of the pods that `NoExecute` taints will evict, and when.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use super::{Action, Draft, PlanError, Rules, Terms, find_node};
use crate::cluster::{Effect, NodeId, Pod, Str, Taint};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Taints {
    /// The nodes to look at. Empty means all.
    pub nodes: Vec<Str>,
    /// Taints to suppose on those nodes, beside their own.
    pub add: Vec<Taint>,
}

impl Taints {
    pub(super) fn plan(&self, draft: &mut Draft<'_>) -> Result<bool, PlanError> {
        let (view, now) = (draft.view, draft.request.now);
        if self.nodes.is_empty() && !self.add.is_empty() {
            return Err(PlanError::Invalid("name the nodes that the added taints go on".into()));
        }
        let named: Vec<NodeId> = self.nodes.iter().unique().map(|name| find_node(view, name)).try_collect()?;
        let mut doomed = Vec::new();
        for id in if named.is_empty() { (0..view.nodes().len()).collect() } else { named } {
            let node = view.nodes().node(id);
            self.add.iter().for_each(|taint| draft.overlay.set_taint(id, taint, true));
            let taints =
                node.spec.taints.iter().chain(&self.add).filter(|it| it.effect == Effect::NoExecute).collect_vec();
            let pods = view.pods_on(node.name()).take_while(|_| !taints.is_empty());
            for pod in pods.filter(|pod| !pod.is_deleted() && !pod.is_expected) {
                let ends = taints.iter().filter_map(|taint| Some((tolerance(pod, taint, now)?, *taint)));
                doomed.extend(ends.min_by_key(|(end, _)| *end).map(|(end, taint)| (end, pod, taint)));
            }
        }
        doomed.sort_by_key(|(end, pod, _)| (*end, pod.key()));
        for (not_before, pod, taint) in doomed {
            let detail = match not_before {
                None => format!("it does not tolerate {taint}"),
                Some(end) => format!("it tolerates {taint} until {end}"),
            };
            let terms = Terms::new("NoExecuteTaint", Rules::FORCED);
            if let Err(refusal) =
                draft.evict(pod, &Terms { action: Action::ByKubernetes, detail: &detail, not_before, ..terms })
            {
                draft.skip(pod, false, refusal.reasons);
            }
        }
        Ok(true)
    }
}

/// When the pod stops tolerating a taint: `Some(None)` if it never did, and `None` if it always will.
/// Only the first toleration that matches counts.
fn tolerance(pod: &Pod, taint: &Taint, now: Timestamp) -> Option<Option<Timestamp>> {
    let Some(toleration) = pod.spec.tolerations.iter().find(|toleration| toleration.tolerates(taint)) else {
        return Some(None);
    };
    let span = SignedDuration::from_secs(toleration.toleration_seconds?.max(0));
    taint.time_added.unwrap_or(now).checked_add(span).ok().map(Some)
}
