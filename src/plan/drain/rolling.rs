//! Drains nodes a batch at a time, each batch on the cluster that the one before leaves.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use itertools::Itertools;

use super::{
    Attempt, Drain,
    aftermath::Aftermath,
    copies::{kinds, selected_keys},
    extra_nodes::wants,
};
use crate::{
    cluster::{Amount, Effect, NodeId, Pod, Str, Taint, View, ZONE},
    plan::{Draft, Need, NodeChange, NodeStep, Plan, Refusal, Request, Rules, Terms},
};

/// Up to this many pods, several orders of the nodes are played through, and the best is kept.
const MOST_PODS_TO_COMPARE: usize = 10_000;

/// What becomes of a node once it is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Afterwards {
    #[default]
    Removed,
    /// The same node comes back.
    Rebooted,
    /// A fresh node like it joins.
    Replaced,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rolling {
    /// How many of the nodes may be out at once. `None` is all of them.
    pub at_once: Option<Amount>,
    pub by_zone: bool,
    pub afterwards: Afterwards,
    /// Any pod with nowhere else to go may wait for its node, and not only one that is tied to it.
    pub lets_pods_wait: bool,
}

impl Rolling {
    /// What keeps pods off a node whose turn is yet to come. While nodes come back, the others must stay usable.
    pub fn avoidance(self) -> NodeChange {
        match self.afterwards {
            Afterwards::Removed => NodeChange::Cordon,
            _ => NodeChange::Taint(Taint::new("rehome.io/rolling", "", Effect::PreferNoSchedule)),
        }
    }

    /// Evicts a pod that has no destination, if it may wait for its own node to come back.
    pub(super) fn evict_to_wait<'v>(
        self,
        draft: &mut Draft<'v>,
        pod: &'v Pod,
        terms: &Terms<'_, 'v>,
    ) -> Option<Result<usize, Refusal>> {
        let (home, is_tied) = (draft.overlay.home(pod)?, draft.overlay.is_pinned(pod));
        let may_wait = match self.afterwards {
            Afterwards::Removed => false,
            Afterwards::Rebooted => is_tied || self.lets_pods_wait,
            Afterwards::Replaced => !is_tied && self.lets_pods_wait,
        };
        let fits_again = may_wait
            && draft.overlay.trying(|overlay| {
                overlay
                    .pods_on(home)
                    .filter(|it| !it.is_daemon())
                    .collect_vec()
                    .iter()
                    .for_each(|it| overlay.remove(it));
                overlay.check(pod, home).iter().all(|filter| *filter == crate::schedule::Filter::Cordoned)
            });
        let rules = Rules { destination: Need::Optional, ..terms.rules };
        let terms = Terms { rules, detail: "its replacement waits for the node to come back", ..*terms };
        let outcome = fits_again.then(|| draft.evict(pod, &terms))?;
        Some(outcome.inspect(|index| draft.moves[*index].eviction.waits_for_node = true))
    }

    /// Plays the nodes through in the best of a few orders. Given an order, it goes only until some pod lacks a node.
    pub(super) fn attempt(
        self,
        drain: &Drain,
        view: &View,
        request: &Request,
        nodes: &[NodeId],
        order: Option<&[Str]>,
    ) -> Attempt {
        let at_once = self.at_once.map_or(nodes.len(), |most| most.of(nodes.len() as i64).max(1) as usize);
        let roll = Roll { rolling: self, drain, view, request, at_once, is_trial: order.is_some() };
        let orders = order.map_or_else(|| roll.orders(nodes), |order| vec![order.to_vec()]).into_iter().unique();
        let badness = |attempt: &Attempt| {
            let held = attempt.plan.fleet.nodes.iter().filter(|fate| fate.batch.is_none()).count();
            let homeless = attempt
                .plan
                .evictions
                .iter()
                .filter(|it| it.replaced && (it.destination.is_none() || it.waits_for_node));
            (held, homeless.count() + attempt.plan.evictions.len())
        };
        orders
            .map(|order| Attempt { order: order.clone(), ..roll.settle(order) })
            .min_by_key(badness)
            .unwrap_or_default()
    }
}

struct Batch {
    /// For the nodes that can be emptied.
    plan: Plan,
    /// The evictions whose replacements no node could take, not even a new one.
    stranded: BTreeSet<u32>,
    /// For each other node: why it stays, and whether to try it again.
    held: Vec<(Str, Attempt, bool)>,
}

struct Roll<'a> {
    rolling: Rolling,
    drain: &'a Drain,
    view: &'a View,
    request: &'a Request,
    at_once: usize,
    /// Only its wants matter.
    is_trial: bool,
}

impl Roll<'_> {
    fn zone(&self, node: &str) -> Option<&str> {
        self.view.node(node).and_then(|node| node.zone()).filter(|_| self.rolling.by_zone)
    }

    /// A pod moves twice if no node that suits it is back yet. So the lightest nodes go first, and each kind of node
    /// is spread over the batches. How finely kinds are best told apart depends on the cluster.
    fn orders(&self, nodes: &[NodeId]) -> Vec<Vec<Str>> {
        let (view, names) = (self.view, self.view.nodes());
        let tenants = |node: NodeId| view.pods_on(names.name(node)).filter(|pod| pod.is_tenant());
        let by_zone = BTreeSet::from([ZONE]);
        let mut grains = vec![by_zone.clone()];
        if self.at_once < nodes.len() && view.count(crate::cluster::Kind::Pod) <= MOST_PODS_TO_COMPARE {
            let selected = selected_keys(nodes.iter().flat_map(|node| tenants(*node)));
            grains.extend([BTreeSet::new(), &selected | &by_zone, selected]);
        }
        let lightest_first = nodes.iter().copied().sorted_by_cached_key(|node| tenants(*node).count()).collect_vec();
        let order = |keys: &BTreeSet<&str>| {
            let mut places = Vec::new();
            for kind in kinds(view, lightest_first.iter().copied(), keys) {
                for (rank, node) in kind.iter().enumerate() {
                    let (name, share) = (names.name(*node), rank * nodes.len() / kind.len());
                    places.push((self.zone(name), share, tenants(*node).count(), name));
                }
            }
            places.into_iter().sorted().map(|(.., name)| name.clone()).collect()
        };
        grains.iter().map(order).collect()
    }

    /// A blocked node is left as it is, which changes where the others' pods land. So they are played through again.
    fn settle(&self, mut order: Vec<Str>) -> Attempt {
        let mut held = Attempt::default();
        loop {
            let (mut done, blocked) = self.play(&order);
            if blocked.is_empty() || self.request.cancel.is_cancelled() {
                append(&mut done.plan, held.plan);
                done.plan.skipped.sort_by_key(|it| (!it.blocking, it.pod.clone()));
                done.plan.goal_met = done.plan.fleet.nodes.iter().all(|fate| fate.batch.is_some());
                return Attempt { wants: held.wants, ..done };
            }
            order.retain(|node| !blocked.contains_key(node));
            for attempt in blocked.into_values() {
                append(&mut held.plan, attempt.plan);
                held.wants.extend(attempt.wants);
            }
            if self.is_trial && !held.wants.is_empty() {
                return held;
            }
        }
    }

    /// What is done to the nodes that can be emptied, and what was last found of each that cannot.
    fn play(&self, order: &[Str]) -> (Attempt, BTreeMap<Str, Attempt>) {
        let (mut done, mut blocked) = (Attempt::default(), BTreeMap::new());
        let mut cluster = Aftermath::new(self.view);
        let (mut queue, mut size, mut batches) = (VecDeque::from(order.to_vec()), self.at_once, 0);
        // A node that finds no room or budget may find it later, or in a smaller batch.
        while !queue.is_empty() && size > 0 && !self.request.cancel.is_cancelled() {
            let (before, mut again) = (batches, VecDeque::new());
            while let Some(first) = queue.front().filter(|_| !self.request.cancel.is_cancelled()) {
                let zone = self.zone(first);
                let count = queue.iter().take(size).take_while(|node| self.zone(node) == zone).count();
                let batch = queue.drain(..count).collect_vec();
                let Batch { mut plan, stranded, held } = self.batch(&cluster.view, &batch, queue.iter().chain(&again));
                batch.iter().for_each(|node| drop(blocked.remove(node)));
                for (node, attempt, may_pass) in held {
                    again.extend(may_pass.then(|| node.clone()));
                    blocked.insert(node, attempt);
                }
                if !plan.fleet.nodes.is_empty() {
                    batches += 1;
                    cluster.advance(&mut plan, &stranded, self.rolling.afterwards, self.drain, self.request);
                    plan.evictions.iter_mut().for_each(|eviction| eviction.batch = batches);
                    plan.fleet.nodes.iter_mut().for_each(|fate| fate.batch = Some(batches));
                    append(&mut done.plan, plan);
                }
            }
            let frees_room = self.rolling.afterwards != super::Afterwards::Removed;
            size = if !frees_room {
                0
            } else if batches > before {
                size
            } else {
                size.min(again.len()) / 2
            };
            queue = again;
        }
        let step = |node: &Str, batch| {
            let change = if batch == Some(1) { NodeChange::Cordon } else { self.rolling.avoidance() };
            NodeStep { node: node.clone(), change }
        };
        done.plan.node_steps = done.plan.fleet.nodes.iter().map(|fate| step(&fate.node, fate.batch)).collect();
        (done, blocked)
    }

    fn batch<'n>(&self, view: &View, batch: &[Str], later: impl Iterator<Item = &'n Str>) -> Batch {
        let (mut draft, nodes) = (Draft::new(view, self.request), view.nodes());
        let avoidance = self.rolling.avoidance();
        later.filter_map(|node| nodes.id(node)).for_each(|node| draft.change_node(node, avoidance.clone()));
        let refusals = self.drain.empty(&mut draft, &batch.iter().filter_map(|node| nodes.id(node)).collect_vec());
        let mut alone = Draft::new(view, self.request);
        let (mut held, mut all_wants) = (Vec::new(), wants(&mut draft, &refusals));
        for (node, refused) in refusals {
            let rules = self.drain.terms().rules;
            let may_pass = refused.iter().all(|(pod, _)| alone.objections(pod, rules).is_empty());
            let wants = all_wants.extract_if(.., |want| want.node == *nodes.name(node)).collect();
            held.push((nodes.name(node).clone(), Attempt { wants, ..Attempt::default() }, may_pass));
        }
        let stranded = draft.moves().iter().filter(|it| !it.spending.refills && !it.eviction.waits_for_node);
        let stranded = stranded.map(|it| it.eviction.id).collect();
        let mut plan = draft.finish(true);
        for (node, attempt, _) in &mut held {
            attempt.plan.skipped = plan.skipped.extract_if(.., |it| it.node == *node).collect();
            attempt.plan.fleet.nodes = plan.fleet.nodes.extract_if(.., |it| it.node == *node).collect();
        }
        Batch { plan, stranded, held }
    }
}

/// Adds a later part to a plan, and renumbers its evictions.
fn append(plan: &mut Plan, part: Plan) {
    let earlier = plan.evictions.len() as u32;
    for mut eviction in part.evictions {
        eviction.id += earlier;
        eviction.after.iter_mut().for_each(|id| *id += earlier);
        plan.evictions.push(eviction);
    }
    plan.seconds = plan.seconds.saturating_add(part.seconds);
    plan.skipped.extend(part.skipped);
    plan.fleet.nodes.extend(part.fleet.nodes);
    let fresh = part.warnings.into_iter().filter(|warning| !plan.warnings.contains(warning)).collect_vec();
    plan.warnings.extend(fresh);
}
