//! Preemption: the faults that people report with other schedulers, gangs, relocation and refusals.

use serde_json::{Value, json};

use crate::support::{App, Cluster, HOST, ZONE, app, node, text};

fn pending(name: &str, cpus: f64, count: usize) -> App {
    app(name, cpus).priority(100).pending(count)
}

fn gang(app: App, name: &str, minimum: u32) -> App {
    app.label("pod-group.scheduling.sigs.k8s.io/name", name)
        .label("pod-group.scheduling.sigs.k8s.io/min-available", &minimum.to_string())
}

fn started(time: &str) -> Value {
    json!({"status": {"startTime": time}})
}

#[test]
fn p1_a_gang_loses_only_the_members_that_are_needed() {
    let cluster =
        Cluster::of(["n1"]).with(gang(app("mpi", 1.0).on(["n1"; 10]), "mpi", 1)).with(pending("urgent", 1.0, 1));
    let plan = cluster.plan("preempt --pod default/urgent-0");
    assert_eq!((plan.evicted().len(), plan.placement("urgent-0")), (1, "n1"));
    assert_eq!(plan.evictions()[0]["preemptor"]["name"], "urgent-0");
}

#[test]
fn p2_pods_of_one_request_share_a_budget() {
    let plan = Cluster::of(["n1", "n2", "n3"])
        .with(app("pay", 10.0).priority(1).on(["n1", "n2"]).max_unavailable(1))
        .with(app("batch", 10.0).priority(5).on(["n3"]))
        .with(pending("new", 10.0, 2))
        .plan("preempt --pod default/new-0 --pod default/new-1");
    assert_eq!(plan.waves(), [["batch-0", "pay-0"]]);
}

fn zone_with_a_rival(priority: i32) -> Cluster {
    Cluster::default()
        .with(node("n1").cpus(2.0).zone("a"))
        .with(node("n2").zone("a"))
        .with(app("old", 1.0).priority(priority).on(["n1"]))
        .with(app("fill", 10.0).on(["n2"]))
        .with(pending("new", 6.0, 1).shuns("old", ZONE))
}

#[test]
fn p3_a_victim_can_be_on_another_node() {
    let plan = zone_with_a_rival(0).plan("preempt --pod default/new-0");
    assert_eq!((plan.evicted(), plan.placement("new-0")), (vec!["fill-0".into(), "old-0".into()], "n2"));

    let plan = zone_with_a_rival(100).plan("preempt --pod default/new-0");
    assert!(plan.falls_short && plan.evicted().is_empty());
    assert!(plan.why("new-0").contains("default/old-0 must stay"), "{}", plan.why("new-0"));
    plan.reason("old-0", "PRIORITY_NOT_LOWER");
}

fn three_full_nodes(third_priority: i32) -> Cluster {
    let cluster = Cluster::of(["n1", "n2", "n3"]).with(app("a", 10.0).on(["n1"])).with(app("b", 10.0).on(["n2"]));
    cluster.with(app("c", 10.0).priority(third_priority).on(["n3"]))
}

#[test]
fn p4_a_gang_is_placed_whole_or_not_at_all() {
    let train = || gang(pending("train", 10.0, 3), "train", 3);
    let plan = three_full_nodes(1000).with(train()).plan("preempt --pod default/train-0");
    assert!(plan.falls_short && plan.evicted().is_empty() && plan.placed().is_empty());
    assert_eq!(plan.blockers(), ["train-0", "train-1", "train-2"]);

    let plan = three_full_nodes(0).with(train()).plan("preempt --pod default/train-0");
    assert_eq!((plan.evicted().len(), plan.placed().len(), plan.falls_short), (3, 3, false));
}

#[test]
fn unmarked_pods_are_a_gang_only_by_the_flag() {
    let cluster = three_full_nodes(1000).with(pending("job", 10.0, 3));
    let words = "preempt --pod default/job-0 --pod default/job-1 --pod default/job-2";
    assert_eq!(cluster.plan(words).placed(), ["job-0", "job-1"]);
    assert!(cluster.plan(&format!("{words} --gang")).evicted().is_empty());
}

#[test]
fn a_gang_that_lacks_pods_gets_no_room() {
    let plan =
        three_full_nodes(0).with(gang(pending("train", 10.0, 2), "train", 3)).plan("preempt --pod default/train-0");
    assert!(plan.evicted().is_empty() && plan.why("train-0").contains("needs 3 pods"));
}

#[test]
fn a_running_gang_at_its_minimum_goes_whole_and_costs_as_much() {
    let cluster = Cluster::of(["n1", "n2", "n3"]).with(gang(app("mpi", 10.0).on(["n1", "n2", "n3"]), "mpi", 3));
    let cluster = cluster.with(pending("new", 10.0, 1));
    assert_eq!(cluster.plan("preempt --pod default/new-0").evicted(), ["mpi-0", "mpi-1", "mpi-2"]);

    let cluster = cluster.with(node("n4")).with(app("a", 5.0).on(["n4"])).with(app("b", 5.0).on(["n4"]));
    assert_eq!(cluster.plan("preempt --pod default/new-0").evicted(), ["a-0", "b-0"]);
}

fn fragmented(half: App) -> Cluster {
    Cluster::default()
        .with(node("n1").gpus(4))
        .with(node("n2").gpus(4))
        .with(half.gpus(2).priority(1000).on(["n1", "n2"]))
        .with(pending("train", 1.0, 1).gpus(4))
}

#[test]
fn p5_relocation_frees_fragmented_gpus() {
    let cluster = fragmented(app("half", 1.0));
    assert!(cluster.plan("preempt --pod default/train-0").falls_short);
    let plan = cluster.plan("preempt --pod default/train-0 --relocate");
    assert_eq!((plan.evicted().len(), plan.destination("half-0"), plan.placement("train-0")), (1, "n2", "n1"));
    assert_eq!(plan.json["nodeSteps"], json!([{"node": "n1", "taint": "rehome.io/making-room:NoSchedule"}]));
}

#[test]
fn relocation_loses_nothing_and_moves_no_pod_that_would_come_back() {
    let half = || app("half", 1.0);
    let immovable = [
        (half().kind("Job"), "RUNNING_JOB"),
        (half().kind("Pod"), "NO_CONTROLLER"),
        (half().shuns("half", HOST), "NO_DESTINATION"),
        (half().kind("StatefulSet").spec(json!({"tolerations": [{"operator": "Exists"}]})), "NO_GAIN"),
    ];
    for (half, code) in immovable {
        let plan = fragmented(half).plan("preempt --pod default/train-0 --relocate");
        assert!(plan.falls_short && plan.evicted().is_empty() && plan.json["nodeSteps"].is_null());
        plan.reason("half-0", code);
    }
}

#[test]
fn a_budget_holds_unless_violations_are_allowed() {
    let cluster =
        Cluster::of(["n1"]).with(app("db", 5.0).on(["n1", "n1"]).max_unavailable(1)).with(pending("new", 10.0, 1));
    let plan = cluster.plan("preempt --pod default/new-0");
    assert!(plan.falls_short && plan.evicted().is_empty() && plan.why("db-1").contains("db-pdb"));

    let plan = cluster.plan("preempt --pod default/new-0 --allow-budget-violations");
    let actions: Vec<_> = plan.evictions().iter().map(|step| text(&step["action"])).collect();
    assert_eq!((actions, plan.waves().len()), (vec!["ACTION_EVICT", "ACTION_DELETE"], 1));
}

#[test]
fn a_workload_keeps_a_ready_replica_and_limits_bind() {
    let cluster = Cluster::of(["n1"]).with(app("web", 5.0).on(["n1", "n1"])).with(pending("new", 10.0, 1));
    cluster.plan("preempt --pod default/new-0").reason("web-1", "LAST_REPLICA");
    assert_eq!(cluster.plan("preempt --pod default/new-0 --allow-last-replica").evicted().len(), 2);

    let cluster = cluster.with(node("n2")).with(app("big", 10.0).priority(50).on(["n2"]));
    assert_eq!(cluster.plan("preempt --pod default/new-0 --allow-last-replica --max-evictions 1").evicted(), ["big-0"]);
}

#[test]
fn ties_go_to_victims_with_a_destination_and_then_to_the_youngest() {
    let cluster = Cluster::of(["n1", "n2", "n3"])
        .with(node("spare").taint("spare", "NoSchedule"))
        .with(app("a", 10.0).on(["n1"]))
        .with(app("b", 10.0).on(["n2"]).tolerates("spare"))
        .with(app("c", 10.0).on(["n3"]).tolerates("spare"))
        .with(pending("new", 10.0, 1))
        .patch("Pod", "a-0", started("2026-12-31T23:59:00Z"))
        .patch("Pod", "c-0", started("2026-12-31T12:00:00Z"));
    let plan = cluster.plan("preempt --pod default/new-0");
    assert_eq!((plan.evicted(), plan.destination("c-0")), (vec!["c-0".into()], "spare"));
}

#[test]
fn the_caller_can_narrow_the_nodes_and_so_vouch_for_its_own_scheduler() {
    let cluster = three_full_nodes(50).with(pending("new", 10.0, 1).spec(json!({"schedulerName": "custom"})));
    cluster.plan("preempt --pod default/new-0").reason("new-0", "UNKNOWN_SCHEDULER");
    let plan = cluster.plan("preempt --pod default/new-0 --node n3");
    assert!(plan.evicted() == ["c-0"] && plan.warnings().contains("unverified"));
}

#[test]
fn a_gated_pod_gets_no_room_alone_or_beside_others() {
    let gated = pending("gated", 10.0, 1).spec(json!({"schedulingGates": [{"name": "example.com/quota"}]}));
    let cluster = three_full_nodes(0).with(gated).with(pending("new", 10.0, 1));
    let plan = cluster.plan("preempt --pod default/gated-0");
    assert!(plan.evicted().is_empty() && plan.why("gated-0").contains("example.com/quota"));
    assert_eq!(cluster.plan("preempt --pod default/gated-0 --pod default/new-0").placed(), ["new-0"]);
}

#[test]
fn a_pod_that_opts_out_is_no_victim() {
    let cluster = Cluster::of(["n1"]).with(app("a", 10.0).on(["n1"]).annotate("volcano.sh/preemptable", "false"));
    let cluster = cluster.with(pending("new", 10.0, 1));
    cluster.plan("preempt --pod default/new-0").reason("a-0", "OPTED_OUT");
    assert_eq!(cluster.plan("preempt --pod default/new-0 --ignore-opt-outs").evicted(), ["a-0"]);
}

#[test]
fn room_that_is_being_given_up_costs_no_victim() {
    let cluster = three_full_nodes(0).with(pending("new", 10.0, 1));
    let cluster = cluster.patch("Pod", "b-0", json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:20Z"}}));
    let plan = cluster.plan("preempt --pod default/new-0");
    assert!(plan.evicted().is_empty() && plan.placement("new-0") == "n2");
    plan.reason("b-0", "TERMINATING");
}

#[test]
fn a_victim_that_a_later_one_makes_needless_is_spared() {
    let plan = Cluster::of(["n1"])
        .with(app("small", 2.0).on(["n1"]))
        .with(app("large", 8.0).priority(5).on(["n1"]))
        .with(pending("new", 2.0, 2))
        .plan("preempt --pod default/new-0 --pod default/new-1");
    assert_eq!((plan.evicted(), plan.placed().len()), (vec!["large-0".into()], 2));
}

#[test]
fn pods_of_one_request_share_a_victim_that_neither_would_pick_alone() {
    let plan = Cluster::of(["n1"])
        .with(node("n2").cpus(5.0))
        .with(node("n3").cpus(5.0))
        .with(app("whale", 10.0).on(["n1"]))
        .with(app("a", 5.0).on(["n2"]))
        .with(node("spare").cpus(5.0).taint("spare", "NoSchedule"))
        .with(app("b", 5.0).on(["n3"]).tolerates("spare"))
        .with(pending("new", 5.0, 2))
        .plan("preempt --pod default/new-0 --pod default/new-1 --gang");
    assert_eq!((plan.evicted(), plan.placed().len()), (vec!["whale-0".into()], 2));
}

#[test]
fn an_earlier_pod_moves_over_for_one_that_would_find_no_room() {
    let plan = Cluster::of(["n1"])
        .with(node("n2").cpus(6.0))
        .with(app("a", 10.0).on(["n1"]))
        .with(app("b", 3.0).on(["n2"]))
        .with(app("c", 3.0).on(["n2"]))
        .with(pending("large", 6.0, 1))
        .with(pending("small", 5.0, 2))
        .plan("preempt --pod default/large-0 --pod default/small-0 --pod default/small-1");
    assert_eq!((plan.placement("large-0"), plan.falls_short, plan.skipped().len()), ("n2", false, 0));
}

#[test]
fn no_pod_takes_the_companion_that_another_was_placed_for() {
    let plan = Cluster::of(["n1"])
        .with(app("cache", 5.0).on(["n1"]))
        .with(app("web", 5.0).priority(200).pending(1).joins("cache", HOST))
        .with(pending("new", 5.0, 1))
        .plan("preempt --pod default/web-0 --pod default/new-0");
    assert!(plan.placed() == ["web-0"] && plan.evicted().is_empty());
    plan.reason("cache-0", "POD_AFFINITY");
}

#[test]
fn volumes_are_freed_like_any_other_room() {
    let claim = |name: &str| json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]});
    let cluster = Cluster::default().with(node("n1").zone("a")).with(app("other", 1.0).on(["n1"]));
    let cluster = cluster.with(app("holder", 1.0).priority(5).on(["n1"]).volume_in("a"));
    let sole = (cluster.clone().with(pending("new", 1.0, 1).spec(claim("data-holder-0")))).patch(
        "PersistentVolumeClaim",
        "data-holder-0",
        json!({"spec": {"accessModes": ["ReadWriteOncePod"]}}),
    );
    assert_eq!(sole.plan("preempt --pod default/new-0").evicted(), ["holder-0"]);

    let limited = cluster.with(pending("new", 1.0, 1).volume_in("a")).with(json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": "n1"},
        "spec": {"drivers": [{"name": "disk.example.com", "allocatable": {"count": 1}}]},
    }));
    assert_eq!(limited.plan("preempt --pod default/new-0").evicted(), ["holder-0"]);
}

#[test]
fn a_search_that_runs_out_of_steps_still_answers_and_says_so() {
    let cluster = Cluster::of(["n1"]).with(app("large", 4.0).on(["n1"])).with(app("small", 1.0).on(["n1"; 6]));
    let cluster = cluster.with(pending("new", 4.0, 1));
    let (exact, hasty) =
        (cluster.plan("preempt --pod default/new-0"), cluster.plan("preempt --pod default/new-0 --max-steps 0"));
    assert!(exact.evicted() == ["large-0"] && !exact.warnings().contains("UNPROVEN"));
    assert!(hasty.placed() == ["new-0"] && hasty.warnings().contains("UNPROVEN"));
}

#[test]
fn bad_requests_name_their_cause() {
    let cluster = three_full_nodes(0).with(pending("new", 10.0, 1));
    for (words, cause) in [
        ("--pod default/new-1", "did you mean \"default/new-0\""),
        ("--pod default/a-0", "is on n1 already"),
        ("--pod default/new-0 --node n9", "there is no node"),
        ("--pod default/new-0 --max-steps 4000000000", "at most"),
    ] {
        let answer = cluster.run(&format!("plan preempt {words}"));
        assert!(answer.complaint().contains(cause), "{answer:?}");
    }
}

#[test]
fn a_later_pod_s_victim_leaves_an_earlier_pod_s_hard_spread_intact() {
    // `web-2` fits only on n1, and only while zone b keeps its replica.
    let web = app("web", 2.0).spread(ZONE, "DoNotSchedule").on(["n1", "n2"]).pending(1);
    let cluster = Cluster::from(node("n1").cpus(4.0).zone("a"))
        .with(node("n2").cpus(4.0).zone("b"))
        .with(web)
        .with(app("batch", 1.0).priority(5).on(["n2", "n2"]))
        .with(pending("urgent", 2.0, 1))
        .patch("Pod", "web-0", json!({"spec": {"priority": 200}}))
        .patch("Pod", "web-2", json!({"spec": {"priority": 200}}));
    let plan = cluster.plan("preempt --pod default/web-2 --pod default/urgent-0 --allow-last-replica");
    assert_eq!((plan.placement("web-2"), plan.placement("urgent-0")), ("n1", "n2"));
    assert_eq!(plan.evicted(), ["batch-0", "batch-1"]);
}
