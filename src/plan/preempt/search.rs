//! The search over nodes for one pod: the most promising first, until none can beat the best so far.

use std::{
    cmp::{Ordering, Reverse},
    collections::BinaryHeap,
};

use itertools::Itertools;

use super::{
    DEFAULT_STEPS,
    cover::{Balance, Cost, Cover},
    floor::{floor, shortages},
    problem::{Choice, Problem},
    session::{Room, Session, Victim},
};
use crate::{
    cluster::{NodeId, Pod},
    schedule::{Crowds, Filter, Screening},
};

/// The work spent on telling sets of equal cost apart, beside the search's own steps.
const TIE_STEPS: u32 = 1000;
/// What it counts as to weigh one pod as a victim, and to run the filters once.
const CANDIDATE_STEPS: u32 = 5;
const FILTER_STEPS: u32 = 20;

/// What has come of a set of victims that covers the needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// It works, or is no better than the best.
    Settled,
    NeedsMore,
    /// More victims would not help.
    Fails,
}

struct Best<'v> {
    cost: Cost,
    room: Room<'v>,
}

pub struct Search<'s, 'd, 'v> {
    pub session: &'s mut Session<'d, 'v>,
    pub pod: &'v Pod,
    pub screening: Screening<'v>,
    pub crowds: Crowds<'v>,
    best: Option<Best<'v>>,
    steps: u32,
    tie_steps: u32,
    /// Whether the steps ran out while something better was possible.
    pub is_cut_short: bool,
    /// The node that looked cheapest.
    pub nearest: Option<NodeId>,
}

impl<'s, 'd, 'v> Search<'s, 'd, 'v> {
    pub fn new(session: &'s mut Session<'d, 'v>, pod: &'v Pod) -> Self {
        let (screening, steps) = (session.draft.overlay.screen(pod), session.intent.max_steps.unwrap_or(DEFAULT_STEPS));
        let (crowds, best, nearest) = Default::default();
        Self { session, pod, screening, crowds, best, steps, tie_steps: TIE_STEPS, is_cut_short: false, nearest }
    }

    pub fn run(&mut self) -> Option<Room<'v>> {
        let mut nodes = self.floors();
        self.nearest = nodes.peek().map(|Reverse((_, node))| *node);
        while let Some(Reverse((floor, node))) = nodes.pop().filter(|_| !self.session.draft.is_cancelled()) {
            let is_tie = match self.against_best(floor) {
                Ordering::Less => false,
                Ordering::Equal if self.weighs_ties() => true,
                _ => break,
            };
            let unviolating = self.best.as_ref().filter(|best| best.cost.violations == 0);
            let ceiling = unviolating.map_or(self.session.ceiling(self.pod), |best| best.cost.top);
            let problem = Problem::new(self, node, ceiling);
            self.spend(is_tie, CANDIDATE_STEPS * (1 + problem.choices.len() as u32));
            Cover::solve(&problem, self);
            if self.is_cut_short && !is_tie {
                self.reprieve(&problem);
            }
        }
        self.best.take().map(|best| best.room)
    }

    /// The nodes on which the pod would lack only resources that victims hold, in order.
    pub fn roomy_nodes(&self) -> Vec<NodeId> {
        let barred = self.screening.failing(|filter| filter != Filter::Resources);
        self.floors().into_iter().map(|Reverse((_, node))| node).filter(|it| !barred.contains(*it)).sorted().collect()
    }

    /// The nodes that victims could open, each with a bound on its cost.
    fn floors(&self) -> BinaryHeap<Reverse<(Cost, NodeId)>> {
        let Self { session, screening, pod, .. } = self;
        let (overlay, asked, ceiling) = (&session.draft.overlay, screening.asked(), session.ceiling(pod));
        let incurable = screening.failing(|filter| !filter.is_curable());
        let (mut floors, mut scratch) = (Vec::new(), Vec::new());
        for node in session.open.difference(&incurable) {
            let (briefs, committed) = (&session.briefs[node], overlay.committed(pod, node));
            let victims = &briefs[..briefs.partition_point(|brief| brief.priority <= ceiling)];
            let short = shortages(&asked, &committed, overlay.nodes().allocatable(node));
            floors.extend(floor(victims, &short.collect_vec(), &mut scratch).map(|floor| Reverse((floor, node))));
        }
        floors.into()
    }

    fn against_best(&self, cost: Cost) -> Ordering {
        self.best.as_ref().map_or(Ordering::Less, |best| cost.cmp(&best.cost))
    }

    fn spend(&mut self, is_tie: bool, steps: u32) {
        let left = if is_tie { &mut self.tie_steps } else { &mut self.steps };
        *left = left.saturating_sub(steps);
    }

    pub fn weighs_ties(&self) -> bool {
        self.tie_steps > 0
    }

    /// Whether a branch that costs at least `floor` is searched. If so, it is paid for.
    pub fn enters(&mut self, floor: Cost, ties_only: bool, steps: u32) -> bool {
        let is_tie = match self.against_best(floor) {
            Ordering::Greater => return false,
            order => ties_only || order.is_eq(),
        };
        let can_pay = if is_tie { self.weighs_ties() } else { self.steps > 0 };
        self.is_cut_short |= !can_pay && !is_tie;
        self.spend(is_tie, steps);
        can_pay && !self.session.draft.is_cancelled()
    }

    /// Keeps the choices as the best, if they are and if the filters agree that they make room.
    pub fn offer(&mut self, node: NodeId, choices: &[&Choice<'v>], violations: usize) -> Outcome {
        let room = room(node, choices);
        let top = choices.iter().map(|choice| choice.priority).max().unwrap_or(i32::MIN);
        let cost = Cost { violations, top, victims: room.victims.len() };
        let order = self.against_best(cost);
        if order.is_gt() || (order.is_eq() && !self.wins_tie(&room)) {
            return Outcome::Settled;
        }
        let runs = if self.session.intent.relocate { 1 + room.victims.len() as u32 } else { 1 };
        self.spend(order.is_eq(), FILTER_STEPS * runs);
        let outcome = self.verify(&room);
        if outcome == Outcome::Settled {
            self.best = Some(Best { cost, room });
            self.tie_steps = if order.is_lt() { TIE_STEPS } else { self.tie_steps };
        }
        outcome
    }

    /// Fewer victims with nowhere to go, then less work lost, then the first node by name.
    fn wins_tie(&mut self, room: &Room<'v>) -> bool {
        let Some(best) = self.best.as_ref().filter(|_| self.tie_steps > 0) else { return false };
        let (known, session) = (self.session.destinations.len(), &mut *self.session);
        let now = session.draft.request.now;
        let mut harm = |room: &Room<'v>| {
            let pods = || room.victims.iter().map(|victim| victim.pod);
            let age = |pod: &Pod| pod.status.start_time.map_or(0, |start| now.duration_since(start).as_secs().max(0));
            (pods().filter(|pod| !session.has_destination(pod)).count(), pods().map(age).sum::<i64>(), room.node)
        };
        let wins = harm(room) < harm(&best.room);
        self.spend(true, FILTER_STEPS * (self.session.destinations.len() - known) as u32);
        wins
    }

    fn verify(&mut self, room: &Room<'v>) -> Outcome {
        let (pod, session) = (self.pod, &mut *self.session);
        let failures = session.draft.overlay.trying(|overlay| {
            room.victims.iter().for_each(|victim| overlay.remove(victim.pod));
            overlay.check(pod, room.node)
        });
        match () {
            _ if !failures.iter().copied().all(Filter::is_curable) => Outcome::Fails,
            _ if !failures.is_empty() => Outcome::NeedsMore,
            _ if session.upset_by(room).is_some() => Outcome::Fails,
            _ if session.intent.relocate && !session.can_relocate(pod, room) => Outcome::Fails,
            _ => Outcome::Settled,
        }
    }

    /// kube-scheduler's own way: take all of the node's candidates, then put back each that fits, those that violate a
    /// budget first and then the most important. It keeps a search that ran out of steps from doing worse.
    fn reprieve(&mut self, problem: &Problem<'v>) {
        let (name, now) = (self.session.draft.view.nodes().name(problem.node), self.session.draft.request.now);
        let local = problem.choices.iter().filter(|choice| !choice.is_whole_gang && choice.pods[0].node_name == name);
        let importance = |it: &&Choice<'_>| (Reverse(it.priority), it.pods[0].status.start_time.unwrap_or(now));
        let (mut balance, mut ranked) = (Balance::new(problem), Vec::new());
        for choice in local.sorted_by_key(importance) {
            let before = balance.violations;
            balance.enter(choice, 1);
            ranked.push((balance.violations == before, choice));
        }
        ranked.sort_by_key(|(is_free, _)| *is_free);
        let (mut taken, mut next) = (ranked.into_iter().map(|(_, choice)| choice).collect_vec(), 0);
        while next < taken.len() && balance.is_covered() {
            let spared = taken.remove(next);
            balance.enter(spared, -1);
            let is_sure = self.screening.is_linear();
            if !balance.is_covered() || !(is_sure || self.verify(&room(problem.node, &taken)) == Outcome::Settled) {
                balance.enter(spared, 1);
                taken.insert(next, spared);
                next += 1;
            }
        }
        let mut balance = Balance::new(problem);
        let is_affordable = taken.iter().all(|choice| {
            let affords = balance.affords(choice);
            balance.enter(choice, 1);
            affords
        });
        if is_affordable && balance.is_covered() {
            self.offer(problem.node, &taken, balance.violations);
        }
    }
}

fn room<'v>(node: NodeId, choices: &[&Choice<'v>]) -> Room<'v> {
    let mut victims = Vec::new();
    for Choice { pods, is_whole_gang, .. } in choices {
        victims.extend(pods.iter().map(|pod| Victim { pod, is_of_whole_gang: *is_whole_gang }));
    }
    Room { node, victims }
}
