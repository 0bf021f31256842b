//! The search against brute force, on small clusters with every rule that the plain checker knows.

use itertools::Itertools;
use proptest::prelude::*;
use serde_json::Value;

use crate::support::{Cluster, Rule, Sketch, app, is_ready, number, pod_name, rules, seeded, sketches, text};

type Cost = (i64, i64, usize);

fn app_of(pod: &Value) -> &Value {
    &pod["metadata"]["labels"]["app"]
}

fn owner(pod: &Value) -> &Value {
    &pod["metadata"]["ownerReferences"][0]["name"]
}

fn cost(cluster: &Cluster, victims: &[&Value]) -> Cost {
    let violations = cluster.all("PodDisruptionBudget").map(|budget| {
        let [healthy, desired, allowed] =
            ["currentHealthy", "desiredHealthy", "disruptionsAllowed"].map(|field| number(&budget["status"][field]));
        let is_charged = |pod: &Value| is_ready(pod) || healthy < desired || desired == 0;
        let covered = victims.iter().filter(|pod| *app_of(pod) == budget["spec"]["selector"]["matchLabels"]["app"]);
        (covered.filter(|pod| is_charged(pod)).count() as i64 - allowed).max(0)
    });
    let top = victims.iter().map(|pod| number(&pod["spec"]["priority"])).max();
    (violations.sum(), top.unwrap_or(i64::MIN), victims.len())
}

fn takes_a_last_replica(cluster: &Cluster, victims: &[&Value]) -> bool {
    victims.iter().filter(|victim| is_ready(victim)).any(|victim| {
        let siblings = cluster.all("Pod").filter(|pod| owner(pod) == owner(victim)).collect_vec();
        siblings.len() > 1 && siblings.iter().all(|pod| !is_ready(pod) || victims.contains(pod))
    })
}

fn fits(cluster: &Cluster, node: &str, victims: &[&Value]) -> bool {
    let mut residents = cluster.residents();
    residents.retain(|(pod, _)| !victims.iter().any(|victim| std::ptr::eq(*victim, *pod)));
    cluster.obstacle(cluster.pod("new-0"), node, &residents).is_none()
}

fn brute_force(cluster: &Cluster, may_violate: bool) -> Option<Cost> {
    let residents = cluster.residents();
    // As for the scheduler, a node that fails the pod's affinity is beyond help.
    let has_company = |node: &&str| {
        let pod = cluster.pod("new-0");
        cluster.lack_of_room(pod, node, &[]).is_none()
            && cluster.wrong_company(pod, node, &residents) != Some("affinity")
    };
    let nodes = cluster.all("Node").map(|node| text(&node["metadata"]["name"])).filter(has_company).collect_vec();
    let lower = residents.iter().map(|(pod, _)| *pod).filter(|pod| number(&pod["spec"]["priority"]) < 100);
    let sets = lower.powerset().map(|victims| (cost(cluster, &victims), victims)).sorted_by_key(|(cost, _)| *cost);
    sets.filter(|(cost, victims)| may_violate || (cost.0 == 0 && !takes_a_last_replica(cluster, victims)))
        .find(|(_, victims)| nodes.iter().any(|node| fits(cluster, node, victims)))
        .map(|(cost, _)| cost)
}

/// Nodes are cut down to what they hold, or nearly, so that most cases need victims.
fn tight(mut sketch: Sketch) -> Cluster {
    sketch.apps.iter_mut().for_each(|app| app.homes.truncate(3));
    let total: u32 = sketch.apps.iter().map(|app| app.cpus * app.homes.len() as u32).sum();
    let share = total.div_ceil(sketch.nodes.len() as u32).max(5);
    sketch.nodes.iter_mut().for_each(|node| node.cpus = share);
    sketch.build()
}

proptest! {
    #![proptest_config(seeded(120))]

    #[test]
    fn the_search_finds_what_brute_force_does(
        sketch in sketches(3, 4), cpus in 2..6u32, gibibytes in 1..6u32, rules in rules(), kin in 0..6usize, may_violate: bool,
    ) {
        // The pod often shares its label with running pods, whose own rules then bear on it.
        let memory = serde_json::json!({"resources": {"requests": {"memory": format!("{}Mi", gibibytes * 1024)}}});
        let new = app(&format!("a{kin}"), cpus.into()).container(memory).priority(100).kind("Pod").pending(1);
        let mut new = Cluster::from(rules.iter().fold(new, Rule::apply)).items.remove(0);
        (new["metadata"]["name"], new["metadata"]["uid"]) = ("new-0".into(), "new".into());
        let cluster = tight(sketch).with(new);

        let flag = if may_violate { "--allow-budget-violations" } else { "" };
        let plan = cluster.plan(&format!("preempt --pod default/new-0 {flag}"));
        let victims = plan.evictions().iter().map(|step| cluster.pod(&pod_name(&step["pod"]))).collect_vec();
        prop_assert_eq!((!plan.falls_short).then(|| cost(&cluster, &victims)), brute_force(&cluster, may_violate));
        let holds = if plan.falls_short { victims.is_empty() } else { fits(&cluster, plan.placement("new-0"), &victims) };
        prop_assert!(holds);
    }

    #[test]
    fn several_pods_all_fit_and_keep_every_budget(
        sketch in sketches(5, 6), sizes in proptest::collection::vec(1..6u32, 2..7), rules in rules(), is_gang: bool,
    ) {
        let (mut cluster, mut words) = (tight(sketch), format!("preempt {}", if is_gang { "--gang" } else { "" }));
        for (at, cpus) in sizes.iter().enumerate() {
            // Spread depends on the order of binding, so it cannot be judged on the end state.
            let new = app(&format!("new{at}"), f64::from(*cpus)).priority(100).kind("Pod").pending(1);
            let mut new = Cluster::from(rules.iter().filter(|_| at == 0).fold(new, Rule::apply)).items.remove(0);
            new["spec"].as_object_mut().unwrap().remove("topologySpreadConstraints");
            (cluster, words) = (cluster.with(new), format!("{words} --pod default/new{at}-0"));
        }
        let (plan, again) = (cluster.plan(&words), cluster.plan(&words));
        let victims = plan.evictions().iter().map(|step| cluster.pod(&pod_name(&step["pod"]))).collect_vec();
        prop_assert!(cost(&cluster, &victims).0 == 0 && !takes_a_last_replica(&cluster, &victims));
        prop_assert_eq!(plan.falls_short, plan.placed().len() < sizes.len());
        prop_assert!(!is_gang || !plan.falls_short || (victims.is_empty() && plan.placed().is_empty()));
        prop_assert_eq!(plan.substance(), again.substance());

        let mut residents = cluster.residents();
        residents.retain(|(pod, _)| !victims.iter().any(|victim| std::ptr::eq(*victim, *pod)));
        for name in plan.placed() {
            let (pod, node) = (cluster.pod(&name), plan.placement(&name));
            prop_assert_eq!(cluster.obstacle(pod, node, &residents), None);
            residents.push((pod, node));
        }
    }
}
