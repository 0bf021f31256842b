//! Pods in a few numbers each, kept side by side for a search that must weigh every node.

use super::Pod;

/// Ordered so that terminating pods come first, and the rest by rising priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Brief {
    pub is_lasting: bool,
    /// The lowest of all where only the pod's class, which can change, would tell.
    pub priority: i32,
    pub cpu: i64,
    pub memory: i64,
    /// The largest of its other requests.
    pub other: i64,
}

impl From<&Pod> for Brief {
    fn from(pod: &Pod) -> Self {
        let (requests, unstated) = (pod.requests(), if pod.spec.priority_class_name.is_empty() { 0 } else { i32::MIN });
        Self {
            is_lasting: !pod.is_deleted(),
            priority: pod.spec.priority.unwrap_or(unstated),
            cpu: requests.cpu,
            memory: requests.memory,
            other: requests.others.iter().map(|(_, amount)| *amount).fold(requests.storage, i64::max),
        }
    }
}
