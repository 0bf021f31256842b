//! What the ledger tells a scheduler: where a pod must not go, and where a plan wants it.

use std::{collections::BTreeMap, sync::Arc};

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use super::{Ledger, Run, State, Turn, book::Entry, moves::Move, run::Stage};
use crate::{
    api::pb,
    cluster::{Kind, Pod, Str},
    plan::{Eviction, Held},
};

/// How long after a scheduler's call the claims count on its asking again.
const STEERED_FOR: SignedDuration = SignedDuration::from_hours(1);
/// How long a finished move's replacement is still steered. A Job backs off for ten minutes at most.
const LATEST: SignedDuration = SignedDuration::from_mins(15);

impl State {
    /// The nodes that approved plans close to a pod, or without one to every pod.
    pub fn refusals(&self, pod: Option<&Pod>, now: Timestamp) -> BTreeMap<String, pb::AdmitResponse> {
        let mut refusals = self.ledger.closed_nodes();
        let Some(pod) = pod.filter(|_| self.ledger.held(now).next().is_some()) else { return refusals };
        let plans: BTreeMap<_, _> = self.ledger.held(now).map(|(id, held)| (format!("Pod {}", held.pod), id)).collect();
        for (node, reason) in self.world(now, "").held_against(pod) {
            refusals.entry(node.into()).or_insert_with(|| pb::AdmitResponse {
                admitted: false,
                reason: "RoomHeld".into(),
                plan_id: plans.get(&reason.object).copied().unwrap_or_default().into(),
                message: reason.message,
            });
        }
        refusals
    }

    /// Whether a running plan evicts pods that this one could replace.
    pub fn may_replace(&self, pod: &Pod) -> bool {
        let steps = self.ledger.runs().flat_map(|run| &run.order.steps);
        let mut workloads = steps.filter_map(|step| step.eviction()?.workload.as_ref()).peekable();
        workloads.peek().is_some() && self.view.workload_of(pod).is_some_and(|own| workloads.contains(&own))
    }
}

impl Ledger {
    /// The node on which room is held for a pod.
    pub fn room_for(&self, pod: &Pod, now: Timestamp) -> Option<&Str> {
        self.held(now).filter(|(_, held)| held.pod.key() == pod.key()).last().map(|(_, held)| &held.node)
    }

    /// The destination of each move that a pod could be the replacement of, the oldest first.
    pub fn destinations(&self, pod: &Pod) -> Vec<&Str> {
        let open = self.late.values().chain(self.moves.values()).filter(|open| open.awaits(pod));
        open.sorted_by_key(|open| (open.start, &open.origin)).filter_map(|it| it.flight.destination.as_ref()).collect()
    }

    /// Whether to call [`Turn::note_steering`], which is then needed only now and then.
    pub fn doubts_steering(&self, now: Timestamp) -> bool {
        self.steered_until < now + STEERED_FOR / 2
    }

    /// The victims that running preemptions have taken, or still mean to.
    pub(super) fn victims(&self) -> Vec<Eviction> {
        let victims = self.runs().flat_map(Run::victims);
        let wanted = victims.filter(|(_, stage)| !stage.is_over() || *stage == Stage::Done);
        wanted.map(|(victim, _)| victim.clone()).collect()
    }
}

impl Move {
    fn awaits(&self, pod: &Pod) -> bool {
        let old = &self.flight.pod;
        self.successor.is_none()
            && (old.namespace(), old.controller()) == (pod.namespace(), pod.controller())
            && (pod.controller_kind() != Some(Kind::StatefulSet) || old.name() == pod.name())
    }

    fn has_foreseen(&self, pod: &Pod) -> bool {
        self.flight.destination.as_ref() == Some(&pod.node_name)
    }
}

impl Run {
    fn victims(&self) -> impl Iterator<Item = (&Eviction, Stage)> {
        let steps = self.order.steps.iter().enumerate();
        steps
            .filter_map(|(index, step)| Some((step.eviction().filter(|it| it.preemptor.is_some())?, self.stage(index))))
    }

    /// Those of the rooms whose victims have all gone, or are going.
    pub(super) fn rooms_made(&self, held: &[Held]) -> Vec<Held> {
        let spared = self.victims().filter(|(_, stage)| !matches!(stage, Stage::Done | Stage::InFlight(_)));
        let unmade = spared.filter_map(|(victim, _)| victim.preemptor.as_ref()).counts_by(|it| &it.pod);
        held.iter().filter(|held| !unmade.contains_key(&held.pod.reference())).cloned().collect()
    }
}

impl Turn {
    /// A scheduler has asked where a pod should go.
    pub fn note_steering(&mut self) {
        if self.ledger.doubts_steering(self.now) {
            self.enter(Entry::Steered(self.now + STEERED_FOR));
        }
    }

    /// A Job replaces a pod only after a backoff, and its move has finished by then.
    pub(super) fn expect_late(&mut self, open: &Move) {
        let is_awaited = open.is_accepted && open.successor.is_none() && open.flight.destination.is_some();
        if is_awaited && self.now < self.ledger.steered_until {
            let late = Move { start: self.now, ..open.clone() };
            self.enter(Entry::Late(open.flight.pod.metadata.uid.clone(), Some(Arc::new(late))));
        }
    }

    /// Whether a pod that has got its node answers to a finished move rather than to this open one.
    pub(super) fn is_late_instead(&self, open: &Move, pod: &Pod) -> bool {
        !open.has_foreseen(pod) && self.ledger.late.values().any(|late| late.awaits(pod) && late.has_foreseen(pod))
    }

    pub(super) fn land_late(&mut self, pod: &Pod) {
        let awaiting = self.ledger.late.iter().filter(|(_, late)| late.awaits(pod));
        if let Some((uid, _)) = awaiting.min_by_key(|(_, late)| (!late.has_foreseen(pod), late.start)) {
            self.enter(Entry::Late(uid.clone(), None));
        }
    }

    pub(super) fn forget_late(&mut self) {
        for (uid, late) in self.ledger.late.clone().iter() {
            if late.start + LATEST < self.now {
                self.enter(Entry::Late(uid.clone(), None));
            }
        }
    }
}
