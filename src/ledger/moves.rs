//! Moves in flight: from the claim until the pod is gone and its workload is whole again.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    Turn,
    book::{Entry, Rest, Spent, path},
    budgets::Scopes,
    run::Stage,
    turn::At,
};
use crate::{
    api::{pb, time},
    cluster::{Kind, Pod, PodRef, Workload},
    plan::{Eviction, InFlight, is_replaced},
};

/// The rest of a workload whose replacement came back. It doubles with each plan in which that happens again.
const FIRST_BACKOFF: SignedDuration = SignedDuration::from_mins(10);
const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_hours(24);
const STARTUP_MEMORY: SignedDuration = SignedDuration::from_hours(30 * 24);
/// How long past its grace an urgent plan waits for a pod to go.
const URGENT_PATIENCE: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Move {
    pub flight: InFlight,
    /// The plan and the step. An eviction by another tool has none.
    pub origin: Option<(String, usize)>,
    /// What every event about the move says of it.
    pub about: pb::AuditEvent,
    pub workload: Option<Workload>,
    pub scopes: Scopes,
    pub start: Timestamp,
    pub grace: SignedDuration,
    /// Whether the pod is known to be going.
    pub is_accepted: bool,
    /// The workload's available count before. `None` if it is enough that the pod is gone.
    pub whole: Option<i64>,
    pub successor: Option<(PodRef, crate::cluster::Str)>,
    /// Whether a replacement on the same node is a failure. It is not where that was foreseen, as for an old pod.
    pub backs_off: bool,
}

impl Move {
    pub fn step(&self) -> Option<At<'_>> {
        self.origin.as_ref().map(|(id, index)| (id.as_str(), *index))
    }

    /// Once the replacement has a node, the view counts it and no room is kept for it.
    pub fn as_seen(&self) -> InFlight {
        let destination = self.flight.destination.clone().filter(|_| self.successor.is_none());
        InFlight { destination, ..self.flight.clone() }
    }
}

impl Turn {
    pub(super) fn is_available(&self, pod: &Pod) -> bool {
        let least = self.view.controller_of(&pod.metadata).map_or(0, |(_, owner)| owner.spec.min_ready_seconds);
        let is_proven = |since| least == 0 || self.now.duration_since(since).as_secs() >= least.into();
        pod.is_healthy() && pod.ready_since().is_none_or(is_proven)
    }

    pub(super) fn available(&self, workload: &Workload) -> i64 {
        let counts = |pod: &&Pod| self.is_available(pod) && !self.ledger.moves.contains_key(&pod.metadata.uid);
        self.view.pods_of(workload).into_iter().filter(counts).count() as i64
    }

    /// Opens the move of a pod as it was just before, for a step or for another tool.
    pub(super) fn open_move(&mut self, flight: InFlight, step: Option<(At, &Eviction)>) {
        let (pod, workload) = (flight.pod.clone(), self.view.workload_of(&flight.pod));
        let has_successor = step.map_or_else(|| is_replaced(&self.view, &pod), |(_, eviction)| eviction.replaced);
        // A victim's replacement with nowhere to go would hold its slot until the time limit.
        let is_stranded = step.is_some_and(|(_, it)| it.preemptor.is_some()) && flight.destination.is_none();
        // A DaemonSet's pod ends with its node.
        let has_successor = has_successor && (!pod.is_daemon() || self.view.node(&pod.node_name).is_some());
        let awaits = has_successor && !is_stranded && pod.is_healthy() && pod.controller_kind() != Some(Kind::Job);
        let whole = workload.as_ref().filter(|_| awaits).map(|workload| {
            // While earlier moves are open, the count is short of what it was before any of them.
            let earlier = self.ledger.moves.values().filter(|open| open.workload.as_ref() == Some(workload));
            earlier.filter_map(|open| open.whole).fold(self.available(workload), i64::max)
        });
        let about = match step {
            Some((at, _)) => self.step_event(at, pb::AuditKind::Unspecified),
            None => pb::AuditEvent {
                pod: Some((&pod.reference()).into()),
                node: pod.node_name.to_string(),
                workload: workload.as_ref().map(path).unwrap_or_default(),
                ..Default::default()
            },
        };
        let grace = step.and_then(|(_, eviction)| eviction.grace_seconds).unwrap_or(pod.grace_seconds());
        self.put_move(Move {
            origin: step.map(|((id, index), _)| (id.into(), index)),
            scopes: Scopes::of(&self.view, &pod),
            start: self.now,
            grace: SignedDuration::from_secs(grace.clamp(0, i32::MAX.into())),
            is_accepted: false,
            successor: None,
            backs_off: step.is_some_and(|((id, _), _)| self.run(id).order.backs_off)
                && flight.destination.as_ref() != Some(&pod.node_name),
            flight,
            about,
            workload,
            whole,
        });
    }

    pub(super) fn put_move(&mut self, open: Move) {
        self.enter(Entry::Move(open.flight.pod.metadata.uid.clone(), Some(Arc::new(open))));
    }

    /// The step's own move, if it has one open.
    pub(super) fn move_of(&self, at: At) -> Option<Arc<Move>> {
        let pod = &self.run(at.0).order.steps[at.1].eviction()?.pod;
        self.ledger.moves.get(&pod.uid).filter(|open| open.step() == Some(at)).cloned()
    }

    pub(super) fn close_move(&mut self, open: &Move) {
        self.enter(Entry::Move(open.flight.pod.metadata.uid.clone(), None));
    }

    /// The pod is going: it counts against the periods, and its workload's cooldown starts.
    pub(super) fn accept_move(&mut self, open: &Move) {
        self.put_move(Move { is_accepted: true, start: self.now, ..open.clone() });
        self.enter(Entry::Spent(Arc::new(Spent { time: self.now, scopes: open.scopes.clone() })));
        let cooldown_end = self.now + self.ledger.budgets.rest();
        if cooldown_end > self.now {
            let plan = open.about.plan_id.clone();
            self.change_rest(open, |rest| (rest.plan, rest.cooldown_end) = (plan, cooldown_end));
        }
    }

    fn change_rest(&mut self, open: &Move, change: impl FnOnce(&mut Rest)) {
        let Some(workload) = open.workload.clone() else { return };
        let (key, (plan, cooldown_end, returns, returned_in, backoff_end)) = (path(&workload), Default::default());
        let blank = Rest { workload, plan, cooldown_end, returns, returned_in, backoff_end, startup: None };
        let mut rest = self.ledger.rests.get(&key).map_or(blank, |rest| Rest::clone(rest));
        change(&mut rest);
        self.enter(Entry::Rest(key, Some(Arc::new(rest))));
    }

    /// Notes where a move's replacement landed.
    pub(super) fn land(&mut self, open: &Move, successor: &Pod) {
        self.put_move(Move { successor: Some((successor.reference(), successor.node_name.clone())), ..open.clone() });
        if let Some(at) = open.step().filter(|(id, _)| self.ledger.runs.contains_key(*id)) {
            self.change_status(at, |status| status.landed_on = successor.node_name.clone());
        }
        let (plan, now) = (open.about.plan_id.clone(), self.now);
        let known = self.ledger.rests.get(&open.about.workload).filter(|rest| rest.returns > 0);
        let has_returned = successor.node_name == open.flight.pod.node_name;
        if open.backs_off && known.map_or(has_returned, |rest| rest.returned_in != plan) {
            self.change_rest(open, |rest| {
                rest.returns = if has_returned { rest.returns + 1 } else { 0 };
                let backoff = FIRST_BACKOFF * ((1 << rest.returns.min(16)) / 2);
                (rest.returned_in, rest.backoff_end) = (plan, now + backoff.min(LONGEST_BACKOFF));
            });
        }
    }

    pub(super) fn forget_old_rests(&mut self) {
        let is_old = |rest: &Rest| {
            rest.cooldown_end.max(rest.backoff_end + LONGEST_BACKOFF) < self.now
                && rest.startup.is_none_or(|(_, seen)| seen + STARTUP_MEMORY < self.now)
        };
        let old: Vec<_> = self.ledger.rests.iter().filter(|(_, rest)| is_old(rest)).map(|it| it.0.clone()).collect();
        old.into_iter().for_each(|workload| self.enter(Entry::Rest(workload, None)));
    }

    fn is_whole(&self, open: &Move) -> bool {
        let Some((whole, workload)) = open.whole.zip(open.workload.as_ref()) else { return true };
        let successor = open.successor.as_ref().and_then(|(pod, _)| self.view.same_pod(pod));
        let wanted = match self.view.workload_object(workload) {
            Some((kind, controller)) if kind.is_scalable() => controller.replicas(),
            None if Kind::of("", &workload.kind).is_some_and(|kind| self.view.knows(kind)) => 0,
            _ => whole,
        };
        successor.is_some_and(|pod| self.is_available(pod)) || self.available(workload) >= whole.min(wanted)
    }

    /// Closes a move that has finished or run out of time, and moves its step on.
    pub(super) fn settle_move(&mut self, open: &Move) {
        let at = open.step().filter(|at| self.ledger.runs.contains_key(at.0));
        let is_urgent = at.is_some_and(|(id, _)| self.run(id).order.is_urgent);
        let is_under_way = at.is_some_and(|at| !self.status(at).stage.is_over());
        if !open.is_accepted && is_under_way {
            return;
        }
        let pod = self.view.same_pod(&open.flight.pod.reference());
        // A kubelet's eviction leaves the pod's record behind.
        let is_gone = pod.is_none_or(|pod| pod.is_finished() && !pod.is_deleted() && open.origin.is_none());
        let is_finished = is_gone && self.is_whole(open);
        let (waited, patience) = (self.now.duration_since(open.start) - open.grace, self.ledger.budgets.patience());
        if let Some(at) = at.filter(|at| matches!(self.status(*at).stage, Stage::InFlight(_))) {
            // With no destination, a replacement may be long in coming. The budgets hold what must wait for it.
            if is_finished || (is_gone && (is_urgent || open.flight.destination.is_none())) {
                self.set_stage(at, Stage::Done, "");
            } else if is_urgent && waited > URGENT_PATIENCE {
                self.set_stage(at, Stage::Done, "its time was up before it was gone");
            } else if waited > patience {
                let what = if is_gone { "its replacement was not ready" } else { "it was still terminating" };
                self.give_up(at, Stage::Failed, format!("{what} {patience:#} after its grace period"));
            }
        }
        if !is_finished && waited <= patience {
            return;
        }
        if let Some((_, node)) = &open.successor {
            let (startup, now) = (open.whole.filter(|_| is_finished).map(|_| waited + open.grace), self.now);
            if let Some(startup) = startup {
                self.change_rest(open, |rest| rest.startup = Some((startup.as_secs(), now)));
            }
            self.audit(pb::AuditEvent {
                kind: pb::AuditKind::Replaced.into(),
                landed_on: node.to_string(),
                start_up: startup.map(time::duration),
                ..open.about.clone()
            });
        }
        self.expect_late(open);
        self.close_move(open);
    }
}
