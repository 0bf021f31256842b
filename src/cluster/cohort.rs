//! Groups of pods that no selector, affinity term or host port can tell apart.

use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
    sync::Arc,
};

use super::{Meta, Pod, PodSpec, index};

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
