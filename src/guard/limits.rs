//! Caps on one plan's evictions, and workloads that must rest.

use serde::{Deserialize, Serialize};

use super::{Code, Reason};
use crate::cluster::Workload;

/// `None` is no cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub total: Option<u32>,
    pub per_node: Option<u32>,
    pub per_namespace: Option<u32>,
    pub per_workload: Option<u32>,
}

impl Limits {
    /// The lower of each pair of caps.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        let lower = |left: Option<u32>, right: Option<u32>| left.into_iter().chain(right).min();
        Self {
            total: lower(self.total, other.total),
            per_node: lower(self.per_node, other.per_node),
            per_namespace: lower(self.per_namespace, other.per_namespace),
            per_workload: lower(self.per_workload, other.per_workload),
        }
    }

    /// Each cap with its code, and the words for what it counts.
    pub fn caps(&self) -> [(Option<u32>, Code, &'static str); 4] {
        [
            (self.total, Code::TotalLimit, "in total"),
            (self.per_node, Code::NodeLimit, "for each node"),
            (self.per_namespace, Code::NamespaceLimit, "for each namespace"),
            (self.per_workload, Code::WorkloadLimit, "for each workload"),
        ]
    }
}

/// A workload whose pods stay for now, because of what earlier plans did to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub workload: Workload,
    pub reason: Reason,
}
