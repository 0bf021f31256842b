//! Drains that take a batch of nodes at a time.

use serde_json::json;

use crate::support::{Cluster, HOST, ZONE, app, entries, node, number, text};

/// n1 to n4, in zones a, b, a, b. Each but n4 holds a pod of 6 CPUs.
fn pool() -> Cluster {
    let nodes = ["a", "b", "a", "b"].iter().zip(1..).map(|(zone, at)| node(&format!("n{at}")).zone(zone));
    nodes.fold(Cluster::default(), Cluster::with).with(app("api", 6.0).on(["n1", "n2", "n3"]))
}

fn roll(flags: &str) -> String {
    format!("drain --selector {HOST} {flags}")
}

#[test]
fn each_pod_moves_once_onto_a_node_that_has_had_its_turn() {
    for afterwards in ["rebooted", "replaced"] {
        let plan = pool().plan(&roll(&format!("--max-unavailable 1 --afterwards {afterwards}")));
        assert_eq!(plan.evicted(), ["api-0", "api-1", "api-2"]);
        let order = plan.emptied();
        assert_eq!((order[0], plan.batches().len(), plan.falls_short), ("n4", 4, false));
        for step in plan.evictions() {
            let before = order[number(&step["batch"]) as usize - 2];
            let back = if afterwards == "replaced" { format!("{before} (new)") } else { before.into() };
            assert_eq!(text(&step["destination"]), back);
        }
    }
}

#[test]
fn a_percentage_rounds_up_and_zones_can_take_turns() {
    let light = || pool().with(node("spare").patch(json!({"metadata": {"labels": {HOST: null}}})).cpus(40.0));
    let sizes = |flags| light().plan(&roll(flags)).batches().iter().map(Vec::len).collect::<Vec<_>>();
    assert_eq!(sizes("--afterwards rebooted --max-unavailable 51%"), [3, 1]);
    assert_eq!(sizes("--afterwards rebooted"), [4]);
    let plan = light().plan(&roll("--afterwards rebooted --max-unavailable 3 --by-zone"));
    assert_eq!(plan.batches(), [["n1", "n3"], ["n2", "n4"]]);
}

#[test]
fn a_batch_shrinks_to_the_room_that_there_is() {
    let plan = pool().plan(&roll("--max-unavailable 3 --afterwards replaced"));
    assert!(!plan.falls_short && plan.emptied().len() == 4, "{:#}", plan.json);
}

#[test]
fn nodes_that_go_for_good_are_all_cordoned_first() {
    let cluster = pool().with(node("spare").cpus(20.0));
    let plan = cluster.plan("drain n1 n2 n3 n4 --max-unavailable 2 --afterwards removed");
    assert_eq!(plan.cordoned(), ["n1", "n2", "n3", "n4"]);
    assert!(plan.evictions().len() == 3 && plan.evictions().iter().all(|step| step["destination"] == "spare"));
}

#[test]
fn a_job_that_cannot_finish_says_which_nodes_would_let_it() {
    let zonal = app("db", 6.0).kind("StatefulSet").on(["n1", "n2"]).spec(json!({"nodeSelector": {ZONE: "a"}}));
    let cluster = Cluster::from(node("n1").zone("a")).with(node("n2").zone("a")).with(node("n3").zone("b")).with(zonal);
    for (flags, count) in [("--max-unavailable 1 --afterwards replaced", 1), ("--afterwards removed", 2), ("", 2)] {
        let words = format!("drain n1 n2 {flags}");
        let plan = cluster.plan(&words);
        assert!(plan.falls_short && plan.evictions().is_empty() && plan.cordoned().is_empty());
        assert_eq!(entries(&plan.json["extraNodes"]), [json!({"like": "n1", "zone": "a", "count": count})], "{flags}");
        let grown = (0..count).fold(cluster.clone(), |cluster, at| cluster.with(node(&format!("x{at}")).zone("a")));
        assert!(!grown.plan(&words).falls_short);
    }
}

#[test]
fn a_pod_tied_to_its_node_waits_only_for_a_reboot() {
    let cluster = Cluster::of(["n1", "n2"]).with(app("local", 1.0).pinned("n1"));
    let plan = cluster.plan("drain n1 --afterwards rebooted");
    assert!(plan.eviction("local-0")["waitsForNode"] == true && plan.destination("local-0") == "n1");
    assert_eq!(cluster.plan("drain n1 --afterwards replaced --let-pods-wait").blockers(), ["local-0"]);
}

#[test]
fn other_pods_wait_for_their_node_only_if_allowed_and_never_all_replicas_at_once() {
    let cluster = Cluster::of(["n1", "n2"]).with(app("big", 9.0).on(["n1", "n2"]));
    assert!(cluster.plan("drain n1 n2 --afterwards rebooted").evictions().is_empty());
    let plan = cluster.plan("drain n1 n2 --afterwards rebooted --let-pods-wait");
    assert_eq!(plan.batches(), [["n1"], ["n2"]]);
}

#[test]
fn pods_that_are_skipped_or_awaited_are_not_evicted_and_do_not_block() {
    let cluster = Cluster::of(["n1", "n2"])
        .with(app("agent", 1.0).on(["n1"]).label("cluster.x-k8s.io/drain", "skip"))
        .with(app("backup", 1.0).on(["n1"]).label("cluster.x-k8s.io/drain", "wait-completed"))
        .with(app("batch", 1.0).kind("Job").on(["n1"]));
    assert_eq!(cluster.plan("drain n1").evicted(), ["batch-0"]);
    let plan = cluster.plan("drain n1 --wait-for-jobs");
    assert!(plan.evictions().is_empty() && !plan.falls_short);
    plan.reason("agent-0", "OPTED_OUT");
    plan.reason("backup-0", "AWAITING_COMPLETION");
    plan.reason("batch-0", "AWAITING_COMPLETION");
}

#[test]
fn the_estimate_follows_the_longest_chain_of_each_batch() {
    let chain =
        app("api", 1.0).on(["n1", "n1", "n1"]).max_unavailable(1).spec(json!({"terminationGracePeriodSeconds": 20}));
    let cluster = Cluster::of(["n1", "n2", "n3"]).with(chain).with(app("web", 1.0).on(["n2"]));
    let estimate = |flags| cluster.plan(&format!("drain n1 n2 {flags}")).json["summary"]["estimatedDuration"].clone();
    assert_eq!(estimate(""), "60s");
    assert_eq!(estimate("--afterwards removed --max-unavailable 1"), "90s");
}

#[test]
fn a_roll_that_makes_no_sense_is_refused() {
    let cases = [
        ("--max-unavailable 1", "--afterwards"),
        ("--afterwards rebooted --max-unavailable 0", "at least 1"),
        ("--afterwards rebooted --max-unavailable 101%", "100%"),
        ("--afterwards rebooted --max-unavailable many", "max_unavailable"),
        ("--afterwards rebooted --max-unavailable=-1", "max_unavailable"),
        ("--afterwards rebooted --partial", "partial"),
        ("--afterwards removed --let-pods-wait", "rebooted or replaced"),
    ];
    for (flags, cause) in cases {
        let answer = pool().run(&format!("plan drain n1 {flags}"));
        assert!(answer.complaint().contains(cause), "{flags}: {}", answer.stderr);
    }
}

#[test]
fn a_replacement_that_no_node_could_take_is_not_counted_on_in_later_batches() {
    let lost = || app("lost", 1.0).spec(json!({"nodeSelector": {"disk": "tape"}}));
    let cases =
        [(lost().on(["n1", "n2"]), "LAST_REPLICA"), (lost().on(["n1", "n2", "n3"]).max_unavailable(1), "BUDGET")];
    for (lost, code) in cases {
        let words = "drain n1 n2 --placement advisory --afterwards removed --max-unavailable 1";
        let plan = Cluster::of(["n1", "n2", "n3"]).with(lost).plan(words);
        assert_eq!(plan.evicted(), ["lost-0"]);
        plan.reason("lost-1", code);
    }
}
