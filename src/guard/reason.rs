//! Why a pod stays, why a node cannot host it, and what a plan warns of.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::{cluster::Pod, schedule::Filter};

/// The kinds of reason. The API's `ReasonCode` has one value, with its meaning, for each.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    // Placement and gain.
    NoDestination,
    NoGain,
    RoomHeld,
    PreemptorUnseen,
    UnknownScheduler,
    UnknownVolume,
    UnknownResourceClaim,
    // Availability.
    LastReplica,
    DisruptionBudget,
    SeveralBudgets,
    SurgeUnsafe,
    // Limits.
    TotalLimit,
    NodeLimit,
    NamespaceLimit,
    WorkloadLimit,
    Cooldown,
    Backoff,
    // Protections.
    NoController,
    LocalData,
    JobWouldFail,
    RunningJob,
    GangMember,
    OptedOut,
    NodeOptedOut,
    PriorityNotLower,
    Protected,
    // Pods that there is no need to evict.
    DaemonSet,
    MirrorPod,
    Terminating,
    AwaitingCompletion,
    AlreadyMoving,
    NodeBlocked,
    // Why a consolidation keeps a node.
    RoomNeeded,
    Headroom,
    // Why a node cannot host a pod.
    NodeCordoned,
    NodeTainted,
    NodeAffinity,
    VolumeUnreachable,
    VolumeConflict,
    VolumeLimit,
    PodAffinity,
    PodAntiAffinity,
    TopologySpread,
    HostPort,
    InsufficientResources,
    PreferAvoidPods,
    // Warnings.
    KindAbsent,
    UnreadableObject,
    UnknownPlugin,
    ShortGrace,
    NoPrice,
    PriorityClassIgnored,
    ShutdownDisabled,
    CountOwnedElsewhere,
    ScaleDownWaits,
    Unproven,
    NoUsage,
    SettingIgnored,
}

impl From<Filter> for Code {
    fn from(filter: Filter) -> Self {
        match filter {
            Filter::Cordoned => Self::NodeCordoned,
            Filter::Taint => Self::NodeTainted,
            Filter::NodeAffinity => Self::NodeAffinity,
            Filter::VolumeBinding | Filter::VolumeZone => Self::VolumeUnreachable,
            Filter::VolumeConflict => Self::VolumeConflict,
            Filter::VolumeLimit => Self::VolumeLimit,
            Filter::PodAffinity => Self::PodAffinity,
            Filter::PodAntiAffinity | Filter::ExistingAntiAffinity => Self::PodAntiAffinity,
            Filter::TopologyKey | Filter::TopologySpread => Self::TopologySpread,
            Filter::HostPort => Self::HostPort,
            Filter::Resources => Self::InsufficientResources,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reason {
    pub code: Code,
    pub message: String,
    /// The object at fault, as "Kind namespace/name". Empty if there is none.
    pub object: String,
    /// Whether the cause may pass with no action.
    pub waiting_helps: bool,
}

impl Reason {
    pub fn new(code: Code, object: impl Display, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), object: object.to_string(), waiting_helps: false }
    }

    /// A reason that lies in the pod itself.
    pub fn of_pod(code: Code, pod: &Pod, message: impl Into<String>) -> Self {
        Self::new(code, format_args!("Pod {pod}"), message)
    }

    #[must_use]
    pub fn passing(self, waiting_helps: bool) -> Self {
        Self { waiting_helps, ..self }
    }
}
