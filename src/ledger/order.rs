//! A plan as an executor sees it: a graph of steps.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, OnceLock},
};

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    api::{
        Invalid, Steps, World,
        pb::{self, mark::Setting},
        time,
    },
    cluster::{Kind, Meta, Str, View, Workload},
    plan::{Action, Drain, Eviction, Held, Intent, NodeChange, Request, Rules, Shutdown},
};

/// The annotation in which an agent notes what plans have set on an object.
pub const NOTE: &str = "rehome.io/set";
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Order {
    /// The request behind the plan, without its objects. A shutdown has none, and so no recheck.
    pub(super) request: Option<pb::PlanEvictionsRequest>,
    pub(super) steps: Vec<Step>,
    /// The room that the plan makes for pending pods.
    pub(super) held: Vec<Held>,
    /// The pods go whatever happens: no window, cap, cooldown or slow start holds them, and no failure halts others.
    pub(super) is_urgent: bool,
    /// Whether moving the pods is pointless if they come back.
    pub(super) backs_off: bool,
    /// The node that shuts down.
    pub(super) shutdown: Option<Str>,
    /// When the nodes go regardless.
    pub(super) deadline: Option<Timestamp>,
    /// The batches of a rolling drain whose turn is yet to come.
    pub(super) batches: Vec<Vec<Str>>,
    #[serde(skip)]
    parsed: OnceLock<Option<Result<Request, Invalid>>>,
    #[serde(skip)]
    chains: OnceLock<Vec<i64>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Step {
    pub task: Task,
    /// Each is an earlier step.
    pub after: Vec<usize>,
    /// From this time on, the step no longer waits for `after`.
    pub latest: Option<Timestamp>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Task {
    /// Done once the view shows it. Unless it is lasting, it is undone however the plan ends.
    Mark {
        mark: pb::Mark,
        is_lasting: bool,
    },
    /// Undoes the mark at this index: once its `after` steps are done, if it has any, or else when the plan stops.
    Unmark(usize),
    /// The plan fails if an essential one cannot be made. Any other is dropped.
    Remove {
        eviction: Box<Eviction>,
        is_essential: bool,
    },
    Scale(pb::Rescale),
    /// Done once the view shows the node empty.
    Empty(Str),
    /// Done once the caller reports the node back.
    Back(Str),
    /// Chooses the next nodes of a rolling drain, and adds the steps that cordon them.
    Batch,
    /// Plans the moves off a batch's nodes, and adds their steps.
    Moves(Vec<Str>),
    /// Only joins steps, which saves an edge from each of many to each of many.
    Join,
}

impl Step {
    pub fn eviction(&self) -> Option<&Eviction> {
        if let Task::Remove { eviction, .. } = &self.task { Some(eviction) } else { None }
    }
}

pub(super) fn backs_off(intent: &str) -> bool {
    matches!(intent, "rebalance" | "consolidate")
}

pub(super) fn target(kind: Kind, meta: &Meta) -> Option<pb::Target> {
    let (namespace, name, uid) = (meta.namespace.to_string(), meta.name.to_string(), meta.uid.to_string());
    Some(pb::Target { kind: kind.name().into(), namespace, name, uid })
}

fn check_scale_down(asked: &pb::PlanEvictionsRequest, plan: &pb::Plan) -> Result<(), String> {
    let owned = plan.warnings.iter().find(|warning| warning.code() == pb::ReasonCode::CountOwnedElsewhere);
    if let Some(owned) = owned.filter(|_| !asked.allow.as_ref().is_some_and(|allow| allow.owned_count)) {
        return Err(format!("{}; allow an owned count to scale it all the same", owned.message));
    }
    if plan.summary.as_ref().is_none_or(|summary| summary.verdict() != pb::Verdict::GoalMet) {
        return Err("it falls short, and a controller cannot be told to scale only part of the way".into());
    }
    Ok(())
}

impl pb::Target {
    pub(super) fn workload(&self) -> Workload {
        Workload::new(&self.kind, &self.namespace, &self.name)
    }
}

impl Order {
    /// The steps that carry out a recorded plan, or why it cannot be carried out.
    pub fn new(view: &View, body: &pb::GetPlanResponse, steps: &Steps) -> Result<Self, String> {
        let (evictions, placements, node_steps) = match steps {
            Steps::Shutdown(shutdown) if shutdown.bands.is_empty() => {
                return Err("the node has no graceful shutdown".into());
            }
            Steps::Shutdown(shutdown) => return Ok(Self::of_shutdown(view, shutdown)),
            Steps::Evictions { evictions, placements, node_steps, .. } => (evictions, placements, node_steps),
        };
        let (asked, plan) = body.request.as_ref().zip(body.plan.as_ref()).ok_or("its record is not whole")?;
        if asked.is_forecast() {
            return Err("it is a forecast of what Kubernetes will do by itself".into());
        }
        let backs_off = backs_off(asked.intent.as_ref().map_or("", Into::into));
        let mut order = Self { request: Some(asked.clone()), backs_off, ..Self::default() };
        let intent = asked.read(&World::default()).map_err(|error| error.to_string())?.intent;
        if let Intent::Drain(Drain { rolling: Some(rolling), .. }) = intent {
            order.start_roll(view, rolling, &plan.nodes);
            return Ok(order.with_undoing());
        }
        if let Intent::Drain(Drain { deadline: Some(deadline), .. }) = intent {
            let made = time::read_timestamp("", plan.summary.as_ref().and_then(|it| it.now)).ok().flatten();
            order.deadline =
                Some(made.ok_or("its record is not whole")? + SignedDuration::from_secs(deadline.seconds.into()));
            order.is_urgent = true;
        }
        let is_selective = matches!(intent, Intent::Drain(Drain { pod_selector: Some(_), .. }));
        let mut marks = node_steps.iter().map(|step| order.change_node(view, &step.node, &step.change)).collect_vec();
        if let Intent::ScaleDown(scale_down) = intent {
            check_scale_down(asked, plan)?;
            let (kind, controller) = scale_down.target(view).map_err(|error| error.to_string())?;
            let (expected, replicas) = (controller.replicas() as i32, scale_down.replicas as i32);
            let costs = if kind == Kind::StatefulSet { Vec::new() } else { order.make_cheapest(view, evictions) };
            let rescale = pb::Rescale { target: target(kind, &controller.metadata), expected, replicas };
            marks.push(order.push(Task::Scale(rescale), costs));
        }
        let ready = order.push(Task::Join, marks);

        let cordons = node_steps.iter().filter(|step| step.change == NodeChange::Cordon);
        let mut emptied: BTreeSet<&str> = cordons.map(|step| step.node.as_str()).collect();
        let is_essential = |it: &Eviction| emptied.contains(it.node.as_str()) || !placements.is_empty();
        let mut leaving = order.push_moves(view, evictions, ready, is_essential);
        plan.skipped.iter().filter(|skipped| skipped.blocking).for_each(|it| _ = emptied.remove(it.node.as_str()));
        // A drain of some pods leaves no node empty.
        emptied.retain(|_| !is_selective);
        emptied.into_iter().for_each(|node| _ = order.push_empty(node, leaving.remove(node), ready));
        for placement in placements {
            let pod = view.same_pod(&placement.pod);
            order.held.extend(pod.map(|pod| Held { pod: Arc::new(pod.clone()), node: placement.node.clone() }));
        }
        Ok(order.with_undoing())
    }

    /// Cordons the node, then deletes the pods of each band together.
    fn of_shutdown(view: &View, shutdown: &Shutdown) -> Self {
        let mut order = Self { is_urgent: true, shutdown: Some(shutdown.node.clone()), ..Self::default() };
        let mut before = order.change_node(view, &shutdown.node, &NodeChange::Cordon);
        for (wave, band) in (1..).zip(&shutdown.bands) {
            let mut members = vec![before];
            for entry in band.pods.iter().filter(|entry| !entry.left_to_kubelet) {
                let eviction = Box::new(Eviction {
                    wave,
                    detail: format!("{} is shutting down", shutdown.node),
                    workload: view.same_pod(&entry.pod).and_then(|pod| view.workload_of(pod)),
                    // With no grace at all the pod's record would go before its containers have stopped.
                    grace_seconds: Some(entry.grace_seconds.max(1)),
                    id: order.steps.len() as u32,
                    pod: entry.pod.clone(),
                    node: shutdown.node.clone(),
                    destination: None,
                    after: Vec::new(),
                    not_before: None,
                    cause: "NodeShutdown".into(),
                    action: Action::Delete,
                    replaced: false,
                    downtime: false,
                    unverified: None,
                    violates_budget: false,
                    preemptor: None,
                    batch: 1,
                    chain_seconds: 0,
                    last_call: None,
                    waits_for_node: false,
                    rules: Rules::FORCED,
                });
                members.push(order.push(Task::Remove { eviction, is_essential: true }, vec![before]));
            }
            before = order.push(Task::Join, members);
        }
        order.with_undoing()
    }

    pub(super) fn push(&mut self, task: Task, after: Vec<usize>) -> usize {
        self.steps.push(Step { task, after, latest: None });
        self.steps.len() - 1
    }

    /// Adds moves that start after the step `ready`. Returns, by node, the steps at which they have finished.
    pub(super) fn push_moves<'e>(
        &mut self,
        view: &View,
        evictions: &'e [Eviction],
        ready: usize,
        is_essential: impl Fn(&Eviction) -> bool,
    ) -> HashMap<&'e str, Vec<usize>> {
        let mut ends = Vec::with_capacity(evictions.len());
        for eviction in evictions {
            let after = eviction.after.iter().map(|id| ends[*id as usize - 1]).chain([ready]).collect();
            ends.push(self.push_move(view, eviction, is_essential(eviction), after));
        }
        evictions.iter().map(|eviction| eviction.node.as_str()).zip(ends).into_group_map()
    }

    pub(super) fn push_empty(&mut self, node: &str, moves: Option<Vec<usize>>, ready: usize) -> usize {
        self.push(Task::Empty(node.into()), moves.into_iter().flatten().chain([ready]).collect())
    }

    /// Overwrites or appends each step at its index.
    pub(super) fn amend(&mut self, steps: Vec<(usize, Step)>, batches: Vec<Vec<Str>>) {
        for (index, step) in steps {
            match self.steps.get_mut(index) {
                Some(old) => *old = step,
                None => self.steps.push(step),
            }
        }
        (self.batches, self.chains) = (batches, OnceLock::new());
    }

    pub(super) fn push_mark(&mut self, target: Option<pb::Target>, setting: Setting, after: Vec<usize>) -> usize {
        let is_lasting = matches!(setting, Setting::Cordon(_) | Setting::Label(_));
        self.push(
            Task::Mark { mark: pb::Mark { target, setting: Some(setting), expire_time: None }, is_lasting },
            after,
        )
    }

    pub(super) fn change_node(&mut self, view: &View, node: &str, change: &NodeChange) -> usize {
        let setting = match change {
            NodeChange::Cordon => Setting::Cordon(true),
            NodeChange::Label(key, value) => {
                Setting::Label(pb::MarkEntry { key: key.to_string(), value: value.to_string() })
            }
            NodeChange::Taint(taint) => {
                let (key, value, effect) = (taint.key.to_string(), taint.value.to_string(), taint.effect.to_string());
                Setting::Taint(pb::MarkTaint { key, value, effect })
            }
        };
        self.push_mark(view.node(node).and_then(|node| target(Kind::Node, &node.metadata)), setting, Vec::new())
    }

    /// Gives the pods the lowest deletion cost, so that their controller picks them.
    fn make_cheapest(&mut self, view: &View, evictions: &[Eviction]) -> Vec<usize> {
        let cost = Setting::Annotation(pb::MarkEntry { key: DELETION_COST.into(), value: i32::MIN.to_string() });
        let pods = evictions.iter().filter_map(|eviction| view.same_pod(&eviction.pod));
        pods.map(|pod| self.push_mark(target(Kind::Pod, &pod.metadata), cost.clone(), Vec::new())).collect()
    }

    /// Adds an undoing for each mark that has none yet.
    pub(super) fn with_undoing(mut self) -> Self {
        let mut marks = BTreeSet::new();
        for (index, step) in self.steps.iter().enumerate() {
            match step.task {
                Task::Mark { .. } => _ = marks.insert(index),
                Task::Unmark(mark) => _ = marks.remove(&mark),
                _ => {}
            }
        }
        marks.into_iter().for_each(|mark| _ = self.push(Task::Unmark(mark), Vec::new()));
        self
    }

    /// The plan's own request. Its time and ledger are still to be set.
    pub(super) fn request(&self) -> Option<&Result<Request, Invalid>> {
        self.parsed.get_or_init(|| self.request.as_ref().map(|asked| asked.read(&World::default()))).as_ref()
    }

    /// For each step, about how many seconds the longest chain that it starts takes.
    pub(super) fn chains(&self) -> &[i64] {
        self.chains.get_or_init(|| {
            let mut chains =
                self.steps.iter().map(|step| step.eviction().map_or(0, |it| it.chain_seconds)).collect_vec();
            for (index, step) in self.steps.iter().enumerate().rev() {
                step.after
                    .iter()
                    .for_each(|earlier| chains[*earlier] = chains[*earlier].max(chains[index].saturating_add(1)));
            }
            chains
        })
    }

    /// The mark that a step sets or undoes.
    pub(super) fn mark(&self, index: usize) -> Option<&pb::Mark> {
        match &self.steps[index].task {
            Task::Mark { mark, .. } => Some(mark),
            Task::Unmark(mark) => self.mark(*mark),
            _ => None,
        }
    }

    /// Whether the slow start binds the step. Cordons prove nothing about evictions, so they do not speed it up.
    pub(super) fn is_paced(&self, index: usize) -> bool {
        let is_surge = || self.mark(index).is_some_and(|mark| matches!(mark.setting, Some(Setting::SurgeFrom(_))));
        match self.steps[index].task {
            Task::Remove { .. } => true,
            Task::Mark { .. } => is_surge(),
            _ => false,
        }
    }

    pub(super) fn rescale(&self) -> Option<(usize, &pb::Rescale)> {
        let mut steps = self.steps.iter().enumerate();
        steps
            .find_map(|(index, step)| if let Task::Scale(rescale) = &step.task { Some((index, rescale)) } else { None })
    }

    pub(super) fn awaits_reports(&self) -> bool {
        self.steps.iter().any(|step| step.task == Task::Batch)
    }
}
