//! An approved plan, and how far each of its steps has come.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Order, order::Task};
use crate::{api::pb, cluster::Str, guard::Reason};

#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    pub(super) id: String,
    pub(super) order: Arc<Order>,
    pub(super) head: Head,
    pub(super) statuses: Vec<Arc<Status>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Head {
    pub caller: String,
    pub approver: String,
    /// The trace of the approving call.
    pub traceparent: String,
    pub approved: Timestamp,
    pub expires: Timestamp,
    pub state: pb::PlanState,
    /// Once this is set only undoings start, and the plan ends in this state when they are in.
    pub ending: Option<pb::PlanState>,
    pub ended: Option<Timestamp>,
    pub message: String,
    /// The most paced steps that agents may hold at once. Each success adds one, so it doubles with each batch.
    pub batch: u32,
    /// A failure has stopped that growth.
    pub has_stumbled: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Stage {
    #[default]
    Waiting,
    /// An agent may act until this time.
    Claimed(Timestamp),
    /// A removal's answer was lost. It keeps its slot while an agent, until this time, reads the pod afresh.
    Reading(Timestamp),
    /// Its effect has been awaited since this time.
    InFlight(Timestamp),
    Done,
    /// Left out. What follows it goes on.
    Dropped,
    /// Left out, as an earlier step failed or the plan stopped.
    Halted,
    Failed,
}

impl Stage {
    pub fn lease_end(self) -> Option<Timestamp> {
        if let Self::Claimed(end) | Self::Reading(end) = self { Some(end) } else { None }
    }

    pub fn is_over(self) -> bool {
        matches!(self, Self::Done | Self::Dropped | Self::Halted | Self::Failed)
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Status {
    pub stage: Stage,
    /// How often it has been handed out.
    pub attempt: u32,
    /// The agent that had it last.
    pub agent: Str,
    /// Since when the cluster has held it up.
    pub blocked: Option<Timestamp>,
    pub refusals: u32,
    pub retry: Option<Timestamp>,
    pub message: String,
    pub reasons: Vec<Reason>,
    pub landed_on: Str,
}

/// What a waiting step's predecessors make of it.
#[derive(PartialEq)]
pub(super) enum Turnout {
    Due,
    NotYet,
    Never,
}

impl Run {
    pub fn id(&self) -> &str {
        &self.id
    }

    /// As the history names it.
    pub fn intent(&self) -> &'static str {
        self.order.request.as_ref().and_then(|request| request.intent.as_ref()).map_or("shutdown", Into::into)
    }

    pub fn has_ended(&self) -> bool {
        self.head.ended.is_some()
    }

    pub fn is_stopping(&self) -> bool {
        self.head.ending.is_some() && !self.has_ended()
    }

    /// Whether its approval has run out and it has not been told to stop.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.head.ending.is_none() && self.head.expires <= now
    }

    pub(super) fn stage(&self, index: usize) -> Stage {
        self.statuses[index].stage
    }

    pub(super) fn is_undoing(&self, index: usize) -> bool {
        matches!(self.order.steps[index].task, Task::Unmark(_))
    }

    /// Whether the step is one that only a stopping plan takes.
    pub(super) fn is_clean_up(&self, index: usize) -> bool {
        self.is_undoing(index) && self.order.steps[index].after.is_empty()
    }

    pub(super) fn turnout(&self, index: usize, now: Timestamp) -> Turnout {
        let step = &self.order.steps[index];
        match (self.head.ending, &step.task) {
            // A count that is restored during the eviction could lose both pods.
            (Some(_), Task::Unmark(_)) if step.after.iter().any(|it| self.stage(*it).lease_end().is_some()) => {
                return Turnout::NotYet;
            }
            (Some(ending), Task::Unmark(mark)) => return self.turnout_of_undoing(*mark, ending),
            (Some(_), _) => return Turnout::Never,
            (None, _) if self.is_clean_up(index) => return Turnout::NotYet,
            (None, _) => {}
        }
        let mut stages = step.after.iter().map(|earlier| self.stage(*earlier));
        if !self.order.is_urgent && stages.clone().any(|stage| matches!(stage, Stage::Failed | Stage::Halted)) {
            if let Task::Unmark(mark) = step.task {
                self.turnout_of_undoing(mark, pb::PlanState::Failed)
            } else {
                Turnout::Never
            }
        } else if stages.all(Stage::is_over) || step.latest.is_some_and(|latest| latest <= now) {
            Turnout::Due
        } else {
            Turnout::NotYet
        }
    }

    fn turnout_of_undoing(&self, mark: usize, ending: pb::PlanState) -> Turnout {
        let stays = matches!(self.order.steps[mark].task, Task::Mark { is_lasting: true, .. });
        match () {
            _ if self.statuses[mark].attempt == 0 || (stays && ending != pb::PlanState::Cancelled) => Turnout::Never,
            _ if self.stage(mark).lease_end().is_some() => Turnout::NotYet,
            _ => Turnout::Due,
        }
    }

    /// The nodes that the plan has cordoned to empty them, and has not had back.
    pub fn draining(&self) -> impl Iterator<Item = String> {
        let is_out = |node: &pb::NodeProgress| matches!(node.state(), pb::NodeState::Draining | pb::NodeState::Empty);
        self.nodes().into_iter().filter(is_out).map(|node| node.name)
    }
}
