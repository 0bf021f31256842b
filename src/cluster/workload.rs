//! Controllers, and the objects that govern how many of their pods run.

use std::{collections::BTreeMap, fmt, str::FromStr};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Labels, Meta, OwnerRef, Selector, Str, quantity::TextOrNumber};

/// A number of pods, or a percentage of some total.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Amount {
    Count(u32),
    Percent(u32),
}

impl Amount {
    /// A percentage rounds up.
    pub fn of(self, total: i64) -> i64 {
        match self {
            Self::Count(count) => count.into(),
            Self::Percent(percent) => total.saturating_mul(percent.into()).saturating_add(99) / 100,
        }
    }
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed =
            text.strip_suffix('%').map_or_else(|| text.parse().map(Self::Count), |n| n.parse().map(Self::Percent));
        parsed.map_err(|_| format!("{text:?} is neither a whole number nor a percentage"))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(out, "{count}"),
            Self::Percent(percent) => write!(out, "{percent}%"),
        }
    }
}

impl Serialize for Amount {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Count(count) => to.serialize_u32(*count),
            Self::Percent(_) => to.collect_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(TextOrNumber(str::parse))
    }
}

/// A ReplicationController selects by a plain map; the other controllers have a selector.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a label selector")]
pub enum OwnedPods {
    Labelled(Labels),
    Selected(Selector),
}

slim! {
    /// A ReplicaSet, ReplicationController, Deployment, StatefulSet, DaemonSet or Job.
    pub struct Controller {
        pub metadata: Meta,
        pub spec: ControllerSpec,
        pub status: ControllerStatus,
    }

    pub struct ControllerSpec {
        pub replicas: Option<i32>,
        pub selector: Option<OwnedPods>,
        pub min_ready_seconds: i32,
        pub paused: bool,
        pub strategy: Strategy,
        pub pod_management_policy: Str,
        pub ordinals: Ordinals,
        pub parallelism: Option<i32>,
        pub completions: Option<i32>,
        pub backoff_limit: Option<i32>,
        pub backoff_limit_per_index: Option<i32>,
        pub pod_failure_policy: Option<Box<PodFailurePolicy>>,
        pub pod_replacement_policy: Str,
    }

    pub struct Strategy {
        #[serde(rename = "type")]
        pub kind: Str,
        pub rolling_update: RollingUpdate,
    }

    pub struct RollingUpdate {
        pub max_surge: Option<Amount>,
    }

    pub struct Ordinals {
        pub start: i32,
    }

    pub struct PodFailurePolicy {
        pub rules: Vec<PodFailureRule>,
    }

    pub struct PodFailureRule {
        pub action: Str,
        pub on_exit_codes: Option<ExitCodes>,
        pub on_pod_conditions: Vec<super::Condition>,
    }

    pub struct ExitCodes {
        pub operator: Str,
        pub values: Vec<i32>,
    }

    pub struct ControllerStatus {
        /// A Job's failed pods.
        pub failed: i32,
    }

    /// A PodDisruptionBudget.
    pub struct Budget {
        pub metadata: Meta,
        pub spec: BudgetSpec,
        pub status: Option<BudgetStatus>,
    }

    pub struct BudgetSpec {
        /// Without one, the budget covers no pod.
        pub selector: Option<Selector>,
        pub min_available: Option<Amount>,
        pub max_unavailable: Option<Amount>,
        pub unhealthy_pod_eviction_policy: Str,
    }

    pub struct BudgetStatus {
        pub observed_generation: i64,
        pub disruptions_allowed: i32,
        pub current_healthy: i32,
        pub desired_healthy: i32,
        pub expected_pods: i32,
        pub disrupted_pods: BTreeMap<Str, Timestamp>,
    }

    /// A HorizontalPodAutoscaler.
    pub struct Autoscaler {
        pub metadata: Meta,
        pub spec: AutoscalerSpec,
    }

    pub struct AutoscalerSpec {
        pub scale_target_ref: OwnerRef,
    }

    /// A gang, as coscheduling and Volcano declare one.
    pub struct PodGroup {
        pub metadata: Meta,
        pub spec: PodGroupSpec,
    }

    pub struct PodGroupSpec {
        pub min_member: i32,
    }
}

impl Controller {
    /// The wanted count, for the kinds that have one.
    pub fn replicas(&self) -> i64 {
        self.spec.replicas.unwrap_or(1).into()
    }

    pub fn selector(&self) -> Option<Selector> {
        self.spec.selector.clone().map(|owned| match owned {
            OwnedPods::Labelled(labels) => labels.into(),
            OwnedPods::Selected(selector) => selector,
        })
    }
}
