//! How a node's pods stop in the kubelet's graceful node shutdown.

use jiff::SignedDuration;
use serde::{Deserialize, Deserializer, Serialize};

use super::{PlanError, find_node};
use crate::{
    cluster::{CRITICAL_PRIORITY, Phase, Pod, PodRef, Str, View, or_default, parse_duration, read_config, read_typed},
    guard::{Code, Reason},
};

/// The kubelet's shutdown settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct ShutdownConfig {
    #[serde(rename = "shutdownGracePeriod", deserialize_with = "duration")]
    pub grace_period: SignedDuration,
    #[serde(rename = "shutdownGracePeriodCriticalPods", deserialize_with = "duration")]
    pub critical_grace_period: SignedDuration,
    #[serde(rename = "shutdownGracePeriodByPodPriority", deserialize_with = "or_default")]
    pub by_priority: Vec<PriorityGrace>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct PriorityGrace {
    pub priority: i32,
    #[serde(rename = "shutdownGracePeriodSeconds")]
    pub seconds: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shutdown {
    pub node: Str,
    /// Every band, lowest priority first, empty or not.
    pub bands: Vec<Band>,
    /// The longest that it can take: the sum of the bands that hold a pod.
    pub total_seconds: i64,
    pub warnings: Vec<Reason>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Band {
    pub priority: i32,
    pub seconds: i64,
    /// The latest that the band starts.
    pub start_offset_seconds: i64,
    pub pods: Vec<BandPod>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BandPod {
    pub pod: PodRef,
    pub grace_seconds: i64,
    /// A DaemonSet's pod or a static one, which an agent cannot remove for good.
    pub left_to_kubelet: bool,
}

fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<SignedDuration, D::Error> {
    let text = Option::<String>::deserialize(from)?;
    text.map_or(Ok(SignedDuration::ZERO), |text| parse_duration(&text).map_err(serde::de::Error::custom))
}

impl ShutdownConfig {
    /// Reads a KubeletConfiguration, bare or as the kubelet's `/configz` wraps it.
    pub fn read(bytes: &[u8]) -> Result<Self, PlanError> {
        let config = read_config(bytes, "KubeletConfiguration");
        let config = config.and_then(|it| read_typed("", it.get("kubeletconfig").unwrap_or(&it)));
        config.map_err(|cause| PlanError::Invalid(format!("kubelet configuration: {cause}")))
    }

    /// Lowest priority first. None at all means that the kubelet does not shut down gracefully.
    fn bands(&self) -> Result<Vec<PriorityGrace>, PlanError> {
        let (whole, critical) = (self.grace_period, self.critical_grace_period);
        let is_valid = |period: SignedDuration| period.is_zero() || period.as_secs() >= 1;
        let fault = match () {
            _ if !is_valid(whole) => "shutdownGracePeriod must be 0, or 1s or more",
            _ if !is_valid(critical) => "shutdownGracePeriodCriticalPods must be 0, or 1s or more",
            _ if critical > whole => "shutdownGracePeriodCriticalPods must not be more than shutdownGracePeriod",
            _ if whole.is_zero() => {
                let mut bands = self.by_priority.clone();
                bands.sort_by_key(|band| band.priority);
                return Ok(bands);
            }
            _ if self.by_priority.is_empty() => {
                let band = |priority, period: SignedDuration| PriorityGrace { priority, seconds: period.as_secs() };
                return Ok(vec![band(0, whole - critical), band(CRITICAL_PRIORITY, critical)]);
            }
            _ => "shutdownGracePeriodByPodPriority cannot be set together with shutdownGracePeriod",
        };
        Err(PlanError::Invalid(format!("kubelet configuration: {fault}")))
    }
}

/// With a `deadline` that the bands do not fit in, they are cut to it, and the highest priority is served first.
pub fn shutdown(
    view: &View,
    node: &str,
    config: &ShutdownConfig,
    deadline: Option<SignedDuration>,
) -> Result<Shutdown, PlanError> {
    let mut bands: Vec<(PriorityGrace, Vec<&Pod>)> = config.bands()?.into_iter().map(|it| (it, Vec::new())).collect();
    find_node(view, node)?;
    for pod in view.pods_on(node).filter(|pod| matches!(pod.phase(), Phase::Running | Phase::Pending)) {
        let place = bands.iter().rposition(|(band, _)| band.priority <= pod.spec.priority.unwrap_or(0));
        if let Some((_, pods)) = bands.get_mut(place.unwrap_or(0)) {
            pods.push(pod);
        }
    }
    match deadline {
        Some(deadline) if deadline.is_negative() => return Err(PlanError::Invalid("the deadline is negative".into())),
        Some(deadline) => fit(&mut bands, deadline.as_secs()),
        None => {}
    }
    let mut plan = Shutdown { node: node.into(), bands: Vec::new(), total_seconds: 0, warnings: Vec::new() };
    if bands.is_empty() {
        let message = "no shutdown grace period is set, so the kubelet does not stop pods before the node goes";
        plan.warnings.push(Reason::new(Code::ShutdownDisabled, format_args!("Node {node}"), message));
    }
    for (PriorityGrace { priority, seconds }, pods) in bands {
        let (start_offset_seconds, mut entries) = (plan.total_seconds, Vec::new());
        for pod in pods {
            let grace_seconds = pod.spec.termination_grace_period_seconds.map_or(seconds, |asked| asked.min(seconds));
            plan.warnings.extend(warnings(pod, grace_seconds));
            let left_to_kubelet = pod.is_daemon() || pod.is_mirror();
            entries.push(BandPod { pod: pod.reference(), grace_seconds, left_to_kubelet });
        }
        if !entries.is_empty() {
            plan.total_seconds = plan.total_seconds.saturating_add(seconds.max(0));
        }
        plan.bands.push(Band { priority, seconds, start_offset_seconds, pods: entries });
    }
    Ok(plan)
}

/// Each band gets what its slowest pod can use, from the top down, for as long as time is left.
fn fit(bands: &mut [(PriorityGrace, Vec<&Pod>)], mut left: i64) {
    let occupied = bands.iter_mut().filter(|(_, pods)| !pods.is_empty());
    let mut occupied: Vec<_> = occupied.rev().map(|(band, pods)| (band.seconds.max(0), band, pods)).collect();
    if occupied.iter().fold(0, |sum: i64, (whole, ..)| sum.saturating_add(*whole)) <= left {
        return;
    }
    for (whole, band, pods) in &mut occupied {
        let slowest = pods.iter().map(|pod| pod.spec.termination_grace_period_seconds.unwrap_or(*whole)).max();
        band.seconds = slowest.unwrap_or(0).clamp(0, left.min(*whole));
        left -= band.seconds;
    }
    // What is still left goes back to the bands, where it covers the wait for volumes to unmount.
    for (whole, band, _) in &mut occupied {
        let extra = left.min(*whole - band.seconds);
        (band.seconds, left) = (band.seconds + extra, left - extra);
    }
}

fn warnings(pod: &Pod, grace_seconds: i64) -> impl Iterator<Item = Reason> {
    let asked = pod.spec.termination_grace_period_seconds.filter(|asked| *asked > grace_seconds);
    let short = asked.map(|asked| {
        Reason::of_pod(Code::ShortGrace, pod, format!("{pod} asks for {asked} s to stop, and gets {grace_seconds} s"))
    });
    let class = &pod.spec.priority_class_name;
    let ignored = (pod.spec.priority.is_none() && !class.is_empty()).then(|| {
        let message =
            format!("the class {class} of {pod} has no effect: the kubelet reads only spec.priority, which is unset");
        Reason::of_pod(Code::PriorityClassIgnored, pod, message)
    });
    short.into_iter().chain(ignored)
}
