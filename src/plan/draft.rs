//! The plan as it is being written. Every intent writes to one of these, and only through its funnel.

use std::collections::BTreeMap;

use super::{
    Eviction, Fleet, Measure, NodeChange, NodeStep, Placement, Plan, PlanError, Request, Skipped,
    accounts::{Accounts, Spending},
};
use crate::{
    cluster::{NodeId, NodeSet, Pod, View},
    guard::{Limits, Reason},
    schedule::{self, Overlay},
};

/// A move that the funnel has recorded.
pub struct Move<'v> {
    pub pod: &'v Pod,
    pub destination: Option<NodeId>,
    /// Its `wave` is final only in the finished plan.
    pub eviction: Eviction,
    pub(super) spending: Spending,
}

/// A point to [roll back](Draft::rollback) to.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    overlay: schedule::Mark,
    moves: usize,
    placements: usize,
    node_steps: usize,
}

pub struct Draft<'v> {
    pub view: &'v View,
    pub request: &'v Request,
    /// The cluster with every move so far made.
    pub overlay: Overlay<'v>,
    /// The request's limits. An intent that has its own may tighten them.
    pub limits: Limits,
    pub(super) measures: Vec<Measure>,
    pub(super) fleet: Fleet,
    /// A pod, by its id, whose replacement the scheduler will be steered to these nodes.
    pub(super) steered: Option<(usize, NodeSet)>,
    pub(super) moves: Vec<Move<'v>>,
    pub(super) moved: foldhash::HashMap<usize, usize>,
    pub(super) accounts: Accounts<'v>,
    placements: Vec<Placement>,
    node_steps: Vec<NodeStep>,
    skipped: BTreeMap<(&'v str, &'v str), (&'v Pod, Skipped)>,
    warnings: Vec<Reason>,
}

impl<'v> Draft<'v> {
    /// The view must show the request's moves in flight already, as the one that an intent is given does.
    pub fn new(view: &'v View, request: &'v Request) -> Self {
        Self {
            view,
            request,
            overlay: Overlay::new(view, &request.options.profiles),
            limits: request.options.limits,
            measures: Vec::new(),
            fleet: Fleet::default(),
            steered: None,
            moves: Vec::new(),
            moved: foldhash::HashMap::default(),
            accounts: Accounts::default(),
            placements: Vec::new(),
            node_steps: Vec::new(),
            skipped: BTreeMap::new(),
            warnings: Vec::new(),
        }
    }

    pub fn moves(&self) -> &[Move<'v>] {
        &self.moves
    }

    /// The index of the pod's move, if it has one.
    pub fn move_of(&self, pod: &Pod) -> Option<usize> {
        self.moved.get(&pod.id()).copied()
    }

    /// Whether a move waits for an earlier one that draws on the same budget.
    pub(super) fn waits_for_budget(&self, index: usize) -> bool {
        let Move { eviction, spending, .. } = &self.moves[index];
        let mut earlier = eviction.after.iter().map(|id| self.moves[*id as usize - 1].spending.budget);
        spending.budget.is_some() && earlier.any(|budget| budget == spending.budget)
    }

    /// Once this is true the funnel refuses every pod, and a long search should end.
    pub fn is_cancelled(&self) -> bool {
        self.request.cancel.is_cancelled()
    }

    /// Has the plan change a node before its evictions start.
    pub fn change_node(&mut self, node: NodeId, change: NodeChange) {
        match &change {
            NodeChange::Cordon => self.overlay.set_cordon(node, true),
            NodeChange::Taint(taint) => self.overlay.set_taint(node, taint, true),
            NodeChange::Label(..) => {}
        }
        self.node_steps.push(NodeStep { node: self.view.nodes().name(node).clone(), change });
    }

    /// Gives a pending pod its node.
    pub fn place(&mut self, pod: &'v Pod, node: NodeId) {
        self.overlay.add(pod, node);
        self.placements.push(Placement { pod: pod.reference(), node: self.view.nodes().name(node).clone() });
    }

    /// Notes why a candidate stays. Reasons add up, outlast a rollback, and are dropped if the pod goes after all.
    pub fn skip(&mut self, pod: &'v Pod, blocking: bool, reasons: impl IntoIterator<Item = Reason>) {
        let blank = || Skipped { pod: pod.reference(), node: pod.node_name.clone(), blocking, reasons: Vec::new() };
        let (_, skipped) = self.skipped.entry(pod.key()).or_insert_with(|| (pod, blank()));
        skipped.blocking |= blocking;
        for reason in reasons {
            if !skipped.reasons.contains(&reason) {
                skipped.reasons.push(reason);
            }
        }
    }

    pub fn warn(&mut self, warning: Reason) {
        self.warnings.push(warning);
    }

    pub fn mark(&self) -> Mark {
        Mark {
            overlay: self.overlay.mark(),
            moves: self.moves.len(),
            placements: self.placements.len(),
            node_steps: self.node_steps.len(),
        }
    }

    /// Takes back every move, placement and node step since the mark.
    pub fn rollback(&mut self, mark: Mark) {
        self.overlay.rollback(mark.overlay);
        for (place, undone) in self.moves.drain(mark.moves..).enumerate().rev() {
            self.accounts.enter(mark.moves + place, undone.pod, undone.spending, false);
            self.moved.remove(&undone.pod.id());
        }
        self.placements.truncate(mark.placements);
        self.node_steps.truncate(mark.node_steps);
    }

    /// `intent` writes the plan, and says whether it has met its goal.
    pub(super) fn filled_by(
        mut self,
        intent: impl FnOnce(&mut Self) -> Result<bool, PlanError>,
    ) -> Result<Plan, PlanError> {
        intent(&mut self).map(|goal_met| self.finish(goal_met))
    }

    /// The plan meets its goal if the intent says so and no pod blocks it.
    pub(super) fn finish(mut self, goal_met: bool) -> Plan {
        self.keep_scarce_room();
        self.fleet.sort();
        let seconds = self.time_moves();
        let stays = |(pod, _): &(&Pod, Skipped)| {
            !pod.is_expected && !self.moved.contains_key(&pod.id()) && self.overlay.copies(pod).is_empty()
        };
        let stayed: Vec<_> = std::mem::take(&mut self.skipped).into_values().filter(stays).collect();
        self.warnings.extend(super::unchecked::orphans(self.view, &self.moves));
        let touched = self.moves.iter().map(|each| each.pod).chain(stayed.iter().map(|(pod, _)| *pod));
        self.warnings.extend(super::unchecked::warnings(self.view, &self.request.options.profiles, touched));
        let mut skipped: Vec<Skipped> = stayed.into_iter().map(|(_, skipped)| skipped).collect();
        skipped.sort_by_key(|each| !each.blocking);

        let mut evictions: Vec<Eviction> = Vec::with_capacity(self.moves.len());
        for Move { mut eviction, .. } in self.moves {
            eviction.after.sort_unstable();
            eviction.after.dedup();
            eviction.wave = 1 + eviction.after.iter().map(|id| evictions[*id as usize - 1].wave).max().unwrap_or(0);
            evictions.push(eviction);
        }
        Plan {
            goal_met: goal_met && !skipped.first().is_some_and(|first| first.blocking),
            evictions,
            measures: self.measures,
            fleet: self.fleet,
            seconds,
            skipped,
            placements: self.placements,
            node_steps: self.node_steps,
            warnings: itertools::Itertools::unique(self.warnings.into_iter()).collect(),
        }
    }
}
