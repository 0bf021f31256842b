//! Drains of nodes that go at a set time.

use serde_json::{Value, json};

use crate::support::{App, Cluster, NOW, app, number, text};

fn with_grace(name: &str, seconds: u32) -> App {
    app(name, 1.0).spec(json!({"terminationGracePeriodSeconds": seconds}))
}

fn seconds_from_now(time: &Value) -> i64 {
    text(time).parse::<jiff::Timestamp>().unwrap().duration_since(NOW.parse().unwrap()).as_secs()
}

#[test]
fn d6_a_budget_yields_to_a_deadline_only_if_allowed_and_in_time_for_the_grace() {
    let cluster = Cluster::of(["n1", "n2"]).with(with_grace("slow", 90).on(["n1"]).min_available(1));
    let plan = cluster.plan("drain n1 --deadline 120s");
    assert!(plan.falls_short && plan.evictions().is_empty());
    assert_eq!(plan.blockers(), ["slow-0"]);

    let plan = cluster.plan("drain n1 --deadline 120s --allow-budget-violations");
    let slow = plan.eviction("slow-0");
    assert!(!plan.falls_short && slow["violatesBudget"] == true && slow["action"] == "ACTION_DELETE");
    assert!((20..=30).contains(&seconds_from_now(&slow["notBefore"])), "{slow:#}");
    assert!(slow["gracePeriodSeconds"].is_null() && !plan.warnings().contains("SHORT_GRACE"));
}

#[test]
fn a_deadline_overrides_protections_and_limits_and_needs_no_destination() {
    let plan = Cluster::of(["n1"])
        .with(app("bare", 1.0).kind("Pod").on(["n1"]))
        .with(app("build", 1.0).on(["n1"]).annotate("karpenter.sh/do-not-disrupt", "true"))
        .with(app("pair", 1.0).on(["n1", "n1"]))
        .plan("drain n1 --deadline 2m --max-evictions 1");
    assert_eq!(plan.evicted(), ["bare-0", "build-0", "pair-0", "pair-1"]);
    assert!(!plan.falls_short);
}

#[test]
fn a_deadline_takes_what_it_can_from_a_blocked_node() {
    let plan = Cluster::of(["n1", "n2"])
        .with(app("held", 1.0).on(["n1"]).min_available(1))
        .with(app("web", 1.0).on(["n1"]))
        .plan("drain n1 --deadline 2m");
    assert_eq!((plan.evicted(), plan.blockers()), (vec!["web-0".into()], vec!["held-0".into()]));
    assert_eq!(plan.cordoned(), ["n1"]);
}

#[test]
fn the_most_important_pod_has_the_budget_first_and_those_short_of_grace_are_listed() {
    let cluster = Cluster::of(["n1", "n2"])
        .with(with_grace("api", 50).on(["n1", "n1", "n1"]).max_unavailable(1))
        .patch("Pod", "api-2", json!({"spec": {"priority": 1000}}));
    let plan = cluster.plan("drain n1 --deadline 120s");
    assert_eq!(plan.waves(), [["api-2"], ["api-0"], ["api-1"]]);
    assert!(plan.evictions().iter().all(|step| seconds_from_now(&step["lastStart"]) + 50 <= 120));
    let warnings = plan.warnings();
    assert!(warnings.contains("api-1 asks for 50 s of grace, and may have only 20 s"), "{warnings}");
    assert_eq!(warnings.matches("SHORT_GRACE").count(), 1);
    assert!(!cluster.plan("drain n1 --deadline 120s --allow-budget-violations").warnings().contains("SHORT_GRACE"));
}

#[test]
fn a_grace_longer_than_the_deadline_is_cut_and_listed() {
    let plan = Cluster::of(["n1", "n2"]).with(with_grace("db", 600).on(["n1"])).plan("drain n1 --deadline 2m");
    assert_eq!(number(&plan.eviction("db-0")["gracePeriodSeconds"]), 120);
    assert!(plan.warnings().contains("db-0 asks for 600 s"), "{}", plan.warnings());
}

#[test]
fn a_pod_that_is_left_to_finish_has_until_its_last_start() {
    let cluster = Cluster::of(["n1", "n2"]).with(with_grace("batch", 30).kind("Job").on(["n1"]));
    let plan = cluster.plan("drain n1 --deadline 2m --wait-for-jobs");
    assert_eq!(plan.eviction("batch-0")["notBefore"], plan.eviction("batch-0")["lastStart"]);
    assert!(seconds_from_now(&plan.eviction("batch-0")["notBefore"]) > 60);
}

#[test]
fn a_deadline_that_makes_no_sense_is_refused() {
    let cases = [("0s", "from a second"), ("2m --surge", "surge"), ("2m --afterwards removed", "rolling")];
    for (flags, cause) in cases {
        let answer = Cluster::of(["n1"]).run(&format!("plan drain n1 --deadline {flags}"));
        assert!(answer.complaint().contains(cause), "{flags}: {}", answer.stderr);
    }
}
