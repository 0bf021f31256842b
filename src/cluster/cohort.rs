//! Groups of pods that no selector, affinity term or host port can tell apart.

use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
    sync::{Arc, OnceLock},
};

use super::{Meta, Pod, PodSpec, Str, index};

pub(super) fn hash(meta: &Meta, spec: &PodSpec) -> u64 {
    let ports: Vec<_> = spec.host_ports().collect();
    let (near, apart) = (&spec.affinity.pod_affinity, &spec.affinity.pod_anti_affinity);
    index::hash((&meta.namespace, &meta.labels, meta.controller(), near, apart, ports))
}

/// Stands for all pods with the namespace, labels, controller, pod affinity and host ports of the one that it holds.
///
/// Indexes hold cohorts instead of pods, so a workload costs one entry however many replicas it has.
#[derive(Clone, Copy, Debug)]
pub struct Cohort<P = Arc<Pod>>(pub P);

impl<P: Borrow<Pod>> Hash for Cohort<P> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.borrow().cohort_hash);
    }
}

impl<P: Borrow<Pod>> PartialEq for Cohort<P> {
    fn eq(&self, other: &Self) -> bool {
        let (own, other) = (self.0.borrow(), other.0.borrow());
        let same_terms = || {
            own.spec.affinity.pod_affinity == other.spec.affinity.pod_affinity
                && own.spec.affinity.pod_anti_affinity == other.spec.affinity.pod_anti_affinity
                && own.spec.host_ports().eq(other.spec.host_ports())
        };
        std::ptr::eq(own, other)
            || (own.cohort_hash == other.cohort_hash
                && own.namespace() == other.namespace()
                && own.labels() == other.labels()
                && own.controller() == other.controller()
                && (Arc::ptr_eq(&own.spec, &other.spec) || same_terms()))
    }
}

impl<P: Borrow<Pod>> Eq for Cohort<P> {}

/// How many pods are active, and how many of those are ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headcount {
    pub active: usize,
    pub healthy: usize,
}

/// Where a pod takes room.
#[derive(Debug)]
pub struct Place {
    pub node: Str,
    pub is_deleted: bool,
}

/// A cohort's pods, with what a plan would otherwise have to visit each of them for.
#[derive(Clone, Default)]
pub(super) struct Members {
    pub pods: index::Map<Str, Arc<Pod>>,
    pub headcount: Headcount,
    places: OnceLock<Arc<[Place]>>,
}

impl Members {
    /// Enters a pod that is not there, or takes out one that is.
    pub fn set(&mut self, pod: &Arc<Pod>, present: bool) {
        if present {
            self.pods.insert_mut(pod.name().clone(), pod.clone());
        } else {
            self.pods.remove_mut(pod.name());
        }
        let count =
            |held: usize, counts: bool| if present { held + usize::from(counts) } else { held - usize::from(counts) };
        let Headcount { active, healthy } = self.headcount;
        self.headcount =
            Headcount { active: count(active, pod.is_active()), healthy: count(healthy, pod.is_healthy()) };
        self.places.take();
    }

    pub fn places(&self) -> &[Place] {
        let place = |pod: &Arc<Pod>| Place { node: pod.node_name.clone(), is_deleted: pod.is_deleted() };
        self.places.get_or_init(|| self.pods.values().filter(|pod| pod.is_placed()).map(place).collect())
    }
}
