//! The forecasts of taints and of node pressure.

use serde_json::{Value, json};

use crate::support::{App, Cluster, Plan, app, node, pod_name};

fn order(plan: &Plan) -> Vec<String> {
    plan.evictions().iter().map(|step| pod_name(&step["pod"])).collect()
}

fn tolerating(app: App, key: &str, seconds: i64) -> App {
    app.spec(json!({"tolerations": [{"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}]}))
}

#[test]
fn t1_a_toleration_counts_from_when_the_taint_was_added() {
    let key = "node.kubernetes.io/unreachable";
    let taint = json!({"spec": {"taints": [{"key": key, "effect": "NoExecute", "timeAdded": "2027-01-01T12:00:00Z"}]}});
    let cluster =
        Cluster::of(["n2"]).with(node("n1").patch(taint)).with(tolerating(app("web", 1.0), key, 300).on(["n1"]));
    for now in ["2027-01-01T12:01:00Z", "2027-01-01T12:04:00Z"] {
        let plan = cluster.snapshot().at(now).plan("taints");
        assert!(plan.eviction("web-0")["notBefore"].as_str().unwrap().starts_with("2027-01-01T12:05:00"));
        assert_eq!(plan.destination("web-0"), "n2");
    }
}

#[test]
fn a_supposed_taint_evicts_past_any_budget() {
    let cluster = Cluster::of(["n1", "n2"])
        .with(tolerating(app("a", 1.0), "repair", 60).on(["n1"]))
        .with(app("b", 1.0).on(["n1", "n2"]).max_unavailable(0))
        .with(app("c", 1.0).on(["n1"]).tolerates("repair"));
    assert!(cluster.plan("taints").evicted().is_empty());
    let plan = cluster.plan("taints --node n1 --add repair=disk:NoExecute");
    assert_eq!((order(&plan), plan.destination("b-0")), (vec!["b-0".into(), "a-0".into()], "n2"));
    for taint in ["repair", "repair:Never", ":NoExecute", "repair:"] {
        assert!(cluster.run(&format!("plan taints --node n1 --add {taint}")).complaint().contains("taints.add"));
    }
}

/// Each pod requests 1 GiB of memory and of disk.
fn crowded() -> Cluster {
    let disk = json!({"resources": {"requests": {"ephemeral-storage": "1Gi"}}});
    let priorities = [("modest", 0), ("over", 0), ("far-over", 0), ("vital", 1000), ("system", 2_000_000_000)];
    let add = |cluster: Cluster, (name, priority)| {
        cluster.with(app(name, 1.0).container(disk.clone()).priority(priority).on(["n1"]))
    };
    let host = |name| node(name).patch(json!({"status": {"allocatable": {"ephemeral-storage": "10Gi"}}}));
    priorities.into_iter().fold(Cluster::from(host("n1")).with(host("n2")), add)
}

const MEBIBYTES: [(&str, i64); 5] =
    [("modest-0", 512), ("over-0", 1500), ("far-over-0", 2048), ("vital-0", 3000), ("system-0", 4000)];

fn summary(node: &str) -> Value {
    let stats = MEBIBYTES.map(|(name, used)| {
        json!({
            "podRef": {"namespace": "default", "name": name}, "memory": {"workingSetBytes": used << 20},
            "ephemeral-storage": {"usedBytes": used << 20, "inodesUsed": used}, "process_stats": {"process_count": used},
        })
    });
    json!({"node": {"nodeName": node}, "pods": stats})
}

#[test]
fn pressure_ranks_as_the_kubelet_does() {
    let snapshot = crowded().snapshot().file("summary.json", summary("n1"));
    let by_request = ["far-over-0", "over-0", "vital-0", "modest-0"];
    let by_priority = ["far-over-0", "over-0", "modest-0", "vital-0"];
    for (signal, expected) in
        [("memory", by_request), ("disk", by_request), ("inodes", by_priority), ("pid", by_priority)]
    {
        let plan = snapshot.plan(&format!("pressure --node n1 --signal {signal} --stats-summary summary.json"));
        assert_eq!(order(&plan), expected, "{signal}");
        assert!(plan.why("system-0").contains("critical") && !plan.warnings().contains("NO_USAGE"));
    }
}

#[test]
fn pressure_stops_once_enough_is_reclaimed() {
    let measured = MEBIBYTES.iter().fold(crowded(), |cluster, (name, used)| {
        cluster.with(json!({
            "apiVersion": "metrics.k8s.io/v1beta1", "kind": "PodMetrics", "metadata": {"namespace": "default", "name": name},
            "containers": [{"name": "main", "usage": {"memory": format!("{used}Mi")}}],
        }))
    });
    let plan = measured.plan("pressure --node n1 --signal memory --reclaim 3Gi");
    assert_eq!(plan.waves(), [["far-over-0"], ["over-0"]]);
    assert!(plan.destination("over-0") == "n2" && !plan.falls_short);
    assert!(measured.plan("pressure --node n1 --signal memory --reclaim 30Gi").falls_short);
}

#[test]
fn pressure_says_when_it_has_no_figures_or_the_wrong_ones() {
    assert!(crowded().plan("pressure --node n1 --signal pid").warnings().contains("NO_USAGE: 4 of the 4 pods"));
    for (summary, cause) in [(summary("n2"), "is of n2"), (json!({"items": []}), "no kubelet's summary")] {
        let snapshot = crowded().snapshot().file("summary.json", summary);
        assert!(
            snapshot
                .run("plan pressure --node n1 --signal pid --stats-summary summary.json")
                .complaint()
                .contains(cause)
        );
    }
}
