//! A cluster at one moment: its objects, and indexes over them.

mod changes;

use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use strum::EnumCount;

use super::{
    Brief, Budget, Claim, Cohort, Controller, Kind, Labels, Load, Node, NodeId, NodeIndex, Object, ObjectKey,
    PersistentVolume, Pod, PodAffinityTerm, PodRef, Port, Resources, Selector, Service, StorageClass, Str, Volume,
    VolumeAttachment,
    cohort::{Members, Place},
    index::{ANY_NAMESPACE, Index, Map, hash},
    node_index::Layout,
};

/// What is on one node, or on a name that pods are bound to.
#[derive(Clone, Default)]
pub struct Host {
    /// Sorted by namespace and name, finished ones included.
    pods: Vec<Arc<Pod>>,
    /// Sorted, one for each pod that takes room.
    pub briefs: Vec<Brief>,
    /// What those pods weigh together.
    pub load: Load,
    /// How many claims they mount.
    pub claims: usize,
}

type Name = (Str, Str);

/// A clone costs nothing and never changes with its original, so readers need no lock.
///
/// Where a method promises no order, it has none: sort before the result can reach a plan.
#[derive(Clone, Default)]
pub struct View {
    /// By kind, namespace and name.
    objects: [Map<Str, Map<Str, Object>>; Kind::COUNT],
    known: [bool; Kind::COUNT],
    unreadable: Map<ObjectKey, Str>,
    nodes: Arc<OnceLock<NodeIndex>>,
    layout: Arc<OnceLock<Arc<Layout>>>,
    hosts: Map<Str, Host>,
    unscheduled: Map<Name, Arc<Pod>>,
    nominated: Map<Name, Arc<Pod>>,
    pub(super) cohorts: Map<Cohort, Members>,
    by_label: Index<Cohort>,
    by_port: Index<Cohort>,
    by_term: Index<Cohort>,
    pub(super) by_owner: Index<Cohort>,
    /// Controllers under their owners, and autoscalers under their targets.
    pub(super) dependents: Index<(Kind, Str)>,
    volume_users: Index<Name>,
    budgets: Index<Str>,
    services: Index<Str>,
    attachments: Index<Str>,
}

macro_rules! body {
    ($kind:ident) => {
        |object| if let Object::$kind(body) = object { Some(&**body) } else { None }
    };
}

/// What two pods' volumes have in common when they are the same claim or disk.
fn volume_key(pod: &Pod, volume: &Volume) -> Option<u64> {
    let claim = volume.claim_name(pod.name()).map(|claim| hash((pod.namespace(), claim)));
    claim.or_else(|| volume.disk().map(|(kind, disk)| hash((kind, &disk.id))))
}

impl View {
    /// Whether the input covers this kind. If it does not, having none of them means nothing.
    pub fn knows(&self, kind: Kind) -> bool {
        self.known[kind as usize]
    }

    /// Makes a kind unknown again. Delete its objects first.
    pub fn forget(&mut self, kind: Kind) {
        self.known[kind as usize] = false;
    }

    /// The objects that exist but could not be read, each with the cause.
    pub fn unreadable(&self) -> impl Iterator<Item = (&ObjectKey, &Str)> {
        self.unreadable.iter()
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Object> {
        self.objects[kind as usize].get(namespace)?.get(name)
    }

    pub fn object(&self, key: &ObjectKey) -> Option<&Object> {
        self.get(key.kind, &key.namespace, &key.name)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Object> {
        self.objects[kind as usize].values().flat_map(Map::values)
    }

    pub fn all_in(&self, kind: Kind, namespace: &str) -> impl Iterator<Item = &Object> + use<'_> {
        self.objects[kind as usize].get(namespace).into_iter().flat_map(Map::values)
    }

    pub fn count(&self, kind: Kind) -> usize {
        self.objects[kind as usize].values().map(Map::size).sum()
    }

    /// Whether a namespace is being deleted, and every pod in it.
    pub fn is_closing(&self, namespace: &str) -> bool {
        let found = self.get(Kind::Namespace, "", namespace).and_then(body!(Namespace));
        found.is_some_and(|it| it.metadata.deletion_timestamp.is_some())
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.get(Kind::Node, "", name).and_then(body!(Node))
    }

    pub fn nodes(&self) -> &NodeIndex {
        self.nodes.get_or_init(|| {
            let nodes =
                self.all(Kind::Node).filter_map(|each| if let Object::Node(node) = each { Some(node) } else { None });
            let nodes: Vec<&Arc<Node>> = nodes.collect();
            let drivers = self.all(Kind::CsiNode).filter_map(body!(CsiNode));
            NodeIndex::new(self.layout.get_or_init(|| Arc::new(Layout::new(&nodes, drivers))).clone(), &nodes)
        })
    }

    pub fn pod(&self, namespace: &str, name: &str) -> Option<&Pod> {
        self.get(Kind::Pod, namespace, name).and_then(body!(Pod))
    }

    /// The very pod that `reference` names, not a later one of the same name.
    pub fn same_pod(&self, reference: &PodRef) -> Option<&Pod> {
        self.pod(&reference.namespace, &reference.name).filter(|pod| pod.metadata.uid == reference.uid)
    }

    /// As [`Self::same_pod`], but a reference with no UID, made before the pod was, means any pod of its name.
    pub fn pod_meant_by(&self, PodRef { namespace, name, uid }: &PodRef) -> Option<&Pod> {
        self.pod(namespace, name).filter(|pod| uid.is_empty() || pod.metadata.uid == *uid)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.all(Kind::Pod).filter_map(body!(Pod))
    }

    /// The pods bound to a node, finished ones included, in order of namespace and name.
    pub fn pods_on(&self, node: &str) -> impl DoubleEndedIterator<Item = &Pod> + Clone + use<'_> {
        self.hosts.get(node).map_or(&[][..], |host| &host.pods).iter().map(Arc::as_ref)
    }

    /// What the pods on a node request together.
    pub fn requested_on(&self, node: &str) -> Resources {
        self.hosts.get(node).map(|host| host.load.requests.clone()).unwrap_or_default()
    }

    /// Each node that has a pod. For all nodes, this is several times quicker than a lookup of each.
    pub fn hosts(&self) -> impl Iterator<Item = (NodeId, &Host)> {
        let nodes = self.nodes();
        self.hosts.iter().filter_map(|(name, host)| Some((nodes.id(name)?, host)))
    }

    /// The pods with no node.
    pub fn unscheduled(&self) -> impl Iterator<Item = &Pod> {
        self.unscheduled.values().map(Arc::as_ref)
    }

    /// The pods with no node for which room is being made on one.
    pub fn nominated(&self) -> impl Iterator<Item = &Pod> {
        self.nominated.values().map(Arc::as_ref)
    }

    /// `spec.priority`, else the value of the pod's class, else 0.
    pub fn priority(&self, pod: &Pod) -> i32 {
        pod.spec.priority.or_else(|| self.class_priority(&pod.spec.priority_class_name)).unwrap_or(0)
    }

    /// Whether the pod, or else its class, has the `preemptionPolicy` `Never`.
    pub fn never_preempts(&self, pod: &Pod) -> bool {
        let class = self.get(Kind::PriorityClass, "", &pod.spec.priority_class_name).and_then(body!(PriorityClass));
        let class = class.filter(|_| pod.spec.preemption_policy.is_empty());
        class.map_or(&pod.spec.preemption_policy, |class| &class.preemption_policy) == "Never"
    }

    pub fn class_priority(&self, class: &str) -> Option<i32> {
        let stated = self.get(Kind::PriorityClass, "", class).and_then(body!(PriorityClass)).map(|class| class.value);
        stated.or(match class {
            "system-cluster-critical" => Some(super::CRITICAL_PRIORITY),
            "system-node-critical" => Some(super::CRITICAL_PRIORITY + 1000),
            _ => None,
        })
    }

    pub fn controller(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Controller> {
        self.get(kind, namespace, name)?.as_controller()
    }

    pub fn claim(&self, namespace: &str, name: &str) -> Option<&Claim> {
        self.get(Kind::PersistentVolumeClaim, namespace, name).and_then(body!(PersistentVolumeClaim))
    }

    pub fn volume(&self, name: &str) -> Option<&PersistentVolume> {
        self.get(Kind::PersistentVolume, "", name).and_then(body!(PersistentVolume))
    }

    pub fn volumes(&self) -> impl Iterator<Item = &PersistentVolume> {
        self.all(Kind::PersistentVolume).filter_map(body!(PersistentVolume))
    }

    pub fn storage_class(&self, name: &str) -> Option<&StorageClass> {
        self.get(Kind::StorageClass, "", name).and_then(body!(StorageClass))
    }

    pub fn attachments_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a VolumeAttachment> {
        let found =
            self.attachments.get(hash(Str::new(node))).filter_map(|name| self.get(Kind::VolumeAttachment, "", name));
        found.filter_map(body!(VolumeAttachment)).filter(move |each| each.spec.node_name == node)
    }

    /// The pods, `pod` among them, that mount the claim or disk behind one of its volumes.
    pub fn volume_users(&self, pod: &Pod, volume: &Volume) -> impl Iterator<Item = &Pod> + use<'_> {
        let names = volume_key(pod, volume).into_iter().flat_map(|key| self.volume_users.get(key));
        names.filter_map(|(namespace, name)| self.pod(namespace, name))
    }

    /// The budgets that cover a pod, in order of name.
    pub fn budgets_of<'a>(&'a self, pod: &'a Pod) -> Vec<&'a Budget> {
        let named = |name: &Str| self.get(Kind::PodDisruptionBudget, pod.namespace(), name);
        let found = self.budgets.selecting(pod.namespace(), pod.labels()).filter_map(named);
        let covers = |budget: &&Budget| budget.spec.selector.as_ref().is_some_and(|each| each.matches(pod.labels()));
        let mut budgets: Vec<_> = found.filter_map(body!(PodDisruptionBudget)).filter(covers).collect();
        budgets.sort_unstable_by_key(|budget| &budget.metadata.name);
        budgets
    }

    pub fn services_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Service> {
        let named = |name: &Str| self.get(Kind::Service, pod.namespace(), name);
        let found = self.services.selecting(pod.namespace(), pod.labels()).filter_map(named).filter_map(body!(Service));
        found.filter(|service| service.spec.selector.iter().all(|(key, value)| pod.labels().get(key) == Some(value)))
    }

    /// A cohort's pods, in any state.
    pub fn members<'a>(&'a self, cohort: &Cohort) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.cohorts.get(cohort).into_iter().flat_map(|members| members.pods.values()).map(Arc::as_ref)
    }

    /// One for each of a cohort's pods that takes room.
    pub fn places(&self, cohort: &Cohort) -> &[Place] {
        self.cohorts.get(cohort).map_or(&[], Members::places)
    }

    pub fn cohorts_matching<'a>(&'a self, namespace: &str, selector: &Selector) -> Vec<&'a Cohort> {
        let matches = |cohort: &&Cohort| cohort.0.namespace() == namespace && selector.matches(cohort.0.labels());
        self.by_label.selected_by(namespace, selector).filter(matches).collect()
    }

    /// The pods of a namespace, in any state, that a selector matches.
    pub fn pods_matching<'a>(
        &'a self,
        namespace: &str,
        selector: &Selector,
    ) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.cohorts_matching(namespace, selector).into_iter().flat_map(|cohort| self.members(cohort))
    }

    /// The cohorts that a pod affinity term of `owner` matches.
    pub fn cohorts_in_term<'a>(&'a self, owner: &Pod, term: &PodAffinityTerm) -> Vec<&'a Cohort> {
        let Some(selector) = &term.label_selector else { return Vec::new() };
        let namespaces: Vec<&Str> = match term.fixed_namespaces(owner.namespace()) {
            Some(listed) => listed.iter().unique().collect(),
            None => {
                self.objects[Kind::Pod as usize].keys().filter(|each| self.term_reaches(owner, term, each)).collect()
            }
        };
        namespaces.into_iter().flat_map(|namespace| self.cohorts_matching(namespace, selector)).collect()
    }

    /// The cohorts with a pod affinity term that may match `pod`. Check each with [`Self::term_matches`].
    pub fn cohorts_with_terms_for<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Cohort> {
        let scopes = [pod.namespace().as_str(), ANY_NAMESPACE];
        scopes.into_iter().flat_map(|scope| self.by_term.selecting(scope, pod.labels())).unique()
    }

    pub fn cohorts_clashing_with<'a>(&'a self, port: &'a Port) -> impl Iterator<Item = &'a Cohort> {
        let clashes = |cohort: &&Cohort| cohort.0.spec.host_ports().any(|held| held.clashes_with(port));
        self.by_port.get(hash(port.host_port)).filter(clashes)
    }

    /// Whether a pod affinity term of `owner` matches `pod`.
    pub fn term_matches(&self, owner: &Pod, term: &PodAffinityTerm, pod: &Pod) -> bool {
        term.label_selector.as_ref().is_some_and(|selector| selector.matches(pod.labels()))
            && self.term_reaches(owner, term, pod.namespace())
    }

    fn term_reaches(&self, owner: &Pod, term: &PodAffinityTerm, namespace: &Str) -> bool {
        let selected = |selector: &Selector| {
            let stated = self.get(Kind::Namespace, "", namespace).map(|each| each.metadata().labels.clone());
            // The API server gives every namespace this label, so it holds even for one that the input lacks.
            let labels: Labels = stated.unwrap_or_default().with("kubernetes.io/metadata.name", namespace);
            selector.matches(&labels)
        };
        term.fixed_namespaces(owner.namespace()).unwrap_or(&term.namespaces).contains(namespace)
            || term.namespace_selector.as_ref().is_some_and(selected)
    }
}
