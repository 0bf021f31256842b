//! A run, as callers see it.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Run,
    order::Task,
    run::{Head, Stage},
};
use crate::{
    api::{
        counted,
        pb::{self, mark::Setting},
        time,
    },
    plan::{Action, Eviction},
};

pub(super) fn cause(eviction: &Eviction) -> String {
    let Eviction { cause, detail, .. } = eviction;
    if detail.is_empty() { cause.to_string() } else { format!("{cause}: {detail}") }
}

fn name(target: &pb::Target) -> String {
    if target.namespace.is_empty() { target.name.clone() } else { format!("{}/{}", target.namespace, target.name) }
}

fn mark_words(mark: &pb::Mark, is_undone: bool) -> String {
    let target = mark.target.as_ref().map(name).unwrap_or_default();
    let what = match &mark.setting {
        Some(Setting::Taint(taint)) => format!("the taint {}:{}", taint.key, taint.effect),
        Some(Setting::Label(entry)) => format!("the label {}", entry.key),
        Some(Setting::Annotation(entry)) => format!("the annotation {}", entry.key),
        Some(Setting::SurgeFrom(_)) => "an extra replica".into(),
        Some(Setting::Cordon(_)) | None => return format!("{}cordon {target}", if is_undone { "un" } else { "" }),
    };
    if is_undone { format!("take {what} off {target}") } else { format!("put {what} on {target}") }
}

impl Run {
    pub fn progress(&self, cluster: &str) -> pb::Progress {
        let Head { approver, approved, expires, state, ended, message, .. } = self.head.clone();
        let mut progress = pb::Progress {
            plan_id: self.id.clone(),
            cluster: cluster.into(),
            state: state.into(),
            message,
            approver,
            approve_time: Some(time::timestamp(approved)),
            expire_time: Some(time::timestamp(expires)),
            end_time: ended.map(time::timestamp),
            stopping: self.is_stopping(),
            ..Default::default()
        };
        for (_, status) in self.order.steps.iter().zip(&self.statuses).filter(|(step, _)| step.eviction().is_some()) {
            progress.pods += 1;
            match status.stage {
                Stage::Waiting => {}
                Stage::Claimed(_) | Stage::Reading(_) | Stage::InFlight(_) => progress.in_flight += 1,
                Stage::Done => progress.moved += 1,
                Stage::Dropped | Stage::Halted | Stage::Failed => progress.left += 1,
            }
        }
        progress
    }

    /// The steps that differ from those of an earlier copy of this run; without one, all.
    pub fn steps_since(&self, earlier: Option<&Self>) -> Vec<pb::StepProgress> {
        let is_new = |index: &usize| {
            let status = &self.statuses[*index];
            earlier
                .and_then(|run| run.statuses.get(*index))
                .is_none_or(|old| !Arc::ptr_eq(old, status) && old != status)
        };
        let is_shown = |index: &usize| {
            !matches!(self.order.steps[*index].task, Task::Join)
                && (!self.is_clean_up(*index) || self.statuses[*index].attempt > 0)
        };
        (0..self.statuses.len()).filter(is_new).filter(is_shown).map(|index| self.step_progress(index)).collect()
    }

    pub(super) fn step_progress(&self, index: usize) -> pb::StepProgress {
        let status = &self.statuses[index];
        let state = match status.stage {
            Stage::Waiting => pb::StepState::Waiting,
            Stage::Claimed(_) | Stage::Reading(_) => pb::StepState::Claimed,
            Stage::InFlight(_) => pb::StepState::InFlight,
            Stage::Done => pb::StepState::Done,
            Stage::Dropped | Stage::Halted => pb::StepState::Dropped,
            Stage::Failed => pb::StepState::Failed,
        };
        let mut step = pb::StepProgress {
            index: index as u32,
            state: state.into(),
            message: status.message.clone(),
            reasons: status.reasons.iter().map(Into::into).collect(),
            landed_on: status.landed_on.to_string(),
            ..Default::default()
        };
        (step.action, step.node) = match &self.order.steps[index].task {
            Task::Remove { eviction, .. } => {
                step.pod = Some((&eviction.pod).into());
                step.destination = eviction.destination.as_deref().unwrap_or_default().into();
                let verb = match eviction.action {
                    Action::Evict => "evict",
                    Action::Delete => "delete",
                    Action::HandOff => "hand off",
                    Action::ByKubernetes => "see off",
                };
                (format!("{verb} {}", eviction.pod), eviction.node.to_string())
            }
            Task::Mark { .. } | Task::Unmark(_) => {
                let mark = self.order.mark(index).cloned().unwrap_or_default();
                let node = mark.target.clone().filter(|target| target.kind == "Node").unwrap_or_default().name;
                (mark_words(&mark, self.is_undoing(index)), node)
            }
            Task::Scale(pb::Rescale { target, expected, replicas }) => {
                let target = target.as_ref().map(name).unwrap_or_default();
                (format!("scale {target} from {expected} to {replicas}"), String::new())
            }
            Task::Empty(node) => (format!("see {node} empty"), node.to_string()),
            Task::Back(node) => (format!("hear that {node} is back"), node.to_string()),
            Task::Batch => ("choose the next batch".into(), String::new()),
            Task::Moves(nodes) => (format!("plan the moves off {}", counted(nodes.len(), "node")), String::new()),
            Task::Join => Default::default(),
        };
        step
    }

    /// The nodes that the plan empties, in order of name.
    pub fn nodes(&self) -> Vec<pb::NodeProgress> {
        use pb::NodeState::{Back, Draining, Empty, Waiting};
        let mut nodes: BTreeMap<_, _> =
            self.order.batches.iter().flatten().map(|node| (node.as_str(), Waiting)).collect();
        for (step, status) in self.order.steps.iter().zip(&self.statuses) {
            let is_done = status.stage == Stage::Done;
            let (node, reached, state) = match &step.task {
                Task::Mark { mark: pb::Mark { target: Some(node), setting: Some(Setting::Cordon(_)), .. }, .. } => {
                    let is_due =
                        status.stage == Stage::Waiting && step.after.iter().all(|it| self.stage(*it).is_over());
                    (node.name.as_str(), is_due || status.attempt > 0, Draining)
                }
                // A cancelled plan's nodes take pods again.
                Task::Empty(node) => {
                    (node.as_str(), is_done && self.head.ending != Some(pb::PlanState::Cancelled), Empty)
                }
                Task::Back(node) => (node.as_str(), is_done, Back),
                _ => continue,
            };
            let furthest = nodes.entry(node).or_insert(Waiting);
            *furthest = if reached { state.max(*furthest) } else { *furthest };
        }
        let awaits_report = self.order.awaits_reports();
        let progress = |(name, state): (&str, pb::NodeState)| pb::NodeProgress {
            name: name.into(),
            state: state.into(),
            awaits_report,
        };
        nodes.into_iter().map(progress).collect()
    }
}
