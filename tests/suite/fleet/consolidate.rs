//! Which nodes a consolidation gives back, and what holds the others.

use serde_json::json;

use crate::support::{Cluster, app, node};

#[test]
fn c1_two_nodes_do_not_count_on_the_same_room() {
    let plan = Cluster::of(["n3"])
        .with(node("n1").cpus(5.0))
        .with(node("n2").cpus(5.0))
        .with(app("one", 3.0).on(["n1"]))
        .with(app("two", 3.0).on(["n2"]))
        .with(app("load", 6.0).pinned("n3"))
        .plan("consolidate");
    assert_eq!((plan.evicted().len(), plan.emptied().len()), (1, 1));
    assert_eq!(plan.evictions()[0]["destination"], "n3");
}

#[test]
fn c1_holds_when_the_two_nodes_could_take_each_others_pod() {
    let plan = Cluster::of(["n1", "n2", "n3"])
        .with(app("one", 3.0).on(["n1"]))
        .with(app("two", 3.0).on(["n2"]))
        .with(app("load", 6.0).pinned("n3"))
        .plan("consolidate");
    assert_eq!((plan.evicted().len(), plan.emptied().len()), (1, 1));
    assert_eq!(plan.cordoned(), plan.emptied());
    assert!(plan.holds("n3").contains("load-0") && !plan.falls_short, "{}", plan.holds("n3"));
}

#[test]
fn c2_an_opted_out_pod_keeps_its_whole_node() {
    let plan = Cluster::of(["n1", "n2"])
        .with(app("web", 1.0).on(["n1"]))
        .with(app("build", 1.0).on(["n1"]).annotate("karpenter.sh/do-not-disrupt", "true"))
        .with(app("load", 5.0).pinned("n2"))
        .plan("consolidate");
    assert!(plan.evictions().is_empty() && plan.cordoned().is_empty());
    assert!(plan.why("build-0").contains("karpenter.sh/do-not-disrupt"));
    assert!(plan.holds("n1").contains("karpenter.sh/do-not-disrupt"));
}

/// Either node can take the other's pods. n1 has fewer.
fn pair() -> Cluster {
    Cluster::default()
        .with(node("n1").label("price", "1").label("node.kubernetes.io/instance-type", "cheap"))
        .with(node("n2").label("price", "2.5").label("node.kubernetes.io/instance-type", "dear"))
        .with(app("one", 3.0).on(["n1"]))
        .with(app("two", 2.0).on(["n2", "n2"]))
}

#[test]
fn the_most_cost_is_saved_and_then_the_fewest_pods_move() {
    assert_eq!(pair().plan("consolidate").emptied(), ["n1"]);
    let by_label = pair().plan("consolidate --price-label price");
    assert_eq!((by_label.emptied(), &by_label.json["summary"]["saved"]), (vec!["n2"], &json!(2.5)));
    assert_eq!(pair().plan("consolidate --price cheap=1 --price dear=3").emptied(), ["n2"]);
    assert_eq!(pair().plan("consolidate --price-label price --price n1=9").emptied(), ["n1"]);
    assert_eq!(pair().plan("consolidate --selector price=2.5").emptied(), ["n2"]);
}

#[test]
fn without_prices_the_larger_node_goes() {
    let cluster = Cluster::of(["small"]).with(node("tall").cpus(16.0));
    let plan =
        cluster.with(app("one", 1.0).on(["small"])).with(app("two", 1.0).on(["tall", "tall"])).plan("consolidate");
    assert_eq!(plan.emptied(), ["tall"]);
}

#[test]
fn the_stated_headroom_is_kept() {
    assert_eq!(pair().plan("consolidate --headroom 30%").emptied(), ["n1"]);
    let plan = pair().plan("consolidate --headroom 31%");
    assert!(plan.emptied().is_empty() && plan.holds("n1").contains("HEADROOM"), "{}", plan.holds("n1"));
}

#[test]
fn each_protection_keeps_a_node_until_it_is_waived_by_name() {
    let pod = || app("kept", 1.0).on(["n1"]);
    let cases = [
        (pod().kind("Job"), "RUNNING_JOB", "--allow-running-jobs"),
        (pod().kind("Pod"), "NO_CONTROLLER", "--force"),
        (pod().spec(json!({"volumes": [{"name": "tmp", "emptyDir": {}}]})), "LOCAL_DATA", "--delete-emptydir-data"),
        (pod().annotate("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"), "OPTED_OUT", "--ignore-opt-outs"),
        (pod().label("cluster.x-k8s.io/drain", "wait-completed"), "AWAITING_COMPLETION", "--ignore-opt-outs"),
    ];
    for (kept, code, flag) in cases {
        let cluster = Cluster::of(["n1", "n2"]).with(kept).with(app("load", 1.0).pinned("n2"));
        let plan = cluster.plan("consolidate");
        assert!(plan.emptied().is_empty() && plan.holds("n1").contains(code), "{code}: {}", plan.holds("n1"));
        assert_eq!(cluster.plan(&format!("consolidate {flag}")).emptied(), ["n1"], "{flag}");
    }
}

#[test]
fn a_node_can_opt_out_itself() {
    for key in ["karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled"] {
        let plan = pair().patch("Node", "n1", json!({"metadata": {"annotations": {key: "true"}}})).plan("consolidate");
        assert!(plan.emptied() == ["n2"] && plan.holds("n1").contains(key), "{:#}", plan.json);
    }
}

#[test]
fn advisory_placement_buys_no_node_to_give_one_back() {
    let cluster = Cluster::of(["n1", "n2"]).with(app("one", 6.0).on(["n1"])).with(app("two", 6.0).on(["n2"]));
    assert!(cluster.plan("consolidate --placement advisory").evictions().is_empty());
}

#[test]
fn bad_prices_and_selectors_are_refused_with_their_cause() {
    let cases = [
        ("--price-label cost", "no node has the price label"),
        ("--price-label node.kubernetes.io/instance-type", "the price of node n1 is \"cheap\""),
        ("--price n1=-1", "the price of node n1"),
        ("--price n1=NaN", "the price of node n1"),
        ("--headroom 100%", "leaves no room"),
        ("--selector pool=none", "no node matches"),
    ];
    for (flags, cause) in cases {
        let answer = pair().run(&format!("plan consolidate {flags}"));
        assert!(answer.complaint().contains(cause), "{flags}: {}", answer.stderr);
    }
}

#[test]
fn a_pod_that_would_be_lost_with_its_node_is_protected_too() {
    let daemon = || app("stays", 1.0).kind("DaemonSet").on(["n1"]);
    let skipped = || app("stays", 1.0).on(["n1"]).label("cluster.x-k8s.io/drain", "skip");
    let cases = [
        (daemon().annotate("karpenter.sh/do-not-disrupt", "true"), false),
        (daemon().spec(json!({"volumes": [{"name": "logs", "hostPath": {"path": "/var/log"}}]})), true),
        (skipped().annotate("karpenter.sh/do-not-disrupt", "true"), false),
        (skipped().kind("Pod"), false),
        (skipped(), true),
    ];
    for (stays, is_emptied) in cases {
        let plan = Cluster::of(["n1", "n2"]).with(stays).with(app("load", 1.0).pinned("n2")).plan("consolidate");
        assert_eq!(plan.emptied() == ["n1"], is_emptied, "{:#}", plan.json);
    }
}
