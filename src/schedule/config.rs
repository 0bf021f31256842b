//! Reads a KubeSchedulerConfiguration.

use itertools::Itertools;
use serde::Deserialize;

use super::{
    Filter,
    profile::{DEFAULT_SCHEDULER, Profile, Strategy},
};
use crate::cluster::{InputError, NodeAffinity, SpreadConstraint, Str, read_config, read_typed};

/// Kubernetes' own plugins that neither filter nor score in a way that is configured here.
const OTHER_PLUGINS: [&str; 7] = [
    "DefaultBinder",
    "DefaultPreemption",
    "DynamicResources",
    "GangScheduling",
    "NodeName",
    "PrioritySort",
    "SchedulingGates",
];

macro_rules! documents {
    ($(struct $name:ident { $($field:ident: $kind:ty),* $(,)? })*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase", expecting = "an object")]
        struct $name { $(#[serde(deserialize_with = "crate::cluster::or_default")] $field: $kind),* }
    )*};
}

documents! {
    struct Configuration { kind: Str, profiles: Vec<ProfileDocument> }
    struct ProfileDocument { scheduler_name: Option<Str>, plugins: Plugins, plugin_config: Vec<PluginConfig> }
    struct Plugins { multi_point: PluginSet, filter: PluginSet, score: PluginSet }
    struct PluginSet { enabled: Vec<Weighted>, disabled: Vec<Weighted> }
    struct Weighted { name: Str, weight: u16 }
    struct PluginConfig { name: Str, args: Arguments }
    struct Arguments {
        scoring_strategy: ScoringStrategy,
        ignored_resources: Vec<Str>,
        ignored_resource_groups: Vec<Str>,
        resources: Vec<Weighted>,
        added_affinity: NodeAffinity,
        hard_pod_affinity_weight: Option<u16>,
        ignore_preferred_terms_of_existing_pods: bool,
        defaulting_type: Str,
        default_constraints: Vec<SpreadConstraint>,
    }
    struct ScoringStrategy { r#type: Str, resources: Vec<Weighted>, requested_to_capacity_ratio: Ratio }
    struct Ratio { shape: Vec<Point> }
    struct Point { utilization: u8, score: u8 }
}

impl PluginSet {
    /// The plugin's weight after this set has had its say; zero is off.
    fn adjust(&self, plugin: &str, weight: i64) -> i64 {
        let disabled = self.disabled.iter().any(|each| each.name == plugin || each.name == "*");
        let enabled = self.enabled.iter().find(|each| each.name == plugin);
        enabled.map_or(if disabled { 0 } else { weight }, |each| each.weight.max(1).into())
    }
}

impl ScoringStrategy {
    fn strategy(&self) -> Result<Strategy, String> {
        let points = &self.requested_to_capacity_ratio.shape;
        let in_range = points.iter().all(|point| point.utilization <= 100 && point.score <= 10);
        let rising = points.is_sorted_by(|left, right| left.utilization < right.utilization);
        match self.r#type.as_str() {
            "" | "LeastAllocated" => Ok(Strategy::LeastAllocated),
            "MostAllocated" => Ok(Strategy::MostAllocated),
            "RequestedToCapacityRatio" if !points.is_empty() && in_range && rising => {
                Ok(Strategy::Ratio(points.iter().map(|it| (it.utilization.into(), 10 * i64::from(it.score))).collect()))
            }
            "RequestedToCapacityRatio" => {
                Err("requestedToCapacityRatio.shape needs rising utilizations up to 100, and scores up to 10".into())
            }
            other => Err(format!("type {other:?} is not LeastAllocated, MostAllocated or RequestedToCapacityRatio")),
        }
    }
}

fn configure(profile: &mut Profile, PluginConfig { name, args }: PluginConfig) -> Result<(), String> {
    match name.as_str() {
        "NodeResourcesFit" => {
            let scoring = args.scoring_strategy;
            profile.strategy =
                scoring.strategy().map_err(|cause| format!("NodeResourcesFit: scoringStrategy.{cause}"))?;
            if !scoring.resources.is_empty() {
                profile.fit_resources =
                    scoring.resources.into_iter().map(|it| (it.name, it.weight.max(1).into())).collect();
            }
            profile.ignored_resources = [args.ignored_resources, args.ignored_resource_groups].concat();
        }
        "NodeResourcesBalancedAllocation" if !args.resources.is_empty() => {
            profile.balanced_resources = args.resources.into_iter().map(|each| each.name).collect();
        }
        "NodeAffinity" => profile.added_affinity = args.added_affinity,
        "InterPodAffinity" => {
            profile.hard_pod_affinity_weight = args.hard_pod_affinity_weight.unwrap_or(1).into();
            profile.ignores_existing_preferences = args.ignore_preferred_terms_of_existing_pods;
        }
        "PodTopologySpread" if args.defaulting_type == "List" => {
            profile.default_constraints = Some(args.default_constraints)
        }
        _ => {}
    }
    Ok(())
}

fn profile(document: ProfileDocument) -> Result<(Str, Profile), InputError> {
    let name = document.scheduler_name.unwrap_or(DEFAULT_SCHEDULER.into());
    let (mut profile, Plugins { multi_point, filter, score }) = (Profile::default(), document.plugins);
    let mut known = OTHER_PLUGINS.to_vec();
    for (plugin, weight) in profile.weights.by_plugin_mut() {
        *weight = score.adjust(plugin, multi_point.adjust(plugin, *weight));
        known.push(plugin);
    }
    for plugin in Filter::plugins() {
        profile.disabled_filters.extend((filter.adjust(plugin, multi_point.adjust(plugin, 1)) == 0).then_some(plugin));
        known.push(plugin);
    }
    let enabled = [multi_point, filter, score].into_iter().flat_map(|set| set.enabled).map(|each| each.name);
    profile.foreign_plugins = enabled.filter(|plugin| !known.contains(&plugin.as_str())).unique().collect();
    for config in document.plugin_config {
        configure(&mut profile, config).map_err(|cause| InputError::new(format!("profile {name}: {cause}")))?;
    }
    Ok((name, profile))
}

pub fn read(text: &[u8]) -> Result<Vec<(Str, Profile)>, InputError> {
    let configuration: Configuration = read_typed("", read_config(text, "KubeSchedulerConfiguration")?)?;
    if configuration.kind != "KubeSchedulerConfiguration" {
        return Err(InputError::new(format!("kind is {:?}, not KubeSchedulerConfiguration", configuration.kind)));
    }
    configuration.profiles.into_iter().map(profile).collect()
}
