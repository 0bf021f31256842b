//! Faults that people report with today's drain and shutdown tools, each reduced to its smallest cluster.

use serde_json::json;

use crate::support::{Cluster, app, entries, number, pod_name};

fn eviction_status(cluster: &Cluster, pod: &str) -> i64 {
    number(&cluster.run(&format!("explain --pod default/{pod}")).json()["evictionStatus"])
}

#[test]
fn d1_a_budget_that_can_never_allow_an_eviction_blocks_at_once() {
    let plan = Cluster::of(["n1", "n2"]).with(app("wiki", 1.0).on(["n1"]).min_available(1)).plan("drain --node n1");
    assert!(plan.falls_short && plan.evictions().is_empty());
    assert_eq!(plan.blockers(), ["wiki-0"]);
    assert!(plan.why("wiki-0").contains("wiki-pdb"), "{}", plan.why("wiki-0"));
    assert!(!plan.waiting_helps("wiki-0"));
}

#[test]
fn d2_a_pod_under_two_budgets_blocks_and_both_are_named() {
    let api = app("api", 1.0).on(["n1", "n2", "n2"]).max_unavailable(1).min_available(2);
    let cluster = Cluster::of(["n1", "n2"]).with(api);
    let plan = cluster.plan("drain --node n1");
    assert_eq!(plan.blockers(), ["api-0"]);
    let why = plan.why("api-0");
    assert!(why.contains("api-pdb2") && why.replace("api-pdb2", "").contains("api-pdb"), "{why}");
    assert!(!plan.waiting_helps("api-0"));
    assert_eq!(eviction_status(&cluster, "api-0"), 500);
}

#[test]
fn d3_an_unready_pod_blocks_unless_its_budget_always_allows_it() {
    let cluster = Cluster::of(["n1", "n2"]).with(app("crashy", 1.0).on(["n1", "n2"]).unready(2).min_available(1));
    let plan = cluster.plan("drain --node n1");
    assert_eq!(plan.blockers(), ["crashy-0"]);
    assert!(plan.why("crashy-0").contains("unhealthyPodEvictionPolicy"), "{}", plan.why("crashy-0"));
    assert_eq!(eviction_status(&cluster, "crashy-0"), 429);

    let lenient = json!({"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}});
    let plan = cluster.patch("PodDisruptionBudget", "crashy-pdb", lenient).plan("drain --node n1");
    assert_eq!(plan.evicted(), ["crashy-0"]);
    assert!(!plan.falls_short);
}

#[test]
fn d4_nodes_drained_together_move_no_pod_twice() {
    let plan = Cluster::of(["n1", "n2", "n3"])
        .with(app("api", 1.0).on(["n1", "n2"]).max_unavailable(1))
        .with(app("one", 1.0).on(["n1"]))
        .with(app("two", 1.0).on(["n2"]))
        .plan("drain --node n1 --node n2");
    assert_eq!(plan.waves(), [vec!["api-0", "one-0", "two-0"], vec!["api-1"]]);
    assert_eq!(plan.after("api-1"), ["api-0"]);
    assert!(plan.evictions().iter().all(|step| step["destination"] == "n3"));
}

#[test]
fn d5_a_node_critical_pod_leaves_after_those_that_it_serves() {
    let disk = app("disk", 1.0).on(["n1"]).priority(2_000_001_000);
    let plan = Cluster::of(["n1", "n2"])
        .with(disk.spec(json!({"priorityClassName": "system-node-critical"})))
        .with(app("app", 1.0).on(["n1"]))
        .plan("drain --node n1");
    assert_eq!(plan.evicted(), ["app-0", "disk-0"]);
    assert_eq!(plan.after("disk-0"), ["app-0"]);
}

#[test]
fn d7_the_only_node_is_drained_only_under_advisory_placement() {
    let cluster = Cluster::of(["n1"]).with(app("one", 1.0).on(["n1"])).with(app("two", 1.0).on(["n1"]));
    let plan = cluster.plan("drain --node n1");
    assert!(plan.falls_short && plan.evictions().is_empty());
    assert_eq!(plan.blockers(), ["one-0", "two-0"]);
    plan.reason("one-0", "NO_DESTINATION");
    plan.reason("two-0", "NO_DESTINATION");

    let plan = cluster.plan("drain --node n1 --placement advisory");
    assert_eq!(plan.evicted(), ["one-0", "two-0"]);
    assert!(!plan.falls_short);
}

#[test]
fn t2_a_static_pods_class_has_no_effect_on_its_shutdown_band() {
    let store = app("store", 1.0)
        .kind("Pod")
        .on(["n1"])
        .annotate("kubernetes.io/config.mirror", "3f1c")
        .annotate("kubernetes.io/config.source", "file")
        .spec(json!({"priority": null, "priorityClassName": "system-node-critical"}));
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "shutdownGracePeriod": "60s", "shutdownGracePeriodCriticalPods": "15s",
    });
    let cluster = Cluster::of(["n1"]).with(app("web", 1.0).on(["n1"])).with(store);
    let answer =
        cluster.snapshot().file("kubelet.json", config).run("shutdown --node n1 --kubelet-config kubelet.json");
    let plan = &answer.json()["plan"];

    let [ordinary, critical] = entries(&plan["bands"]) else { panic!("two bands expected: {plan:#}") };
    let pods: Vec<_> = entries(&ordinary["pods"]).iter().map(|entry| pod_name(&entry["pod"])).collect();
    assert_eq!(pods, ["store-0", "web-0"]);
    assert_eq!([number(&ordinary["seconds"]), number(&critical["seconds"])], [45, 15]);
    assert!(entries(&critical["pods"]).is_empty());
    let warnings = plan["warnings"].to_string();
    assert!(warnings.contains("store-0") && warnings.contains("system-node-critical"), "{warnings}");
}
