//! Carries out a surge: raise the count, evict once the extra replica is available, restore the count.

use itertools::Itertools;

use super::{
    Order, Turn,
    order::{Task, target},
};
use crate::{
    api::pb::mark::Setting,
    cluster::{Kind, View, Workload},
    plan::{Budgets, Eviction, Need, Rules},
};

impl Order {
    /// Adds the steps of one move, and returns the one at which it has finished.
    pub(super) fn push_move(
        &mut self,
        view: &View,
        eviction: &Eviction,
        is_essential: bool,
        after: Vec<usize>,
    ) -> usize {
        let removal = |eviction| Task::Remove { eviction: Box::new(eviction), is_essential };
        let workload = eviction.workload.as_ref().filter(|_| eviction.rules.budgets == Budgets::Surged);
        let Some((Kind::Deployment, deployment)) = workload.and_then(|workload| view.workload_object(workload)) else {
            return self.push(removal(eviction.clone()), after);
        };
        let count = Setting::SurgeFrom(deployment.replicas() as i32);
        let raised = self.push_mark(target(Kind::Deployment, &deployment.metadata), count, after);
        // By then the replacement is up, so the budget and the last replica must let the pod go as any other.
        let rules = Rules { budgets: Budgets::InWaves, destination: Need::None, ..eviction.rules };
        let removed = self.push(removal(Eviction { rules, replaced: false, ..eviction.clone() }), vec![raised]);
        let restored = self.push(Task::Unmark(raised), vec![removed]);
        self.push(Task::Join, vec![removed, restored])
    }

    /// For a step that raises a count: the move that it starts, as it was planned.
    pub(super) fn surge_at(&self, index: usize) -> Option<Eviction> {
        let is_surge = matches!(self.mark(index)?.setting, Some(Setting::SurgeFrom(_)));
        let eviction = self.steps.get(index + 1)?.eviction().filter(|_| is_surge)?;
        let rules = Rules { budgets: Budgets::Surged, destination: Need::Required, ..eviction.rules };
        Some(Eviction { rules, ..eviction.clone() })
    }
}

impl Turn {
    /// Whether the extra replica is available. It is the newest; older ones may have been unready all along.
    pub(super) fn has_surged(&self, workload: &Workload, count: i32) -> bool {
        let pods = self.view.pods_of(workload).into_iter().filter(|pod| pod.is_active()).collect_vec();
        let newest = pods.iter().max_set_by_key(|pod| pod.metadata.creation_timestamp);
        pods.len() > count as usize && newest.into_iter().all(|pod| self.is_available(pod))
    }
}
