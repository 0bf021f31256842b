//! Who owns what: from a pod up to its workload, and from a workload down to its pods.

use std::fmt;

use super::{Cohort, Controller, Kind, Meta, Object, OwnerRef, Pod, Str, View, cohort::Headcount, index::hash};

/// Owner references can form a cycle. No real chain is this long.
const LONGEST_CHAIN: usize = 8;

/// Labels and annotations by which Argo CD and Flux mark what they keep in line with Git.
const GITOPS_MARKS: [&str; 4] = [
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/instance",
    "kustomize.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/name",
];

slim! {
    /// A pod's topmost controller, of any kind.
    #[derive(PartialOrd, Ord)]
    pub struct Workload {
        pub kind: Str,
        pub namespace: Str,
        pub name: Str,
    }
}

impl Workload {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self { kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

pub(super) fn key(namespace: &str, kind: &str, name: &str) -> u64 {
    hash((namespace, kind, name))
}

impl View {
    /// An object's controller and its kind, if it is in the view.
    pub fn controller_of(&self, meta: &Meta) -> Option<(Kind, &Controller)> {
        let owner = meta.controller()?;
        let kind = Kind::of(&owner.api_version, &owner.kind)?;
        let controller = self.controller(kind, &meta.namespace, &owner.name)?;
        owner.has_uid(&controller.metadata.uid).then_some((kind, controller))
    }

    /// Whether the pod names a controller that the view shows to be gone.
    pub fn is_orphan(&self, pod: &Pod) -> bool {
        let listed = pod.controller_kind().is_some_and(|kind| kind != Kind::Node && self.knows(kind));
        listed && self.controller_of(&pod.metadata).is_none()
    }

    /// The pod's controller, that one's controller, and so on. The last may be an object that the view lacks.
    pub fn owners_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a OwnerRef> {
        let above = |meta: &&'a Meta| self.controller_of(meta).map(|(_, controller)| &controller.metadata);
        std::iter::successors(Some(&pod.metadata), above).take(LONGEST_CHAIN).filter_map(Meta::controller)
    }

    pub fn workload_of(&self, pod: &Pod) -> Option<Workload> {
        self.owners_of(pod).last().map(|top| Workload::new(&top.kind, pod.namespace(), &top.name))
    }

    /// The workload's own object, if it is of a kind that the view holds.
    pub fn workload_object(&self, workload: &Workload) -> Option<(Kind, &Controller)> {
        let kind = Kind::of("", &workload.kind)?;
        Some((kind, self.controller(kind, &workload.namespace, &workload.name)?))
    }

    /// The pods, in any state, whose own controller is `owner`.
    pub fn pods_owned_by<'a>(&'a self, owner: &Workload) -> Vec<&'a Pod> {
        self.cohorts_owned_by(owner).flat_map(|cohort| self.members(cohort)).collect()
    }

    fn cohorts_owned_by<'a>(&'a self, owner: &Workload) -> impl Iterator<Item = &'a Cohort> {
        let cohorts = self.by_owner.get(key(&owner.namespace, &owner.kind, &owner.name));
        cohorts.filter(|cohort| is_under(&cohort.0.metadata, owner))
    }

    fn dependents_of<'a>(&'a self, owner: &Workload) -> impl Iterator<Item = &'a Object> {
        let found = self.dependents.get(key(&owner.namespace, &owner.kind, &owner.name));
        found.filter_map(|(kind, name)| self.get(*kind, &owner.namespace, name))
    }

    /// The controllers whose own controller is `owner`, such as a Deployment's ReplicaSets.
    pub fn controllers_owned_by<'a>(&'a self, owner: &Workload) -> Vec<(Kind, &'a Controller)> {
        let controllers = self.dependents_of(owner).filter_map(|object| Some((object.kind(), object.as_controller()?)));
        controllers.filter(|(_, controller)| is_under(&controller.metadata, owner)).collect()
    }

    /// The pods, in any state, under a workload and under every controller that it owns.
    pub fn pods_of<'a>(&'a self, workload: &Workload) -> Vec<&'a Pod> {
        self.cohorts_of(workload).into_iter().flat_map(|cohort| self.members(cohort)).collect()
    }

    /// Counts [`Self::pods_of`] without visiting them.
    pub fn headcount(&self, workload: &Workload) -> Headcount {
        let counts = self.cohorts_of(workload).into_iter().filter_map(|cohort| self.cohorts.get(cohort));
        counts.fold(Headcount::default(), |sum, members| Headcount {
            active: sum.active + members.headcount.active,
            healthy: sum.healthy + members.headcount.healthy,
        })
    }

    fn cohorts_of<'a>(&'a self, workload: &Workload) -> Vec<&'a Cohort> {
        let (mut cohorts, mut owners) = (Vec::new(), vec![workload.clone()]);
        while let Some(owner) = owners.pop() {
            cohorts.extend(self.cohorts_owned_by(&owner));
            let below = self.controllers_owned_by(&owner).into_iter();
            let below = below.map(|(kind, each)| Workload::new(kind.name(), &owner.namespace, &each.metadata.name));
            // Each has one controller, so a cycle can only lead back to the top.
            owners.extend(below.filter(|each| each != workload));
        }
        cohorts
    }

    /// What else sets this controller's replica count, in words: a parent, an autoscaler or GitOps.
    pub fn count_owner(&self, kind: Kind, controller: &Controller) -> Option<String> {
        let meta = &controller.metadata;
        let own = Workload::new(kind.name(), &meta.namespace, &meta.name);
        let parent = meta.controller().map(|parent| Workload::new(&parent.kind, &meta.namespace, &parent.name));
        let autoscalers = self.dependents_of(&own).filter(|each| each.kind() == Kind::HorizontalPodAutoscaler);
        let mark = || GITOPS_MARKS.iter().find(|mark| meta.labels.contains(mark) || meta.annotations.contains(mark));
        (parent.map(|parent| parent.to_string()))
            .or_else(|| autoscalers.map(Object::key).min().map(|key| key.to_string()))
            .or_else(|| mark().map(|mark| format!("GitOps ({mark})")))
    }
}

fn is_under(meta: &Meta, owner: &Workload) -> bool {
    meta.namespace == owner.namespace
        && meta.controller().is_some_and(|it| it.kind == owner.kind && it.name == owner.name)
}
