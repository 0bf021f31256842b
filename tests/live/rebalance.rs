//! Rebalancing against the real scheduler: steering, backoff, actual usage, and a stored policy.

use serde_json::{Value, json};

use crate::{
    harness::eventually,
    lab::Lab,
    served::Served,
    support::{Cluster, HOST, app, entries, text},
};

const BALANCE: &str = include_str!("../../bench/policies/balance.yaml");
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const METRICS: &str = "/apis/metrics.k8s.io/v1beta1";

/// `n1` is hot. `api` could cool it, but prefers it, so that only a taint gets it to `n2`.
async fn lab_with_fond_pod() -> Lab {
    let term = json!({"matchExpressions": [{"key": HOST, "operator": "In", "values": ["n1"]}]});
    let preferred = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]});
    let api = app("api", 2.0).on(["n1"]).spec(json!({"affinity": {"nodeAffinity": preferred}}));
    let lab = Lab::with(&Cluster::of(["n1", "n2"]).with(app("load", 6.0).pinned("n1")).with(api)).await;
    lab.site.write("balance.yaml", BALANCE);
    lab
}

/// Newest first.
async fn rounds(served: &Served<'_>) -> Vec<Value> {
    entries(&served.json("policy show --cluster lab").await["status"]["rounds"]).to_vec()
}

async fn round(served: &Served<'_>, outcome: &str) -> Value {
    let is_it = |round: &Value| text(&round["outcome"]).ends_with(outcome);
    eventually(outcome, async || rounds(served).await.into_iter().find(is_it)).await
}

#[tokio::test]
async fn two_replicas_run_each_round_of_a_stored_policy_once() {
    let lab = lab_with_fond_pod().await;
    let (served, other) = (lab.served("").await, lab.site.serve("").await);
    let set = "policy set --cluster lab --policy balance.yaml";
    lab.site.run(&format!("{set} --interval 1s --server {}", other.address)).await.exits(0);
    eventually("some rounds", async || (rounds(&served).await.len() > 3).then_some(())).await;
    served.run(&format!("{set} --interval 1h")).await.exits(0);
    let all = eventually("the last round", async || {
        let status = served.json("policy show --cluster lab").await["status"].take();
        let next: jiff::Timestamp = text(&status["nextRoundTime"]).parse().unwrap();
        let has_ended = !status["rounds"].to_string().contains("PLANNING");
        (has_ended && next.duration_since(jiff::Timestamp::now()).as_mins() > 30).then_some(status)
    });
    let all = all.await["rounds"].take();
    let planned: Vec<_> =
        entries(&all).iter().map(|round| text(&round["planId"])).filter(|id| !id.is_empty()).collect();
    let listed = served.json(&format!("history list --limit {}", planned.len())).await;
    assert_eq!(entries(&listed["plans"]).iter().map(|plan| text(&plan["id"])).collect::<Vec<_>>(), planned);
    assert!(lab.evictions().is_empty());

    served.run(&format!("{set} --interval 1s --approve")).await.exits(0);
    served.ends(text(&round(&served, "APPROVED").await["planId"]), 0).await;
    assert_eq!((lab.evictions().len(), lab.pods_on("n2").await.len()), (1, 1));
    assert!(
        lab.writes().iter().any(|write| write["requestObject"]["spec"]["taints"][0]["key"] == "rehome.io/relieving")
    );
    assert!(entries(&lab.node("n1").await["spec"]["taints"]).is_empty());

    served.run("policy delete --cluster lab").await.exits(0);
    assert!(served.run("policy show --cluster lab").await.stderr.contains("has no stored policy"));
    let trail = Value::from(served.audit("").await).to_string();
    assert!(["POLICY_SET", "POLICY_DELETED", "policy:"].iter().all(|entry| trail.contains(entry)), "{trail}");
    served.replay_all().await;
}

/// Told that the scheduler packs, Rehome expects `web` on `n2`. The lab's scheduler spreads, and sends it back.
#[tokio::test]
async fn a_workload_that_came_back_is_left_out_of_the_next_plan() {
    let cluster = Cluster::of(["n1", "n2"]).with(app("load", 5.0).pinned("n2")).with(app("web", 1.0).on(["n1"]));
    let lab = Lab::with(&cluster).await;
    lab.site.write("pack.yaml", include_str!("../../bench/policies/pack.yaml"));
    lab.site.write("packing.json", include_str!("../../bench/policies/scheduler-packing.json"));
    let words = "plan rebalance --policy pack.yaml --scheduler-config packing.json --steer=false --execute -o json";
    assert_eq!(entries(&lab.run(words).await.json()["plan"]["evictions"]).len(), 1);
    assert_eq!(lab.pods_on("n1").await.len(), 1);

    let plan = lab.run(words).await.json()["plan"].take();
    assert!(text(&plan["skipped"][0]["reasons"][0]["code"]).ends_with("BACKOFF"), "{plan}");
    assert_eq!(lab.evictions().len(), 1);
}

/// Custom resources stand in for metrics-server, at its paths.
#[tokio::test]
async fn the_agent_mirrors_actual_usage() {
    let cluster = Cluster::of(["n1", "n2"]).with(app("busy", 1.0).on(["n1"])).with(app("idle", 3.0).on(["n1"]));
    let lab = Lab::with(&cluster).await;
    for (plural, kind, scope) in [("nodes", "NodeMetrics", "Cluster"), ("pods", "PodMetrics", "Namespaced")] {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({
            "metadata": {"name": format!("{plural}.metrics.k8s.io"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
            "spec": {"group": "metrics.k8s.io", "scope": scope, "names": {"plural": plural, "kind": kind},
                     "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema}]},
        });
        lab.create(DEFINITIONS, definition).await;
    }
    for (name, cpu) in [("n1", "9"), ("n2", "100m"), ("busy-0", "4"), ("idle-0", "10m")] {
        let (kind, place) =
            if name.starts_with('n') { ("NodeMetrics", "nodes") } else { ("PodMetrics", "namespaces/default/pods") };
        let usage = json!({"cpu": cpu, "memory": "1Gi"});
        let sample = json!({"apiVersion": "metrics.k8s.io/v1beta1", "kind": kind, "metadata": {"name": name},
                            "usage": usage, "containers": [{"name": "main", "usage": usage}]});
        let path = format!("{METRICS}/{place}");
        let is_served =
            async || lab.client.request_text(http::Request::get(&path).body(Vec::new()).unwrap()).await.ok();
        eventually("the metrics API", is_served).await;
        lab.create(&path, sample).await;
    }
    let by_usage = "          metricsUtilization: {source: KubernetesMetrics}\n          thresholds";
    lab.site.write("usage.yaml", BALANCE.replace("          thresholds", by_usage));
    let served = lab.served("").await;
    let plan = served.run("plan rebalance --policy usage.yaml --cluster lab -o json").await;
    for plural in ["nodes", "pods"] {
        lab.delete(&format!("{DEFINITIONS}/{plural}.metrics.k8s.io")).await;
    }
    let evictions = plan.json()["plan"]["evictions"].take();
    assert_eq!((entries(&evictions).len(), text(&evictions[0]["pod"]["name"])), (1, "busy-0"));
}
