//! Pods that run together or not at all, as coscheduling, Koordinator and Volcano mark them.

use crate::cluster::{Kind, Object, Pod, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gang<'v> {
    pub namespace: &'v str,
    pub name: &'v str,
}

impl<'v> Gang<'v> {
    pub fn of(pod: &'v Pod) -> Option<Self> {
        let labels = ["scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io/name"];
        let annotations = ["gang.scheduling.koordinator.sh/name", "scheduling.k8s.io/group-name"];
        let names =
            labels.map(|key| pod.labels().get(key)).into_iter().chain(annotations.map(|key| pod.annotation(key)));
        names.flatten().find(|name| !name.is_empty()).map(|name| Self { namespace: pod.namespace(), name })
    }

    /// The fewest members that may run, if `member` or the gang's PodGroup says so.
    pub fn minimum(self, view: &View, member: &Pod) -> Option<usize> {
        let stated = (member.labels().get("pod-group.scheduling.sigs.k8s.io/min-available"))
            .or_else(|| member.annotation("gang.scheduling.koordinator.sh/min-available"));
        let declared = |kind| match view.get(kind, self.namespace, self.name)? {
            Object::PodGroup(group) | Object::VolcanoPodGroup(group) => group.spec.min_member.try_into().ok(),
            _ => None,
        };
        (stated.and_then(|text| text.parse().ok()))
            .or_else(|| [Kind::PodGroup, Kind::VolcanoPodGroup].into_iter().find_map(declared))
    }
}

impl std::fmt::Display for Gang<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "PodGroup {}/{}", self.namespace, self.name)
    }
}
