//! The scheduler's scores, and a shortlist that finds the best node without scoring them all.

use super::{Overlay, Screening, sizes::Scorer, spread::Spread, tally::Field};
use crate::cluster::{Effect, HOSTNAME, NodeId, NodeSet};

/// Past this many groups of nodes, scoring every node is as quick as sorting them into groups.
const MOST_GROUPS: usize = 64;

/// A number for each scoring plugin: its weighted score for one node, or its weight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scores {
    pub taints: i64,
    pub node_affinity: i64,
    pub spread: i64,
    pub pod_affinity: i64,
    pub fit: i64,
    pub balance: i64,
    pub image: i64,
}

impl Scores {
    pub fn total(&self) -> i64 {
        self.by_plugin().iter().map(|(_, score)| score).sum()
    }

    /// Each number under the name that the scheduler has for its plugin.
    pub fn by_plugin(&self) -> [(&'static str, i64); 7] {
        self.clone().by_plugin_mut().map(|(plugin, score)| (plugin, *score))
    }

    pub(super) fn by_plugin_mut(&mut self) -> [(&'static str, &mut i64); 7] {
        [
            ("TaintToleration", &mut self.taints),
            ("NodeAffinity", &mut self.node_affinity),
            ("PodTopologySpread", &mut self.spread),
            ("InterPodAffinity", &mut self.pod_affinity),
            ("NodeResourcesFit", &mut self.fit),
            ("NodeResourcesBalancedAllocation", &mut self.balance),
            ("ImageLocality", &mut self.image),
        ]
    }
}

/// A soft spread constraint, ready to score with.
struct Crowding<'v> {
    counts: Field<'v>,
    per_pod: f64,
    base: f64,
}

/// What the scores depend on beside resources and images, for one pod and one set of feasible nodes.
pub(super) struct Terrain<'v> {
    /// The nodes of each `PreferNoSchedule` taint of the overlay that the pod does not tolerate.
    disliked: Vec<NodeSet>,
    /// The nodes that have every key that the soft constraints need.
    keyed: NodeSet,
    crowding: Vec<Crowding<'v>>,
    pulls: Vec<Field<'v>>,
}

impl<'v> Overlay<'v> {
    pub(super) fn terrain(&self, screening: &Screening<'v>) -> Terrain<'v> {
        let (pod, demands) = (screening.pod, &screening.demands);
        let disliked = self.taints.iter().filter(|(taint, _)| {
            taint.effect == Effect::PreferNoSchedule && !taint.is_tolerated_by(&pod.spec.tolerations)
        });
        let mut keyed = self.keyed_nodes(demands, false);
        keyed.intersect_with(&screening.feasible);
        let soft = demands.spreads.iter().filter(|spread| !spread.constraint.is_hard());
        let crowding = soft.map(|spread| self.crowding(screening, spread, &keyed)).collect();
        let mut pulls: Vec<Field> = Vec::new();
        for (bond, weight) in &demands.pulls {
            let counts = self.tallies.get(bond.tally).nodes();
            let amounts = counts.map(|(node, count)| (node, count.present.saturating_mul(*weight)));
            match pulls.iter_mut().find(|field| std::ptr::eq(field.topology, bond.topology)) {
                Some(field) => field.add(amounts),
                None => pulls.push(Field::new(bond.topology, amounts)),
            }
        }
        Terrain { disliked: disliked.map(|(_, holders)| holders.clone()).collect(), keyed, crowding, pulls }
    }

    fn crowding(&self, screening: &Screening<'v>, spread: &Spread<'v>, keyed: &NodeSet) -> Crowding<'v> {
        let topology = spread.bond.topology;
        let (counts, domains) = if spread.bond.key == HOSTNAME {
            (self.spread_counts(spread, keyed), keyed.count_ones(..))
        } else {
            // Nodes without the label, where they are scored at all, make up one more domain.
            let domains = topology.domains_in(keyed) + usize::from(!keyed.is_subset(&topology.labelled));
            (self.spread_counts(spread, &self.counted_nodes(screening.pod, &screening.demands, spread)), domains)
        };
        Crowding { counts, per_pod: (domains as f64 + 2.0).ln(), base: f64::from(spread.constraint.max_skew) - 1.0 }
    }

    /// Scores `nodes`. They must hold the highest and the lowest raw score of each plugin that scales by those.
    pub(super) fn scores(&self, screening: &Screening<'v>, terrain: &Terrain<'v>, nodes: &[NodeId]) -> Vec<Scores> {
        let (demands, weights) = (&screening.demands, &screening.demands.profile.weights);
        let scorer = Scorer::new(demands.profile, &screening.pod.spec.load);
        let raw = |node: &NodeId| {
            let (fit, balance) = scorer.scores(&self.loads[*node], self.nodes.allocatable(*node));
            let disliked = demands.disliked.iter().copied().chain(&terrain.disliked);
            let crowded = |each: &Crowding| each.counts.at(*node).map(|count| count as f64 * each.per_pod + each.base);
            Scores {
                taints: disliked.filter(|holders| holders.contains(*node)).count() as i64,
                node_affinity: demands.preferred.iter().filter(|(set, _)| set.contains(*node)).map(|it| it.1).sum(),
                spread: terrain.crowding.iter().filter_map(crowded).sum::<f64>().round() as i64,
                pod_affinity: terrain.pulls.iter().filter_map(|field| field.at(*node)).sum(),
                fit: fit * weights.fit,
                balance: balance * weights.balance,
                image: demands.image_scores.as_ref().map_or(0, |scores| scores[*node].into()),
            }
        };
        let mut scores: Vec<Scores> = nodes.iter().map(raw).collect();
        let range = |of: fn(&Scores) -> i64, among: &NodeSet| {
            let values = nodes.iter().zip(&scores).filter(|(node, _)| among.contains(**node)).map(|(_, raw)| of(raw));
            values.fold((i64::MAX, i64::MIN), |(low, high), value| (low.min(value), high.max(value)))
        };
        let (_, most_taints) = range(|raw| raw.taints, &screening.feasible);
        let (_, most_preferred) = range(|raw| raw.node_affinity, &screening.feasible);
        let (least_crowded, most_crowded) = range(|raw| raw.spread, &terrain.keyed);
        let (least_pull, most_pull) = range(|raw| raw.pod_affinity, &screening.feasible);
        let percent = |part: i64, whole: i64| if whole > 0 { 100 * part / whole } else { 0 };
        for (node, score) in nodes.iter().zip(&mut scores) {
            score.taints = weights.taints * (100 - percent(score.taints, most_taints));
            score.node_affinity = weights.node_affinity * percent(score.node_affinity, most_preferred);
            score.spread = weights.spread
                * match most_crowded {
                    _ if terrain.crowding.is_empty() || !terrain.keyed.contains(*node) => 0,
                    0 => 100,
                    _ => percent(most_crowded + least_crowded - score.spread, most_crowded),
                };
            let share = (score.pod_affinity - least_pull) as f64 / (most_pull - least_pull).max(1) as f64;
            score.pod_affinity = weights.pod_affinity * (100.0 * share) as i64;
        }
        scores
    }

    /// Feasible nodes among which the best one is sure to be, in order of name.
    ///
    /// Nodes that agree in taints, preferences and the counts of their domains differ only in resources and images,
    /// which are not scaled. So each such group needs just its best by those, and every raw score is still present.
    pub(super) fn shortlist(&mut self, screening: &Screening<'v>, terrain: &Terrain<'v>) -> Vec<NodeId> {
        let demands = &screening.demands;
        let mut dividers: Vec<&NodeSet> = demands.disliked.iter().copied().chain(&terrain.disliked).collect();
        dividers.extend(demands.preferred.iter().map(|(set, _)| set));
        let mut listed = self.nodes.none();
        for field in terrain.crowding.iter().map(|each| &each.counts).chain(&terrain.pulls) {
            dividers.push(&field.topology.labelled);
            for domain in &field.touched {
                match field.topology.domain_set(*domain) {
                    Some(members) => dividers.push(members),
                    None => field.topology.add_domain(*domain, &mut listed),
                }
            }
        }
        listed.intersect_with(&screening.feasible);
        let mut groups = vec![screening.feasible.clone()];
        groups[0].difference_with(&listed);
        for divider in dividers {
            for place in 0..groups.len() {
                if !groups[place].is_disjoint(divider) && !groups[place].is_subset(divider) {
                    groups.push(&groups[place] & divider);
                    groups[place].difference_with(divider);
                }
            }
            if groups.len() > MOST_GROUPS {
                return screening.feasible.ones().collect();
            }
        }
        let size = self.sizes.current(demands.profile, &screening.pod.spec.load, self.nodes, &self.loads);
        listed.extend(groups.iter().filter_map(|group| size.best(group, demands.image_scores.as_deref())));
        listed.ones().collect()
    }
}
