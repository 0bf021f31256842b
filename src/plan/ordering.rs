//! The orders in which Kubernetes' controllers rank pods and ReplicaSets, and the filters that go with them.
//!
//! `Less` means first. The active and the terminating pods are told by [`Pod::is_active`] and [`is_terminating`].

use std::cmp::{Ordering, Reverse};

use itertools::Itertools;
use jiff::Timestamp;

use crate::cluster::{ContainerStatus, Controller, Phase, Pod};

/// The step of a ReplicaSet's ranking that tells two pods apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumMessage)]
pub enum Rule {
    #[strum(message = "it has no node")]
    Unscheduled,
    #[strum(message = "it is not running")]
    NotRunning,
    #[strum(message = "it is not ready")]
    NotReady,
    #[strum(message = "its pod-deletion-cost is lower")]
    DeletionCost,
    #[strum(message = "its node holds more related pods")]
    CrowdedNode,
    #[strum(message = "it has been ready for less time")]
    ReadyMoreRecently,
    #[strum(message = "it has restarted more often")]
    MoreRestarts,
    #[strum(message = "it is newer")]
    Newer,
    #[strum(message = "it is of about the same age, and its UID is smaller")]
    SmallerUid,
    #[strum(message = "nothing sets it apart, so the controller may pick another")]
    Tie,
}

pub fn is_terminating(pod: &Pod) -> bool {
    pod.is_deleted() && !pod.is_finished()
}

pub fn is_active_replica_set(set: &Controller) -> bool {
    set.replicas() > 0
}

/// The annotation's value. One that is missing or that Kubernetes would not take is 0.
pub fn deletion_cost(pod: &Pod) -> i32 {
    let text = pod.annotation("controller.kubernetes.io/pod-deletion-cost");
    text.filter(|text| !text.starts_with(['+', '0'])).and_then(|text| text.parse().ok()).unwrap_or(0)
}

/// The first three steps of the ranking, which put pods that do no work first.
pub fn idle_first(left: &Pod, right: &Pod) -> Option<(Ordering, Rule)> {
    let progress = |pod: &Pod| match pod.phase() {
        Phase::Running => 2,
        Phase::Unknown => 1,
        _ => 0,
    };
    (decided(left.is_bound().cmp(&right.is_bound()), Rule::Unscheduled))
        .or_else(|| decided(progress(left).cmp(&progress(right)), Rule::NotRunning))
        .or_else(|| decided(left.is_ready().cmp(&right.is_ready()), Rule::NotReady))
}

fn decided(order: Ordering, rule: Rule) -> Option<(Ordering, Rule)> {
    order.is_ne().then_some((order, rule))
}

/// The most restarts of a regular container, and of a sidecar.
fn restarts(pod: &Pod) -> (i32, i32) {
    let is_sidecar =
        |status: &&ContainerStatus| pod.spec.init_containers.iter().any(|it| it.name == status.name && it.is_sidecar());
    let regular = pod.status.container_statuses.iter().map(|status| status.restart_count).max();
    let sidecars =
        pod.status.init_container_statuses.iter().filter(is_sidecar).map(|status| status.restart_count).max();
    (regular.unwrap_or(0), sidecars.unwrap_or(0))
}

/// No time at all comes first, then the later one.
fn newer_first(left: Option<Timestamp>, right: Option<Timestamp>) -> Ordering {
    left.map(Reverse).cmp(&right.map(Reverse))
}

/// A ReplicaSet's `ActivePodsWithRanks`. Each pod comes with the number of related pods on its node.
///
/// This is not a total order. Sort by it with [`sort_loosely`], never with `sort_by`.
pub fn with_ranks(left: (&Pod, usize), right: (&Pod, usize), now: Timestamp) -> (Ordering, Rule) {
    let ((left, left_rank), (right, right_rank)) = (left, right);
    let bucket = |time: Timestamp| match now.duration_since(time).as_nanos() {
        ..=0 => -1,
        age => (age as f64).log2() as i64,
    };
    let by_age = |own: Option<Timestamp>, other: Option<Timestamp>, rule| match own.zip(other) {
        _ if own == other => None,
        None => Some((newer_first(own, other), rule)),
        Some((own, other)) => decided(bucket(own).cmp(&bucket(other)), rule)
            .or(Some((left.metadata.uid.cmp(&right.metadata.uid), Rule::SmallerUid))),
    };
    idle_first(left, right)
        .or_else(|| decided(deletion_cost(left).cmp(&deletion_cost(right)), Rule::DeletionCost))
        .or_else(|| decided(right_rank.cmp(&left_rank), Rule::CrowdedNode))
        .or_else(|| by_age(left.ready_since(), right.ready_since(), Rule::ReadyMoreRecently))
        .or_else(|| decided(restarts(right).cmp(&restarts(left)), Rule::MoreRestarts))
        .or_else(|| by_age(left.metadata.creation_timestamp, right.metadata.creation_timestamp, Rule::Newer))
        .unwrap_or((Ordering::Equal, Rule::Tie))
}

/// `ActivePods`: which pod a Job gives up first.
pub fn active_pods(left: &Pod, right: &Pod) -> Ordering {
    (idle_first(left, right).map_or(Ordering::Equal, |(order, _)| order))
        .then_with(|| newer_first(left.ready_since(), right.ready_since()))
        .then_with(|| restarts(right).cmp(&restarts(left)))
        .then_with(|| newer_first(left.metadata.creation_timestamp, right.metadata.creation_timestamp))
}

/// `ByLogging`: whose logs tell the most. This is not a total order either.
pub fn by_logging(left: &Pod, right: &Pod) -> Ordering {
    match idle_first(right, left) {
        Some((order, Rule::Unscheduled | Rule::NotRunning)) => order,
        _ if left.phase() != right.phase() => Ordering::Equal,
        Some((order, _)) => order,
        None => newer_first(right.ready_since(), left.ready_since())
            .then_with(|| restarts(right).cmp(&restarts(left)))
            .then_with(|| newer_first(right.metadata.creation_timestamp, left.metadata.creation_timestamp)),
    }
}

/// Older first, then by name.
pub fn by_creation(left: &Controller, right: &Controller) -> Ordering {
    let (left, right) = (&left.metadata, &right.metadata);
    (left.creation_timestamp, &left.name).cmp(&(right.creation_timestamp, &right.name))
}

/// Larger first, then older: the order in which a Deployment's sets shrink.
pub fn by_size_older(left: &Controller, right: &Controller) -> Ordering {
    right.replicas().cmp(&left.replicas()).then_with(|| by_creation(left, right))
}

/// Larger first, then newer: the order in which they grow.
pub fn by_size_newer(left: &Controller, right: &Controller) -> Ordering {
    right.replicas().cmp(&left.replicas()).then_with(|| by_creation(right, left))
}

/// A stable sort that takes an order with cycles, on which the standard library's may panic.
/// Up to 12 items it gives the same result as Go's.
pub fn sort_loosely<T: Copy>(items: &mut [T], is_less: &impl Fn(&T, &T) -> bool) {
    if items.len() <= 12 {
        for next in 1..items.len() {
            let place = items[..next].iter().rposition(|held| !is_less(&items[next], held)).map_or(0, |held| held + 1);
            items[place..=next].rotate_right(1);
        }
        return;
    }
    let (front, back) = items.split_at_mut(items.len() / 2);
    sort_loosely(front, is_less);
    sort_loosely(back, is_less);
    let merged: Vec<T> = front.iter().merge_by(back.iter(), |own, other| !is_less(other, own)).copied().collect();
    items.copy_from_slice(&merged);
}
