//! A cluster's stored policy, and when its rounds start. A round starts in a writer's turn, so on one replica only.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    Ledger, Order, Turn,
    book::Entry,
    budgets::{check_span, span},
};
use crate::api::{
    Invalid, World,
    pb::{self, AuditKind, RoundOutcome, plan_evictions_request::Intent},
    time,
};

/// How long a replica has to plan a round. If it dies meanwhile, rounds go on after this.
pub const PLANNING_LEASE: SignedDuration = SignedDuration::from_mins(2);
const ROUNDS_KEPT: usize = 10;

/// Kept apart from the policy's text, which a round then need not log again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Schedule {
    author: String,
    next: Timestamp,
    /// Newest first.
    rounds: Vec<pb::PolicyRound>,
}

/// A round that this replica has won, and must plan and then end.
pub struct Round {
    pub start: Timestamp,
    pub caller: String,
    pub policy: Arc<pb::StoredPolicy>,
}

impl pb::StoredPolicy {
    /// The request of one round. Approval is left for later, when it is known whether there is anything to do.
    pub fn request(&self, cluster: &str) -> pb::PlanEvictionsRequest {
        let Self { rebalance, approve, limits, placement, scheduler, allow, .. } = self.clone();
        let steered = |asked: pb::Rebalance| pb::Rebalance { steer: asked.steer.or(Some(approve)), ..asked };
        let intent = rebalance.map(steered).map(Intent::Rebalance);
        let cluster = cluster.into();
        pb::PlanEvictionsRequest { cluster, intent, limits, placement, scheduler, allow, ..Default::default() }
    }

    /// Refuses what no round could plan, and leaves only what planning reads.
    pub fn checked(mut self) -> Result<Self, Invalid> {
        check_span("policy.interval", self.interval, 1)?;
        let asked = self.rebalance.as_mut().ok_or_else(|| Invalid::field("policy.rebalance", "is required"))?;
        asked.trim()?;
        self.request("").read(&World::default())?;
        self.scheduler.iter_mut().try_for_each(pb::Scheduler::trim)?;
        Ok(self)
    }
}

impl Order {
    /// Whether the plan rebalances or empties nodes, so that a round planned beside it would soon be out of date.
    fn reshapes(&self) -> bool {
        let request = self.request().and_then(|request| request.as_ref().ok());
        let drains = request.is_some_and(|request| matches!(request.intent, crate::plan::Intent::Drain(_)));
        drains || self.backs_off || self.shutdown.is_some()
    }
}

impl Ledger {
    pub fn is_round_due(&self, now: Timestamp) -> bool {
        self.policy.is_some() && self.schedule.next <= now
    }

    pub fn describe_policy(&self) -> Option<pb::PolicyStatus> {
        let Schedule { author, next, rounds } = Schedule::clone(&self.schedule);
        let policy = Some(self.policy.as_deref()?.clone());
        Some(pb::PolicyStatus { policy, author, next_round_time: Some(time::timestamp(next)), rounds })
    }

    /// Why a round that is due should not plan.
    fn cause_to_skip(&self, policy: &pb::StoredPolicy, now: Timestamp) -> Option<String> {
        if let Some(run) = self.runs().find(|run| run.order.reshapes()) {
            return Some(format!("plan {} is still running", run.id));
        }
        // An approved plan would only wait, and grow stale.
        let closure = self.budgets.paused.then(|| "the cluster is paused".into()).or_else(|| self.budgets.closure(now));
        closure.filter(|_| policy.approve)
    }
}

impl Turn {
    /// Stores a [checked](pb::StoredPolicy::checked) policy, or with none deletes it.
    pub fn set_policy(&mut self, policy: Option<pb::StoredPolicy>, caller: &str) {
        if self.ledger.policy.as_deref() == policy.as_ref() {
            return;
        }
        let (kind, cause) = match &policy {
            Some(policy) => (AuditKind::PolicySet, serde_json::to_string(policy).unwrap_or_default()),
            None => (AuditKind::PolicyDeleted, String::new()),
        };
        self.audit(pb::AuditEvent { kind: kind.into(), caller: caller.into(), cause, ..Default::default() });
        self.enter(Entry::Policy(policy.map(Arc::new)));
        let now = self.now;
        self.change_schedule(|schedule| (schedule.author, schedule.next) = (caller.into(), now));
    }

    /// Starts the round that is due, if one is and it need not be skipped. `trouble` is why the view is not current.
    pub fn start_round(&mut self, trouble: Option<String>) -> Option<Round> {
        let now = self.now;
        let policy = self.ledger.policy.clone().filter(|_| self.ledger.is_round_due(now))?;
        let is_being_planned = self.expire_planning();
        let skipped = (is_being_planned.then(|| "the last round is still being planned".into()))
            .or(trouble.map(|trouble| format!("the cluster is not current: {trouble}")))
            .or_else(|| self.ledger.cause_to_skip(&policy, now));
        let outcome = if skipped.is_some() { RoundOutcome::Skipped } else { RoundOutcome::Planning };
        let round = pb::PolicyRound {
            start_time: Some(time::timestamp(now)),
            outcome: outcome.into(),
            plan_id: String::new(),
            message: skipped.unwrap_or_default(),
        };
        self.change_schedule(|Schedule { next, rounds, .. }| {
            // Counted from now, so that rounds missed while no server ran are not made up for.
            *next = now + span(policy.interval).unwrap_or_default();
            rounds.insert(0, round);
            rounds.dedup_by(|older, newer| newer.outcome() == RoundOutcome::Skipped && older.message == newer.message);
            rounds.truncate(ROUNDS_KEPT);
        });
        let caller = format!("policy:{}", self.ledger.schedule.author);
        (outcome == RoundOutcome::Planning).then_some(Round { start: now, caller, policy })
    }

    /// Gives up on a round whose replica has gone quiet. Says whether one is still being planned.
    fn expire_planning(&mut self) -> bool {
        let mut rounds = self.ledger.schedule.rounds.iter();
        let planning = rounds.find(|round| round.outcome() == RoundOutcome::Planning);
        let start = planning.and_then(|round| time::read_timestamp("", round.start_time).ok().flatten());
        let overdue = start.filter(|start| *start + PLANNING_LEASE < self.now);
        if let Some(start) = overdue {
            self.end_round(start, RoundOutcome::Failed, "", "the replica that was planning it did not finish");
        }
        start != overdue
    }

    /// Why a round's plan may not be approved after all: things changed while it was being planned.
    pub fn cause_to_withhold(&self, round: &Round) -> Option<String> {
        if self.ledger.policy.as_ref() != Some(&round.policy) {
            return Some("the policy has been changed or deleted".into());
        }
        let is_late = round.start + PLANNING_LEASE < self.now;
        is_late
            .then(|| "it took too long to plan".into())
            .or_else(|| self.ledger.cause_to_skip(&round.policy, self.now))
    }

    pub fn end_round(&mut self, start: Timestamp, outcome: RoundOutcome, plan_id: &str, message: &str) {
        let start_time = Some(time::timestamp(start));
        let ended =
            pb::PolicyRound { start_time, outcome: outcome.into(), plan_id: plan_id.into(), message: message.into() };
        self.change_schedule(|schedule| {
            let is_it = |round: &&mut pb::PolicyRound| {
                round.outcome() == RoundOutcome::Planning && round.start_time == start_time
            };
            if let Some(round) = schedule.rounds.iter_mut().find(is_it) {
                *round = ended;
            }
        });
    }

    fn change_schedule(&mut self, change: impl FnOnce(&mut Schedule)) {
        let mut schedule = Schedule::clone(&self.ledger.schedule);
        change(&mut schedule);
        self.enter(Entry::Schedule(Arc::new(schedule)));
    }
}
