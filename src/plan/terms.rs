//! The terms on which an intent nominates a pod, and the funnel's refusal.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Action;
use crate::{
    cluster::NodeId,
    guard::{Code, Protections, Reason, Situation},
    schedule::Overlay,
};

/// What the funnel asks of a move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    pub protections: Option<Protections>,
    pub budgets: Budgets,
    /// Whether a replicated workload keeps a ready pod throughout.
    pub keeps_replica: bool,
    /// Whether the request's limits and holds apply.
    pub limited: bool,
    pub destination: Need,
    /// Whether the replacement may land on the node that the pod leaves.
    pub may_return: bool,
}

/// How PodDisruptionBudgets bind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Budgets {
    /// A move may wait for an earlier one to refill the budget.
    InWaves,
    /// All moves go at once, within what the budget allows now.
    Together,
    /// All go at once. A move past the budget is a direct deletion, and is marked.
    Violable,
    /// An extra replica is ready before the pod goes, so the move takes nothing from its budget.
    Surged,
    Ignored,
}

/// Whether a move needs a destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Need {
    /// As far as the request's placement mode says.
    Required,
    /// The pod goes regardless. A destination is given where one exists.
    Optional,
    /// The pod is not replaced.
    None,
}

impl Rules {
    /// For a pod that could just as well stay.
    pub fn voluntary(situation: Situation) -> Self {
        Self {
            protections: Some(Protections::of(situation)),
            budgets: Budgets::InWaves,
            keeps_replica: true,
            limited: true,
            destination: Need::Required,
            may_return: false,
        }
    }

    /// For a pod that Kubernetes removes whatever a plan says.
    pub const FORCED: Self = Self {
        protections: None,
        budgets: Budgets::Ignored,
        keeps_replica: false,
        limited: false,
        destination: Need::Optional,
        may_return: true,
    };
}

/// Tests an overlay in which the pod has left and its replacement is at the destination, if it has one.
/// An error says, in words, why the move does not advance the goal.
pub type Gain<'a, 'v> = &'a dyn Fn(&mut Overlay<'v>, Option<NodeId>) -> Result<(), String>;

#[derive(Clone, Copy)]
pub struct Terms<'a, 'v> {
    pub cause: &'a str,
    pub detail: &'a str,
    pub rules: Rules,
    /// The funnel turns `Evict` into `HandOff` or `Delete` where that is called for.
    pub action: Action,
    pub gain: Option<Gain<'a, 'v>>,
    /// Earlier moves, by index, that this one must wait for beside those that budgets and room call for.
    pub after: &'a [usize],
    pub not_before: Option<Timestamp>,
    pub grace_seconds: Option<i64>,
    /// Look for a destination even when something else holds the pod, so that a refusal has every reason.
    pub thorough: bool,
}

impl<'a> Terms<'a, '_> {
    pub fn new(cause: &'a str, rules: Rules) -> Self {
        Self {
            cause,
            detail: "",
            rules,
            action: Action::Evict,
            gain: None,
            after: &[],
            not_before: None,
            grace_seconds: None,
            thorough: false,
        }
    }
}

/// Why the funnel left a pod where it is. It has no reason only when planning was cancelled.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub reasons: Vec<Reason>,
}

impl Refusal {
    pub fn only_lacks_node(&self) -> bool {
        self.reasons.iter().all(|reason| reason.code == Code::NoDestination)
    }

    pub fn waiting_helps(&self) -> bool {
        self.reasons.iter().all(|reason| reason.waiting_helps)
    }
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        Self { reasons: vec![reason] }
    }
}
