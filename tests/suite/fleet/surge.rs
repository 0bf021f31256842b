//! Starting an extra replica first.

use serde_json::json;

use crate::support::{App, Cluster, app};

fn wiki() -> App {
    app("wiki", 1.0).on(["n1"]).min_available(1)
}

fn cluster(app: App) -> Cluster {
    Cluster::of(["n1", "n2"]).with(app)
}

#[test]
fn only_a_deployment_that_would_be_blocked_or_down_surges() {
    let plan = cluster(wiki())
        .with(app("lone", 1.0).on(["n1"]))
        .with(app("pair", 1.0).on(["n1", "n2"]))
        .with(app("db", 1.0).kind("StatefulSet").on(["n1"]))
        .plan("drain n1 --surge");
    let flags = |pod| ["surge", "downtime"].map(|flag| plan.eviction(pod)[flag] == true);
    assert_eq!(["wiki-0", "lone-0"].map(flags), [[true, false]; 2]);
    assert_eq!(["pair-0", "db-0"].map(flags), [[false, false], [false, true]]);
}

#[test]
fn the_replicas_of_one_deployment_surge_in_turn() {
    let plan = cluster(app("api", 1.0).on(["n1", "n1"]).min_available(2)).plan("drain n1 --surge");
    assert_eq!(plan.waves(), [["api-0"], ["api-1"]]);
}

#[test]
fn a_surge_does_not_help_a_budget_that_grows_with_it_or_a_full_cluster() {
    let strict = cluster(app("api", 1.0).on(["n1"]).max_unavailable(0));
    strict.plan("drain n1 --surge").reason("api-0", "DISRUPTION_BUDGET");
    cluster(wiki()).with(app("load", 10.0).pinned("n2")).plan("drain n1 --surge").reason("wiki-0", "NO_DESTINATION");
}

#[test]
fn an_unsafe_surge_is_refused_with_its_cause() {
    let autoscaler = json!({
        "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler",
        "metadata": {"name": "wiki", "namespace": "default"},
        "spec": {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "wiki"}, "maxReplicas": 3},
    });
    let patched = |patch| cluster(wiki()).patch("Deployment", "wiki", patch);
    let cases = [
        (cluster(wiki()).with(autoscaler), "HorizontalPodAutoscaler"),
        (patched(json!({"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": "wiki"}}})), "GitOps"),
        (patched(json!({"spec": {"strategy": {"type": "Recreate"}}})), "Recreate"),
        (cluster(wiki().volume_in("a")), "only one writer"),
    ];
    for (cluster, cause) in cases {
        let plan = cluster.plan("drain n1 --surge");
        assert_eq!(plan.blockers(), ["wiki-0"]);
        assert!(plan.reason("wiki-0", "SURGE_UNSAFE").to_string().contains(cause), "{}", plan.why("wiki-0"));
    }
}
