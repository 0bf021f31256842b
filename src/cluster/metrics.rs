//! Actual usage, as the resource metrics API reports it.

use super::{Meta, ResourceList, Resources, Str};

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
}

impl PodMetrics {
    /// The sum over the pod's containers.
    pub fn usage(&self) -> Resources {
        let mut total = ResourceList::default();
        total.merge(self.containers.iter().flat_map(|container| container.usage.iter()), |sum, more| sum + more);
        Resources::from(&total)
    }
}
