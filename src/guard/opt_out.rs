//! The keys by which pods and nodes tell Karpenter, the cluster autoscaler, Cluster API and batch schedulers to leave them alone.

use jiff::Timestamp;

use super::{Code, Reason, Situation};
use crate::cluster::{Node, Pod, parse_duration};

pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
pub(super) const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const DRAIN_LABEL: &str = "cluster.x-k8s.io/drain";

/// How a pod that is not evicted bears on emptying its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stay {
    /// The node counts as empty with the pod on it.
    Ignored,
    /// The node is empty once the pod has ended by itself.
    Awaited,
}

/// Whether the pod asks that emptying its node passes it by, or waits for it.
pub fn stays_in_drain(pod: &Pod) -> Option<(Stay, Reason)> {
    let awaited = |key: String| {
        let message = format!("{key} asks that it is left to finish");
        (!pod.is_finished())
            .then(|| (Stay::Awaited, Reason::of_pod(Code::AwaitingCompletion, pod, message).passing(true)))
    };
    match (pod.labels().get(DRAIN_LABEL), pod.annotation(SAFE_TO_EVICT)) {
        (Some("skip"), _) => {
            Some((Stay::Ignored, Reason::of_pod(Code::OptedOut, pod, format!("it has the label {DRAIN_LABEL}=skip"))))
        }
        (Some("wait-completed"), _) => awaited(format!("its label {DRAIN_LABEL}=wait-completed")),
        (_, Some("on-completion")) => awaited(format!("its annotation {SAFE_TO_EVICT}=on-completion")),
        _ => None,
    }
}

/// Whether the pod has told Volcano or Koordinator that it is no victim.
pub fn preemption_opt_out(pod: &Pod) -> Option<Reason> {
    const PREEMPTABLE: &str = "volcano.sh/preemptable";
    const DISABLED: &str = "scheduling.koordinator.sh/disable-preemptible";
    const COST: &str = "scheduling.koordinator.sh/eviction-cost";
    let is_not_true = |value: &&str| !["1", "t", "T", "true", "True", "TRUE"].contains(value);
    let marks = [
        (PREEMPTABLE, pod.annotation(PREEMPTABLE).or(pod.labels().get(PREEMPTABLE)).filter(is_not_true)),
        (DISABLED, pod.labels().get(DISABLED).filter(|value| *value == "true")),
        (COST, pod.annotation(COST).filter(|value| *value == "2147483647")),
    ];
    let (key, value) = marks.into_iter().find_map(|(key, value)| Some((key, value?)))?;
    Some(Reason::of_pod(Code::OptedOut, pod, format!("it is marked {key}={value}")))
}

/// The pod's own opt-outs that bind in this situation.
pub(super) fn of_pod(pod: &Pod, situation: Situation, now: Timestamp) -> impl Iterator<Item = Reason> {
    let annotated = |key: &str, value: &str, more: &str| {
        Reason::of_pod(Code::OptedOut, pod, format!("it has the annotation {key}={value}{more}"))
    };
    let karpenter = pod.annotation(DO_NOT_DISRUPT).and_then(|value| {
        if value == "true" {
            return Some(annotated(DO_NOT_DISRUPT, value, ""));
        }
        let span = parse_duration(value).ok().filter(|span| span.is_positive())?;
        let end = pod.status.start_time.and_then(|start| start.checked_add(span).ok());
        let until = end.map(|end| format!(", which holds until {end}")).unwrap_or_default();
        end.is_none_or(|end| now < end).then(|| annotated(DO_NOT_DISRUPT, value, &until).passing(true))
    });
    let autoscaler = pod.annotation(SAFE_TO_EVICT).filter(|value| *value == "false");
    // Cluster API's label speaks only of emptying a node.
    let empties = matches!(situation, Situation::Drain | Situation::Consolidate);
    let staying = stays_in_drain(pod).filter(|_| empties || pod.annotation(SAFE_TO_EVICT) == Some("on-completion"));
    [karpenter, autoscaler.map(|value| annotated(SAFE_TO_EVICT, value, "")), staying.map(|it| it.1)]
        .into_iter()
        .flatten()
}

impl Situation {
    /// The node's own opt-out, if it binds here. None binds a drain, whose caller has chosen the node.
    pub fn node_opt_out(self, node: &Node) -> Option<Reason> {
        let keys: &[&str] = match self {
            Self::Drain => &[],
            Self::Rebalance | Self::Relocate => &[DO_NOT_DISRUPT],
            Self::Consolidate => &[DO_NOT_DISRUPT, SCALE_DOWN_DISABLED],
        };
        let key = keys.iter().find(|key| node.metadata.annotations.get(key) == Some("true"))?;
        let name = node.name();
        Some(Reason::new(
            Code::NodeOptedOut,
            format_args!("Node {name}"),
            format!("{name} has the annotation {key}=true"),
        ))
    }
}
