//! The ledger, and the entries that change it.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Run, State,
    budgets::{self, Scopes},
    moves::Move,
    order::Step,
    rounds::Schedule,
    run::{Head, Status},
};
use crate::{
    api::{World, pb},
    cluster::{Str, Workload},
    guard::{Code, Hold, Reason},
    plan::{Held, InFlight},
};

/// Cheap to clone.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ledger {
    pub(super) budgets: Arc<pb::Budgets>,
    /// By plan, so oldest first. A run leaves when it has ended.
    pub(super) runs: BTreeMap<String, Arc<Run>>,
    /// By the pod's UID. A move outlasts a plan that stops.
    pub(super) moves: BTreeMap<Str, Arc<Move>>,
    /// Recent evictions, oldest first.
    pub(super) spent: Arc<VecDeque<Arc<Spent>>>,
    /// By workload, as KIND/NAMESPACE/NAME.
    pub(super) rests: Arc<BTreeMap<String, Arc<Rest>>>,
    /// By plan.
    pub(super) rooms: BTreeMap<String, Arc<Room>>,
    /// By node.
    pub(super) shutdowns: Arc<BTreeMap<Str, NodeShutdown>>,
    /// Until then, the scheduler is taken to ask where replacements should go.
    pub(super) steered_until: Timestamp,
    pub(super) policy: Option<Arc<pb::StoredPolicy>>,
    pub(super) schedule: Arc<Schedule>,
    /// By the pod's UID: moves that have finished before their replacement had a node. They hold nothing.
    pub(super) late: Arc<BTreeMap<Str, Arc<Move>>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Spent {
    pub time: Timestamp,
    pub scopes: Scopes,
}

/// What earlier moves ask of later ones, for one workload.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Rest {
    pub workload: Workload,
    /// The plan that moved it last, which its cooldown does not bind.
    pub plan: String,
    pub cooldown_end: Timestamp,
    /// In how many plans in a row a replacement came back to the node that it left, and the latest of them.
    pub returns: u32,
    pub returned_in: String,
    pub backoff_end: Timestamp,
    /// The seconds that its latest replacement took to be ready, as in the audit trail, and when that was.
    pub startup: Option<(i64, Timestamp)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Room {
    pub held: Vec<Held>,
    pub until: Timestamp,
}

/// A node's latest approved shutdown.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeShutdown {
    pub plan: String,
    /// From the approval until the plan is cancelled or the node returns.
    pub is_active: bool,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub(super) boot_id: Str,
    pub(super) was_down: bool,
}

/// Where an entry holds `None`, the record is removed.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Entry {
    Whole(Box<Ledger>),
    Budgets(Arc<pb::Budgets>),
    Policy(Option<Arc<pb::StoredPolicy>>),
    Schedule(Arc<Schedule>),
    Run(String, Option<Arc<Run>>),
    Head(String, Head),
    Status(String, usize, Arc<Status>),
    /// A run's new and changed steps, by index, and the batches that it has left.
    Steps(String, Vec<(usize, Step)>, Vec<Vec<Str>>),
    Move(Str, Option<Arc<Move>>),
    Spent(Arc<Spent>),
    Rest(String, Option<Arc<Rest>>),
    Room(String, Option<Arc<Room>>),
    Shutdown(Str, Option<NodeShutdown>),
    Steered(Timestamp),
    Late(Str, Option<Arc<Move>>),
}

impl Default for Ledger {
    fn default() -> Self {
        let (runs, moves, spent, rests, rooms, shutdowns, steered_until, policy, schedule, late) = Default::default();
        Self {
            budgets: Arc::new(budgets::at_first()),
            runs,
            moves,
            spent,
            rests,
            rooms,
            shutdowns,
            steered_until,
            policy,
            schedule,
            late,
        }
    }
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

/// A workload as the API writes it.
pub(super) fn path(workload: &Workload) -> String {
    format!("{}/{}/{}", workload.kind, workload.namespace, workload.name)
}

impl Ledger {
    pub(super) fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Whole(ledger) => *self = *ledger,
            Entry::Budgets(budgets) => self.budgets = budgets,
            Entry::Policy(policy) => self.policy = policy,
            Entry::Schedule(schedule) => self.schedule = schedule,
            Entry::Run(id, run) => set(&mut self.runs, id, run),
            Entry::Head(id, head) => self.change_run(&id, |run| run.head = head),
            Entry::Status(id, index, status) => self.change_run(&id, |run| run.statuses[index] = status),
            Entry::Steps(id, steps, batches) => self.change_run(&id, |run| {
                Arc::make_mut(&mut run.order).amend(steps, batches);
                run.statuses.resize(run.order.steps.len(), Arc::default());
            }),
            Entry::Move(uid, open) => set(&mut self.moves, uid, open),
            Entry::Rest(workload, rest) => set(Arc::make_mut(&mut self.rests), workload, rest),
            Entry::Room(id, room) => set(&mut self.rooms, id, room),
            Entry::Shutdown(node, shutdown) => set(Arc::make_mut(&mut self.shutdowns), node, shutdown),
            Entry::Late(uid, late) => set(Arc::make_mut(&mut self.late), uid, late),
            Entry::Steered(until) => self.steered_until = until,
            Entry::Spent(latest) => {
                let (spent, oldest) = (Arc::make_mut(&mut self.spent), latest.time - self.budgets.memory());
                spent.drain(..spent.partition_point(|each| each.time < oldest));
                spent.push_back(latest);
            }
        }
    }

    fn change_run(&mut self, id: &str, change: impl FnOnce(&mut Run)) {
        if let Some(run) = self.runs.get_mut(id) {
            change(Arc::make_mut(run));
        }
    }

    /// The plans that are being carried out, oldest first.
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.values().map(Arc::as_ref)
    }

    pub fn run(&self, id: &str) -> Option<&Arc<Run>> {
        self.runs.get(id)
    }

    pub fn shutdown(&self, node: &str) -> Option<&NodeShutdown> {
        self.shutdowns.get(node)
    }

    pub fn latest_shutdown(&self) -> Option<&NodeShutdown> {
        self.shutdowns.values().max_by_key(|shutdown| shutdown.start)
    }

    /// The room that is kept for pending pods, each with the plan that made it.
    pub fn held(&self, now: Timestamp) -> impl Iterator<Item = (&str, &Held)> {
        let rooms = self.rooms.iter().filter(move |(_, room)| now < room.until);
        rooms.flat_map(|(id, room)| room.held.iter().map(|held| (id.as_str(), held)))
    }

    pub(super) fn in_flight(&self) -> Vec<InFlight> {
        self.moves.values().map(|open| open.as_seen()).collect()
    }

    pub(super) fn startups(&self) -> BTreeMap<Workload, i64> {
        self.rests.values().filter_map(|rest| Some((rest.workload.clone(), rest.startup?.0))).collect()
    }

    fn holds(&self, now: Timestamp, intent: &str) -> Vec<Hold> {
        let hold = |rest: &Arc<Rest>| {
            let (code, message) = if now < rest.cooldown_end {
                (Code::Cooldown, format!("was moved lately, and rests until {:.0}", rest.cooldown_end))
            } else if now < rest.backoff_end && super::order::backs_off(intent) {
                (Code::Backoff, format!("came back to the node that it left, and rests until {:.0}", rest.backoff_end))
            } else {
                return None;
            };
            let reason = Reason::new(code, &rest.workload, format!("{} {message}", rest.workload)).passing(true);
            Some(Hold { workload: rest.workload.clone(), reason })
        };
        self.rests.values().filter_map(hold).collect()
    }

    /// The nodes that take no pod because of an approved plan.
    pub(super) fn closed_nodes(&self) -> BTreeMap<String, pb::AdmitResponse> {
        let refusal = |reason: &str, message: &str, plan: &str| pb::AdmitResponse {
            admitted: false,
            reason: reason.into(),
            message: message.into(),
            plan_id: plan.into(),
        };
        let draining = self.runs().filter(|run| run.order.shutdown.is_none()).flat_map(|run| {
            run.draining().map(|node| (node, refusal("NodeDraining", "The node is being drained.", run.id())))
        });
        // The kubelet's own words.
        let message = "Pod was rejected as the node is shutting down.";
        let stopping = self.shutdowns.iter().filter(|(_, shutdown)| shutdown.is_active);
        draining
            .chain(stopping.map(|(node, it)| (node.to_string(), refusal("NodeShutdown", message, &it.plan))))
            .collect()
    }
}

impl State {
    /// What a new plan must respect. `intent` is the name of its request's intent field.
    pub fn world(&self, now: Timestamp, intent: &str) -> World {
        World {
            view: self.view.clone(),
            in_flight: self.ledger.in_flight(),
            held: self.ledger.held(now).map(|(_, held)| held.clone()).collect(),
            holds: self.ledger.holds(now, intent),
            startups: self.ledger.startups(),
            revision: self.revision,
            ..World::at(now)
        }
    }
}
