//! The cluster as each batch of a rolling drain is expected to leave it.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Afterwards, Drain,
    copies::{add_copy, copy_name},
};
use crate::{
    cluster::{Budget, Change, Kind, Object, ObjectKey, Phase, Pod, PodRef, PodStatus, Str, View},
    plan::{Plan, Request},
};

/// Where a pod runs whose node an autoscaler is to provide.
const UNSEEN_NODE: &str = "(on demand)";

pub(super) struct Aftermath {
    pub view: View,
    /// A replacement keeps its pod's name here, as its claims may be named after it.
    replaced: BTreeSet<(Str, Str)>,
}

impl Aftermath {
    pub fn new(view: &View) -> Self {
        Self { view: view.clone(), replaced: BTreeSet::new() }
    }

    /// Carries out one batch. In its plan, a pod that an earlier batch brings about is named as a replacement.
    pub fn advance(
        &mut self,
        plan: &mut Plan,
        stranded: &BTreeSet<u32>,
        afterwards: Afterwards,
        drain: &Drain,
        request: &Request,
    ) {
        let before = self.view.clone();
        for node in plan.fleet.nodes.iter().map(|fate| &fate.node) {
            match afterwards {
                Afterwards::Rebooted => {
                    let ended = drain.remaining(&before, node, &request.options.allow, request.now);
                    ended.into_iter().for_each(|pod| self.delete(Kind::Pod, pod.namespace(), pod.name()));
                    continue;
                }
                Afterwards::Replaced => add_copy(&mut self.view, &before, node, &copy_name(node, "new")),
                Afterwards::Removed => {}
            }
            before.pods_on(node).for_each(|pod| self.delete(Kind::Pod, pod.namespace(), pod.name()));
            self.delete(Kind::Node, "", node);
        }
        for eviction in &mut plan.evictions {
            let Some(pod) = before.same_pod(&eviction.pod) else { continue };
            if eviction.waits_for_node {
                let is_replaced = afterwards == Afterwards::Replaced;
                eviction.destination =
                    Some(if is_replaced { copy_name(&eviction.node, "new") } else { eviction.node.clone() });
            }
            if eviction.replaced {
                let unseen = || (!stranded.contains(&eviction.id)).then(|| UNSEEN_NODE.into());
                self.replace(pod, eviction.destination.clone().or_else(unseen));
            }
            let PodRef { namespace, name, uid } = &mut eviction.pod;
            if !self.replaced.insert((namespace.clone(), name.clone())) {
                name.push_str(&format!(" (replacement on {})", eviction.node));
                uid.clear();
            }
        }
    }

    fn delete(&mut self, kind: Kind, namespace: &str, name: &str) {
        self.view.apply(Change::Delete(ObjectKey { kind, namespace: namespace.into(), name: name.into() }));
    }

    /// With no node, the replacement stays pending.
    fn replace(&mut self, pod: &Pod, node: Option<Str>) {
        if let Some((Kind::Job, job)) = self.view.controller_of(&pod.metadata) {
            let mut job = job.clone();
            job.status.failed = job.status.failed.saturating_add(1);
            self.view.apply(Change::Put(Object::Job(Arc::new(job))));
        }
        let mut replacement = pod.clone();
        if node.is_none() {
            replacement.status = PodStatus { phase: Some(Phase::Pending), ..PodStatus::default() };
            // Without its status, a budget is worked out afresh.
            let budgets: Vec<_> =
                self.view.budgets_of(pod).into_iter().map(|it| Budget { status: None, ..it.clone() }).collect();
            budgets.into_iter().for_each(|it| self.view.apply(Change::Put(Object::PodDisruptionBudget(Arc::new(it)))));
        }
        replacement.node_name = node.unwrap_or_default();
        self.view.apply(Change::Put(Object::Pod(Arc::new(replacement))));
    }
}
