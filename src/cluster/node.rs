//! Nodes, their taints, and the tolerations that answer them.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Condition, Meta, OwnerRef, ResourceList, Resources, Str, ZONE};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
pub enum Effect {
    /// In a toleration: every effect.
    #[default]
    #[serde(rename = "")]
    #[strum(serialize = "")]
    Any,
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

slim! {
    pub struct Node {
        pub metadata: Meta,
        pub spec: NodeSpec,
        pub status: NodeStatus,
    }

    pub struct NodeSpec {
        pub unschedulable: bool,
        pub taints: Vec<Taint>,
    }

    pub struct NodeStatus {
        pub capacity: ResourceList,
        pub allocatable: ResourceList,
        pub conditions: Vec<Condition>,
        pub images: Vec<Image>,
        pub volumes_attached: Vec<super::Named>,
        pub node_info: NodeInfo,
    }

    pub struct NodeInfo {
        /// Changes when the node has restarted.
        #[serde(rename = "bootID")]
        pub boot_id: Str,
    }

    pub struct Image {
        pub names: Vec<Str>,
        pub size_bytes: i64,
    }

    pub struct Taint {
        pub key: Str,
        pub value: Str,
        pub effect: Effect,
        pub time_added: Option<Timestamp>,
    }

    pub struct Toleration {
        pub key: Str,
        pub operator: Str,
        pub value: Str,
        pub effect: Effect,
        pub toleration_seconds: Option<i64>,
    }

    /// An entry of the annotation `scheduler.alpha.kubernetes.io/preferAvoidPods`.
    pub struct AvoidedPods {
        pub pod_signature: PodSignature,
        pub reason: Str,
        pub message: Str,
    }

    pub struct PodSignature {
        pub pod_controller: Option<OwnerRef>,
    }

    pub struct AvoidedPodsList {
        pub prefer_avoid_pods: Vec<AvoidedPods>,
    }
}

impl Node {
    pub fn name(&self) -> &Str {
        &self.metadata.name
    }

    pub fn zone(&self) -> Option<&str> {
        self.metadata.labels.get(ZONE)
    }

    /// A node that reports no readiness, as in a hand-written manifest, counts as ready.
    pub fn is_ready(&self) -> bool {
        self.status.conditions.iter().find(|each| each.kind == "Ready").is_none_or(Condition::is_true)
    }

    /// What pods may request. As in the API server, it defaults to the capacity.
    pub fn allocatable(&self) -> Resources {
        let stated = if self.status.allocatable.is_empty() { &self.status.capacity } else { &self.status.allocatable };
        // A hand-written node rarely states a pod count; this is the kubelet's default.
        let pods = stated.get("pods").map_or(110, |_| Resources::from(stated).pods);
        Resources { pods, ..Resources::from(stated) }
    }

    pub fn avoided_pods(&self) -> Result<Vec<AvoidedPods>, serde_json::Error> {
        let text = self.metadata.annotations.get("scheduler.alpha.kubernetes.io/preferAvoidPods");
        let list = text.filter(|text| !text.is_empty()).map(serde_json::from_str::<AvoidedPodsList>).transpose()?;
        Ok(list.unwrap_or_default().prefer_avoid_pods)
    }
}

impl Taint {
    pub fn new(key: &str, value: &str, effect: Effect) -> Self {
        Self { key: key.into(), value: value.into(), effect, time_added: None }
    }

    /// The taint that goes with a cordon.
    pub fn unschedulable() -> Self {
        Self::new("node.kubernetes.io/unschedulable", "", Effect::NoSchedule)
    }

    /// Whether the taint tells of one node's present state, and not of the pool that the node is in.
    pub fn is_transient(&self) -> bool {
        const PREFIXES: [&str; 6] = [
            "node.kubernetes.io/",
            "node.cloudprovider.kubernetes.io/",
            "rehome.io/",
            "karpenter.sh/disrupted",
            "ToBeDeletedByClusterAutoscaler",
            "DeletionCandidateOfClusterAutoscaler",
        ];
        PREFIXES.iter().any(|prefix| self.key.starts_with(prefix))
    }

    pub fn is_tolerated_by(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|toleration| toleration.tolerates(self))
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.value.is_empty() { "" } else { "=" };
        write!(out, "{}{sign}{}:{}", self.key, self.value, self.effect)
    }
}

impl std::str::FromStr for Taint {
    type Err = String;

    /// As `kubectl taint` takes it.
    fn from_str(text: &str) -> Result<Self, String> {
        let (pair, effect) = text.rsplit_once(':').unwrap_or_default();
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let effect = effect.parse().ok().filter(|effect| *effect != Effect::Any && !key.is_empty());
        let expected = "KEY[=VALUE]:EFFECT, with the effect NoExecute, NoSchedule or PreferNoSchedule";
        effect
            .map(|effect| Self::new(key, value, effect))
            .ok_or_else(|| format!("expected {expected}, but found {text:?}"))
    }
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let canonical = |text: &Str| text.parse::<i64>().ok().filter(|number| number.to_string() == *text);
        let compared = || Some(canonical(&taint.value)?.cmp(&canonical(&self.value)?));
        (self.effect == Effect::Any || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && match self.operator.as_str() {
                "" | "Equal" => self.value == taint.value,
                "Exists" => true,
                "Lt" => compared().is_some_and(|order| order.is_lt()),
                "Gt" => compared().is_some_and(|order| order.is_gt()),
                _ => false,
            }
    }
}
