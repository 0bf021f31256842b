//! Operators that take an eviction as a request, and move the pod themselves.

use crate::cluster::Pod;

/// The API groups of their pods' controllers.
const OPERATORS: [(&str, &str); 3] =
    [("postgresql.cnpg.io/", "CloudNativePG"), ("core.strimzi.io/", "Strimzi"), ("kubevirt.io/", "KubeVirt")];

/// Who moves this pod when asked, in words.
pub fn operator_of(pod: &Pod) -> Option<&'static str> {
    let known = pod.controller().and_then(|owner| OPERATORS.iter().find(|it| owner.api_version.starts_with(it.0)));
    let annotated = || pod.annotation("descheduler.alpha.kubernetes.io/request-evict-only").map(|_| "its operator");
    known.map(|(_, name)| *name).or_else(annotated).filter(|_| pod.is_active())
}
