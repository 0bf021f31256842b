//! `RemovePodsHavingTooManyRestarts`: the most restarted first.

use serde::Deserialize;

use super::states::{check_states, containers};
use crate::{
    cluster::{NodeId, Phase, Pod, Str},
    plan::rebalance::{Scene, Strategy, arguments::require},
};

const RUNNING: &str = "Running";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Restarts {
    pod_restart_threshold: i32,
    including_init_containers: bool,
    states: Vec<Str>,
}

impl Restarts {
    fn restarts(&self, pod: &Pod) -> i64 {
        containers(pod, self.including_init_containers).map(|container| i64::from(container.restart_count)).sum()
    }
}

impl Strategy for Restarts {
    fn renews(&self) -> bool {
        true
    }

    fn complaint<'v>(&self, _: &mut Scene<'_, 'v>, pod: &'v Pod, _: NodeId) -> Option<String> {
        let is_in = |state: &Str| {
            let mut waits = containers(pod, self.including_init_containers).flat_map(|each| &each.state.waiting);
            (state == RUNNING && pod.phase() == Phase::Running) || waits.any(|waiting| waiting.reason == *state)
        };
        let restarts = self.restarts(pod);
        (restarts >= self.pod_restart_threshold.into() && (self.states.is_empty() || self.states.iter().any(is_in)))
            .then(|| format!("restarted {restarts} times"))
    }

    fn rank(&self, pod: &Pod) -> i64 {
        -self.restarts(pod)
    }

    fn check(&self) -> Result<(), String> {
        require(self.pod_restart_threshold >= 1, "args.podRestartThreshold must be at least 1")?;
        check_states(&self.states, &[RUNNING, "CrashLoopBackOff"])
    }
}
