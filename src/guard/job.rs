//! Whether losing a pod would fail its Job.

use super::{Code, Reason};
use crate::cluster::{Controller, Pod, PodFailureRule};

/// What a container exits with after SIGKILL and after an unhandled SIGTERM.
const SIGNALLED: [i32; 2] = [137, 143];

/// `planned` counts the Job's pods that the plan already evicts. A pod that is `deleted` gets no condition.
pub(super) fn failure(pod: &Pod, job: &Controller, planned: usize, deleted: bool) -> Option<Reason> {
    let rules = job.spec.pod_failure_policy.iter().flat_map(|policy| &policy.rules);
    // Which code the containers exit with is not known, so a rule on exit codes can condemn but not excuse.
    let decisive = |rule: &&PodFailureRule| {
        let on_signal = rule
            .on_exit_codes
            .as_ref()
            .is_some_and(|codes| SIGNALLED.iter().any(|code| codes.values.contains(code) == (codes.operator == "In")));
        let on_eviction = rule.on_pod_conditions.iter().any(|condition| {
            condition.kind == "DisruptionTarget" && (condition.status.is_empty() || condition.is_true())
        });
        (on_eviction && !deleted) || (on_signal && rule.action != "Ignore")
    };
    let over = |failures: i64, limit: i32| failures >= limit.into();
    let index_failures = pod.annotation("batch.kubernetes.io/job-index-failure-count").and_then(|it| it.parse().ok());
    let backoff_limit = job.spec.backoff_limit.unwrap_or(job.spec.backoff_limit_per_index.map_or(6, |_| i32::MAX));
    let cause = match rules.into_iter().find(decisive).map(|rule| rule.action.as_str()) {
        Some("Ignore") => return None,
        Some("FailJob" | "FailIndex") => "a rule of its podFailurePolicy",
        _ if job.spec.backoff_limit_per_index.is_some_and(|limit| over(index_failures.unwrap_or(0), limit)) => {
            "its backoffLimitPerIndex"
        }
        _ if over(i64::from(job.status.failed) + planned as i64, backoff_limit) => "its backoffLimit",
        _ => return None,
    };
    let object = format!("Job {}/{}", job.metadata.namespace, job.metadata.name);
    let message = format!("{object} would fail, by {cause}: wait for it to finish, or allow failing Jobs");
    Some(Reason::new(Code::JobWouldFail, object, message).passing(true))
}
