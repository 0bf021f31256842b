//! Actual usage, as the resource metrics API and the kubelet report it.

use super::{Meta, PodRef, ResourceList, Resources, Str};

slim! {
    pub struct NodeMetrics {
        pub metadata: Meta,
        pub usage: ResourceList,
    }

    pub struct PodMetrics {
        pub metadata: Meta,
        pub containers: Vec<ContainerMetrics>,
    }

    pub struct ContainerMetrics {
        pub name: Str,
        pub usage: ResourceList,
    }

    /// What a kubelet serves at `/stats/summary`.
    pub struct StatsSummary {
        pub node: NodeStats,
        pub pods: Vec<PodStats>,
    }

    pub struct NodeStats {
        pub node_name: Str,
    }

    pub struct PodStats {
        pub pod_ref: PodRef,
        pub memory: MemoryStats,
        #[serde(rename = "ephemeral-storage")]
        pub ephemeral_storage: FilesystemStats,
        #[serde(rename = "process_stats")]
        pub process_stats: ProcessStats,
    }

    pub struct MemoryStats {
        pub working_set_bytes: Option<i64>,
    }

    pub struct FilesystemStats {
        pub used_bytes: Option<i64>,
        pub inodes_used: Option<i64>,
    }

    pub struct ProcessStats {
        #[serde(rename = "process_count")]
        pub process_count: Option<i64>,
    }
}

impl PodMetrics {
    /// The sum over the pod's containers.
    pub fn usage(&self) -> Resources {
        let mut total = ResourceList::default();
        total.merge(self.containers.iter().flat_map(|container| container.usage.iter()), |sum, more| sum + more);
        Resources::from(&total)
    }
}
