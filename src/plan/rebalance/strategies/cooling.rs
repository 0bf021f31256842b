//! `LowNodeUtilization`: brings nodes down to their target with as few evictions as it can.
//!
//! On each node it finds the lowest tier of priority and QoS up to which there are pods enough, and among those takes
//! the pods that remove most of the excess.

use std::rc::Rc;

use itertools::Itertools;
use serde::{Deserialize, de::IgnoredAny};

use super::usage::{Gauge, Thresholds, percent};
use crate::{
    cluster::{NodeId, Pod},
    plan::rebalance::{Move, Outcome, Round, Scene, Strategy, arguments::require, preference::Tier},
};

pub const NO_PROMETHEUS: &str = "Rehome cannot read usage from Prometheus: use the source KubernetesMetrics";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Cooling {
    use_deviation_thresholds: bool,
    thresholds: Thresholds,
    target_thresholds: Thresholds,
    number_of_nodes: i64,
    metrics_utilization: Option<MetricsUtilization>,
    eviction_limits: EvictionLimits,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct MetricsUtilization {
    metrics_server: bool,
    source: String,
    prometheus: Option<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct EvictionLimits {
    node: Option<u32>,
}

/// What the arguments come to on one cluster.
struct Bounds {
    target: Thresholds,
    /// Whether there were enough underused nodes, before any move, for the strategy to act.
    is_active: bool,
}

struct Candidate<'v> {
    pod: &'v Pod,
    tier: Tier,
    /// Percentage points of its node, for each resource of the target.
    points: Vec<f64>,
}

/// The position of the best pod to evict next. `candidates` are in order of tier; `excess` is by resource.
fn choose(candidates: &[&Candidate], excess: &[f64]) -> Option<usize> {
    let mut left = excess.to_vec();
    let suffices = |candidate: &&&Candidate| {
        left.iter_mut().zip(&candidate.points).for_each(|(left, points)| *left -= points);
        left.iter().all(|left| *left <= 0.0)
    };
    let highest = candidates.iter().find(suffices).or(candidates.last())?.tier;
    let relief =
        |it: &Candidate| it.points.iter().zip(excess).map(|(points, over)| points.min(over.max(0.0))).sum::<f64>();
    let size = |it: &Candidate| it.points.iter().sum::<f64>();
    let eligible = candidates.iter().enumerate().take_while(|(_, it)| it.tier <= highest);
    let best = eligible.filter(|(_, it)| relief(it) > 0.0).min_by(|(_, one), (_, other)| {
        (relief(other).total_cmp(&relief(one))).then(one.tier.cmp(&other.tier)).then(size(one).total_cmp(&size(other)))
    });
    best.map(|(position, _)| position)
}

impl Cooling {
    fn gauge(&self) -> Gauge {
        if self.needs_metrics() { Gauge::Metrics } else { Gauge::Requests }
    }

    fn bounds(&self, scene: &Scene) -> Rc<Bounds> {
        scene.once(|| {
            let (view, nodes) = (scene.view(), scene.nodes());
            let read = |node| Some((node, self.gauge().node_at_first(view, node)?, nodes.allocatable(node)));
            let usages: Vec<_> = scene.selected().ones().filter_map(read).collect();
            let (mut low, mut target) = (self.thresholds.clone(), self.target_thresholds.clone());
            if self.use_deviation_thresholds {
                for ((name, low), target) in low.0.iter_mut().zip(target.0.values_mut()) {
                    let having = usages.iter().filter(|(.., all)| all.get(name) > 0);
                    let shares: Vec<f64> = having.map(|(_, used, all)| percent(used, all, name)).collect();
                    let mean = shares.iter().sum::<f64>() / shares.len().max(1) as f64;
                    (*low, *target) = ((mean - *low).clamp(0.0, 100.0), (mean + *target).clamp(0.0, 100.0));
                }
            }
            let open = usages.iter().filter(|(node, ..)| !nodes.cordoned.contains(*node));
            let underused = open.filter(|(_, used, all)| low.worst(used, all).is_none()).count();
            Bounds { target, is_active: underused as i64 > self.number_of_nodes.max(0) }
        })
    }

    /// The nodes above their target, each with its worst excess, hottest first.
    fn hot_nodes(&self, scene: &Scene) -> Vec<(NodeId, f64)> {
        let bounds = self.bounds(scene);
        let heat = |node| {
            let used = self.gauge().node(scene, node)?;
            Some((node, bounds.target.worst(&used, scene.nodes().allocatable(node))?.1))
        };
        scene.selected().ones().filter_map(heat).sorted_by(|left, right| right.1.total_cmp(&left.1)).collect()
    }

    fn candidates<'v>(&self, scene: &Scene<'_, 'v>, node: NodeId) -> Vec<Candidate<'v>> {
        let (view, bounds, all) = (scene.view(), self.bounds(scene), scene.nodes().allocatable(node));
        let candidate = |pod| {
            // A pod without metrics is nominated by its requests, so that the plan says why it stays.
            let used = self.gauge().pod(view, pod).unwrap_or_else(|| pod.requests().clone());
            let points = bounds.target.0.keys().map(|name| percent(&used, all, name)).collect();
            Candidate { pod, tier: Tier::of(view, pod), points }
        };
        let pods = view.pods_on(scene.nodes().name(node));
        let pods = pods.filter(|pod| pod.is_active() && scene.stays(pod) && scene.may_nominate(pod));
        pods.map(candidate).sorted_by_key(|candidate| candidate.tier).collect()
    }

    /// Evicts at most `most` pods from a node.
    fn cool(&self, round: &mut Round, node: NodeId, most: usize) {
        let (bounds, candidates) = (self.bounds(&round.scene()), self.candidates(&round.scene(), node));
        let excess_now = |scene: &Scene| {
            let used = self.gauge().node(scene, node).unwrap_or_default();
            bounds.target.overshoot(&used, scene.nodes().allocatable(node)).map(|(_, points)| points).collect_vec()
        };
        let mut untried: Vec<&Candidate> = candidates.iter().collect();
        loop {
            let (mark, mut taken, mut excess) = (round.mark(), Vec::new(), excess_now(&round.scene()));
            while let Some(position) = choose(&untried, &excess).filter(|_| taken.len() < most) {
                let candidate = untried.remove(position);
                if round.evict(candidate.pod, node) {
                    taken.push(candidate);
                    excess = excess_now(&round.scene());
                }
            }
            // A later pod can make an earlier one needless. Then start again without it.
            let is_needless =
                |it: &&Candidate| it.points.iter().zip(&excess).all(|(points, over)| points + over <= 0.0);
            let Some(needless) = taken.iter().rposition(is_needless) else { return };
            round.rollback(mark);
            taken.remove(needless);
            untried.extend(taken);
            untried.sort_by_key(|candidate| (candidate.tier, candidate.pod.key()));
        }
    }
}

impl Strategy for Cooling {
    fn complaint<'v>(&self, scene: &mut Scene<'_, 'v>, _: &'v Pod, node: NodeId) -> Option<String> {
        let (bounds, used) = (self.bounds(scene), self.gauge().node(scene, node)?);
        let (name, points) = bounds.target.worst(&used, scene.nodes().allocatable(node))?;
        let target = bounds.target.0[name];
        Some(format!("its node is at {:.0}% of {name}, above the target of {target:.0}%", target + points))
    }

    fn weigh<'v>(&self, scene: &mut Scene<'_, 'v>, Move { pod, to, .. }: Move<'v>) -> Outcome {
        let Some(used) = self.gauge().pod(scene.view(), pod).and(self.gauge().node(scene, to)) else {
            return Outcome::Futile("the pod or that node has no metrics");
        };
        let bounds = self.bounds(scene);
        bounds.target.worst(&used, scene.nodes().allocatable(to)).map_or(Outcome::Helps, |(name, points)| {
            let target = bounds.target.0[name];
            Outcome::Harms(format!(
                "that node would be at {:.0}% of {name}, above the target of {target:.0}%",
                target + points
            ))
        })
    }

    fn run(&self, round: &mut Round) {
        if !self.bounds(&round.scene()).is_active {
            return;
        }
        let most = self.eviction_limits.node.map_or(usize::MAX, |most| most as usize);
        for (node, _) in self.hot_nodes(&round.scene()) {
            self.cool(round, node, most.saturating_sub(round.taken_from(node)));
        }
    }

    fn measure(&self, scene: &mut Scene) -> Vec<(&'static str, i64)> {
        let hot = self.hot_nodes(scene);
        let points = hot.iter().map(|(_, points)| points).sum::<f64>().round();
        vec![("hot nodes", hot.len() as i64), ("points over target", points as i64)]
    }

    fn relieves(&self, scene: &mut Scene) -> Vec<NodeId> {
        let hot = if self.bounds(scene).is_active { self.hot_nodes(scene) } else { Vec::new() };
        hot.into_iter().map(|(node, _)| node).collect()
    }

    fn needs_metrics(&self) -> bool {
        self.metrics_utilization.is_some()
    }

    fn check(&self) -> Result<(), String> {
        let (low, target) = (&self.thresholds, &self.target_thresholds);
        low.check("thresholds")?;
        target.check("targetThresholds")?;
        require(low.0.keys().eq(target.0.keys()), "thresholds and targetThresholds must name the same resources")?;
        let crossed = low.0.iter().find(|(name, low)| **low > target.0[*name] && !self.use_deviation_thresholds);
        if let Some((name, _)) = crossed {
            return Err(format!("args.thresholds.{name} is above its targetThresholds"));
        }
        let Some(metrics) = &self.metrics_utilization else { return Ok(()) };
        let checked = match (metrics.source.as_str(), metrics.metrics_server) {
            (source, _) if source == "Prometheus" || metrics.prometheus.is_some() => Err(NO_PROMETHEUS.into()),
            ("KubernetesMetrics", false) | ("", true) => {
                let unmeasured = low.0.keys().find(|name| !["cpu", "memory", "pods"].contains(&name.as_str()));
                unmeasured.map_or(Ok(()), |name| Err(format!("metrics cover cpu, memory and pods, not {name}")))
            }
            _ => Err("set either source: KubernetesMetrics or metricsServer: true".into()),
        };
        checked.map_err(|cause: String| format!("args.metricsUtilization: {cause}"))
    }
}
