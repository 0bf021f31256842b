//! Moves every run on as far as the view and the clock allow, short of handing anything out.

use std::sync::Arc;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use super::{
    Turn,
    book::{Entry, Room},
    order::Task,
    run::{Stage, Turnout},
    turn::At,
};
use crate::{
    api::pb::{self, AuditKind, PlanState, mark::Setting},
    cluster::{Kind, Object},
    plan::{Action, Drain, Eviction, Intent},
};

/// How long room is still kept for a pending pod once its plan has ended.
const ROOM_AFTER_END: SignedDuration = SignedDuration::from_mins(5);

impl Turn {
    /// Unless the view is current, nothing is concluded from it.
    pub fn settle(&mut self, is_current: bool) {
        let ids = self.ledger.runs.keys().cloned().collect_vec();
        if is_current {
            ids.iter().for_each(|id| self.settle_leases(id));
            self.ledger.moves.clone().values().for_each(|open| self.settle_move(open));
        }
        for id in &ids {
            if self.run(id).is_overdue(self.now) {
                self.stop(id, PlanState::Expired, "its approval ran out");
            }
            self.make_last_calls(id);
            self.settle_steps(id, is_current);
            if self.conclude(id) {
                self.settle_steps(id, is_current);
                self.conclude(id);
            }
        }
        self.forget_old_rests();
        self.forget_late();
        for (id, _) in self.ledger.rooms.clone().into_iter().filter(|(_, room)| room.until <= self.now).collect_vec() {
            self.enter(Entry::Room(id, None));
        }
    }

    pub(super) fn is_going(&self, eviction: &Eviction) -> bool {
        self.view.same_pod(&eviction.pod).is_none_or(|pod| pod.is_deleted())
    }

    /// Settles what was asked for and never confirmed, where the view can tell.
    fn settle_leases(&mut self, id: &str) {
        for (index, step) in self.run(id).order.clone().steps.iter().enumerate() {
            let (at, stage) = ((id, index), self.run(id).stage(index));
            let has_lapsed = stage.lease_end().is_some_and(|end| end <= self.now);
            match step.eviction() {
                // Any other step can safely be done twice.
                None if has_lapsed => self.set_stage(at, Stage::Waiting, "its agent did not report"),
                Some(eviction) if has_lapsed && self.is_going(eviction) => self.confirm_unanswered(at),
                Some(eviction)
                    if eviction.action == Action::HandOff
                        && stage == Stage::Waiting
                        && self.move_of(at).is_some()
                        && self.is_going(eviction) =>
                {
                    self.confirm_unanswered(at);
                }
                _ => {}
            }
        }
    }

    fn settle_steps(&mut self, id: &str, is_current: bool) {
        let order = self.run(id).order.clone();
        for (index, step) in order.steps.iter().enumerate() {
            let at = (id, index);
            if self.status(at).stage == Stage::Waiting {
                let is_passive = step.eviction().is_some_and(|eviction| eviction.action == Action::ByKubernetes)
                    || matches!(step.task, Task::Empty(_) | Task::Back(_) | Task::Batch | Task::Moves(_));
                match self.run(id).turnout(index, self.now) {
                    Turnout::Never => self.halt(at),
                    Turnout::Due if matches!(step.task, Task::Join) => self.set_stage(at, Stage::Done, ""),
                    Turnout::Due if is_passive => self.set_stage(at, Stage::InFlight(self.now), ""),
                    Turnout::Due | Turnout::NotYet => {}
                }
            }
            match (self.status(at).stage, &step.task) {
                (Stage::InFlight(_), _) if !is_current => {}
                (Stage::InFlight(since), Task::Mark { mark, .. }) => self.await_mark(at, since, mark),
                (Stage::InFlight(since), Task::Batch | Task::Moves(_)) => self.roll_on(at, since),
                (Stage::InFlight(since), Task::Empty(node)) => self.await_empty(at, since, node),
                (Stage::InFlight(since), Task::Remove { eviction, .. }) if eviction.action == Action::ByKubernetes => {
                    self.await_controller(at, since, eviction);
                }
                _ => {}
            }
        }
    }

    fn halt(&mut self, at: At) {
        let run = self.run(at.0);
        let message = if run.head.ending.is_some() { "the plan stopped first" } else { "an earlier step failed" };
        if run.order.steps[at.1].eviction().is_some() && run.head.ending.is_none() {
            self.give_up(at, Stage::Halted, message);
        } else {
            self.set_stage(at, Stage::Halted, message);
        }
    }

    /// Keeps a step in flight for this reason, up to the limit.
    pub(super) fn keep_waiting(&mut self, at: At, since: Timestamp, message: String) {
        let patience = self.ledger.budgets.patience();
        if self.now.duration_since(since) > patience {
            self.give_up(at, Stage::Failed, format!("after {patience:#}, {message}"));
        } else {
            self.set_stage(at, Stage::InFlight(since), message);
        }
    }

    /// What follows a mark counts on the scheduler or a controller having seen it. The view is the nearest witness.
    fn await_mark(&mut self, at: At, since: Timestamp, mark: &pb::Mark) {
        let target = mark.target.clone().unwrap_or_default();
        let object = Kind::of("", &target.kind).and_then(|kind| self.view.get(kind, &target.namespace, &target.name));
        let is_shown = match (object.filter(|object| object.metadata().uid == target.uid), &mark.setting) {
            (Some(Object::Node(node)), Some(Setting::Cordon(_))) => node.spec.unschedulable,
            (Some(Object::Node(node)), Some(Setting::Taint(taint))) => {
                node.spec.taints.iter().any(|it| it.key == taint.key)
            }
            (Some(object), Some(Setting::Label(it))) => object.metadata().labels.get(&it.key) == Some(&it.value),
            (Some(object), Some(Setting::Annotation(it))) => {
                object.metadata().annotations.get(&it.key) == Some(&it.value)
            }
            (Some(_), Some(Setting::SurgeFrom(count))) => self.has_surged(&target.workload(), *count),
            _ => true,
        };
        if is_shown {
            self.set_stage(at, Stage::Done, "");
        } else {
            self.keep_waiting(at, since, "the cluster does not show it yet".into());
        }
    }

    fn await_empty(&mut self, at: At, since: Timestamp, node: &str) {
        let (order, view, plain) = (self.run(at.0).order.clone(), self.view.clone(), Drain::default());
        let Some(Ok(request)) = order.request() else { return };
        let drain = if let Intent::Drain(drain) = &request.intent { drain } else { &plain };
        let mut remaining = drain.remaining(&view, node, &request.options.allow, self.now);
        // A pod that was left to finish keeps its record.
        remaining.retain(|pod| !pod.is_finished() || pod.is_deleted());
        let stays = |pod| drain.stays(&view, pod, &request.options.allow, self.now);
        // The volumes of pods that stay with the node never detach.
        let staying = view.pods_on(node).filter(|pod| !pod.is_finished());
        let claims = staying.flat_map(|pod| pod.claim_names().filter_map(|it| view.claim(pod.namespace(), &it)));
        let kept = claims.map(|claim| &claim.spec.volume_name).collect_vec();
        let attached = view.attachments_on(node).filter(|it| !kept.contains(&&it.spec.source.persistent_volume_name));
        let unseen = view.unreadable().map(|(key, _)| key);
        let message = if view.node(node).is_some_and(|node| !node.spec.unschedulable) {
            return self.give_up(at, Stage::Failed, format!("something else has uncordoned {node}"));
        } else if let Some(pod) = remaining.iter().find(|pod| stays(pod).is_none()) {
            format!("{pod} is on {node} and not in this plan: plan the node again")
        } else if let Some(pod) = remaining.iter().find(|pod| !pod.is_deleted()) {
            // Such a pod takes as long as its work does, so only the approval limits the wait.
            let counted_from = if self.now.duration_since(since).as_secs() < 1 { since } else { self.now };
            return self.set_stage(at, Stage::InFlight(counted_from), format!("{pod} has not completed"));
        } else if let Some(pod) = remaining.first() {
            format!("{pod} is still terminating")
        } else if let Some(key) = unseen.filter(|key| key.kind == Kind::Pod && view.object(key).is_none()).min() {
            format!("{key} cannot be read, and may be on {node}")
        } else if let Some(name) = attached.map(|attachment| &attachment.metadata.name).min() {
            format!("VolumeAttachment {name} has not detached")
        } else {
            let doubt = "the agent cannot list VolumeAttachments, so volumes were not checked";
            let doubt = if view.knows(Kind::VolumeAttachment) { "" } else { doubt };
            self.set_stage(at, Stage::Done, doubt);
            return self.audit(pb::AuditEvent { answer: doubt.into(), ..self.step_event(at, AuditKind::NodeEmpty) });
        };
        self.keep_waiting(at, since, message);
    }

    fn await_controller(&mut self, at: At, since: Timestamp, eviction: &Eviction) {
        let has_shrunk = self.run(at.0).order.rescale().is_some_and(|(_, rescale)| {
            let active = rescale.target.as_ref().map_or(0, |target| self.view.headcount(&target.workload()).active);
            active as i64 <= rescale.replicas.into()
        });
        match self.view.same_pod(&eviction.pod) {
            None => self.set_stage(at, Stage::Done, ""),
            Some(pod) if pod.is_active() && has_shrunk => {
                self.give_up(at, Stage::Dropped, "its controller removed another pod instead");
            }
            Some(_) => self.keep_waiting(at, since, "its controller has not removed it".into()),
        }
    }

    /// Starts to stop a run that has no work left, and says so. Ends one that has stopped.
    fn conclude(&mut self, id: &str) -> bool {
        let run = self.ledger.runs[id].clone();
        let indexes = || 0..run.statuses.len();
        let failure = || {
            let mut failed = indexes().filter(|index| run.stage(*index) == Stage::Failed);
            let first = run.step_progress(failed.next()?);
            let more = Some(failed.count()).filter(|count| *count > 0).map(|count| format!(" (and {count} more)"));
            Some(format!("could not {}: {}{}", first.action, first.message, more.unwrap_or_default()))
        };
        let Some(ending) = run.head.ending else {
            let is_done = indexes().all(|index| run.stage(index).is_over() || run.is_clean_up(index));
            match is_done.then(failure) {
                Some(Some(message)) => self.stop(id, PlanState::Failed, message),
                Some(None) => self.stop(id, PlanState::Succeeded, ""),
                None => {}
            }
            return is_done;
        };
        if indexes().any(|index| run.stage(index) == Stage::Waiting || run.stage(index).lease_end().is_some()) {
            return false;
        }
        let is_left_set = indexes().any(|index| run.is_undoing(index) && run.stage(index) == Stage::Failed);
        let (ending, message) = match failure().filter(|_| is_left_set) {
            Some(message) if ending == PlanState::Succeeded => (PlanState::Failed, message),
            Some(message) if message != run.head.message => (ending, format!("{}; {message}", run.head.message)),
            _ => (ending, run.head.message.clone()),
        };
        let now = self.now;
        let cause = format!("{} {message}", ending.as_str_name().trim_start_matches("PLAN_STATE_")).trim_end().into();
        self.change_head(id, |head| (head.state, head.ended, head.message) = (ending, Some(now), message));
        self.audit(pb::AuditEvent { cause, ..self.plan_event(id, AuditKind::PlanEnded) });
        self.change_shutdown(id, |shutdown| _ = shutdown.end.get_or_insert(now));
        if let Some(room) = self.ledger.rooms.get(id) {
            let room = Room { held: run.rooms_made(&room.held), until: now + ROOM_AFTER_END };
            self.enter(Entry::Room(id.into(), (!room.held.is_empty()).then(|| Arc::new(room))));
        }
        self.retire_run(id);
        false
    }
}
