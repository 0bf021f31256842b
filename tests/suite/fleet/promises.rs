//! Consolidations and rolling drains of random clusters keep the promises.

use itertools::Itertools;
use proptest::prelude::*;
use serde_json::json;

use crate::support::{Cluster, HOST, Sketch, number, pod_name, seeded, sketches, text};

fn cordon(cluster: Cluster, node: &str) -> Cluster {
    cluster.patch("Node", node, json!({"spec": {"unschedulable": true}}))
}

/// Whether the pods can be shared out among the rooms, by trying every way.
fn packs(pods: &[u32], rooms: &mut [u32]) -> bool {
    let Some((first, rest)) = pods.split_first() else { return true };
    (0..rooms.len()).any(|at| {
        rooms[at] >= *first && !rooms[..at].contains(&rooms[at]) && {
            rooms[at] -= first;
            let fits = packs(rest, rooms);
            rooms[at] += first;
            fits
        }
    })
}

/// The most nodes whose pods fit in the room that the others have left, wherever a scheduler would put them.
fn most_by_packing(sketch: &Sketch, cluster: &Cluster) -> usize {
    let size = |pod: &serde_json::Value| {
        sketch.apps[text(&pod["metadata"]["labels"]["app"])[1..].parse::<usize>().unwrap()].cpus
    };
    let held = cluster.residents().into_iter().map(|(pod, node)| (node.to_owned(), size(pod))).into_group_map();
    let pods_on = |node: usize| held.get(&format!("n{node}")).into_iter().flatten().copied();
    let can_go = |gone: &Vec<usize>| {
        let staying = (0..sketch.nodes.len()).filter(|node| !gone.contains(node));
        let mut rooms = staying.map(|node| sketch.nodes[node].cpus - pods_on(node).sum::<u32>()).collect_vec();
        let pods = gone.iter().flat_map(|node| pods_on(*node)).sorted().rev().collect_vec();
        pods.iter().sum::<u32>() <= rooms.iter().sum() && packs(&pods, &mut rooms)
    };
    (0..sketch.nodes.len()).powerset().filter(can_go).map(|gone| gone.len()).max().unwrap_or(0)
}

/// Makes every node cost the same, so that the most saved is the most nodes.
fn by_count(sketch: &Sketch) -> String {
    format!("consolidate {}", (0..sketch.nodes.len()).map(|node| format!("--price n{node}=1")).join(" "))
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_consolidation_empties_whole_nodes_within_room_and_budget(sketch in sketches(7, 8)) {
        let cluster = sketch.build();
        let plan = cluster.plan("consolidate");
        let emptied = plan.emptied();
        let leaving = cluster.residents().into_iter().filter(|(_, home)| emptied.contains(home));
        prop_assert_eq!(plan.evicted(), leaving.map(|(pod, _)| pod_name(&pod["metadata"])).sorted().collect_vec());
        prop_assert_eq!(plan.cordoned(), emptied.clone());
        for node in (0..sketch.nodes.len()).map(|node| format!("n{node}")) {
            prop_assert_eq!(plan.holds(&node).is_empty(), emptied.contains(&node.as_str()));
        }
        let cluster = emptied.into_iter().fold(cluster, cordon);
        cluster.check_destinations(&plan);
        cluster.check_budgets(&plan);
    }

    #[test]
    fn a_consolidation_is_within_one_node_of_the_best_packing(mut sketch in sketches(8, 8)) {
        sketch.nodes.iter_mut().for_each(|node| node.tainted = false);
        for app in &mut sketch.apps {
            (app.rules, app.max_unavailable, app.unready) = Default::default();
        }
        let cluster = sketch.build();
        let (ours, best) = (cluster.plan(&by_count(&sketch)).emptied().len(), most_by_packing(&sketch, &cluster));
        prop_assert!(ours <= best && best <= ours + 1, "{ours} nodes, where {best} can go");
    }

    #[test]
    fn a_roll_keeps_its_cap_and_leaves_no_pod_on_an_old_node(sketch in sketches(7, 8), cap in 1..4usize) {
        let cluster = sketch.build();
        let plan = cluster.plan(&format!("drain --selector {HOST} --afterwards replaced --max-unavailable {cap}"));
        let batches = plan.batches();
        prop_assert!(batches.iter().all(|batch| batch.len() <= cap));
        prop_assert_eq!(plan.falls_short, plan.emptied().len() < sketch.nodes.len());
        let mut homes = cluster.residents().into_iter().map(|(_, home)| home).collect_vec();
        for step in plan.evictions() {
            let (turn, destination) = (number(&step["batch"]) as usize, text(&step["destination"]));
            prop_assert!(batches[turn - 1].contains(&text(&step["node"])));
            let is_there = match destination.strip_suffix(" (new)") {
                Some(old) => batches[..turn - 1].concat().contains(&old),
                None => !batches[..turn].concat().contains(&destination),
            };
            prop_assert!(is_there, "{destination} is not there in batch {turn}");
            *homes.iter_mut().find(|home| step["node"] == **home).unwrap() = destination;
        }
        prop_assert!(homes.iter().all(|home| !plan.emptied().contains(home)));
    }
}

proptest! {
    #![proptest_config(seeded(20))]

    #[test]
    fn a_consolidation_is_within_one_node_of_the_best_drain_under_every_rule(sketch in sketches(5, 6)) {
        let (snapshot, names) = (sketch.build().snapshot(), (0..sketch.nodes.len()).map(|node| format!("n{node}")));
        let ours = snapshot.plan(&by_count(&sketch)).emptied().len();
        for nodes in names.powerset().filter(|nodes| nodes.len() > ours + 1) {
            prop_assert!(snapshot.plan(&format!("drain {}", nodes.join(" "))).falls_short, "{nodes:?} can go");
        }
    }

    #[test]
    fn fleet_plans_do_not_depend_on_order_or_threads(sketch in sketches(7, 8)) {
        let cluster = sketch.build();
        for words in ["consolidate".into(), format!("drain --selector {HOST} --afterwards rebooted --max-unavailable 2")] {
            cluster.check_repeatable(&cluster.plan(&words), |snapshot| snapshot.plan(&words));
        }
    }
}
