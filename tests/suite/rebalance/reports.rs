//! Faults that people report with the descheduler, each on the smallest cluster that shows it.

use super::{WORDS, one_day, policy, preferring, rebalance, spreading, with_policy};
use crate::support::{Cluster, HOST, Plan, ZONE, app, entries, node};

const BALANCE: &str = include_str!("../../../bench/policies/balance.yaml");

fn balance(cluster: &Cluster) -> Plan {
    with_policy(cluster, BALANCE).plan(WORDS)
}

fn two_zones() -> Cluster {
    Cluster::default().with(node("n1").zone("a")).with(node("n2").zone("b"))
}

fn fond_of_n1() -> Cluster {
    let cluster = Cluster::of(["n1", "n2"]).with(app("load", 2.0).pinned("n2"));
    (0..8).fold(cluster, |cluster, index| {
        cluster.with(app(&format!("app{index}"), 1.0).on(["n1"]).spec(preferring("n1")))
    })
}

#[test]
fn r1_a_pod_that_the_scores_send_back_stays() {
    let plan = balance(&fond_of_n1());
    assert!(plan.evicted().is_empty());
    assert_eq!(plan.skipped().len(), 8);
    assert!(plan.why("app0-0").contains("NO_GAIN: the scheduler's scores would send its replacement back to n1"));
}

#[test]
fn steering_taints_the_hot_node_and_predicts_with_that() {
    let plan = with_policy(&fond_of_n1(), BALANCE).plan(&format!("{WORDS} --steer"));
    assert_eq!(plan.evicted(), ["app0-0"]);
    assert_eq!(plan.destination("app0-0"), "n2");
    let [step] = entries(&plan.json["nodeSteps"]) else { panic!("{:#}", plan.json) };
    assert!(step["node"] == "n1" && step.to_string().contains("rehome.io/relieving"), "{step}");
}

#[test]
fn r2_a_pod_that_would_overload_its_destination_stays() {
    let cluster = Cluster::of(["n1", "n2"]).with(app("whale", 8.0).on(["n1"]));
    let plan = with_policy(&cluster, BALANCE).plan(&format!("{WORDS} --steer"));
    assert!(plan.evicted().is_empty() && entries(&plan.json["nodeSteps"]).is_empty());
    assert!(
        balance(&cluster)
            .why("whale-0")
            .contains("NO_GAIN: its replacement would go to n2, and that node would be at 80%")
    );
}

#[test]
fn r3_a_higher_priority_goes_when_anti_affinity_holds_the_lower() {
    let cluster = Cluster::of(["n1", "n2"])
        .with(app("web", 2.0).on(["n1", "n2"]).shuns("web", HOST))
        .with(app("load", 4.0).pinned("n1"))
        .with(app("cache", 2.0).on(["n1"]).priority(10));
    let plan = balance(&cluster);
    assert_eq!(plan.evicted(), ["cache-0"]);
    assert_eq!(plan.destination("cache-0"), "n2");
    assert!(plan.why("web-0").contains("anti-affinity"));
}

#[test]
fn r4_room_is_spent_once() {
    let api = app("api", 1.0).on(["n1"; 6]).spread(ZONE, "ScheduleAnyway");
    let plan = rebalance(&two_zones().with(api).with(app("load", 9.0).pinned("n2")), &[spreading()]);
    assert_eq!(plan.evicted(), ["api-0"]);
    assert_eq!(plan.destination("api-0"), "n2");
    assert_eq!(plan.skipped().len(), 5);
}

#[test]
fn r5_old_replicas_go_in_waves() {
    let cluster = Cluster::of(["n1", "n2"]).with(app("shop", 1.0).on(["n1", "n1", "n2"]));
    let plan = rebalance(&cluster, &[one_day()]);
    assert_eq!(plan.waves(), [vec!["shop-0", "shop-1"], vec!["shop-2"]]);
    cluster.check_budgets(&plan);
}

#[test]
fn r6_a_zone_that_takes_no_pods_causes_no_eviction() {
    for closed in [node("n3").zone("c").taint("closed", "NoSchedule"), node("n3").zone("c").cordoned()] {
        let api = app("api", 1.0).on(["n1", "n1", "n2", "n2"]).spread(ZONE, "ScheduleAnyway");
        let plan = rebalance(&two_zones().with(closed).with(api), &[spreading()]);
        assert!(plan.evicted().is_empty());
        plan.reason("api-0", "NO_GAIN");
    }
}

#[test]
fn r7_a_volume_keeps_its_pod_in_its_zone() {
    let db = app("db", 3.0).kind("StatefulSet").on(["n1"]).volume_in("a");
    let cluster = two_zones().with(app("load", 5.0).pinned("n1")).with(db);
    let plan = balance(&cluster);
    assert!(plan.evicted().is_empty());
    assert!(plan.why("db-0").contains("pv-db-0"), "{}", plan.why("db-0"));

    let plan = balance(&cluster.with(node("n3").zone("a")));
    assert_eq!(plan.evicted(), ["db-0"]);
    assert_eq!(plan.destination("db-0"), "n3");
}

#[test]
fn r8_advisory_placement_counts_the_node_to_come() {
    let api = app("api", 1.0).on(["n1"; 3]).spread(ZONE, "DoNotSchedule");
    let snapshot = with_policy(&two_zones().with(api).with(app("load", 10.0).pinned("n2")), policy(&[spreading()]));
    assert!(snapshot.plan(WORDS).evicted().is_empty());
    assert_eq!(snapshot.plan(&format!("{WORDS} --placement advisory")).evicted(), ["api-0"]);
}
