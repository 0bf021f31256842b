//! What callers do to a run: start it, resume it, stop it, and report a node back.

use std::sync::Arc;

use jiff::SignedDuration;

use super::{
    NodeShutdown, Order, Run, Turn,
    book::{Entry, Room},
    order::Task,
    run::{Head, Stage, Status},
};
use crate::api::pb::{self, AuditKind, PlanState};

impl Run {
    /// A plan that nobody has approved yet.
    pub fn new(record: &pb::PlanRecord, order: Order) -> Self {
        let head = Head {
            caller: record.caller.clone(),
            approver: String::new(),
            traceparent: String::new(),
            approved: Default::default(),
            expires: Default::default(),
            state: PlanState::Proposed,
            ending: None,
            ended: None,
            message: String::new(),
            batch: 1,
            has_stumbled: false,
        };
        Self { id: record.id.clone(), statuses: vec![Arc::default(); order.steps.len()], order: Arc::new(order), head }
    }

    /// Has the run's steps continue a trace.
    #[must_use]
    pub fn traced(mut self, traceparent: String) -> Self {
        self.head.traceparent = traceparent;
        self
    }

    fn reopen(&mut self, index: usize) {
        let Status { attempt, .. } = *self.statuses[index];
        self.statuses[index] = Arc::new(Status { attempt, ..Status::default() });
    }
}

impl Turn {
    /// Starts a plan that is not running: a new one, or one that failed or expired. The error says why not.
    pub fn approve(&mut self, mut run: Run, approver: &str, valid_for: Option<SignedDuration>) -> Result<(), String> {
        match run.head.state {
            PlanState::Cancelled => return Err("it was cancelled; make a new plan".into()),
            PlanState::Succeeded => return Err("it has been carried out already".into()),
            _ => {}
        }
        let order = run.order.clone();
        if let Some(deadline) = order.deadline.filter(|deadline| *deadline <= self.now) {
            return Err(format!("its deadline passed at {deadline:.0}"));
        }
        for (index, step) in order.steps.iter().enumerate() {
            let is_moving = step.eviction().is_some_and(|eviction| {
                self.ledger.moves.get(&eviction.pod.uid).is_some_and(|open| open.step() == Some((&run.id, index)))
            });
            match step.task {
                // Unless its time was over, a mark is set again: the stop, or someone since, may have undone it.
                Task::Unmark(mark)
                    if run.is_clean_up(index) || step.after.iter().any(|it| run.stage(*it) != Stage::Done) =>
                {
                    [mark, index].into_iter().for_each(|each| run.reopen(each));
                }
                Task::Join => run.reopen(index),
                // Pods may have come since, so a node that is not back yet must be seen empty again.
                Task::Empty(_) if !order.awaits_reports() || run.stage(index + 1) != Stage::Done => run.reopen(index),
                _ if run.stage(index) == Stage::Done => {}
                _ if is_moving && matches!(run.stage(index), Stage::InFlight(_)) => {}
                _ => run.reopen(index),
            }
        }
        let usual = SignedDuration::from_hours(if order.awaits_reports() { 24 } else { 1 });
        let valid_for =
            valid_for.unwrap_or(usual + order.deadline.map_or(SignedDuration::ZERO, |it| it.duration_since(self.now)));
        let (id, expires) = (run.id.clone(), self.now + valid_for);
        run.head = Head {
            approver: approver.into(),
            approved: self.now,
            expires,
            state: PlanState::Approved,
            ending: None,
            ended: None,
            message: String::new(),
            batch: 1,
            has_stumbled: false,
            ..run.head
        };
        self.start_run(run);
        self.audit(self.plan_event(&id, AuditKind::PlanApproved));
        if !order.held.is_empty() {
            self.enter(Entry::Room(id.clone(), Some(Arc::new(Room { held: order.held.clone(), until: expires }))));
        }
        if let Some(node) = &order.shutdown {
            let boot_id = self.view.node(node).map(|node| node.status.node_info.boot_id.clone()).unwrap_or_default();
            let shutdown =
                NodeShutdown { plan: id, is_active: true, start: self.now, end: None, boot_id, was_down: false };
            self.enter(Entry::Shutdown(node.clone(), Some(shutdown)));
        }
        Ok(())
    }

    /// Stops a plan, running or not, and has all that it set undone.
    pub fn cancel(&mut self, mut run: Run, caller: &str) {
        let id = run.id.clone();
        let undoings = (0..run.statuses.len()).filter(|it| run.is_undoing(*it) && run.stage(*it).is_over());
        let undoings: Vec<_> = undoings.filter(|index| run.stage(*index) != Stage::Done).collect();
        // Cancelling once more tries again what could not be undone.
        if run.head.ending == Some(PlanState::Cancelled) && !undoings.iter().any(|it| run.stage(*it) == Stage::Failed) {
            return;
        }
        undoings.into_iter().for_each(|index| run.reopen(index));
        let message = format!("cancelled by {caller}");
        run.head =
            Head { state: PlanState::Running, ending: Some(PlanState::Cancelled), ended: None, message, ..run.head };
        self.start_run(run);
        self.audit(pb::AuditEvent { caller: caller.into(), ..self.plan_event(&id, AuditKind::PlanCancelled) });
        self.enter(Entry::Room(id.clone(), None));
        self.change_shutdown(&id, |shutdown| shutdown.is_active = false);
    }

    /// Has a running plan end in this state, unless it is stopping already.
    pub fn stop(&mut self, id: &str, ending: PlanState, message: impl Into<String>) {
        if self.run(id).head.ending.is_none() {
            self.change_head(id, |head| (head.ending, head.message) = (Some(ending), message.into()));
        }
    }

    pub(super) fn change_shutdown(&mut self, id: &str, change: impl FnOnce(&mut NodeShutdown)) {
        let Some(node) = self.run(id).order.shutdown.clone() else { return };
        if let Some(mut shutdown) = self.ledger.shutdown(&node).filter(|shutdown| shutdown.plan == id).cloned() {
            change(&mut shutdown);
            self.enter(Entry::Shutdown(node, Some(shutdown)));
        }
    }

    /// The error says why the report does not fit.
    pub fn report_back(&mut self, id: &str, node: &str, failure: &str, caller: &str) -> Result<(), String> {
        let run = self.ledger.run(id).ok_or("the plan is not running")?;
        let index = run.order.steps.iter().position(|step| matches!(&step.task, Task::Back(name) if name == node));
        let index = index.ok_or_else(|| format!("the plan does not wait for {node:.253?} to come back, or not yet"))?;
        match run.stage(index) {
            Stage::Done => {}
            Stage::Failed if !failure.is_empty() => {}
            Stage::Failed => return Err(format!("{node} was reported as failed: approve the plan again first")),
            Stage::InFlight(_) if !failure.is_empty() => {
                self.give_up((id, index), Stage::Failed, format!("{:.1000}", failure.escape_debug().to_string()))
            }
            Stage::InFlight(_) => {
                self.set_stage((id, index), Stage::Done, "");
                let event = self.step_event((id, index), AuditKind::NodeBack);
                self.audit(pb::AuditEvent { caller: caller.into(), ..event });
            }
            _ => return Err(format!("{node} is not empty yet")),
        }
        Ok(())
    }
}
