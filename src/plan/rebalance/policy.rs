//! Reads a `DeschedulerPolicy`, and refuses what the descheduler refuses.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use itertools::Itertools;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use super::{
    Filter, Plugins, Stage, Strategy,
    arguments::{NodeSelection, Scope, decode},
    evictor::{self, Evictor},
    plugins::Plugin,
};
use crate::{
    cluster::{InputError, Selector, Str, read_config},
    guard::Limits,
};

const API_VERSION: &str = "descheduler/v1alpha2";
/// The most that a ConfigMap can hold.
const MOST_BYTES: usize = 1 << 20;
/// Each strategy is a pass over the cluster.
const MOST_STRATEGIES: usize = 200;

type Unknown = BTreeMap<String, IgnoredAny>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Document {
    profiles: Vec<ProfileDocument>,
    node_selector: NodeSelection,
    max_no_of_pods_to_evict_per_node: Option<u32>,
    max_no_of_pods_to_evict_per_namespace: Option<u32>,
    max_no_of_pods_to_evict_total: Option<u32>,
    eviction_failure_event_notification: Option<bool>,
    metrics_collector: MetricsCollector,
    metrics_providers: Vec<MetricsProvider>,
    grace_period_seconds: Option<u32>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MetricsCollector {
    enabled: bool,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MetricsProvider {
    source: String,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ProfileDocument {
    name: Str,
    plugin_config: Vec<PluginConfig>,
    plugins: ExtensionPoints,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PluginConfig {
    name: Str,
    args: serde_json::Map<String, Value>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ExtensionPoints {
    deschedule: PluginSet,
    balance: PluginSet,
    filter: PluginSet,
    preevictionfilter: PluginSet,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PluginSet {
    enabled: Vec<Str>,
    #[serde(flatten)]
    unknown: Unknown,
}

/// What decides, for the strategies of one profile, which pods may go.
#[derive(Debug, Default)]
pub(super) struct Profile {
    pub name: Str,
    pub evictor: Evictor,
    pub filters: Vec<Arc<dyn Filter>>,
    pub last_filters: Vec<Arc<dyn Filter>>,
}

/// One strategy of one profile.
#[derive(Clone, Debug)]
pub(super) struct Pass {
    pub name: Str,
    pub stage: Stage,
    pub strategy: Arc<dyn Strategy>,
    pub scope: Scope,
    pub profile: Arc<Profile>,
}

/// A `DeschedulerPolicy`, checked and ready to plan with.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// In the order in which they run.
    pub(super) passes: Vec<Pass>,
    pub(super) nodes: Selector,
    pub(super) limits: Limits,
    pub(super) grace_seconds: Option<u32>,
    /// A sentence for each setting that has no effect.
    pub(super) ignored: Vec<String>,
}

impl Policy {
    /// Reads a policy in JSON or YAML, bare or inside its ConfigMap, that uses the descheduler's own plugins.
    pub fn read(text: &[u8]) -> Result<Self, InputError> {
        Self::read_with(text, &Plugins::default())
    }

    /// The same, for a policy that may name any of `plugins`.
    pub fn read_with(text: &[u8], plugins: &Plugins) -> Result<Self, InputError> {
        let document = unwrap(text).and_then(|value| decode("", value));
        document.and_then(|document| Self::new(document, plugins)).map_err(InputError::new)
    }

    fn new(document: Document, plugins: &Plugins) -> Result<Self, String> {
        let mut policy = Self {
            nodes: document.node_selector.0,
            limits: Limits {
                total: document.max_no_of_pods_to_evict_total,
                per_node: document.max_no_of_pods_to_evict_per_node,
                per_namespace: document.max_no_of_pods_to_evict_per_namespace,
                per_workload: None,
            },
            grace_seconds: document.grace_period_seconds,
            ..Self::default()
        };
        policy.ignore_all("", &document.unknown);
        policy.check_metrics(&document.metrics_collector, &document.metrics_providers)?;
        if document.eviction_failure_event_notification == Some(false) {
            policy.ignore("evictionFailureEventNotification: false", "a failed eviction always gets an Event");
        }
        for (index, profile) in document.profiles.into_iter().enumerate() {
            policy.add_profile(&format!("profiles[{index}]."), profile, plugins)?;
            if policy.passes.len() > MOST_STRATEGIES {
                return Err(format!("more than the limit of {MOST_STRATEGIES} strategies are enabled"));
            }
        }
        if policy.passes.is_empty() {
            policy.ignore("the policy", "it enables no strategy");
        }
        policy.passes.sort_by_key(|pass| pass.stage);
        Ok(policy)
    }

    fn ignore(&mut self, what: &str, why: &str) {
        self.ignored.push(format!("{what} has no effect: {why}"));
    }

    fn ignore_all(&mut self, place: &str, unknown: &Unknown) {
        unknown.keys().for_each(|key| self.ignore(&format!("{place}{key}"), "the descheduler ignores it too"));
    }

    fn check_metrics(&mut self, collector: &MetricsCollector, providers: &[MetricsProvider]) -> Result<(), String> {
        self.ignore_all("metricsCollector.", &collector.unknown);
        if let Some(source) = providers.iter().map(|provider| &provider.source).duplicates().next() {
            return Err(format!("metricsProviders: the source {source:?} is given twice"));
        }
        for (index, provider) in providers.iter().enumerate() {
            let place = format!("metricsProviders[{index}]");
            match provider.source.as_str() {
                "Prometheus" => return Err(format!("{place}: {}", super::strategies::NO_PROMETHEUS)),
                "KubernetesMetrics" if collector.enabled => {
                    return Err(format!("{place}: set either this or metricsCollector.enabled, not both"));
                }
                "KubernetesMetrics" => self.ignore_all(&format!("{place}."), &provider.unknown),
                other => self.ignore(&place, &format!("{other:?} is not a source of metrics")),
            }
        }
        Ok(())
    }

    /// Builds a profile's plugins. Of two configurations with one name the first counts, but both must be sound.
    fn configure(
        &mut self,
        place: &str,
        configs: Vec<PluginConfig>,
        plugins: &Plugins,
    ) -> Result<BTreeMap<Str, Plugin>, String> {
        let mut built = BTreeMap::new();
        for (index, config) in configs.into_iter().enumerate() {
            let place = format!("{place}pluginConfig[{index}]");
            self.ignore_all(&format!("{place}."), &config.unknown);
            let place = format!("{place} ({})", config.name.escape_debug());
            let plugin = plugins.build(&config.name, config.args).map_err(|cause| format!("{place}: {cause}"))?;
            if let Entry::Vacant(first) = built.entry(config.name) {
                self.ignored.extend(plugin.ignored().iter().map(|sentence| format!("{place}: {sentence}")));
                first.insert(plugin);
            } else {
                self.ignore(&place, "the plugin's first configuration counts");
            }
        }
        Ok(built)
    }

    fn add_profile(&mut self, place: &str, document: ProfileDocument, plugins: &Plugins) -> Result<(), String> {
        let points = &document.plugins;
        self.ignore_all(place, &document.unknown);
        self.ignore_all(&format!("{place}plugins."), &points.unknown);
        let built = self.configure(place, document.plugin_config, plugins)?;
        let mut profile = Profile { name: document.name, ..Profile::default() };
        if let Some(Plugin::Evictor(evictor)) = built.get(evictor::NAME) {
            profile.evictor = (**evictor).clone();
        }
        let sets = [
            ("filter", &points.filter),
            ("preevictionfilter", &points.preevictionfilter),
            ("deschedule", &points.deschedule),
            ("balance", &points.balance),
        ];
        let mut strategies = Vec::new();
        for (point, set) in sets {
            let place = format!("{place}plugins.{point}");
            self.ignore_all(&format!("{place}."), &set.unknown);
            for name in set.enabled.iter().unique() {
                match (point, built.get(name)) {
                    ("filter" | "preevictionfilter", _) if name == evictor::NAME => {}
                    ("filter", Some(Plugin::Filter(filter))) => profile.filters.push(filter.clone()),
                    ("preevictionfilter", Some(Plugin::Filter(filter))) => profile.last_filters.push(filter.clone()),
                    (_, Some(Plugin::Strategy(stage, strategy, scope))) if point == <&str>::from(stage) => {
                        strategies.push((name.clone(), *stage, strategy.clone(), scope.clone()));
                    }
                    (_, Some(_)) => return Err(format!("{place}: {name} is not a {point} plugin")),
                    (_, None) => {
                        plugins.find(name).map_err(|cause| format!("{place}: {cause}"))?;
                        return Err(format!("{place}: {name} is enabled but has no entry in pluginConfig"));
                    }
                }
            }
        }
        let enabled = |name: &Str| name == evictor::NAME || sets.iter().any(|(_, set)| set.enabled.contains(name));
        for name in built.keys().filter(|name| !enabled(name)) {
            self.ignore(&format!("{place}pluginConfig ({name})"), "the plugin is not enabled");
        }
        let profile = Arc::new(profile);
        let pass = |(name, stage, strategy, scope)| Pass { name, stage, strategy, scope, profile: profile.clone() };
        self.passes.extend(strategies.into_iter().map(pass));
        Ok(())
    }
}

/// The policy's own fields, from a document that is either the policy or its ConfigMap.
fn unwrap(text: &[u8]) -> Result<Value, String> {
    if text.len() > MOST_BYTES {
        return Err(format!("{} bytes is more than the limit of {MOST_BYTES}", text.len()));
    }
    let mut document = read_config(text, "DeschedulerPolicy").map_err(|error| error.to_string())?;
    let fields = document.as_object_mut().ok_or("expected a DeschedulerPolicy or its ConfigMap")?;
    for (field, wanted) in [("kind", "DeschedulerPolicy"), ("apiVersion", API_VERSION)] {
        let found = fields.remove(field).unwrap_or_default();
        if found != wanted {
            return Err(format!("{field} must be {wanted}, not {found}"));
        }
    }
    drop_nulls(&mut document);
    Ok(document)
}

/// Go reads a null field as an absent one. A null threshold is a slip, and is left to be refused.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            let nested =
                fields.iter_mut().filter(|(key, _)| !["thresholds", "targetThresholds"].contains(&key.as_str()));
            nested.for_each(|(_, field)| drop_nulls(field));
        }
        _ => {}
    }
}
