//! Pods, laid out so that replicas share all that they have in common.

use std::{fmt, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

use super::{
    Condition, Container, Kind, Labels, Load, Meta, OwnerRef, PodSpec, Quantity, ResourceList, Resources, Str, Volume,
    cohort,
};

/// Pods of this priority and above are system-critical.
pub const CRITICAL_PRIORITY: i32 = 2_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
pub enum Phase {
    Pending,
    Running,
    Succeeded,
    Failed,
    Unknown,
}

slim! {
    pub struct PodStatus {
        /// As stated. [`Pod::phase`] also covers a pod with no status.
        pub phase: Option<Phase>,
        pub reason: Str,
        pub qos_class: Str,
        pub start_time: Option<Timestamp>,
        pub nominated_node_name: Str,
        pub conditions: Box<[Condition]>,
        pub container_statuses: Box<[ContainerStatus]>,
        pub init_container_statuses: Box<[ContainerStatus]>,
        pub ephemeral_container_statuses: Box<[ContainerStatus]>,
    }

    pub struct ContainerStatus {
        pub name: Str,
        pub restart_count: i32,
        pub state: ContainerState,
        /// This and `allocated_resources` are kept only while a resize makes them differ from the spec.
        pub resources: Option<Box<GrantedResources>>,
        pub allocated_resources: ResourceList,
    }

    pub struct GrantedResources {
        pub requests: ResourceList,
    }

    pub struct ContainerState {
        pub waiting: Option<Box<Stopped>>,
        pub terminated: Option<Box<Stopped>>,
    }

    /// Why a container is not running.
    pub struct Stopped {
        pub reason: Str,
        pub exit_code: i32,
        pub finished_at: Option<Timestamp>,
    }

    /// Names one incarnation of a pod.
    #[derive(PartialOrd, Ord)]
    pub struct PodRef {
        pub namespace: Str,
        pub name: Str,
        pub uid: Str,
    }
}

/// What the replicas of one revision have in common. It reads as their [`PodSpec`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    spec: PodSpec,
    /// What a new pod of this shape weighs.
    pub load: Load,
}

impl std::ops::Deref for Shape {
    type Target = PodSpec;

    fn deref(&self) -> &PodSpec {
        &self.spec
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "PodDocument")]
pub struct Pod {
    pub metadata: Meta,
    /// Empty until the pod is scheduled.
    pub node_name: Str,
    pub volumes: Vec<Volume>,
    pub spec: Arc<Shape>,
    pub status: PodStatus,
    /// Whether the pod only stands in for a replacement that a move in flight will bring.
    pub is_expected: bool,
    resized: Option<Box<Load>>,
    pub(super) cohort_hash: u64,
}

slim! {
    /// A pod as Kubernetes writes it.
    pub struct PodDocument {
        pub metadata: Meta,
        pub spec: PodSpec,
        pub status: PodStatus,
    }
}

impl From<PodDocument> for Pod {
    fn from(PodDocument { mut metadata, mut spec, mut status }: PodDocument) -> Self {
        if metadata.namespace.is_empty() {
            metadata.namespace = "default".into();
        }
        spec.normalise(&metadata.labels);
        let (node_name, volumes) = (std::mem::take(&mut spec.node_name), std::mem::take(&mut spec.volumes));
        let load = spec.load(|container| container.resources.requests.clone());
        let resized = status.resized_load(&spec).filter(|granted| *granted != load).map(Box::new);
        if resized.is_none() {
            for container in status.container_statuses.iter_mut().chain(&mut status.init_container_statuses) {
                (container.resources, container.allocated_resources) = Default::default();
            }
        }
        let cohort_hash = cohort::hash(&metadata, &spec);
        let spec = Arc::new(Shape { spec, load });
        Self { metadata, node_name, volumes, spec, status, is_expected: false, resized, cohort_hash }
    }
}

impl From<&Pod> for PodDocument {
    fn from(pod: &Pod) -> Self {
        let spec = PodSpec { node_name: pod.node_name.clone(), volumes: pod.volumes.clone(), ..pod.spec.spec.clone() };
        Self { metadata: pod.metadata.clone(), spec, status: pod.status.clone() }
    }
}

impl Serialize for Pod {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        PodDocument::from(self).serialize(to)
    }
}

impl PodStatus {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|each| each.kind == kind)
    }

    /// What the pod weighs if its containers were granted something other than what the spec now says.
    fn resized_load(&self, spec: &PodSpec) -> Option<Load> {
        let granted = |container: &Container| {
            let mut statuses = self.container_statuses.iter().chain(&self.init_container_statuses);
            let status = statuses.find(|each| each.name == container.name)?;
            Some([&status.resources.as_ref()?.requests, &status.allocated_resources])
        };
        let differs = |container: &Container| {
            granted(container)
                .into_iter()
                .flatten()
                .any(|list| !list.is_empty() && *list != container.resources.requests)
        };
        let infeasible = || self.condition("PodResizePending").is_some_and(|each| each.reason == "Infeasible");
        spec.lasting_containers().any(differs).then(|| {
            spec.load(|container| {
                let lasts = spec.lasting_containers().any(|each| each.name == container.name);
                let Some(lists) = granted(container).filter(|_| lasts) else {
                    return container.resources.requests.clone();
                };
                let mut most =
                    if infeasible() { ResourceList::default() } else { container.resources.requests.clone() };
                most.merge(lists.into_iter().flat_map(ResourceList::iter), Quantity::max);
                most
            })
        })
    }
}

impl Pod {
    pub fn name(&self) -> &Str {
        &self.metadata.name
    }

    pub fn namespace(&self) -> &Str {
        &self.metadata.namespace
    }

    pub fn labels(&self) -> &Labels {
        &self.metadata.labels
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.get(key)
    }

    /// Namespace and name: the order in which ties are broken.
    pub fn key(&self) -> (&str, &str) {
        self.metadata.key()
    }

    /// Tells the pods of one view apart, cheaply. It is an address, so nothing may be ordered by it.
    pub fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub fn reference(&self) -> PodRef {
        PodRef { namespace: self.namespace().clone(), name: self.name().clone(), uid: self.metadata.uid.clone() }
    }

    pub fn controller(&self) -> Option<&OwnerRef> {
        self.metadata.controller()
    }

    /// The kind of the pod's controller, if it is one of Kubernetes' own.
    pub fn controller_kind(&self) -> Option<Kind> {
        self.controller().and_then(|owner| Kind::of(&owner.api_version, &owner.kind))
    }

    /// What the pod weighs where it runs. Its replacement weighs `spec.load`.
    pub fn load(&self) -> &Load {
        self.resized.as_deref().unwrap_or(&self.spec.load)
    }

    pub fn requests(&self) -> &Resources {
        &self.load().requests
    }

    /// A hand-written pod has no status: it is taken to be running if it names a node.
    pub fn phase(&self) -> Phase {
        self.status.phase.unwrap_or(if self.is_bound() { Phase::Running } else { Phase::Pending })
    }

    pub fn is_bound(&self) -> bool {
        !self.node_name.is_empty()
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase, Some(Phase::Succeeded | Phase::Failed))
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Neither finished nor being deleted: its controller counts it.
    pub fn is_active(&self) -> bool {
        !self.is_finished() && !self.is_deleted()
    }

    /// Whether the pod takes room on a node.
    pub fn is_placed(&self) -> bool {
        self.is_bound() && !self.is_finished()
    }

    pub fn is_ready(&self) -> bool {
        self.status.condition("Ready").map_or(self.status.phase.is_none() && self.is_bound(), Condition::is_true)
    }

    /// Ready, and not on its way out.
    pub fn is_healthy(&self) -> bool {
        self.is_active() && self.is_ready()
    }

    pub fn ready_since(&self) -> Option<Timestamp> {
        self.status.condition("Ready").filter(|ready| ready.is_true())?.last_transition_time
    }

    pub fn is_mirror(&self) -> bool {
        self.annotation("kubernetes.io/config.mirror").is_some()
    }

    /// Whether its kubelet runs it from a file or a URL, rather than from the API.
    pub fn is_static(&self) -> bool {
        self.is_mirror() || self.annotation("kubernetes.io/config.source").is_some_and(|source| source != "api")
    }

    pub fn is_daemon(&self) -> bool {
        self.controller_kind() == Some(Kind::DaemonSet)
    }

    /// Whether the pod must go for its node to count as empty.
    pub fn is_tenant(&self) -> bool {
        self.is_active() && !self.is_daemon() && !self.is_mirror()
    }

    /// The seconds that the pod gets to stop in.
    pub fn grace_seconds(&self) -> i64 {
        self.spec.termination_grace_period_seconds.unwrap_or(30).max(0)
    }

    /// The names of the claims that the pod mounts.
    pub fn claim_names(&self) -> impl Iterator<Item = Str> {
        self.volumes.iter().filter_map(|volume| volume.claim_name(self.name()))
    }

    /// Points this pod's parts at those of `other` where they are equal, which saves memory and comparisons.
    pub(super) fn share_with(&mut self, other: &Self) {
        fn share<T: PartialEq + Clone>(own: &mut T, other: &T) {
            if own == other {
                own.clone_from(other);
            }
        }
        if self.cohort_hash == other.cohort_hash {
            share(&mut self.spec, &other.spec);
            share(&mut self.metadata.labels, &other.metadata.labels);
            share(&mut self.metadata.annotations, &other.metadata.annotations);
            share(&mut self.metadata.owner_references, &other.metadata.owner_references);
        }
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.namespace(), self.name())
    }
}

impl fmt::Display for PodRef {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.namespace, self.name)
    }
}
