//! Labels and annotations: small maps, sorted by key, that alike objects share.

use std::{fmt, marker::PhantomData, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Str;

pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";

/// Annotations can hold anything, secrets included, so only those that planning reads are kept.
const KEPT_ANNOTATIONS: &[&str] = &[
    "argocd.argoproj.io/tracking-id",
    "batch.kubernetes.io/job-completion-index",
    "batch.kubernetes.io/job-index-failure-count",
    "cluster-autoscaler.kubernetes.io/enable-ds-eviction",
    "cluster-autoscaler.kubernetes.io/safe-to-evict",
    "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes",
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "controller.kubernetes.io/pod-deletion-cost",
    "deployment.kubernetes.io/max-replicas",
    "deployment.kubernetes.io/revision",
    "karpenter.sh/do-not-disrupt",
    "kubernetes.io/config.mirror",
    "kubernetes.io/config.source",
    "pv.kubernetes.io/bind-completed",
    "scheduler.alpha.kubernetes.io/preferAvoidPods",
    "scheduling.k8s.io/group-name",
    "scheduling.koordinator.sh/eviction-cost",
    "volcano.sh/preemptable",
    "volume.beta.kubernetes.io/storage-class",
    "volume.kubernetes.io/selected-node",
];
const KEPT_PREFIXES: &[&str] = &["rehome.io/", "descheduler.alpha.kubernetes.io/", "gang.scheduling.koordinator.sh/"];

/// A map of strings. `TRIMMED` keeps only the annotations that planning reads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct StringMap<const TRIMMED: bool>(Arc<[(Str, Str)]>);

pub type Labels = StringMap<false>;
pub type Annotations = StringMap<true>;

impl<const TRIMMED: bool> StringMap<TRIMMED> {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(held, _)| *held == key).map(|(_, value)| value)
    }

    pub fn contains(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A copy with one entry set.
    pub fn with(&self, key: &str, value: &str) -> Self {
        self.iter().chain([(key, value)]).collect()
    }

    fn from_pairs(pairs: Vec<(Str, Str)>) -> Self {
        if pairs.is_empty() { Self::default() } else { Self(pairs.into()) }
    }
}

impl<K: Into<Str>, V: Into<Str>, const TRIMMED: bool> FromIterator<(K, V)> for StringMap<TRIMMED> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self::from_pairs(by_key(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()))
    }
}

impl<const TRIMMED: bool> Serialize for StringMap<TRIMMED> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.iter())
    }
}

impl<'de, const TRIMMED: bool> Deserialize<'de> for StringMap<TRIMMED> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let keep = |key: &str| {
            !TRIMMED || KEPT_ANNOTATIONS.contains(&key) || KEPT_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
        };
        from.deserialize_map(Pairs::keeping(keep)).map(Self::from_pairs)
    }
}

/// Sorts by key. Of equal keys the last stays, as in a Go map.
fn by_key<V>(mut pairs: Vec<(Str, V)>) -> Vec<(Str, V)> {
    if !pairs.is_sorted_by(|left, right| left.0 < right.0) {
        pairs.reverse();
        pairs.sort_by(|left, right| left.0.cmp(&right.0));
        pairs.dedup_by(|later, earlier| later.0 == earlier.0);
    }
    pairs
}

/// The most entries that one map may keep. Lookups scan, which is fastest at the sizes in real use.
const MOST_ENTRIES: usize = 2000;

/// Reads a map into sorted pairs, skipping the keys that are not wanted.
pub(super) struct Pairs<V>(fn(&str) -> bool, PhantomData<V>);

impl<V> Pairs<V> {
    pub fn keeping(keep: fn(&str) -> bool) -> Self {
        Self(keep, PhantomData)
    }
}

impl<'de, V: Deserialize<'de> + Default> de::Visitor<'de> for Pairs<V> {
    type Value = Vec<(Str, V)>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a map")
    }

    fn visit_map<M: de::MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut pairs = Vec::new();
        while let Some(key) = map.next_key::<Str>()? {
            if !self.0(&key) {
                map.next_value::<de::IgnoredAny>()?;
            } else if pairs.len() < MOST_ENTRIES {
                pairs.push((key, map.next_value::<Option<V>>()?.unwrap_or_default()));
            } else {
                return Err(de::Error::custom(format!("more than the limit of {MOST_ENTRIES} entries")));
            }
        }
        Ok(by_key(pairs))
    }
}
