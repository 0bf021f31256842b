//! `RemovePodsViolatingTopologySpreadConstraint`: moves pods from the fullest domains until the skew is allowed.
//!
//! Domains and pods are counted as the scheduler counts them.

use std::cmp::{Ordering, Reverse};

use foldhash::HashMap;
use serde::Deserialize;

use crate::{
    cluster::{NodeId, Pod, SpreadConstraint, Topology, WhenUnsatisfiable},
    plan::{
        is_replaced,
        rebalance::{Move, Outcome, Round, Scene, Strategy, preference::Tier},
    },
};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Spread {
    constraints: Vec<WhenUnsatisfiable>,
    topology_balance_node_fit: Option<bool>,
}

/// The pods of one namespace that have one constraint, and agree in its `matchLabelKeys`.
struct Group<'v> {
    /// One of them, and the constraint's position in it.
    model: (&'v Pod, usize),
    members: Vec<(&'v Pod, NodeId)>,
}

/// How the pods that one constraint counts lie.
struct Counts<'v> {
    constraint: &'v SpreadConstraint,
    topology: &'v Topology,
    /// In order of domain.
    by_domain: Vec<(usize, i64)>,
}

impl<'v> Counts<'v> {
    fn of(scene: &mut Scene<'_, 'v>, (pod, position): (&'v Pod, usize)) -> Self {
        let constraint = &pod.spec.topology_spread_constraints[position];
        let topology = scene.nodes().topology(&constraint.topology_key);
        Self { constraint, topology, by_domain: scene.overlay.spread_of(pod, position) }
    }

    fn place(&self, node: NodeId) -> Option<usize> {
        self.by_domain.binary_search_by_key(&self.topology.domain(node)?, |(domain, _)| *domain).ok()
    }

    fn at(&self, node: NodeId) -> Option<i64> {
        self.place(node).map(|place| self.by_domain[place].1)
    }

    /// The most pods that a domain may hold.
    fn ceiling(&self) -> i64 {
        self.by_domain.iter().map(|(_, count)| *count).min().unwrap_or(0) + i64::from(self.constraint.max_skew.max(1))
    }

    /// By how much the skew exceeds `maxSkew`.
    fn excess(&self) -> i64 {
        let ceiling = self.ceiling();
        self.by_domain.iter().map(|(_, count)| count - ceiling).fold(0, i64::max)
    }

    /// Counts a replacement that awaits a new node. A hard constraint sends it to an emptiest domain.
    fn expect_one(&mut self) {
        if let Some((_, fewest)) = self.by_domain.iter_mut().min_by_key(|(_, count)| *count) {
            *fewest += 1;
        }
    }

    /// Whether a move that these counts include made things better or worse.
    fn weigh(mut self, from: NodeId, to: NodeId) -> Ordering {
        let (Some(source), Some(target)) = (self.place(from), self.place(to)) else { return Ordering::Equal };
        let after = self.excess();
        self.by_domain[source].1 += 1;
        self.by_domain[target].1 -= 1;
        let gap = self.by_domain[source].1 - self.by_domain[target].1;
        match gap {
            2.. if self.excess() > 0 => Ordering::Greater,
            ..=0 if source != target && after > 0 => Ordering::Less,
            _ => Ordering::Equal,
        }
    }
}

impl Spread {
    /// The positions of the pod's constraints that are enforced and that count the pod itself.
    fn enforced(&self, pod: &Pod) -> impl Iterator<Item = usize> {
        let kinds = if self.constraints.is_empty() { &[WhenUnsatisfiable::DoNotSchedule] } else { &*self.constraints };
        let applies = move |constraint: &SpreadConstraint| {
            kinds.contains(&constraint.when_unsatisfiable)
                && constraint.label_selector.as_ref().is_some_and(|selector| selector.matches(pod.labels()))
                && pod.is_active()
        };
        let all = pod.spec.topology_spread_constraints.iter().enumerate();
        all.filter_map(move |(position, constraint)| applies(constraint).then_some(position))
    }

    fn groups<'v>(&self, scene: &Scene<'_, 'v>) -> Vec<Group<'v>> {
        let (mut groups, mut places) = (Vec::new(), HashMap::default());
        for (pod, node) in scene.residents() {
            for position in self.enforced(pod) {
                let constraint = &pod.spec.topology_spread_constraints[position];
                let revision: Vec<_> = constraint.match_label_keys.iter().map(|key| pod.labels().get(key)).collect();
                let key = (pod.namespace(), constraint, revision);
                let place = *places.entry(key).or_insert(groups.len());
                if place == groups.len() {
                    groups.push(Group { model: (pod, position), members: Vec::new() });
                }
                groups[place].members.push((pod, node));
            }
        }
        groups
    }

    fn even_out<'v>(round: &mut Round<'_, 'v>, Group { model, mut members }: Group<'v>) {
        let view = round.scene().view();
        let awaits_node = |scene: Scene<'_, 'v>, pod: &Pod| {
            scene.overlay.has_left(pod) && scene.overlay.copies(pod).is_empty() && is_replaced(view, pod)
        };
        let mut awaited = members.iter().filter(|(pod, _)| awaits_node(round.scene(), pod)).count();
        loop {
            let mut counts = Counts::of(&mut round.scene(), model);
            (0..awaited).for_each(|_| counts.expect_one());
            if counts.excess() == 0 {
                return;
            }
            let ceiling = Some(counts.ceiling());
            members.sort_by_cached_key(|(pod, node)| (counts.at(*node), Reverse((Tier::of(view, pod), pod.key()))));
            loop {
                let Some((pod, node)) = members.pop_if(|(_, node)| counts.at(*node) > ceiling) else { return };
                if round.evict(pod, node) {
                    awaited += usize::from(awaits_node(round.scene(), pod));
                    break;
                }
            }
        }
    }
}

impl Strategy for Spread {
    fn complaint<'v>(&self, scene: &mut Scene<'_, 'v>, pod: &'v Pod, node: NodeId) -> Option<String> {
        self.enforced(pod).find_map(|position| {
            let counts = Counts::of(scene, (pod, position));
            let over = counts.at(node)? - counts.ceiling();
            (over > 0).then(|| format!("its {} holds {over} more than maxSkew allows", counts.constraint.topology_key))
        })
    }

    fn weigh<'v>(&self, scene: &mut Scene<'_, 'v>, Move { pod, from, to }: Move<'v>) -> Outcome {
        let mut outcome = Outcome::Futile("the skew would be no less");
        for position in self.enforced(pod) {
            let counts = Counts::of(scene, (pod, position));
            let key = &counts.constraint.topology_key;
            match counts.weigh(from, to) {
                Ordering::Less => return Outcome::Harms(format!("it would add to the skew over {key}")),
                Ordering::Greater => outcome = Outcome::Helps,
                Ordering::Equal => {}
            }
        }
        outcome
    }

    fn run(&self, round: &mut Round) {
        for group in self.groups(&round.scene()) {
            Self::even_out(round, group);
        }
    }

    fn measure(&self, scene: &mut Scene) -> Vec<(&'static str, i64)> {
        vec![("excess skew", self.groups(scene).iter().map(|group| Counts::of(scene, group.model).excess()).sum())]
    }

    fn ignored_arguments(&self) -> Vec<String> {
        let sentence =
            "topologyBalanceNodeFit: false has no effect: advisory placement lets a pod go with no room in sight";
        self.topology_balance_node_fit.iter().filter(|fit| !**fit).map(|_| sentence.into()).collect()
    }
}
