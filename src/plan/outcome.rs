//! What a caller gets.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Fleet, Rules};
use crate::{
    cluster::{PodRef, Str, Taint, Workload},
    guard::Reason,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub goal_met: bool,
    /// In an order in which they could run one by one.
    pub evictions: Vec<Eviction>,
    /// Blockers first.
    pub skipped: Vec<Skipped>,
    pub placements: Vec<Placement>,
    /// These come before every eviction.
    pub node_steps: Vec<NodeStep>,
    pub warnings: Vec<Reason>,
    pub measures: Vec<Measure>,
    pub fleet: Fleet,
    /// An estimate of how long the moves take.
    pub seconds: i64,
}

/// A count of what one strategy is against, as it is and as the plan should leave it.
#[derive(Clone, Debug, PartialEq)]
pub struct Measure {
    pub profile: Str,
    pub strategy: Str,
    pub name: Str,
    pub before: i64,
    pub after: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Eviction {
    /// Its place in the plan's list, from 1.
    pub id: u32,
    pub pod: PodRef,
    pub node: Str,
    /// Where the replacement is predicted to land.
    pub destination: Option<Str>,
    /// The depth in the order graph, from 1.
    pub wave: u32,
    /// The evictions that must have finished first. Each has a lower id.
    pub after: Vec<u32>,
    pub not_before: Option<Timestamp>,
    /// One word for what chose the pod: the intent, a strategy or a controller's rule.
    pub cause: Str,
    /// The particulars, for people.
    pub detail: String,
    pub action: Action,
    pub workload: Option<Workload>,
    /// Replaces the pod's own grace period.
    pub grace_seconds: Option<i64>,
    /// Whether a controller will make a replacement.
    pub replaced: bool,
    /// Whether the workload has no ready pod until the replacement is up, or for good.
    pub downtime: bool,
    /// What kept the destination from being checked.
    pub unverified: Option<Reason>,
    pub violates_budget: bool,
    /// The pending pod that this move makes room for.
    pub preemptor: Option<Placement>,
    /// What the funnel asked of this move, and asks again at its claim.
    pub rules: Rules,
    /// From 1. In a rolling drain, a batch starts once the nodes of the one before are back.
    pub batch: u32,
    /// How long it takes from its start to the end of all that waits for it. The longest should start first.
    pub chain_seconds: i64,
    pub last_call: Option<LastCall>,
    /// Its replacement stays pending until the node is back.
    pub waits_for_node: bool,
}

/// The latest start that gives a pod its grace before a deadline. Then it waits for no other move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastCall {
    pub at: Timestamp,
    /// Whether the pod is then deleted if its budget refuses.
    pub deletes: bool,
}

/// How a pod is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Action {
    /// Through the Eviction API.
    Evict,
    /// Directly, past any budget.
    Delete,
    /// Its operator takes the eviction as a request, and moves the pod itself.
    HandOff,
    /// Its controller or its kubelet removes it.
    ByKubernetes,
}

/// A candidate that stays.
#[derive(Clone, Debug, PartialEq)]
pub struct Skipped {
    pub pod: PodRef,
    pub node: Str,
    /// Whether it keeps the goal from being met.
    pub blocking: bool,
    pub reasons: Vec<Reason>,
}

/// Where a pending pod goes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub pod: PodRef,
    pub node: Str,
}

/// A change to a node that the plan's predictions count on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeStep {
    pub node: Str,
    pub change: NodeChange,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum NodeChange {
    /// Outlasts a plan that is not cancelled.
    Cordon,
    /// Lasts only while the plan runs.
    Taint(Taint),
    /// A key and a value. It lasts as a cordon does.
    Label(Str, Str),
}
