//! What a pod asks for.

use super::{
    Affinity, Labels, Load, Named, Operator, Present, Quantity, ResourceList, Resources, SpreadConstraint, Str,
    Toleration,
};

slim! {
    /// A pod's spec. In a [`Pod`](super::Pod), `node_name` and `volumes` have moved out, so that replicas can share it.
    pub struct PodSpec {
        pub node_name: Str,
        pub volumes: Vec<Volume>,
        pub containers: Vec<Container>,
        pub init_containers: Vec<Container>,
        pub resources: Requirements,
        pub overhead: ResourceList,
        pub resource_claims: Vec<Named>,
        pub node_selector: Labels,
        pub affinity: Affinity,
        pub tolerations: Vec<Toleration>,
        pub topology_spread_constraints: Vec<SpreadConstraint>,
        pub scheduling_gates: Vec<Named>,
        pub scheduler_name: Str,
        pub priority: Option<i32>,
        pub priority_class_name: Str,
        pub preemption_policy: Str,
        pub restart_policy: Str,
        pub termination_grace_period_seconds: Option<i64>,
        pub host_network: bool,
    }

    pub struct Container {
        pub name: Str,
        pub image: Str,
        pub resources: Requirements,
        /// Only those with a host port.
        pub ports: Vec<Port>,
        pub restart_policy: Str,
    }

    pub struct Requirements {
        pub requests: ResourceList,
        pub limits: ResourceList,
    }

    pub struct Port {
        pub container_port: i32,
        pub host_port: i32,
        pub protocol: Str,
        #[serde(rename = "hostIP")]
        pub host_ip: Str,
    }

    /// A volume that holds data or takes an attachment. Other volumes are dropped.
    pub struct Volume {
        pub name: Str,
        pub empty_dir: Option<Box<EmptyDir>>,
        pub host_path: Option<Present>,
        pub persistent_volume_claim: Option<Box<ClaimSource>>,
        pub ephemeral: Option<Present>,
        pub aws_elastic_block_store: Option<Box<Disk>>,
        pub gce_persistent_disk: Option<Box<Disk>>,
        pub iscsi: Option<Box<Disk>>,
        pub rbd: Option<Box<Disk>>,
    }

    pub struct EmptyDir {
        pub medium: Str,
    }

    pub struct ClaimSource {
        pub claim_name: Str,
    }

    /// A disk that a pod names itself, with no claim.
    pub struct Disk {
        #[serde(alias = "volumeID", alias = "pdName", alias = "iqn", alias = "image")]
        pub id: Str,
        pub pool: Str,
        pub read_only: bool,
    }
}

impl Container {
    /// Of an init container: whether it keeps running beside the others.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl Port {
    pub fn clashes_with(&self, other: &Self) -> bool {
        let everywhere = |ip: &Str| ip.is_empty() || ip == "0.0.0.0";
        self.host_port == other.host_port
            && self.protocol == other.protocol
            && (self.host_ip == other.host_ip || everywhere(&self.host_ip) || everywhere(&other.host_ip))
    }
}

impl Volume {
    /// The name of the claim behind the volume. A generic ephemeral volume's is made from its pod's name.
    pub fn claim_name(&self, pod_name: &str) -> Option<Str> {
        let ephemeral = || self.ephemeral.as_ref().map(|_| compact_str::format_compact!("{pod_name}-{}", self.name));
        self.persistent_volume_claim.as_ref().map(|source| source.claim_name.clone()).or_else(ephemeral)
    }

    /// The disk that the pod names itself, and its type.
    pub fn disk(&self) -> Option<(&'static str, &Disk)> {
        let sources = [
            ("ebs", &self.aws_elastic_block_store),
            ("gce", &self.gce_persistent_disk),
            ("iscsi", &self.iscsi),
            ("rbd", &self.rbd),
        ];
        sources.into_iter().find_map(|(kind, disk)| Some((kind, disk.as_deref()?)))
    }

    fn matters(&self) -> bool {
        let claimed = self.persistent_volume_claim.is_some() || self.ephemeral.is_some();
        claimed || self.empty_dir.is_some() || self.host_path.is_some() || self.disk().is_some()
    }
}

impl PodSpec {
    /// The containers that run for as long as the pod does.
    pub fn lasting_containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().chain(self.init_containers.iter().filter(|each| each.is_sidecar()))
    }

    pub fn host_ports(&self) -> impl Iterator<Item = &Port> {
        self.lasting_containers().flat_map(|container| &container.ports)
    }

    /// Applies the API server's defaults, which a hand-written manifest lacks, and drops what planning never reads.
    pub(super) fn normalise(&mut self, labels: &Labels) {
        self.volumes.retain(Volume::matters);
        self.volumes.shrink_to_fit();
        for container in self.containers.iter_mut().chain(&mut self.init_containers) {
            let Requirements { requests, limits } = &mut container.resources;
            requests.merge(limits.iter(), |request, _| request);
            container.ports.retain_mut(|port| {
                if self.host_network && port.host_port == 0 {
                    port.host_port = port.container_port;
                }
                if port.protocol.is_empty() {
                    port.protocol = "TCP".into();
                }
                port.host_port > 0
            });
        }
        self.affinity.pod_affinity.merge_label_keys(labels);
        self.affinity.pod_anti_affinity.merge_label_keys(labels);
        for constraint in &mut self.topology_spread_constraints {
            if let Some(selector) = &mut constraint.label_selector {
                selector.narrow_by_keys(&std::mem::take(&mut constraint.match_label_keys), Operator::In, labels);
            }
        }
    }

    /// What the pod weighs, given what each container requests.
    pub(super) fn load(&self, requests_of: impl Fn(&Container) -> ResourceList) -> Load {
        let requests = Resources { pods: 1, ..self.total(&requests_of) };
        let stand_ins = [("cpu", Quantity::from_millis(100)), ("memory", Quantity::from_units(200 << 20))];
        let states_both =
            |each: &Container| stand_ins.iter().all(|(name, _)| each.resources.requests.get(name).is_some());
        if self.containers.iter().chain(&self.init_containers).all(states_both) {
            return Load { scored_cpu: requests.cpu, scored_memory: requests.memory, requests };
        }
        let scored = self.total(&|container| {
            let mut asked = requests_of(container);
            asked.merge(stand_ins, |stated, _| stated);
            asked
        });
        Load { requests, scored_cpu: scored.cpu, scored_memory: scored.memory }
    }

    fn total(&self, requests_of: &dyn Fn(&Container) -> ResourceList) -> Resources {
        let sum = |left, right| left + right;
        let (mut lasting, mut peak) = (ResourceList::default(), ResourceList::default());
        for container in &self.init_containers {
            let mut asked = requests_of(container);
            asked.merge(lasting.iter(), sum);
            if container.is_sidecar() {
                lasting = asked;
            } else {
                peak.merge(asked.iter(), Quantity::max);
            }
        }
        for container in &self.containers {
            lasting.merge(requests_of(container).iter(), sum);
        }
        lasting.merge(peak.iter(), Quantity::max);
        let shared = |name: &str| name == "cpu" || name == "memory" || name.starts_with("hugepages-");
        lasting.merge(self.resources.requests.iter().filter(|(name, _)| shared(name)), |_, for_the_pod| for_the_pod);
        lasting.merge(self.overhead.iter(), sum);
        Resources::from(&lasting)
    }
}
