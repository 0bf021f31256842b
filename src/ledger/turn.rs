//! One writer's turn at a cluster: it changes a copy of the state, and notes all that must be stored with it.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::{
    Ledger, Order, Run, State,
    book::{Entry, path},
    log::{Edit, Record},
    order::Task,
    run::{Head, Stage, Status},
};
use crate::{
    api::{Invalid, pb, time},
    cluster::View,
    plan::Request,
};

pub struct Turn {
    pub(super) now: Timestamp,
    pub(super) view: View,
    pub(super) ledger: Ledger,
    revision: i64,
    record: Record,
    effects: Effects,
}

/// What a turn leaves to be stored, all in one transaction.
#[derive(Default)]
pub struct Effects {
    /// The log's next revision, unless nothing changed.
    pub record: Option<Vec<u8>>,
    /// In order. Their cluster is still to be set.
    pub events: Vec<pb::AuditEvent>,
    pub plan_states: BTreeMap<String, pb::PlanState>,
    pub ended: Vec<Arc<Run>>,
}

/// Names one step of one run.
pub(super) type At<'a> = (&'a str, usize);

impl Turn {
    pub fn new(state: &State, now: Timestamp) -> Self {
        let State { revision, view, ledger } = state.clone();
        let record = Record { edits: Vec::new(), entries: Vec::new() };
        Self { now, view, ledger, revision, record, effects: Effects::default() }
    }

    pub fn finish(self) -> (State, Effects) {
        let Self { view, ledger, revision, record, effects, .. } = self;
        let has_changed = !(record.edits.is_empty() && record.entries.is_empty() && effects.events.is_empty());
        let effects = Effects { record: has_changed.then(|| record.encode()), ..effects };
        (State { revision: revision + i64::from(has_changed), view, ledger }, effects)
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(super) fn edit(&mut self, edit: Edit) {
        edit.clone().apply(&mut self.view);
        self.record.edits.push(edit);
    }

    pub(super) fn enter(&mut self, entry: Entry) {
        self.ledger.apply(entry.clone());
        self.record.entries.push(entry);
    }

    pub(super) fn run(&self, id: &str) -> &Run {
        &self.ledger.runs[id]
    }

    pub(super) fn status(&self, (id, index): At) -> &Status {
        &self.run(id).statuses[index]
    }

    pub(super) fn start_run(&mut self, run: Run) {
        self.effects.plan_states.insert(run.id.clone(), run.head.state);
        self.enter(Entry::Run(run.id.clone(), Some(Arc::new(run))));
    }

    /// Gives a run the steps and batches of a changed copy of its order.
    pub(super) fn amend(&mut self, id: &str, order: Order) {
        let old = &self.run(id).order.steps;
        let changed =
            order.steps.into_iter().enumerate().filter(|(index, step)| old.get(*index) != Some(step)).collect();
        self.enter(Entry::Steps(id.into(), changed, order.batches));
    }

    /// A run's request, with the present time and ledger.
    pub(super) fn request_of(&self, run: &Run) -> Option<Result<Request, Invalid>> {
        let held = self.ledger.held(self.now).map(|(_, held)| held.clone()).collect();
        let in_flight = self.ledger.in_flight();
        Some(run.order.request()?.clone().map(|request| Request { now: self.now, in_flight, held, ..request }))
    }

    pub(super) fn retire_run(&mut self, id: &str) {
        self.effects.ended.push(self.ledger.runs[id].clone());
        self.enter(Entry::Run(id.into(), None));
    }

    pub(super) fn change_head(&mut self, id: &str, change: impl FnOnce(&mut Head)) {
        let mut head = self.run(id).head.clone();
        change(&mut head);
        if head.state != self.run(id).head.state {
            self.effects.plan_states.insert(id.into(), head.state);
        }
        if head != self.run(id).head {
            self.enter(Entry::Head(id.into(), head));
        }
    }

    pub(super) fn change_status(&mut self, at: At, change: impl FnOnce(&mut Status)) {
        let mut status = self.status(at).clone();
        change(&mut status);
        if status != *self.status(at) {
            self.enter(Entry::Status(at.0.into(), at.1, Arc::new(status)));
        }
    }

    pub(super) fn set_stage(&mut self, at: At, stage: Stage, message: impl Into<String>) {
        self.change_status(at, |status| (status.stage, status.message) = (stage, message.into()));
    }

    /// Ends a step that was not carried out, and says why in the trail.
    pub(super) fn give_up(&mut self, at: At, stage: Stage, message: impl Into<String>) {
        let cause = message.into();
        self.set_stage(at, stage, &cause);
        let kind = if stage == Stage::Failed { pb::AuditKind::StepFailed } else { pb::AuditKind::StepDropped };
        self.audit(pb::AuditEvent { cause, ..self.step_event(at, kind) });
    }

    pub(super) fn audit(&mut self, event: pb::AuditEvent) {
        self.effects.events.push(pb::AuditEvent { time: Some(time::timestamp(self.now)), ..event });
    }

    pub(super) fn plan_event(&self, id: &str, kind: pb::AuditKind) -> pb::AuditEvent {
        let Head { caller, approver, .. } = self.run(id).head.clone();
        pb::AuditEvent { kind: kind.into(), plan_id: id.into(), caller, approver, ..Default::default() }
    }

    pub(super) fn step_event(&self, at: At, kind: pb::AuditKind) -> pb::AuditEvent {
        let (run, index) = (self.run(at.0), at.1);
        let pb::StepProgress { action, pod, node, destination, .. } = run.step_progress(index);
        let (cause, workload) = match &run.order.steps[index].task {
            Task::Remove { eviction, .. } => (super::progress::cause(eviction), eviction.workload.clone()),
            Task::Scale(rescale) => (action, rescale.target.as_ref().map(pb::Target::workload)),
            _ => (action, None),
        };
        let (agent, workload) = (self.status(at).agent.to_string(), workload.as_ref().map(path).unwrap_or_default());
        pb::AuditEvent { agent, pod, workload, node, cause, destination, ..self.plan_event(at.0, kind) }
    }
}
