//! Which pods a drain takes, how, and which last.

use serde_json::json;

use crate::support::{Cluster, app, node, text};

#[test]
fn critical_pods_leave_late_whether_by_field_or_by_class_and_rehomes_own_last() {
    let class = json!({
        "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass",
        "metadata": {"name": "system-cluster-critical"}, "value": 2_000_000_000,
    });
    let named = || json!({"priority": null, "priorityClassName": "system-cluster-critical"});
    let cluster = Cluster::of(["n1", "n2"])
        .with(class)
        .with(app("agent", 1.0).on(["n1"]).label("app.kubernetes.io/name", "rehome"))
        .with(app("by-class", 1.0).on(["n1"]).spec(named()))
        .with(app("by-field", 1.0).on(["n1"]).priority(2_000_000_000))
        .with(app("field-wins", 1.0).on(["n1"]).spec(named()).priority(0))
        .with(app("neither", 1.0).on(["n1"]).spec(json!({"priority": null})));
    let waves = [&["field-wins-0", "neither-0"][..], &["by-class-0", "by-field-0"], &["agent-0"]];
    assert_eq!(cluster.plan("drain n1").waves(), waves);
}

#[test]
fn the_pods_of_known_operators_are_handed_off_under_a_budget_of_zero() {
    for (api_version, kind) in [
        ("postgresql.cnpg.io/v1", "Cluster"),
        ("core.strimzi.io/v1beta2", "StrimziPodSet"),
        ("kubevirt.io/v1", "VirtualMachineInstance"),
    ] {
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": "db", "uid": "db", "controller": true});
        let cluster = Cluster::of(["n1", "n2"]).with(app("db", 1.0).kind("Pod").on(["n1"]).min_available(1));
        let plan = cluster.patch("Pod", "db-0", json!({"metadata": {"ownerReferences": [owner]}})).plan("drain n1");
        assert!(!plan.falls_short && plan.eviction("db-0")["action"] == "ACTION_HAND_OFF", "{kind}: {plan:?}");
    }
}

#[test]
fn an_unknown_controllers_scale_comes_from_the_stale_status() {
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Herd", "name": "a", "uid": "a", "controller": true});
    let waves = |expected: u32| {
        let mut cluster = Cluster::of(["n1", "n2"]).with(app("api", 1.0).kind("Pod").on(["n1"; 4]).max_unavailable(2));
        for pod in ["api-0", "api-1", "api-2", "api-3"] {
            cluster = cluster.patch("Pod", pod, json!({"metadata": {"ownerReferences": [owner]}}));
        }
        let stale = json!({"metadata": {"generation": 2}, "status": {"expectedPods": expected}});
        cluster.patch("PodDisruptionBudget", "api-pdb", stale).plan("drain n1").waves().len()
    };
    assert_eq!([waves(4), waves(5)], [2, 4]);
}

#[test]
fn kubectls_flags_choose_the_nodes_the_pods_and_the_manner() {
    let cluster = Cluster::of(["n2"]).with(node("n1").label("pool", "old"));
    let cluster = cluster.with(app("web", 1.0).on(["n1"])).with(app("bare", 1.0).kind("Pod").on(["n1"]));
    let blocked = cluster.plan("drain --selector pool=old");
    assert!(blocked.falls_short && blocked.evicted().is_empty() && blocked.blockers() == ["bare-0"]);
    assert_eq!(cluster.plan("drain n1 --partial").evicted(), ["web-0"]);
    assert_eq!(cluster.plan("drain n1 --force --ignore-daemonsets").evicted(), ["bare-0", "web-0"]);
    let plan = cluster.plan("drain n1 --pod-selector app=web --disable-eviction --grace-period 7");
    let step = plan.eviction("web-0");
    assert!(!plan.falls_short && step["action"] == "ACTION_DELETE" && step["gracePeriodSeconds"] == 7, "{step}");
}

#[test]
fn each_victim_of_a_scale_down_names_the_rule_that_chose_it() {
    let cluster = Cluster::of(["n1", "n2"]).with(app("web", 1.0).on(["n1", "n1", "n2"]).pending(1).unready(1));
    let plan = cluster.plan("scale-down --workload deployment/default/web --replicas 2");
    assert_eq!(["web-3", "web-0"].map(|pod| text(&plan.eviction(pod)["cause"])), ["Unscheduled", "NotReady"]);
}
