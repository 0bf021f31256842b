//! Carries out a rolling drain. A later batch's pods may not exist at the approval, so each batch gets its steps when
//! its turn comes: first its nodes are chosen and cordoned, and then their pods are planned.

use std::slice::from_ref;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use super::{
    NOTE, Order, Turn,
    order::{Step, Task},
    run::Stage,
    turn::At,
};
use crate::{
    api::pb::{self, mark::Setting},
    cluster::{Str, View},
    plan::{
        Drain, Intent, NodeChange, NodeFate, Plan, Request,
        drain::{Afterwards, Rolling},
    },
};

/// How long a batch waits to go whole. Nodes that were just reported back may still be on their way.
const WAIT_FOR_WHOLE: SignedDuration = SignedDuration::from_secs(30);
const REPLAN_AFTER: SignedDuration = SignedDuration::from_secs(2);
/// Bounds the plans that one look for other nodes makes.
const MOST_TRIES: usize = 64;

/// A rolling drain's request, as of now.
struct Roll<'a> {
    view: &'a View,
    request: &'a Request,
    drain: &'a Drain,
    rolling: Rolling,
}

impl Roll<'_> {
    /// The error says what blocks a node.
    fn plan(&self, nodes: &[Str]) -> Result<Plan, String> {
        let plan = self.drain.plan_batch(self.view, self.request, nodes);
        match plan.fleet.nodes.iter().find(|fate| fate.batch.is_none()) {
            Some(NodeFate { node, reasons, .. }) => {
                Err(format!("{node} is blocked by {}", reasons.iter().map(|it| &it.message).join("; ")))
            }
            None => Ok(plan),
        }
    }

    /// Takes off the queue the first nodes that can go, and puts those before them off to the end of their zone.
    fn overtake(&self, queue: &mut [Vec<Str>]) -> Option<Vec<Str>> {
        let zone = |batch: &[Str]| self.view.node(&batch[0]).and_then(|it| it.zone()).filter(|_| self.rolling.by_zone);
        let in_zone = queue.iter().take_while(|batch| zone(batch) == zone(&queue[0])).count();
        let tries = queue[..in_zone].iter().enumerate().flat_map(|(place, batch)| {
            [&batch[..]].into_iter().chain(batch.iter().map(from_ref)).dedup().map(move |nodes| (place, nodes))
        });
        let (place, going) = tries.take(MOST_TRIES).find_map(|(place, nodes)| {
            let fates = self.drain.plan_batch(self.view, self.request, nodes).fleet.nodes.into_iter();
            let going = fates.filter(|fate| fate.batch.is_some()).map(|fate| fate.node).collect_vec();
            (!going.is_empty()).then_some((place, going))
        })?;
        queue[place].retain(|node| !going.contains(node));
        queue[..in_zone].rotate_left(place + 1);
        Some(going)
    }

    fn cordon_batch(&self, order: &mut Order, index: usize, waited: SignedDuration) -> Result<(), String> {
        let back =
            order.steps.iter().filter_map(|step| if let Task::Back(node) = &step.task { Some(node) } else { None });
        let rebooted = back.filter(|_| self.rolling.afterwards == Afterwards::Rebooted);
        for node in rebooted.filter_map(|node| self.view.node(node)) {
            let is_held = node.metadata.annotations.get(NOTE).is_some_and(|note| note.contains("\"cordon\""));
            if is_held && node.spec.unschedulable {
                return Err(format!("{} was reported back, but a plan still has it cordoned", node.name()));
            }
            if !node.is_ready() {
                return Err(format!("{} was reported back, but is not Ready", node.name()));
            }
        }
        order.batches.iter_mut().for_each(|batch| batch.retain(|node| self.view.node(node).is_some()));
        order.batches.retain(|batch| !batch.is_empty());
        let Some(first) = order.batches.first() else { return Ok(()) };
        let nodes = match self.plan(first) {
            Ok(_) => order.batches.remove(0),
            Err(cause) if waited < WAIT_FOR_WHOLE => return Err(cause),
            Err(cause) => self.overtake(&mut order.batches).ok_or(cause)?,
        };
        order.batches.retain(|batch| !batch.is_empty());
        let mut cordons = vec![index];
        for node in &nodes {
            let cordon = order.mark_on(node, is_cordon);
            cordons.push(cordon.unwrap_or_else(|| order.change_node(self.view, node, &NodeChange::Cordon)));
            let label = self.drain.node_label.clone().map(|(key, value)| NodeChange::Label(key, value));
            cordons.extend(label.map(|label| order.change_node(self.view, node, &label)));
        }
        order.push(Task::Moves(nodes), cordons);
        Ok(())
    }

    fn empty_batch(&self, order: &mut Order, index: usize, nodes: &[Str]) -> Result<(), String> {
        let plan = self.plan(nodes)?;
        let (mut leaving, mut ends) = (order.push_moves(self.view, &plan.evictions, index, |_| true), Vec::new());
        for node in nodes {
            let empty = order.push_empty(node, leaving.remove(node.as_str()), index);
            let back = order.push(Task::Back(node.clone()), vec![empty]);
            let taint = order.mark_on(node, |setting| matches!(setting, Setting::Taint(_)));
            ends.push(back);
            ends.extend(taint.map(|mark| order.undo_after(mark, index)));
            if self.rolling.afterwards == Afterwards::Rebooted {
                let label = order.mark_on(node, |setting| matches!(setting, Setting::Label(_)));
                let lasting = order.mark_on(node, is_cordon).into_iter().chain(label);
                ends.extend(lasting.map(|mark| order.undo_after(mark, back)));
            }
        }
        if !order.batches.is_empty() {
            order.push(Task::Batch, ends);
        }
        Ok(())
    }
}

fn is_cordon(setting: &Setting) -> bool {
    matches!(setting, Setting::Cordon(_))
}

impl Order {
    /// Keeps new pods off all of the nodes, and then starts on the first batch.
    pub(super) fn start_roll(&mut self, view: &View, rolling: Rolling, fates: &[pb::NodeFate]) {
        let fates = fates.iter().filter(|fate| fate.batch > 0 && view.node(&fate.node).is_some()).collect_vec();
        let batches = fates.chunk_by(|left, right| left.batch == right.batch);
        self.batches = batches.map(|batch| batch.iter().map(|fate| fate.node.as_str().into()).collect()).collect();
        let marks = fates.iter().map(|fate| self.change_node(view, &fate.node, &rolling.avoidance())).collect();
        self.push(Task::Batch, marks);
    }

    /// The step that sets such a mark on the node.
    fn mark_on(&self, node: &str, is_wanted: fn(&Setting) -> bool) -> Option<usize> {
        self.steps.iter().position(|step| match &step.task {
            Task::Mark { mark: pb::Mark { target: Some(target), setting: Some(setting), .. }, .. } => {
                target.kind == "Node" && target.name == node && is_wanted(setting)
            }
            _ => false,
        })
    }

    /// Has a mark undone after this step, instead of at the plan's end. A resumed plan then does not set it again.
    fn undo_after(&mut self, mark: usize, after: usize) -> usize {
        for step in self.steps.iter_mut().filter(|step| step.task == Task::Unmark(mark)) {
            *step = Step { task: Task::Join, after: Vec::new(), latest: None };
        }
        self.push(Task::Unmark(mark), vec![after])
    }
}

impl Turn {
    /// Adds the steps that a [`Task::Batch`] or a [`Task::Moves`] leads to, or else keeps it waiting.
    pub(super) fn roll_on(&mut self, at: At, since: Timestamp) {
        let (run, now) = (self.run(at.0), self.now);
        if run.head.ending.is_some() || self.status(at).retry.is_some_and(|retry| now < retry) {
            return;
        }
        let Some(Ok(mut request)) = self.request_of(run) else { return };
        request.startups = self.ledger.startups();
        let Intent::Drain(drain @ Drain { rolling: Some(rolling), .. }) = &request.intent else { return };
        let (roll, mut order) =
            (Roll { view: &self.view, request: &request, drain, rolling: *rolling }, Order::clone(&run.order));
        let added = match &run.order.steps[at.1].task {
            Task::Moves(nodes) => roll.empty_batch(&mut order, at.1, nodes),
            _ => roll.cordon_batch(&mut order, at.1, now.duration_since(since)),
        };
        match added {
            Ok(()) => {
                self.amend(at.0, order.with_undoing());
                self.set_stage(at, Stage::Done, "");
            }
            Err(cause) => {
                self.change_status(at, |status| status.retry = Some(now + REPLAN_AFTER));
                self.keep_waiting(at, since, cause);
            }
        }
    }
}
