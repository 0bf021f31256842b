//! `PodLifeTime`: pods that match every criterion given, oldest first.

use itertools::Itertools;
use serde::Deserialize;

use super::states::{check_states, containers, exit_code, owner_kinds, reasons};
use crate::{
    cluster::{Condition, NodeId, Pod, Str},
    plan::rebalance::{
        Scene, Strategy,
        arguments::{Names, require},
    },
};

#[rustfmt::skip]
const STATES: [&str; 24] = [
    "Pending", "Running", "Succeeded", "Failed", "Unknown",
    "NodeAffinity", "NodeLost", "Shutdown", "UnexpectedAdmissionError",
    "ContainerCreating", "CrashLoopBackOff", "CreateContainerConfigError", "CreateContainerError", "ErrImagePull",
    "ImagePullBackOff", "InvalidImageName", "PodInitializing",
    "Completed", "ContainerCannotRun", "DeadlineExceeded", "Error", "Evicted", "OOMKilled", "StartError",
];

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Lifetime {
    owner_kinds: Names,
    max_pod_life_time_seconds: Option<u64>,
    states: Vec<Str>,
    conditions: Vec<ConditionTest>,
    exit_codes: Vec<i32>,
    including_init_containers: bool,
    including_ephemeral_containers: bool,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ConditionTest {
    #[serde(rename = "type")]
    kind: Str,
    status: Str,
    reason: Str,
    min_time_since_last_transition_seconds: Option<u64>,
}

impl ConditionTest {
    fn matches(&self, scene: &Scene, condition: &Condition) -> bool {
        let fields =
            [(&self.kind, &condition.kind), (&self.status, &condition.status), (&self.reason, &condition.reason)];
        fields.iter().all(|(wanted, found)| wanted.is_empty() || wanted == found)
            && scene.seconds_since(condition.last_transition_time) >= self.min_time_since_last_transition_seconds
    }
}

impl Lifetime {
    fn state_of(&self, pod: &Pod) -> Option<&Str> {
        let ephemeral = pod.status.ephemeral_container_statuses.iter().filter(|_| self.including_ephemeral_containers);
        let stopped = containers(pod, self.including_init_containers).chain(ephemeral).flat_map(reasons);
        let phase = compact_str::format_compact!("{}", pod.phase());
        stopped.chain([&pod.status.reason, &phase]).find_map(|found| self.states.iter().find(|state| *state == found))
    }
}

impl Strategy for Lifetime {
    fn renews(&self) -> bool {
        true
    }

    fn complaint<'v>(&self, scene: &mut Scene<'_, 'v>, pod: &'v Pod, _: NodeId) -> Option<String> {
        let mut findings = Vec::new();
        if let Some(most) = self.max_pod_life_time_seconds {
            scene.seconds_since(pod.metadata.creation_timestamp).filter(|age| *age > most)?;
            findings.push(format!("older than {most} s"));
        }
        if !self.states.is_empty() {
            findings.push(format!("in the state {}", self.state_of(pod)?));
        }
        if !self.conditions.is_empty() {
            let wanted = |condition: &&Condition| self.conditions.iter().any(|test| test.matches(scene, condition));
            let condition = pod.status.conditions.iter().find(wanted)?;
            findings.push(format!("{} is {}", condition.kind, condition.status));
        }
        if !self.exit_codes.is_empty() {
            let mut codes = containers(pod, self.including_init_containers).filter_map(exit_code);
            findings.push(format!("exited with {}", codes.find(|code| self.exit_codes.contains(code))?));
        }
        self.owner_kinds.admit(owner_kinds(pod)).then(|| findings.iter().join(", "))
    }

    fn rank(&self, pod: &Pod) -> i64 {
        pod.metadata.creation_timestamp.map_or(i64::MAX, |created| created.as_second())
    }

    fn check(&self) -> Result<(), String> {
        check_states(&self.states, &STATES)?;
        require(!self.conditions.contains(&ConditionTest::default()), "args.conditions: an entry sets no field")?;
        let lists = self.states.len() + self.conditions.len() + self.exit_codes.len();
        require(
            self.max_pod_life_time_seconds.is_some() || lists > 0,
            "set at least one of maxPodLifeTimeSeconds, states, conditions and exitCodes",
        )
    }
}
