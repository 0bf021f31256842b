//! Hands out the steps that are due, within the cluster's budgets, if they still pass the funnel.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use itertools::Itertools;
use jiff::SignedDuration;

use super::{
    Run, Turn,
    book::path,
    budgets::{Caps, Scopes},
    order::Task,
    run::{Stage, Turnout},
    turn::At,
};
use crate::{
    api::{
        pb::{self, AuditKind, PlanState, step::Action as Act},
        time,
    },
    guard::{Code, Reason},
    plan::{Action, Eviction, InFlight, Recheck, Rechecked, Refusal},
};

/// How long an agent has to carry out a step and report.
pub const LEASE: SignedDuration = SignedDuration::from_secs(20);
/// How soon a step is checked again that would gain nothing as things stand.
const RETRY_FOR_GAIN: SignedDuration = SignedDuration::from_secs(1);
/// The most steps in one answer.
const MOST_STEPS: usize = 256;

/// What one call has built and found so far.
struct Round<'a> {
    agent: &'a str,
    caps: Caps,
    /// Why no window is open.
    closure: Option<String>,
    rechecks: BTreeMap<String, Recheck>,
    /// By plan: why the cluster's budgets hold it up.
    holdups: BTreeMap<String, String>,
}

/// Refuses a move to a node that the plan takes another replica from. A recheck sees only the present, so it cannot.
///
/// A pod that must go in any case is held only if the plan saw a better place, and while it `can_wait` for one.
fn swap(run: &Run, eviction: &Eviction, flight: &InFlight, can_wait: bool) -> Option<Refusal> {
    let matters = !eviction.rules.may_return || (can_wait && flight.destination != eviction.destination);
    let to = flight.destination.as_ref().filter(|_| run.order.backs_off && matters)?;
    let is_sibling = |other: &Eviction| other.node == *to && other.workload == eviction.workload;
    let mut steps = run.order.steps.iter().enumerate();
    steps.find(|(index, step)| step.eviction().is_some_and(is_sibling) && run.stage(*index) != Stage::Dropped)?;
    let message = format!("its replacement would go to {to}, and replicas would only take each other's places");
    Some(Reason::of_pod(Code::NoGain, &flight.pod, message).passing(true).into())
}

impl Turn {
    /// Call it on a current view, after [`Self::settle`].
    pub fn claim(&mut self, agent: &str) -> Vec<pb::Step> {
        let runs = self.ledger.runs.values().cloned().collect_vec();
        let (caps, closure) = (Caps::of(&self.ledger, self.now), self.ledger.budgets.closure(self.now));
        let mut round = Round { agent, caps, closure, rechecks: BTreeMap::new(), holdups: BTreeMap::new() };
        let mut rooms = runs.iter().map(|run| self.room_in_batch(run)).collect_vec();
        let due = runs.iter().enumerate().flat_map(|(run_at, run)| {
            let is_open = |index: &usize| self.is_open(run, *index);
            let longest_first =
                (0..run.statuses.len()).filter(is_open).sorted_by_key(|it| Reverse(run.order.chains()[*it]));
            longest_first.enumerate().map(move |(rank, index)| (rank, run_at, index))
        });
        // Plans take turns, so that a long one does not keep a later one from a shared cap.
        let in_flight = self.ledger.moves.values().filter_map(|open| open.step()).counts_by(|(id, _)| id.to_owned());
        let due = due.sorted_by_key(|(rank, run_at, _)| rank + in_flight.get(&runs[*run_at].id).unwrap_or(&0));
        let mut steps = Vec::new();
        for (_, run_at, index) in due {
            let run = &runs[run_at];
            let needed = usize::from(run.order.is_paced(index));
            if rooms[run_at] >= needed
                && steps.len() < MOST_STEPS
                && let Some(action) = self.try_step(&mut round, run, index)
            {
                rooms[run_at] -= needed;
                steps.push(self.hand_out((&run.id, index), action, agent));
            }
        }
        for (run, room) in runs.iter().zip(rooms).filter(|(run, _)| run.head.ending.is_none()) {
            match round.holdups.remove(&run.id) {
                None if room == 0 => {}
                holdup => self.change_head(&run.id, |head| head.message = holdup.unwrap_or_default()),
            }
        }
        steps
    }

    fn room_in_batch(&self, run: &Run) -> usize {
        let is_held = |index: &usize| {
            run.stage(*index).lease_end().is_some_and(|end| end > self.now) && run.order.is_paced(*index)
        };
        let is_slow = !run.order.is_urgent && run.head.ending.is_none();
        let batch = if is_slow { run.head.batch as usize } else { usize::MAX };
        batch.saturating_sub((0..run.statuses.len()).filter(is_held).count())
    }

    fn is_open(&self, run: &Run, index: usize) -> bool {
        let (status, eviction) = (&run.statuses[index], run.order.steps[index].eviction());
        let earliest = status.retry.max(eviction.and_then(|eviction| eviction.not_before));
        match status.stage {
            Stage::Waiting => {
                earliest.is_none_or(|time| time <= self.now) && run.turnout(index, self.now) == Turnout::Due
            }
            stage => stage.lease_end().is_some_and(|end| end <= self.now),
        }
    }

    fn try_step(&mut self, round: &mut Round, run: &Run, index: usize) -> Option<Act> {
        let (task, at) = (&run.order.steps[index].task, (run.id.as_str(), index));
        let holdup = match task {
            Task::Unmark(_) => return run.order.mark(index).cloned().map(Act::Unmark),
            Task::Remove { eviction, .. } if run.stage(index) != Stage::Waiting => {
                return Some(Act::Read((&eviction.pod).into()));
            }
            _ if self.ledger.budgets.paused => Some("the cluster is paused".into()),
            _ => round.closure.clone().filter(|_| !run.order.is_urgent),
        };
        if let Some(holdup) = holdup {
            return self.hold_up(round, at, holdup);
        }
        match run.order.surge_at(index).map(|eviction| self.recheck(round, run, index, &eviction)) {
            Some(Ok(Some(Rechecked::Refused(refusal)))) => {
                self.refuse(at, refusal, true);
                return None;
            }
            Some(Ok(Some(Rechecked::Gone))) => {
                self.set_stage(at, Stage::Dropped, "its pod is gone already");
                return None;
            }
            _ => {}
        }
        match task {
            Task::Mark { mark, is_lasting } => {
                let expire_time = (!is_lasting).then(|| time::timestamp(run.head.expires));
                Some(Act::Mark(pb::Mark { expire_time, ..mark.clone() }))
            }
            Task::Scale(rescale) => Some(Act::Scale(rescale.clone())),
            Task::Remove { eviction, is_essential } if eviction.action != Action::ByKubernetes => {
                self.try_removal(round, run, index, eviction, *is_essential)
            }
            _ => None,
        }
    }

    /// Time spent waiting for the cluster's own budgets does not count against a step.
    fn hold_up(&mut self, round: &mut Round, at: At, holdup: String) -> Option<Act> {
        if self.status(at).refusals == 0 {
            self.change_status(at, |status| status.blocked = None);
        }
        round.holdups.entry(at.0.into()).or_insert(holdup);
        None
    }

    fn try_removal(
        &mut self,
        round: &mut Round,
        run: &Run,
        index: usize,
        eviction: &Eviction,
        is_essential: bool,
    ) -> Option<Act> {
        let at = (run.id.as_str(), index);
        let Some(pod) = self.view.same_pod(&eviction.pod).filter(|pod| !pod.is_deleted()).cloned() else {
            self.note_gone(at);
            return None;
        };
        // A hand-off keeps its move from one request to the next.
        if self.move_of(at).is_none() {
            if self.ledger.moves.contains_key(&eviction.pod.uid) {
                return self.hold_up(round, at, format!("something else is moving {pod}"));
            }
            let scopes = Scopes::of(&self.view, &pod);
            let holdup = || round.caps.total_refusal().or_else(|| round.caps.refusal(&scopes));
            if let Some(holdup) =
                (!run.order.is_urgent).then(|| holdup().or_else(|| self.cooldown(run, eviction))).flatten()
            {
                return self.hold_up(round, at, holdup);
            }
            let flight = match self.recheck(round, run, index, eviction) {
                Ok(None) => InFlight { pod: Arc::new(pod), destination: None },
                Ok(Some(Rechecked::Go(flight))) => flight,
                Ok(Some(Rechecked::Gone)) => return None,
                Ok(Some(Rechecked::Refused(refusal))) => {
                    self.refuse(at, refusal, is_essential);
                    return None;
                }
                Err(message) => {
                    self.give_up(at, Stage::Failed, message);
                    return None;
                }
            };
            round.caps.add(&scopes);
            round.rechecks.values_mut().for_each(|recheck| recheck.start(flight.clone()));
            self.change_status(at, |status| status.agent = round.agent.into());
            self.open_move(flight, Some((at, eviction)));
        }
        let removal = match eviction.action {
            Action::Delete => pb::Removal::Delete,
            Action::HandOff => pb::Removal::HandOff,
            Action::Evict | Action::ByKubernetes => pb::Removal::Evict,
        };
        Some(Act::Remove(pb::RemovePod {
            pod: Some((&eviction.pod).into()),
            removal: removal.into(),
            grace_period_seconds: eviction.grace_seconds,
            cause: super::progress::cause(eviction),
            last_try: self.status(at).refusals > 0 && self.is_out_of_patience(at),
        }))
    }

    fn cooldown(&self, run: &Run, eviction: &Eviction) -> Option<String> {
        let rest = self.ledger.rests.get(&path(eviction.workload.as_ref()?))?;
        (eviction.rules.limited && rest.plan != run.id && self.now < rest.cooldown_end)
            .then(|| format!("{} rests until {:.0}", rest.workload, rest.cooldown_end))
    }

    fn recheck(
        &self,
        round: &mut Round,
        run: &Run,
        index: usize,
        eviction: &Eviction,
    ) -> Result<Option<Rechecked>, String> {
        if !round.rechecks.contains_key(&run.id) {
            let Some(request) = self.request_of(run) else { return Ok(None) };
            let request = request.map_err(|error| format!("its request can no longer be read: {error}"))?;
            // The view shows the plan's marks, or the step would not be due.
            let mut recheck = Recheck::new(&self.view, &request, &[]);
            (recheck.is_steered, recheck.victims) = (self.now < self.ledger.steered_until, self.ledger.victims());
            round.rechecks.insert(run.id.clone(), recheck);
        }
        Ok(Some(match round.rechecks[&run.id].check(eviction) {
            Rechecked::Go(flight) => {
                let can_wait = self.is_stirring(&run.id) && !self.is_out_of_patience((&run.id, index));
                swap(run, eviction, &flight, can_wait).map_or(Rechecked::Go(flight), Rechecked::Refused)
            }
            other => other,
        }))
    }

    pub(super) fn is_out_of_patience(&self, at: At) -> bool {
        let since = self.status(at).blocked.filter(|_| self.last_call(at).is_none());
        since.is_some_and(|since| self.now.duration_since(since) > self.ledger.budgets.patience())
    }

    /// Whether the plan has a move in flight. Each changes which node the scheduler favours next.
    fn is_stirring(&self, plan: &str) -> bool {
        self.ledger.moves.values().any(|open| open.step().is_some_and(|(id, _)| id == plan))
    }

    fn refuse(&mut self, at: At, refusal: Refusal, is_essential: bool) {
        let is_stirring = self.is_stirring(at.0);
        let mut no_gains = refusal.reasons.iter().filter(|reason| reason.code == Code::NoGain).peekable();
        let retry = no_gains.peek().map(|_| self.now + RETRY_FOR_GAIN);
        let is_pointless = no_gains.any(|reason| !(reason.waiting_helps && is_stirring));
        // Pods on their way out still hold room, and a budget that was tightened after planning may be loosened again.
        let is_passing = |reason: &Reason| {
            reason.waiting_helps
                || (reason.code == Code::DisruptionBudget && is_essential)
                || (reason.code == Code::NoDestination && (is_essential || !self.ledger.moves.is_empty()))
        };
        let preemptor = self.run(at.0).order.steps[at.1].eviction().and_then(|it| it.preemptor.as_ref());
        let is_spared = preemptor.is_some_and(|preemptor| preemptor.has_no_more_need(&refusal));
        let waits = !is_pointless && refusal.reasons.iter().all(is_passing) && !self.is_out_of_patience(at);
        let (message, now) = (refusal.reasons.iter().map(|reason| &reason.message).join("; "), self.now);
        self.change_status(at, |status| {
            status.blocked.get_or_insert(now);
            status.retry = retry.filter(|_| waits).or(status.retry);
            (status.message, status.reasons) = (message.clone(), refusal.reasons);
        });
        if !waits && self.last_call(at).is_none() {
            self.give_up(at, if is_essential && !is_spared { Stage::Failed } else { Stage::Dropped }, message);
        }
    }

    fn hand_out(&mut self, at: At, action: Act, agent: &str) -> pb::Step {
        let end = self.now + LEASE;
        self.change_status(at, |status| {
            status.attempt += 1;
            if matches!(action, Act::Read(_)) {
                status.stage = Stage::Reading(end);
            } else {
                (status.stage, status.agent, status.retry) = (Stage::Claimed(end), agent.into(), None);
                (status.message, status.reasons) = Default::default();
            }
        });
        self.change_head(at.0, |head| head.state = PlanState::Running);
        if matches!(action, Act::Remove(_)) {
            self.audit(self.step_event(at, AuditKind::Claimed));
        }
        let claim = pb::StepClaim { plan_id: at.0.into(), index: at.1 as u32, attempt: self.status(at).attempt };
        pb::Step { claim: Some(claim), action: Some(action), traceparent: self.run(at.0).head.traceparent.clone() }
    }
}
