//! What holds a pod in a drain: protections, opt-outs, limits and budgets.

use serde_json::{Value, json};

use crate::support::{App, Cluster, NOW, Plan, app, node, text};

fn web() -> App {
    app("web", 1.0).on(["n1"])
}

fn two_nodes(app: App) -> Cluster {
    Cluster::of(["n1", "n2"]).with(app)
}

fn drain(cluster: &Cluster) -> Plan {
    cluster.plan("drain --node n1")
}

fn scratch(names: &[&str]) -> Value {
    json!({"volumes": names.iter().map(|name| json!({"name": name, "emptyDir": {}})).collect::<Vec<_>>()})
}

#[test]
fn opt_outs_block_a_drain_and_are_named() {
    let (karpenter, autoscaler) = ("karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/safe-to-evict");
    // The pod started 48 hours ago.
    for (key, value, blocks, passes) in [
        (karpenter, "true", true, false),
        (karpenter, "49h", true, true),
        (karpenter, "47h", false, false),
        (karpenter, "yes", false, false),
        (autoscaler, "false", true, false),
        (autoscaler, "true", false, false),
    ] {
        let plan = drain(&two_nodes(web().annotate(key, value)));
        assert_eq!(plan.falls_short, blocks, "{key}={value}");
        if blocks {
            assert!(text(&plan.reason("web-0", "OPTED_OUT")["message"]).contains(key));
            assert_eq!(plan.waiting_helps("web-0"), passes, "{key}={value}");
        }
    }
}

#[test]
fn a_nodes_own_opt_out_does_not_bind_a_drain_that_names_it() {
    let opt_out = json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}});
    assert_eq!(drain(&two_nodes(web()).patch("Node", "n1", opt_out)).evicted(), ["web-0"]);
}

#[test]
fn cluster_api_labels_keep_a_pod_without_blocking() {
    for (value, code) in [("skip", "OPTED_OUT"), ("wait-completed", "AWAITING_COMPLETION")] {
        let plan = drain(&two_nodes(web().label("cluster.x-k8s.io/drain", value)));
        assert!(!plan.falls_short && plan.evictions().is_empty());
        plan.reason("web-0", code);
    }
}

#[test]
fn local_data_blocks_until_every_volume_is_named() {
    let listing = |names| web().annotate("cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes", names);
    let plan = drain(&two_nodes(listing("mesh").spec(scratch(&["mesh", "cache"]))));
    let why = text(&plan.reason("web-0", "LOCAL_DATA")["message"]);
    assert!(why.contains("cache") && !why.contains("mesh"), "{why}");
    assert_eq!(drain(&two_nodes(listing("mesh, cache").spec(scratch(&["mesh", "cache"])))).evicted(), ["web-0"]);
}

#[test]
fn a_job_loses_no_more_pods_than_its_backoff_limit_allows() {
    let job =
        |spec| two_nodes(app("etl", 1.0).kind("Job").on(["n1", "n1", "n2"])).patch("Job", "etl", json!({"spec": spec}));
    let blockers = |spec| job(spec).plan("drain --node n1 --partial").blockers();
    assert_eq!(blockers(json!({"backoffLimit": 0})), ["etl-0", "etl-1"]);
    assert_eq!(blockers(json!({"backoffLimit": 1})), ["etl-1"]);
    assert!(blockers(json!({"backoffLimit": 2})).is_empty());
    let policy = |action| json!({"rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}]});
    assert!(blockers(json!({"backoffLimit": 0, "podFailurePolicy": policy("Ignore")})).is_empty());
    assert_eq!(blockers(json!({"podFailurePolicy": policy("FailJob")})).len(), 2);
}

#[test]
fn a_gang_member_stays() {
    drain(&two_nodes(web().label("scheduling.x-k8s.io/pod-group", "train"))).reason("web-0", "GANG_MEMBER");
}

#[test]
fn an_operators_pods_are_handed_off_one_at_a_time_under_a_budget_of_zero() {
    let asks = app("db", 1.0).on(["n1", "n1", "n2"]).annotate("descheduler.alpha.kubernetes.io/request-evict-only", "");
    let plan = drain(&two_nodes(asks.spec(scratch(&["tmp"])).max_unavailable(0)));
    assert_eq!(plan.waves(), [["db-0"], ["db-1"]]);
    assert!(text(&plan.eviction("db-0")["action"]).ends_with("HAND_OFF"));
}

#[test]
fn a_budget_of_one_orders_three_evictions_into_three_waves() {
    let plan = drain(&two_nodes(app("api", 1.0).on(["n1", "n1", "n1"]).max_unavailable(1)));
    assert_eq!(plan.waves(), [["api-0"], ["api-1"], ["api-2"]]);
}

#[test]
fn a_stale_budget_is_computed_from_its_spec() {
    let loosened = json!({"metadata": {"generation": 2}, "spec": {"maxUnavailable": "50%"}});
    let cluster = two_nodes(app("api", 1.0).on(["n1"; 5]).max_unavailable(0));
    let cluster = cluster.patch("PodDisruptionBudget", "api-pdb", loosened);
    assert_eq!(drain(&cluster).waves().iter().map(Vec::len).collect::<Vec<_>>(), [3, 2]);
    assert_eq!(cluster.run("explain --pod default/api-0").json()["evictionStatus"], 429);
}

#[test]
fn the_last_ready_replica_stays_but_a_lone_one_goes_with_downtime() {
    let plan = drain(&two_nodes(app("api", 1.0).on(["n2", "n1"]).unready(1)));
    plan.reason("api-1", "LAST_REPLICA");
    assert!(plan.waiting_helps("api-1"));
    assert_eq!(drain(&two_nodes(web())).eviction("web-0")["downtime"], true);
}

#[test]
fn a_move_that_no_new_node_could_host_refills_no_budget() {
    let api = app("api", 1.0).on(["n1", "n1", "n1"]).max_unavailable(1);
    let stranded = api.clone().spec(json!({"nodeSelector": {"pool": "retired"}}));
    let evicted =
        |app| Cluster::of(["n1"]).with(app).plan("drain --node n1 --partial --placement advisory").evicted().len();
    assert_eq!([evicted(api), evicted(stranded)], [3, 1]);
}

#[test]
fn advisory_placement_keeps_a_pod_that_is_tied_to_its_node() {
    let plan = two_nodes(app("db", 1.0).pinned("n1")).plan("drain --node n1 --placement advisory");
    plan.reason("db-0", "NO_DESTINATION");
}

#[test]
fn what_cannot_be_evaluated_is_skipped_or_marked() {
    for (spec, code) in [
        (json!({"schedulerName": "mystery"}), "UNKNOWN_SCHEDULER"),
        (json!({"resourceClaims": [{"name": "gpu"}]}), "UNKNOWN_RESOURCE_CLAIM"),
        (json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}]}), "UNKNOWN_VOLUME"),
    ] {
        let cluster = two_nodes(web().spec(spec));
        drain(&cluster).reason("web-0", code);
        assert!(!cluster.plan("drain --node n1 --placement advisory").eviction("web-0")["unverified"].is_null());
    }
}

#[test]
fn a_pod_with_one_place_to_go_goes_before_those_that_could_take_it() {
    let plan = Cluster::of(["n1", "n2", "n3"])
        .with(app("big", 8.0).on(["n1"]))
        .with(app("small", 2.0).on(["n1"]))
        .with(app("load", 1.0).pinned("n2"))
        .with(app("more", 5.0).pinned("n3"))
        .plan("drain --node n1");
    assert_eq!([plan.destination("big-0"), plan.destination("small-0")], ["n2", "n3"]);
    assert_eq!(plan.after("small-0"), ["big-0"]);
}

#[test]
fn when_room_is_short_one_node_is_emptied_whole_and_the_other_left() {
    let plan = Cluster::of(["n1", "n2", "n3"])
        .with(app("one", 4.0).on(["n1", "n1"]))
        .with(app("two", 4.0).on(["n2", "n2"]))
        .plan("drain --node n1 --node n2");
    assert_eq!(plan.evicted(), ["one-0", "one-1"]);
    assert_eq!(plan.blockers(), ["two-0", "two-1"]);
}

#[test]
fn a_pod_follows_the_one_that_it_must_be_near() {
    let cluster = two_nodes(app("cache", 3.0).on(["n1"]).joins("web", crate::support::HOST)).with(web());
    assert_eq!(drain(&cluster).waves(), [["web-0"], ["cache-0"]]);
}

#[test]
fn a_deletion_is_no_disruption_to_a_job_and_no_request_to_an_operator() {
    let rules = json!([{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]);
    let spec = json!({"spec": {"backoffLimit": 0, "podFailurePolicy": {"rules": rules}}});
    let job = two_nodes(web().kind("Job")).patch("Job", "web", spec);
    let asks = web().annotate("descheduler.alpha.kubernetes.io/request-evict-only", "").spec(scratch(&["tmp"]));
    for (cluster, code) in [(job, "JOB_WOULD_FAIL"), (two_nodes(asks), "LOCAL_DATA")] {
        assert_eq!(drain(&cluster).evicted(), ["web-0"]);
        cluster.plan("drain --node n1 --disable-eviction").reason("web-0", code);
    }
}

#[test]
fn a_pod_whose_controller_is_missing_goes_with_a_warning() {
    let owner =
        json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "lost", "uid": "u", "controller": true}]);
    let cluster = two_nodes(web().kind("Pod")).with(app("other", 1.0).on(["n2"]));
    let plan = drain(&cluster.patch("Pod", "web-0", json!({"metadata": {"ownerReferences": owner}})));
    assert_eq!(plan.evicted(), ["web-0"]);
    assert!(plan.warnings().contains("ReplicaSet lost"), "{}", plan.warnings());
}

fn no_other_room() -> Cluster {
    let nodes = Cluster::of(["n1"]).with(node("n2").cpus(2.0));
    nodes.with(web()).with(app("big", 2.0).on(["n2"]))
}

#[test]
fn waiting_helps_where_a_terminating_pod_holds_the_only_room() {
    assert!(!drain(&no_other_room()).waiting_helps("web-0"));
    let plan = drain(&no_other_room().patch("Pod", "big-0", json!({"metadata": {"deletionTimestamp": NOW}})));
    plan.reason("web-0", "NO_DESTINATION");
    assert!(plan.waiting_helps("web-0"));
}

#[test]
fn explain_gives_the_reasons_that_a_drain_would() {
    for (cluster, code) in [(no_other_room(), "NO_DESTINATION"), (two_nodes(web().kind("DaemonSet")), "DAEMON_SET")] {
        let answer = cluster.run("explain --pod default/web-0").json();
        assert!(text(&answer["reasons"][0]["code"]).ends_with(code), "{answer}");
    }
}
