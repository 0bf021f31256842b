//! Scale-downs that spread or pack.

use crate::support::{Cluster, Plan, ZONE, app, node, text};

fn shrink(cluster: &Cluster, replicas: u32, order: &str) -> Plan {
    cluster.plan(&format!("scale-down --workload deployment/default/api --replicas {replicas} --order {order}"))
}

fn nodes(plan: &Plan) -> Vec<&str> {
    plan.evictions().iter().map(|step| text(&step["node"])).collect()
}

/// Each node's zone is the first letter of its name.
fn zoned<const N: usize>(names: [&str; N]) -> Cluster {
    names.into_iter().fold(Cluster::default(), |cluster, name| cluster.with(node(name).zone(&name[..1])))
}

#[test]
fn s1_spread_keeps_the_zones_even() {
    let api = app("api", 1.0).spread(ZONE, "ScheduleAnyway").on(["a1", "a2", "a3", "b1", "b1"]);
    let cluster = zoned(["a1", "a2", "a3", "b1"]).with(api);
    assert!(matches!(nodes(&shrink(&cluster, 4, "spread"))[..], [node] if node.starts_with('a')));
    assert_eq!(nodes(&shrink(&cluster, 4, "controller")), ["b1"]);
}

#[test]
fn spread_ranks_again_after_each_pick() {
    let cluster = zoned(["a1", "a2", "b1"]).with(app("api", 1.0).on(["a1", "a1", "a1", "a2", "b1", "b1", "b1"]));
    assert_eq!(nodes(&shrink(&cluster, 4, "spread")), ["a1", "b1", "a1"]);
}

#[test]
fn s2_pack_empties_a_node() {
    let cluster = Cluster::of(["n1", "n2", "n3"]).with(app("api", 1.0).on(["n1", "n2", "n3", "n1", "n2", "n3"]));
    assert!(matches!(nodes(&shrink(&cluster, 4, "pack"))[..], [first, second] if first == second));
}

#[test]
fn pack_prefers_a_node_that_can_be_emptied() {
    let cluster = Cluster::of(["n1", "n2"]).with(app("api", 1.0).on(["n1", "n2", "n2", "n2"]));
    let cluster = cluster.with(app("db", 1.0).on(["n1"])).with(app("logs", 1.0).kind("DaemonSet").on(["n1", "n2"]));
    assert_eq!(nodes(&shrink(&cluster, 1, "pack")), ["n2"; 3]);
}

#[test]
fn unscheduled_and_unready_pods_still_go_first() {
    let cluster =
        zoned(["a1", "b1", "c1"]).with(app("api", 1.0).on(["b1", "a1", "a1", "a1", "b1", "c1"]).unready(1).pending(1));
    for order in ["spread", "pack"] {
        assert_eq!(shrink(&cluster, 5, order).evicted(), ["api-0", "api-6"], "{order}");
    }
}

#[test]
fn a_stateful_set_has_no_choice_of_order() {
    let cluster = Cluster::of(["n1"]).with(app("db", 1.0).kind("StatefulSet").on(["n1", "n1"]));
    let answer = cluster.run("plan scale-down --workload sts/default/db --replicas 1 --order pack");
    assert!(answer.complaint().contains("highest ordinals"));
}
