//! `RemoveFailedPods`: pods in the phase `Failed`.

use serde::Deserialize;

use super::states::{containers, exit_code, owner_kinds, reasons};
use crate::{
    cluster::{NodeId, Phase, Pod, Str},
    plan::rebalance::{Scene, Strategy},
};

const DEFAULT_LEAST_SECONDS: u64 = 3600;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Failed {
    exclude_owner_kinds: Vec<Str>,
    min_pod_lifetime_seconds: Option<u64>,
    reasons: Vec<Str>,
    exit_codes: Vec<i32>,
    including_init_containers: bool,
}

impl Strategy for Failed {
    fn complaint<'v>(&self, scene: &mut Scene<'_, 'v>, pod: &'v Pod, _: NodeId) -> Option<String> {
        let statuses = || containers(pod, self.including_init_containers);
        let has_reason =
            || statuses().flat_map(reasons).chain([&pod.status.reason]).any(|it| self.reasons.contains(it));
        let has_code = || statuses().filter_map(exit_code).any(|code| self.exit_codes.contains(&code));
        let age = || scene.seconds_since(pod.metadata.creation_timestamp).unwrap_or(0);
        let matches = pod.phase() == Phase::Failed
            && age() >= self.min_pod_lifetime_seconds.unwrap_or(DEFAULT_LEAST_SECONDS)
            && !owner_kinds(pod).any(|kind| self.exclude_owner_kinds.contains(kind))
            && (self.reasons.is_empty() || has_reason())
            && (self.exit_codes.is_empty() || has_code());
        matches.then(|| "has failed".into())
    }
}
