//! What a strategy and a filter must answer. Everything else is done for them.

use std::fmt::Debug;

use super::{Round, Scene};
use crate::cluster::{NodeId, Pod};

/// A pod's eviction, and the node that the scheduler is expected to give its replacement.
#[derive(Clone, Copy)]
pub struct Move<'v> {
    pub pod: &'v Pod,
    pub from: NodeId,
    pub to: NodeId,
}

/// What a move does to a strategy's goal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Helps,
    /// The strategy will not make this move, but others may.
    Futile(&'static str),
    /// Neither this strategy nor a later `balance` strategy may make it.
    Harms(String),
}

/// Nominates pods. Protections, limits, budgets and placement are applied to whatever it nominates.
///
/// Only [`Self::complaint`] is required. It and [`Self::weigh`] are asked again just before each eviction, of the
/// cluster as it is then.
pub trait Strategy: Debug + Send + Sync {
    /// Why the pod should leave `node`, if it should.
    fn complaint<'v>(&self, scene: &mut Scene<'_, 'v>, pod: &'v Pod, node: NodeId) -> Option<String>;

    /// Judges a move that the scene shows as just made. By default any replacement will do, even on the same node.
    fn weigh<'v>(&self, _scene: &mut Scene<'_, 'v>, _step: Move<'v>) -> Outcome {
        Outcome::Helps
    }

    /// Whether the aim is a new pod, wherever it lands. One that would take a replica's place, or its own, is then put
    /// off to the end of the plan instead of being left.
    fn renews(&self) -> bool {
        false
    }

    /// Pods with a lower rank go first. Among equals, low priority and then low QoS do.
    fn rank(&self, _pod: &Pod) -> i64 {
        0
    }

    /// Evicts. By default, every pod with a complaint. It is called again if a pod stayed for want of a good place
    /// and the plan has moved others since.
    fn run(&self, round: &mut Round) {
        for (pod, node) in round.scene().offenders() {
            round.evict(pod, node);
        }
    }

    /// Named counts of what is wrong, which a plan reports before and after.
    fn measure(&self, scene: &mut Scene) -> Vec<(&'static str, i64)> {
        vec![("violations", scene.offenders().len() as i64)]
    }

    /// The nodes to keep replacements away from, if the plan may steer them.
    fn relieves(&self, _scene: &mut Scene) -> Vec<NodeId> {
        Vec::new()
    }

    /// Whether another of the policy's nodes must have room now, even under advisory placement.
    fn needs_fit(&self) -> bool {
        false
    }

    /// Whether the strategy reads `NodeMetrics` and `PodMetrics`.
    fn needs_metrics(&self) -> bool {
        false
    }

    /// Refuses arguments that make no sense together.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// A sentence for each argument that has no effect.
    fn ignored_arguments(&self) -> Vec<String> {
        Vec::new()
    }
}

/// Keeps pods from being evicted, whichever strategy of its profile nominates them.
pub trait Filter: Debug + Send + Sync {
    /// Why the pod must stay, if it must. Under `filter` it is asked at nomination, with no destination. Under
    /// `preevictionfilter` it is asked last, with the destination if there is one.
    fn objection<'v>(&self, scene: &mut Scene<'_, 'v>, pod: &'v Pod, destination: Option<NodeId>) -> Option<String>;
}
