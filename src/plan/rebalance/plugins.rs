//! The strategies and filters that a policy may name.

use std::{collections::BTreeMap, sync::Arc};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{
    Filter, Strategy,
    arguments::{Scope, decode, require},
    evictor::{self, Evictor},
    strategies::*,
};

/// When a strategy runs. Every profile's `deschedule` strategies come before any `balance` strategy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    /// Evicts pods for what they are.
    Deschedule,
    /// Moves pods to even things out, and yields to every strategy that ran before it.
    Balance,
}

pub(super) enum Plugin {
    Strategy(Stage, Arc<dyn Strategy>, Scope),
    Filter(Arc<dyn Filter>),
    Evictor(Box<Evictor>),
}

impl Plugin {
    pub fn ignored(&self) -> Vec<String> {
        match self {
            Self::Strategy(_, strategy, _) => strategy.ignored_arguments(),
            Self::Evictor(evictor) => evictor.ignored_arguments(),
            Self::Filter(_) => Vec::new(),
        }
    }
}

type Arguments = Map<String, Value>;
type Build = Arc<dyn Fn(Arguments) -> Result<Plugin, String> + Send + Sync>;

const NAMESPACES: &str = "namespaces";
const LABELS: &str = "labelSelector";
const EVICTABLE: &str = "evictableNamespaces";

/// The plugins that a policy may name. The default is the descheduler's own.
#[derive(Clone)]
pub struct Plugins(BTreeMap<String, Build>);

impl Default for Plugins {
    fn default() -> Self {
        Self(BTreeMap::new())
            .with(evictor::NAME, |arguments| {
                let evictor: Box<Evictor> = decode("args", arguments.into())?;
                evictor.check().map(|()| Plugin::Evictor(evictor))
            })
            .with_strategy::<Lifetime>("PodLifeTime", Stage::Deschedule)
            .with_strategy::<Failed>("RemoveFailedPods", Stage::Deschedule)
            .with_strategy::<Restarts>("RemovePodsHavingTooManyRestarts", Stage::Deschedule)
            .with_strategy::<AntiAffinity>("RemovePodsViolatingInterPodAntiAffinity", Stage::Deschedule)
            .with_strategy::<NodeAffinity>("RemovePodsViolatingNodeAffinity", Stage::Deschedule)
            .with_strategy::<Taints>("RemovePodsViolatingNodeTaints", Stage::Deschedule)
            .with_strategy::<Spread>("RemovePodsViolatingTopologySpreadConstraint", Stage::Balance)
            .with_scoped::<Duplicates>("RemoveDuplicates", Stage::Balance, &[NAMESPACES])
            .with_scoped::<Cooling>("LowNodeUtilization", Stage::Balance, &[EVICTABLE])
            .with_scoped::<Packing>("HighNodeUtilization", Stage::Balance, &[EVICTABLE])
    }
}

impl Plugins {
    /// Adds a strategy, which is read from its `args`. Rehome takes `namespaces` and `labelSelector` out of those
    /// first, and applies them.
    pub fn with_strategy<S: Strategy + DeserializeOwned + 'static>(self, name: &str, stage: Stage) -> Self {
        self.with_scoped::<S>(name, stage, &[NAMESPACES, LABELS])
    }

    /// Adds a filter, which is read from its `args`. A profile enables it under `filter` or `preevictionfilter`.
    pub fn with_filter<F: Filter + DeserializeOwned + 'static>(self, name: &str) -> Self {
        self.with(name, |arguments| Ok(Plugin::Filter(Arc::new(decode::<F>("args", arguments.into())?))))
    }

    fn with_scoped<S: Strategy + DeserializeOwned + 'static>(
        self,
        name: &str,
        stage: Stage,
        scoping: &'static [&'static str],
    ) -> Self {
        self.with(name, move |mut arguments| {
            let mut scope = Scope::default();
            for (key, value) in scoping.iter().filter_map(|key| arguments.remove_entry(*key)) {
                let place = format!("args.{key}");
                match key.as_str() {
                    LABELS => scope.labels = decode(&place, value)?,
                    _ => scope.namespaces = decode(&place, value)?,
                }
                require(key != EVICTABLE || scope.namespaces.only_exclude(), &format!("{place} takes only exclude"))?;
            }
            let strategy: S = decode("args", arguments.into())?;
            strategy.check()?;
            Ok(Plugin::Strategy(stage, Arc::new(strategy), scope))
        })
    }

    fn with(mut self, name: &str, build: impl Fn(Arguments) -> Result<Plugin, String> + Send + Sync + 'static) -> Self {
        self.0.insert(name.into(), Arc::new(build));
        self
    }

    pub(super) fn find(&self, name: &str) -> Result<&Build, String> {
        self.0.get(name).ok_or_else(|| {
            let start: String = name.chars().take(100).collect();
            let nearest = crate::cluster::nearest(&start, self.0.keys());
            format!("there is no plugin {start:?}; the nearest name is {}", nearest.map_or("", |(_, name)| name))
        })
    }

    pub(super) fn build(&self, name: &str, mut arguments: Arguments) -> Result<Plugin, String> {
        // Arguments may state their own type, as any Kubernetes object does.
        arguments.retain(|key, _| key != "apiVersion" && key != "kind");
        self.find(name)?(arguments)
    }
}
