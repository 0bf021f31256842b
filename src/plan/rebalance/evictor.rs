//! `DefaultEvictor`: which pods a profile may evict at all.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::{
    arguments::{LabelSelection, NodeSelection, require},
    preference::PREFERS_TO_STAY,
};
use crate::{
    cluster::{CRITICAL_PRIORITY, Kind, Phase, Pod, Selector, Str, View, Volume, Workload, parse_duration},
    guard::{Allowances, Code, Reason},
};

pub const NAME: &str = "DefaultEvictor";
const OPT_IN: &str = "descheduler.alpha.kubernetes.io/evict";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Evictor {
    node_selector: NodeSelection,
    label_selector: LabelSelection,
    namespace_label_selector: LabelSelection,
    priority_threshold: PriorityThreshold,
    node_fit: bool,
    min_replicas: usize,
    min_pod_age: Option<Age>,
    no_eviction_policy: NoEvictionPolicy,
    pod_protections: PodProtections,
    evict_local_storage_pods: bool,
    evict_daemon_set_pods: bool,
    evict_system_critical_pods: bool,
    evict_failed_bare_pods: bool,
    ignore_pvc_pods: bool,
    #[serde(rename = "ignorePodsWithoutPDB")]
    ignore_pods_without_pdb: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PriorityThreshold {
    value: Option<i32>,
    name: Str,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Age(SignedDuration);

impl TryFrom<String> for Age {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        parse_duration(&text).map(Self)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
enum NoEvictionPolicy {
    #[default]
    #[serde(alias = "")]
    Preferred,
    Mandatory,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct PodProtections {
    extra_enabled: Vec<Extra>,
    default_disabled: Vec<Standard>,
    config: ProtectionConfig,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
enum Standard {
    PodsWithLocalStorage,
    DaemonSetPods,
    SystemCriticalPods,
    FailedBarePods,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
enum Extra {
    #[serde(rename = "PodsWithPVC")]
    Claims,
    #[serde(rename = "PodsWithoutPDB")]
    NoBudget,
    #[serde(rename = "PodsWithResourceClaims")]
    ResourceClaims,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ProtectionConfig {
    #[serde(rename = "PodsWithPVC")]
    claims: ClaimConfig,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ClaimConfig {
    protected_storage_classes: Vec<StorageClassName>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct StorageClassName {
    name: Str,
}

/// Whether the pod waives the evictor's protections. The descheduler takes even "false" as a yes.
pub fn has_opted_in(pod: &Pod) -> bool {
    pod.annotation(OPT_IN).is_some_and(|value| !value.eq_ignore_ascii_case("false"))
}

impl Evictor {
    fn protects(&self, protection: Standard) -> bool {
        let is_lifted = match protection {
            Standard::PodsWithLocalStorage => self.evict_local_storage_pods,
            Standard::DaemonSetPods => self.evict_daemon_set_pods,
            Standard::SystemCriticalPods => self.evict_system_critical_pods,
            Standard::FailedBarePods => self.evict_failed_bare_pods,
        };
        !is_lifted && !self.pod_protections.default_disabled.contains(&protection)
    }

    fn adds(&self, protection: Extra) -> bool {
        self.pod_protections.extra_enabled.contains(&protection)
            || (protection == Extra::Claims && self.ignore_pvc_pods)
            || (protection == Extra::NoBudget && self.ignore_pods_without_pdb)
    }

    fn protected_classes(&self) -> &[StorageClassName] {
        &self.pod_protections.config.claims.protected_storage_classes
    }

    pub fn check(&self) -> Result<(), String> {
        let PodProtections { extra_enabled, default_disabled, .. } = &self.pod_protections;
        let PriorityThreshold { value, name } = &self.priority_threshold;
        let old_flags = [
            self.evict_local_storage_pods,
            self.evict_daemon_set_pods,
            self.evict_system_critical_pods,
            self.evict_failed_bare_pods,
            self.ignore_pvc_pods,
            self.ignore_pods_without_pdb,
        ];
        require(value.is_none() || name.is_empty(), "args.priorityThreshold: set either name or value, not both")?;
        require(*value <= Some(CRITICAL_PRIORITY), "args.priorityThreshold.value is above 2000000000")?;
        require(
            !old_flags.contains(&true) || (extra_enabled.is_empty() && default_disabled.is_empty()),
            "use either podProtections or the older evict* and ignore* flags, not both",
        )?;
        require(
            extra_enabled.iter().all_unique() && default_disabled.iter().all_unique(),
            "args.podProtections lists a protection twice",
        )?;
        require(
            self.protected_classes().iter().all(|class| !class.name.is_empty()),
            "a protected storage class has no name",
        )
    }

    pub fn check_against(&self, view: &View) -> Result<(), String> {
        let name = &self.priority_threshold.name;
        let is_known =
            name.is_empty() || !self.protects(Standard::SystemCriticalPods) || self.threshold(view).is_some();
        require(is_known, &format!("priorityThreshold names the PriorityClass {name:?}, which is not in the input"))?;
        require(
            self.namespace_label_selector.0.is_empty() || view.knows(Kind::Namespace),
            "it has a namespaceLabelSelector, but the input has no Namespace",
        )
    }

    pub fn ignored_arguments(&self) -> Vec<String> {
        let has_threshold = self.priority_threshold != PriorityThreshold::default();
        let cases = [
            (self.min_replicas == 1, "minReplicas", "it must be above 1"),
            (!self.node_fit && !self.node_selector.0.is_empty(), "nodeSelector", "it applies only with nodeFit"),
            (
                has_threshold && !self.protects(Standard::SystemCriticalPods),
                "priorityThreshold",
                "system-critical pods may be evicted",
            ),
            (
                !self.protected_classes().is_empty() && !self.adds(Extra::Claims),
                "protectedStorageClasses",
                "PodsWithPVC is not enabled",
            ),
        ];
        cases.into_iter().filter(|case| case.0).map(|(_, what, why)| format!("{what} has no effect: {why}")).collect()
    }

    /// The nodes of which one must have room for a pod, if any must.
    pub fn must_fit(&self) -> Option<&Selector> {
        self.node_fit.then_some(&self.node_selector.0)
    }

    /// Whether the selectors take the pod in. One that they leave out is no candidate, so no reason is given for it.
    pub fn selects(&self, view: &View, pod: &Pod) -> bool {
        let namespaces = &self.namespace_label_selector.0;
        let namespace = || view.get(Kind::Namespace, "", pod.namespace());
        (self.label_selector.0.matches(pod.labels()) || has_opted_in(pod))
            && (namespaces.is_empty() || namespace().is_some_and(|found| namespaces.matches(&found.metadata().labels)))
    }

    /// Every protection that holds the pod.
    pub fn protections(&self, view: &View, pod: &Pod, allow: &Allowances, now: Timestamp) -> Vec<Reason> {
        let mut reasons = Vec::new();
        let mut hold = |applies: bool, code: Code, message: &str| {
            reasons.extend(applies.then(|| Reason::of_pod(code, pod, message)));
        };
        hold(pod.is_static(), Code::MirrorPod, "only its kubelet can stop it");
        if has_opted_in(pod) {
            return reasons;
        }
        let owners = &pod.metadata.owner_references;
        let is_local = |volume: &Volume| {
            (volume.empty_dir.is_some() || volume.host_path.is_some())
                && !allow.disposable_volumes.contains(&volume.name)
        };
        let is_debris = pod.phase() == Phase::Failed && !self.protects(Standard::FailedBarePods);
        hold(
            owners.is_empty() && !is_debris && !allow.bare_pods,
            Code::NoController,
            "it has no owner, so nothing would bring it back",
        );
        hold(
            self.protects(Standard::DaemonSetPods) && owners.iter().any(|owner| owner.kind == "DaemonSet"),
            Code::DaemonSet,
            "the policy protects DaemonSetPods",
        );
        hold(
            self.protects(Standard::PodsWithLocalStorage) && !allow.local_data && pod.volumes.iter().any(is_local),
            Code::LocalData,
            "the policy protects PodsWithLocalStorage",
        );
        hold(
            self.no_eviction_policy == NoEvictionPolicy::Mandatory && pod.annotation(PREFERS_TO_STAY).is_some(),
            Code::OptedOut,
            "it has the annotation prefer-no-eviction, and noEvictionPolicy is Mandatory",
        );
        hold(
            self.adds(Extra::NoBudget) && view.budgets_of(pod).is_empty(),
            Code::Protected,
            "the policy protects PodsWithoutPDB",
        );
        hold(
            self.adds(Extra::ResourceClaims) && !pod.spec.resource_claims.is_empty(),
            Code::Protected,
            "the policy protects PodsWithResourceClaims",
        );
        let others = [self.by_priority(view, pod), self.by_claim(view, pod), self.by_replicas(view, pod)];
        reasons.extend(others.into_iter().chain([self.by_age(pod, now)]).flatten());
        reasons
    }

    fn threshold(&self, view: &View) -> Option<i32> {
        let PriorityThreshold { value, name } = &self.priority_threshold;
        if name.is_empty() { *value } else { view.class_priority(name) }
    }

    fn by_priority(&self, view: &View, pod: &Pod) -> Option<Reason> {
        let (priority, threshold) =
            (view.priority(pod), self.threshold(view).unwrap_or(i32::MAX).min(CRITICAL_PRIORITY));
        (self.protects(Standard::SystemCriticalPods) && priority >= threshold).then(|| {
            Reason::of_pod(
                Code::Protected,
                pod,
                format!("its priority is {priority}, and the policy protects from {threshold}"),
            )
        })
    }

    fn by_claim(&self, view: &View, pod: &Pod) -> Option<Reason> {
        let classes = self.protected_classes();
        let is_protected = |name: &&Str| {
            // A claim whose class cannot be told may be of a protected one.
            let class = view.claim(pod.namespace(), name).map_or("", |claim| claim.class_name());
            classes.is_empty() || class.is_empty() || classes.iter().any(|protected| protected.name == class)
        };
        let sources = pod.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        let name = sources.filter(|_| self.adds(Extra::Claims)).map(|source| &source.claim_name).find(is_protected)?;
        let object = format!("PersistentVolumeClaim {}/{name}", pod.namespace());
        Some(Reason::new(Code::Protected, &object, format!("the policy protects PodsWithPVC, and it mounts {object}")))
    }

    fn by_replicas(&self, view: &View, pod: &Pod) -> Option<Reason> {
        let owner = pod.controller().filter(|_| self.min_replicas > 1 && pod.metadata.owner_references.len() == 1)?;
        let owner = Workload::new(&owner.kind, pod.namespace(), &owner.name);
        let (replicas, least) =
            (view.pods_owned_by(&owner).iter().filter(|it| !it.is_expected).count(), self.min_replicas);
        (replicas < least).then(|| {
            Reason::new(Code::Protected, &owner, format!("{owner} has {replicas} pods, and minReplicas is {least}"))
        })
    }

    fn by_age(&self, pod: &Pod, now: Timestamp) -> Option<Reason> {
        let Age(least) = self.min_pod_age?;
        let is_young = pod.status.start_time.is_none_or(|started| now.duration_since(started) < least);
        is_young.then(|| {
            Reason::of_pod(Code::Protected, pod, format!("it is younger than minPodAge, {least:#}")).passing(true)
        })
    }
}
