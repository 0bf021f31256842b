//! Descheduler policies on small clusters.

mod ledger;
mod library;
mod policies;
mod promises;
mod reports;
mod strategies;

use serde_json::{Value, json};

use crate::support::{Cluster, Plan, Snapshot};

const LOW: &str = "LowNodeUtilization";
const HIGH: &str = "HighNodeUtilization";
const SPREAD: &str = "RemovePodsViolatingTopologySpreadConstraint";
const DUPLICATES: &str = "RemoveDuplicates";
const EVICTOR: &str = "DefaultEvictor";
const WORDS: &str = "rebalance --policy policy";

/// A policy of one profile that enables these plugins, in this order.
fn policy(plugins: &[(&str, Value)]) -> Value {
    let names = plugins.iter().map(|(name, _)| *name).filter(|name| *name != EVICTOR);
    let (balance, deschedule): (Vec<_>, Vec<_>) =
        names.partition(|name| [LOW, HIGH, SPREAD, DUPLICATES].contains(name));
    let configs: Vec<_> = plugins.iter().map(|(name, args)| json!({"name": name, "args": args})).collect();
    json!({"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [{
        "name": "main", "pluginConfig": configs,
        "plugins": {"balance": {"enabled": balance}, "deschedule": {"enabled": deschedule}},
    }]})
}

fn cooling() -> (&'static str, Value) {
    (LOW, json!({"thresholds": {"cpu": 30}, "targetThresholds": {"cpu": 70}}))
}

fn packing() -> (&'static str, Value) {
    (HIGH, json!({"thresholds": {"cpu": 30}}))
}

fn spreading() -> (&'static str, Value) {
    (SPREAD, json!({"constraints": ["DoNotSchedule", "ScheduleAnyway"]}))
}

fn one_day() -> (&'static str, Value) {
    ("PodLifeTime", json!({"maxPodLifeTimeSeconds": 86400}))
}

fn with_policy(cluster: &Cluster, policy: impl std::fmt::Display) -> Snapshot {
    cluster.snapshot().file("policy", policy)
}

fn rebalance(cluster: &Cluster, plugins: &[(&str, Value)]) -> Plan {
    with_policy(cluster, policy(plugins)).plan(WORDS)
}

/// A patch for a pod's spec.
fn preferring(node: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": crate::support::HOST, "operator": "In", "values": [node]}]});
    let preferred = json!([{"weight": 100, "preference": term}]);
    json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}})
}
