//! Puts the scheduler's answers into words.

use itertools::Itertools;

use super::{Filter, Overlay, Screening, filter::Rejection, volumes::claim_of};
use crate::cluster::{Effect, Kind, NodeId, Pod, Resources, Selector};

/// A filter that a node fails.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Misfit {
    pub filter: Filter,
    pub message: String,
}

/// Something that bears on where a pod can run, and that cannot be evaluated. Each holds the object's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unknown {
    Scheduler(String),
    ResourceClaim(String),
    Volume(String),
}

impl<'v> Overlay<'v> {
    /// What stands in the way of predicting this pod's place, if anything.
    pub fn unknown(&self, pod: &Pod) -> Option<Unknown> {
        let view = self.view;
        if self.profiles.of(pod).is_none() {
            return Some(Unknown::Scheduler(pod.spec.scheduler_name.to_string()));
        }
        if let Some(claim) = pod.spec.resource_claims.first() {
            return Some(Unknown::ResourceClaim(claim.name.to_string()));
        }
        let missing = pod.volumes.iter().find_map(|volume| {
            let name = volume.claim_name(pod.name())?;
            match claim_of(view, pod, volume) {
                None => Some(format!("PersistentVolumeClaim {}/{name}", pod.namespace())),
                Some((claim, true)) if !claim.spec.volume_name.is_empty() => {
                    let name = &claim.spec.volume_name;
                    view.volume(name).is_none().then(|| format!("PersistentVolume {name}"))
                }
                Some((claim, _)) => {
                    (!view.knows(Kind::StorageClass)).then(|| format!("StorageClass {}", claim.class_name()))
                }
            }
        });
        missing.map(Unknown::Volume)
    }

    /// Every filter that a node fails, in words.
    pub fn misfits(&self, screening: &Screening<'v>, node: NodeId) -> Vec<Misfit> {
        let failed = screening.rejections.iter().filter(|rejection| rejection.nodes.contains(node));
        failed.map(|it| Misfit { filter: it.filter, message: self.describe(screening.pod, it, node) }).collect()
    }

    /// How many nodes each rule turns down, each node counted under the first that it fails, with one example.
    pub fn obstacles(&self, screening: &Screening<'v>) -> String {
        let (mut left, mut parts) = (self.nodes.all(), Vec::new());
        for rejection in &screening.rejections {
            if let Some(first) = left.intersection(&rejection.nodes).next() {
                let (name, why) = (self.nodes.name(first), self.describe(screening.pod, rejection, first));
                parts.push(match left.intersection_count(&rejection.nodes) - 1 {
                    0 => format!("{name}: {why}"),
                    more => format!("{name} and {more} more: {why}"),
                });
                left.difference_with(&rejection.nodes);
            }
        }
        if parts.is_empty() { "there is no other node".into() } else { parts.join("; ") }
    }

    fn describe(&self, pod: &Pod, Rejection { filter, subject, .. }: &Rejection, node: NodeId) -> String {
        match filter {
            Filter::Cordoned => "cordoned".into(),
            Filter::Taint => {
                let added = self.taints.iter().filter(|(_, holders)| holders.contains(node)).map(|(taint, _)| taint);
                let hard = self
                    .nodes
                    .node(node)
                    .spec
                    .taints
                    .iter()
                    .chain(added)
                    .filter(|it| it.effect != Effect::PreferNoSchedule);
                format!(
                    "untolerated taint {}",
                    hard.filter(|it| !it.is_tolerated_by(&pod.spec.tolerations)).format(", ")
                )
            }
            Filter::NodeAffinity => {
                let selector = Selector::from(pod.spec.node_selector.clone());
                if selector.matches(&self.nodes.node(node).metadata.labels) {
                    "does not match the required node affinity".into()
                } else {
                    format!("does not match the node selector {selector}")
                }
            }
            Filter::VolumeBinding => format!("cannot mount {subject}"),
            Filter::VolumeZone => format!("outside the zone of {subject}"),
            Filter::VolumeConflict => format!("another pod holds {subject}"),
            Filter::VolumeLimit => format!("at its limit of {subject} volumes"),
            Filter::PodAffinity => format!("the pod affinity finds no matching pod in the same {subject}"),
            Filter::PodAntiAffinity => format!("the pod anti-affinity finds a matching pod in the same {subject}"),
            Filter::ExistingAntiAffinity => format!("a pod in the same {subject} has anti-affinity to this one"),
            Filter::TopologyKey => format!("lacks the label {subject}, which a topology spread constraint needs"),
            Filter::TopologySpread => format!("would break the topology spread over {subject}"),
            Filter::HostPort => {
                format!("host port {} is taken", pod.spec.host_ports().map(|it| it.host_port).format(" or "))
            }
            Filter::Resources if self.nodes.allocatable(node).iter().all(|(name, _)| name == "pods") => {
                "it has no status.allocatable, so no room is known".into()
            }
            Filter::Resources => {
                let (all, used): (_, &Resources) = (self.nodes.allocatable(node), self.requested(node));
                let short = pod
                    .spec
                    .load
                    .requests
                    .iter()
                    .filter(|(name, asked)| *asked > all.get(name).saturating_sub(used.get(name)));
                match short.map(|(name, _)| if name == "pods" { "pod slots" } else { name }).join(" and ") {
                    names if names.is_empty() => "its room is held for a nominated pod".into(),
                    names => format!("not enough {names}"),
                }
            }
        }
    }
}
