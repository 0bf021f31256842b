//! How each scheduler of a cluster is set up.

use std::{collections::BTreeMap, sync::Arc};

use itertools::Itertools;

use super::{Scores, config};
use crate::cluster::{InputError, NodeAffinity, Pod, SpreadConstraint, Str};

pub(super) const DEFAULT_SCHEDULER: &str = "default-scheduler";
const GKE_PACKING: &str = "gke.io/optimize-utilization-scheduler";

/// How `NodeResourcesFit` scores a resource by its use.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Strategy {
    LeastAllocated,
    MostAllocated,
    /// A line through points of utilisation and score, both out of 100.
    Ratio(Vec<(i64, i64)>),
}

/// One scheduler's plugins and their arguments.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub(super) weights: Scores,
    pub(super) strategy: Strategy,
    pub(super) fit_resources: Vec<(Str, i64)>,
    pub(super) balanced_resources: Vec<Str>,
    /// Extended resources that the filter does not check: names, and groups (the part before the slash).
    pub(super) ignored_resources: Vec<Str>,
    pub(super) added_affinity: NodeAffinity,
    pub(super) hard_pod_affinity_weight: i64,
    pub(super) ignores_existing_preferences: bool,
    /// For pods with no constraint of their own. `None` means Kubernetes' built-in ones.
    pub(super) default_constraints: Option<Vec<SpreadConstraint>>,
    pub(super) disabled_filters: Vec<&'static str>,
    /// Enabled plugins that are not part of Kubernetes, and so are not modelled.
    pub(super) foreign_plugins: Vec<Str>,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            weights: Scores { taints: 3, node_affinity: 2, spread: 2, pod_affinity: 2, fit: 1, balance: 1, image: 1 },
            strategy: Strategy::LeastAllocated,
            fit_resources: vec![("cpu".into(), 1), ("memory".into(), 1)],
            balanced_resources: vec!["cpu".into(), "memory".into()],
            ignored_resources: Vec::new(),
            added_affinity: NodeAffinity::default(),
            hard_pod_affinity_weight: 1,
            ignores_existing_preferences: false,
            default_constraints: None,
            disabled_filters: Vec::new(),
            foreign_plugins: Vec::new(),
        }
    }
}

impl Profile {
    pub fn foreign_plugins(&self) -> &[Str] {
        &self.foreign_plugins
    }
}

/// A profile for each scheduler name. By default: Kubernetes' own scheduler, and GKE's packing one.
#[derive(Clone, Debug, PartialEq)]
pub struct Profiles(BTreeMap<Str, Arc<Profile>>);

impl Default for Profiles {
    fn default() -> Self {
        let packing = Profile { strategy: Strategy::MostAllocated, ..Profile::default() };
        Self([(DEFAULT_SCHEDULER.into(), Arc::default()), (GKE_PACKING.into(), Arc::new(packing))].into())
    }
}

impl Profiles {
    /// The built-in profiles, and over them those of a KubeSchedulerConfiguration, as JSON or YAML.
    pub fn from_config(text: &[u8]) -> Result<Self, InputError> {
        let mut profiles = Self::default();
        profiles.0.extend(config::read(text)?.into_iter().map(|(name, profile)| (name, Arc::new(profile))));
        Ok(profiles)
    }

    /// Has `scheduler` behave as `like`: another scheduler's name, `default` or `packing`.
    pub fn map(&mut self, scheduler: &str, like: &str) -> Result<(), InputError> {
        let built_in = match like {
            "default" => DEFAULT_SCHEDULER,
            "packing" => GKE_PACKING,
            other => other,
        };
        let profile = self.0.get(like).or(self.0.get(built_in)).cloned().ok_or_else(|| {
            let known = self.0.keys().join(", ");
            InputError::new(format!("there is no scheduler profile {like:?}; use default, packing or one of: {known}"))
        })?;
        self.0.insert(scheduler.into(), profile);
        Ok(())
    }

    /// The profile of the pod's scheduler, if it has one.
    pub fn of(&self, pod: &Pod) -> Option<&Profile> {
        let name = Some(pod.spec.scheduler_name.as_str()).filter(|name| !name.is_empty());
        self.0.get(name.unwrap_or(DEFAULT_SCHEDULER)).map(Arc::as_ref)
    }

    /// The default scheduler's profile: the best guess for a pod whose own is unknown.
    pub fn fallback(&self) -> &Profile {
        &self.0[DEFAULT_SCHEDULER]
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Str, &Profile)> {
        self.0.iter().map(|(name, profile)| (name, profile.as_ref()))
    }
}
