//! Takes in what came of a claimed step.

use jiff::SignedDuration;

use super::{Turn, order::Task, run::Stage, turn::At};
use crate::{
    api::pb::{self, AuditKind, Outcome},
    plan::Action,
};

const FIRST_DELAY: SignedDuration = SignedDuration::from_millis(500);
const LONGEST_DELAY: SignedDuration = SignedDuration::from_secs(60);

impl Turn {
    /// A report on a claim that has been settled, or handed out again, changes nothing.
    pub fn report(&mut self, report: &pb::StepReport) {
        let Some(claim) = &report.claim else { return };
        let at = (claim.plan_id.as_str(), claim.index as usize);
        let status = self.ledger.run(at.0).and_then(|run| run.statuses.get(at.1));
        match (status.filter(|status| status.attempt == claim.attempt).map(|status| status.stage), report.outcome()) {
            (Some(Stage::Reading(_)), Outcome::Gone) => self.confirm_unanswered(at),
            (Some(Stage::Reading(_)), Outcome::Done) => {
                self.put_off(at, "the call's answer was lost, and it had no effect", 0)
            }
            (Some(Stage::Claimed(_)), _) => self.take_answer(at, report),
            _ => {}
        }
    }

    fn take_answer(&mut self, at: At, report: &pb::StepReport) {
        let order = self.run(at.0).order.clone();
        let (step, outcome) = (&order.steps[at.1], report.outcome());
        let is_hand_off = step.eviction().is_some_and(|eviction| eviction.action == Action::HandOff);
        let audit = |turn: &mut Self, kind| {
            turn.audit(pb::AuditEvent {
                status: report.status,
                answer: report.message.clone(),
                ..turn.step_event(at, kind)
            });
        };
        self.change_head(at.0, |head| match outcome {
            Outcome::Done | Outcome::Gone => head.batch += u32::from(!head.has_stumbled && order.is_paced(at.1)),
            Outcome::Retry => {}
            Outcome::Refused | Outcome::Unknown | Outcome::Unspecified => head.has_stumbled = true,
        });
        match (outcome, &step.task) {
            (Outcome::Done, Task::Remove { eviction, .. }) => {
                audit(self, if eviction.action == Action::Delete { AuditKind::Deleted } else { AuditKind::Evicted });
                self.confirm(at);
            }
            (Outcome::Done, task) => {
                let (kind, stage) = match task {
                    Task::Mark { .. } => (AuditKind::Marked, Stage::InFlight(self.now)),
                    Task::Scale(_) => (AuditKind::Scaled, Stage::Done),
                    _ => (AuditKind::Unmarked, Stage::Done),
                };
                audit(self, kind);
                self.set_stage(at, stage, "");
            }
            (Outcome::Gone, Task::Remove { .. }) if is_hand_off && self.status(at).refusals > 0 => {
                self.confirm_unanswered(at)
            }
            (Outcome::Gone, Task::Remove { .. }) => self.note_gone(at),
            (Outcome::Gone, Task::Scale(_)) => self.give_up(at, Stage::Failed, "the workload is gone"),
            (Outcome::Gone, _) => self.set_stage(at, Stage::Done, "its object is gone"),
            // It keeps its claim until the lease is over, by when the call can no longer land.
            (Outcome::Unknown | Outcome::Unspecified, Task::Remove { .. }) => {
                self.change_status(at, |status| status.message.clone_from(&report.message));
            }
            (Outcome::Refused, _) => {
                audit(self, AuditKind::Refused);
                self.fail(at, &report.message);
            }
            (Outcome::Retry | Outcome::Unknown | Outcome::Unspecified, _) => {
                audit(self, AuditKind::Refused);
                self.put_off(at, &report.message, report.retry_after_seconds);
            }
        }
    }

    fn confirm(&mut self, at: At) {
        self.set_stage(at, Stage::InFlight(self.now), "");
        if let Some(open) = self.move_of(at) {
            self.accept_move(&open);
        }
    }

    /// The pod went after it was asked for, though no answer said so.
    pub(super) fn confirm_unanswered(&mut self, at: At) {
        let lost = "no answer was recorded; the pod went after the claim";
        let (kind, answer) = match self.run(at.0).order.steps[at.1].eviction().map(|eviction| eviction.action) {
            Some(Action::HandOff) => (AuditKind::HandedOff, ""),
            Some(Action::Delete) => (AuditKind::Deleted, lost),
            _ => (AuditKind::Evicted, lost),
        };
        self.audit(pb::AuditEvent { answer: answer.into(), ..self.step_event(at, kind) });
        self.confirm(at);
    }

    /// The pod went by other hands. If it was claimed, its move stays open, since its workload is short all the same.
    pub(super) fn note_gone(&mut self, at: At) {
        self.audit(self.step_event(at, AuditKind::AlreadyGone));
        self.set_stage(at, Stage::Done, "it was gone already");
        if let Some(open) = self.move_of(at) {
            self.accept_move(&open);
        }
    }

    fn fail(&mut self, at: At, message: &str) {
        self.move_of(at).inspect(|open| self.close_move(open));
        self.give_up(at, Stage::Failed, message);
    }

    /// Lets the step wait, twice as long as the last time.
    fn put_off(&mut self, at: At, message: &str, least_seconds: u32) {
        if self.status(at).refusals > 0 && self.is_out_of_patience(at) {
            return self.fail(at, message);
        }
        let is_hand_off = self.run(at.0).order.steps[at.1].eviction().is_some_and(|it| it.action == Action::HandOff);
        // An operator that was asked may be moving the pod.
        self.move_of(at).filter(|_| !is_hand_off).inspect(|open| self.close_move(open));
        let now = self.now;
        self.change_status(at, |status| {
            let delay =
                (FIRST_DELAY * (1 << status.refusals.min(16))).max(SignedDuration::from_secs(least_seconds.into()));
            (status.stage, status.retry) = (Stage::Waiting, Some(now + delay.min(LONGEST_DELAY)));
            (status.refusals, status.message) = (status.refusals + 1, message.into());
            status.blocked.get_or_insert(now);
        });
    }
}
