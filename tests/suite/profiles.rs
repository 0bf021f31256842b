//! What a caller can say of a cluster's schedulers, and where that sends a pod.

use serde_json::json;

use crate::support::{Cluster, app, entries, text};

/// `web-0` must leave n1. Spreading favours `idle`, and packing `busy`.
fn cluster(scheduler: &str) -> Cluster {
    let web = app("web", 1.0).on(["n1"]).spec(json!({"schedulerName": scheduler}));
    Cluster::of(["n1", "busy", "idle"]).with(web).with(app("other", 6.0).on(["busy"]))
}

#[test]
fn a_scheduler_is_built_in_mapped_by_name_or_unknown() {
    for (scheduler, flags, destination) in [
        ("default-scheduler", "", "idle"),
        ("gke.io/optimize-utilization-scheduler", "", "busy"),
        ("own", "--scheduler own=packing", "busy"),
        ("own", "--scheduler own=default", "idle"),
    ] {
        assert_eq!(cluster(scheduler).plan(&format!("drain n1 {flags}")).destination("web-0"), destination);
    }
    assert_eq!(cluster("own").plan("drain n1").blockers(), ["web-0"]);
    assert!(cluster("own").run("plan drain n1 --scheduler own=missing").complaint().contains("missing"));
}

#[test]
fn a_configuration_sets_each_profiles_strategy_and_weights() {
    let packs = json!([{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}]);
    let heavy = json!({"score": {"enabled": [{"name": "NodeResourcesFit", "weight": 100}]}});
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
        "profiles": [
            {"schedulerName": "default-scheduler"},
            {"schedulerName": "packer", "pluginConfig": packs},
            {"schedulerName": "eager", "pluginConfig": packs, "plugins": heavy},
        ],
    });
    let destination = |cluster: Cluster| {
        let plan = cluster.snapshot().file("config.json", &config).plan("drain n1 --scheduler-config config.json");
        plan.destination("web-0").to_owned()
    };
    assert_eq!(["default-scheduler", "packer"].map(|name| destination(cluster(name))), ["idle", "busy"]);
    let shunned = json!({"spec": {"taints": [{"key": "later", "effect": "PreferNoSchedule"}]}});
    let tainted = |name| destination(cluster(name).patch("Node", "busy", shunned.clone()));
    assert_eq!(["packer", "eager"].map(tainted), ["idle", "busy"]);
}

#[test]
fn prefer_avoid_pods_is_reported_and_changes_no_prediction() {
    let controller = json!({"kind": "ReplicaSet", "uid": "ReplicaSet-default-web-rs", "controller": true});
    let avoid = json!({"preferAvoidPods": [{"podSignature": {"podController": controller}, "reason": "noisy"}]});
    let annotations = json!({"scheduler.alpha.kubernetes.io/preferAvoidPods": avoid.to_string()});
    let cluster = cluster("default-scheduler").patch("Node", "idle", json!({"metadata": {"annotations": annotations}}));
    assert_eq!(cluster.plan("drain n1").destination("web-0"), "idle");
    let answer = cluster.run("explain --pod default/web-0").json();
    let idle = entries(&answer["nodes"]).iter().find(|node| node["name"] == "idle").unwrap();
    assert!(idle["feasible"] == true && text(&idle["reasons"][0]["message"]).contains("noisy"), "{idle}");
}
