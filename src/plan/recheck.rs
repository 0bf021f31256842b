//! Runs a planned move through the funnel again, on the cluster as it is now.

use std::sync::Arc;

use super::{Budgets, Draft, Eviction, InFlight, NodeStep, Refusal, Request, Rules, Terms, in_flight::expected_view};
use crate::{
    cluster::{NodeId, View},
    guard::Limits,
};

pub struct Recheck {
    view: View,
    request: Request,
    node_steps: Vec<NodeStep>,
    /// Whether the scheduler asks where replacements should go. A move then keeps its planned destination if it can.
    pub is_steered: bool,
    /// The victims of every running preemption, less those given up. Without them, a preemptor is taken to fit.
    pub victims: Vec<Eviction>,
}

/// What has become of a planned move.
#[derive(Clone, Debug, PartialEq)]
pub enum Rechecked {
    /// It may start, with this destination.
    Go(InFlight),
    /// The pod is gone, terminating, or replaced under the same name.
    Gone,
    Refused(Refusal),
}

impl Recheck {
    /// `request` is the plan's own, with the present time and ledger. The node steps count even if the view does
    /// not show them yet.
    pub fn new(view: &View, request: &Request, node_steps: &[NodeStep]) -> Self {
        let (view, request, node_steps) = (expected_view(view, request), request.clone(), node_steps.to_vec());
        Self { view, request, node_steps, is_steered: false, victims: Vec::new() }
    }

    pub fn check(&self, eviction: &Eviction) -> Rechecked {
        let planned = eviction.destination.as_ref().filter(|_| self.is_steered).and_then(|it| self.view.nodes().id(it));
        match planned.map(|node| self.check_with(eviction, Some(node))) {
            Some(Rechecked::Go(flight)) if flight.destination == eviction.destination => Rechecked::Go(flight),
            _ => self.check_with(eviction, None),
        }
    }

    fn check_with(&self, eviction: &Eviction, steered_to: Option<NodeId>) -> Rechecked {
        let Some(pod) = self.view.same_pod(&eviction.pod).filter(|pod| !pod.is_deleted()) else {
            return Rechecked::Gone;
        };
        let mut draft = Draft::new(&self.view, &self.request);
        // The plan as a whole kept to its limits.
        draft.limits = Limits::default();
        draft.steered = steered_to.map(|node| (pod.id(), draft.overlay.set_of([node])));
        for step in &self.node_steps {
            if let Some(node) = self.view.nodes().id(&step.node) {
                draft.change_node(node, step.change.clone());
            }
        }
        if let Some(reason) = draft.lapse(eviction, &self.victims) {
            return Rechecked::Refused(reason.into());
        }
        // Only a violation that the approver saw may go ahead.
        let is_strict = eviction.rules.budgets == Budgets::Violable && !eviction.violates_budget;
        let rules = if is_strict { Rules { budgets: Budgets::Together, ..eviction.rules } } else { eviction.rules };
        let terms = Terms { action: eviction.action, ..Terms::new(&eviction.cause, rules) };
        match self.request.intent.evict_again(&mut draft, pod, &terms) {
            Ok(index) => {
                let destination = draft.moves()[index].eviction.destination.clone();
                Rechecked::Go(InFlight { pod: Arc::new(pod.clone()), destination })
            }
            Err(refusal) => Rechecked::Refused(refusal),
        }
    }

    /// Counts a move that has just been claimed against those that are checked next.
    pub fn start(&mut self, flight: InFlight) {
        flight.terminate(&mut self.view, self.request.now);
        flight.expect(&mut self.view);
        self.request.in_flight.push(flight);
    }
}
