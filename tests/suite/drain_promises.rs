//! Drains of random clusters keep the promises.

use itertools::Itertools;
use proptest::prelude::*;
use serde_json::json;

use crate::support::{Cluster, Sketch, pod_name, seeded, sketches};

/// A cluster, the first nodes of it, and the words that drain them.
fn drain(sketch: &Sketch, count: usize) -> (Cluster, Vec<String>, String) {
    let nodes: Vec<_> = (0..count.min(sketch.nodes.len() - 1)).map(|index| format!("n{index}")).collect();
    let words = format!("drain {}", nodes.iter().map(|node| format!("--node {node}")).join(" "));
    (sketch.build(), nodes, words)
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn every_move_has_room_and_budget(sketch in sketches(7, 8), count in 1..4usize, partial: bool) {
        let (cluster, nodes, words) = drain(&sketch, count);
        let plan = cluster.plan(&format!("{words} {}", if partial { "--partial" } else { "" }));
        // A node that is blocked stays open; one that is emptied must be avoided.
        let emptied = nodes.iter().filter(|node| !plan.skipped().iter().any(|entry| entry["node"] == **node));
        let cordon = |cluster: Cluster, node: &String| cluster.patch("Node", node, json!({"spec": {"unschedulable": true}}));
        let cluster = emptied.fold(cluster, cordon);
        cluster.check_destinations(&plan);
        cluster.check_budgets(&plan);

        let residents = cluster.residents().into_iter().filter(|(_, home)| nodes.iter().any(|node| node == home));
        let accounted = plan.evictions().iter().chain(plan.skipped()).map(|entry| pod_name(&entry["pod"]));
        prop_assert_eq!(
            accounted.sorted().collect_vec(),
            residents.map(|(pod, _)| pod_name(&pod["metadata"])).sorted().collect_vec()
        );
        prop_assert_eq!(plan.falls_short, !plan.blockers().is_empty());
    }

    #[test]
    fn advisory_placement_waives_no_budget(sketch in sketches(4, 8), count in 1..4usize) {
        let (cluster, _, words) = drain(&sketch, count);
        cluster.check_budgets(&cluster.plan(&format!("{words} --partial --placement advisory")));
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn the_plan_does_not_depend_on_order_or_threads(sketch in sketches(7, 8), count in 1..4usize) {
        let (cluster, _, words) = drain(&sketch, count);
        let words = format!("{words} --partial");
        cluster.check_repeatable(&cluster.plan(&words), |snapshot| snapshot.plan(&words));
    }
}
