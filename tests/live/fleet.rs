//! Rolling drains, surges, deadlines and consolidations, carried out.

use std::{fs, os::unix::fs::PermissionsExt};

use itertools::Itertools;
use rehome::api::pb::NodeState;
use serde_json::{Value, json};

use crate::{
    harness::eventually,
    lab::{Lab, pod_path},
    served::Served,
    support::{Cluster, HOST, app, entries, is_ready, node, text},
    witness::{Pods, owner},
};

const WIKI: &str = "/apis/apps/v1/namespaces/default/deployments/wiki";

fn write_script(lab: &Lab, name: &str, line: &str) {
    lab.site.write(name, format!("#!/bin/sh\nexport PATH='{}'\n{line}\n", std::env::var("PATH").unwrap()));
    fs::set_permissions(lab.site.path(name), fs::Permissions::from_mode(0o700)).unwrap();
}

async fn await_empty(served: &Served<'_>, id: &str, node: &str) {
    eventually("an empty node", async || {
        let nodes = served.progress(id).await.nodes;
        nodes.into_iter().find(|it| it.name == node && it.state() == NodeState::Empty)
    })
    .await;
}

/// Each node, with "cordoned", "tainted" and "labelled" where they hold.
async fn marks(lab: &Lab) -> Vec<String> {
    let describe = |node: &Value| {
        let cordoned = (node["spec"]["unschedulable"] == true).then_some("cordoned");
        let tainted = (!entries(&node["spec"]["taints"]).is_empty()).then_some("tainted");
        let labelled = node["metadata"]["labels"]["out"].is_string().then_some("labelled");
        [Some(text(&node["metadata"]["name"])), cordoned, tainted, labelled].into_iter().flatten().join(" ")
    };
    lab.list("/api/v1/nodes").await.iter().map(describe).collect()
}

fn removed(lab: &Lab) -> Vec<String> {
    lab.evictions().into_iter().filter(|asked| asked.status < 300).map(|asked| asked.pod).sorted().collect()
}

#[tokio::test]
async fn a_roll_of_reboots_waits_for_each_node_and_resumes_after_a_failed_command() {
    let cluster = Cluster::of(["n1", "n2", "n3"])
        .with(app("local", 1.0).pinned("n1"))
        .with(app("api", 1.0).on(["n2", "n2", "n3", "n3"]).max_unavailable(1));
    let lab = Lab::with(&cluster).await;
    let (served, witness) = (lab.served("").await, lab.witness().await);
    let id = served.plan("drain n1 n2 n3 --afterwards rebooted --max-unavailable 1 --node-label out=yes").await;
    served.approve(&id).await;
    await_empty(&served, &id, "n1").await;
    assert!(served.run(&format!("report-back {id} n2")).await.exits(1).contains("not yet"));

    let ready = |status| json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
    lab.patch("/api/v1/nodes/n1/status", ready("False")).await;
    served.run(&format!("report-back {id} n1")).await.exits(0);
    served.waits(&id, "n1 was reported back, but is not Ready").await;
    assert_eq!(marks(&lab).await, ["n1", "n2 tainted", "n3 tainted"]);
    assert_eq!(removed(&lab), ["local-0"]);
    lab.patch("/api/v1/nodes/n1/status", ready("True")).await;

    write_script(&lab, "fails", "exit 7");
    let failed = served.run(&format!("approve {id} --then ./fails")).await;
    assert!(failed.exits(1).contains("exit status: 7"), "{failed:#?}");
    assert_eq!(marks(&lab).await, ["n1", "n2 cordoned labelled", "n3"]);

    // A shell would take this name apart.
    write_script(&lab, "note;$x", r#"echo "$# $1" >> noted"#);
    served.run(&format!("approve {id} --then ./note;$x")).await.exits(0);
    assert_eq!(fs::read_to_string(lab.site.path("noted")).unwrap(), "1 n2\n1 n3\n");
    assert_eq!(marks(&lab).await, ["n1", "n2", "n3"]);
    assert_eq!(removed(&lab), ["api-0", "api-1", "api-2", "api-3", "local-0"]);
    let local = async || lab.pods_on("n1").await.into_iter().find(|pod| pod.starts_with("local-"));
    eventually("the pinned pod to return", local).await;
    assert_eq!(witness.stop(&lab).await.most_down(), 0);
}

#[tokio::test]
async fn a_roll_of_replacements_also_moves_the_pods_that_its_first_batch_brings_about() {
    let cluster = Cluster::of(["n1", "n2", "n3"]).with(app("api", 1.0).on(["n1", "n2", "n2", "n3", "n3"]));
    let lab = Lab::with(&cluster).await;
    let (witness, root) = (lab.witness().await, env!("CARGO_MANIFEST_DIR"));
    write_script(&lab, "replace", &format!("exec '{root}/lab/replace_node.py' '{}' $1", lab.home.display()));
    let roll = format!("plan drain -l {HOST} --afterwards replaced --max-unavailable 1 --execute --then ./replace");
    lab.run(&roll).await.exits(0);
    assert_eq!(marks(&lab).await, ["n1-new", "n2-new", "n3-new"]);
    let pods = lab.list("/api/v1/pods").await;
    assert!(
        pods.len() == 5 && pods.iter().all(|pod| is_ready(pod) && text(&pod["spec"]["nodeName"]).ends_with("-new"))
    );
    assert_eq!((removed(&lab).len(), witness.stop(&lab).await.most_down()), (6, 0));
}

async fn wiki_lab(others: Cluster, flags: &str) -> Lab {
    let cluster = Cluster::of(["n1", "n2", "n3"]).with(app("wiki", 1.0).on(["n1"]).min_available(1)).with(others);
    let lab = Lab::start(&cluster.items, &format!("--also deployment {flags}")).await;
    lab.grant("surge").await;
    lab
}

/// Waits until the Deployment has this count and as many pods, and has a surge's note just if that is 2.
async fn await_count(lab: &Lab, count: usize) {
    let wiki =
        eventually("a count", async || Some(lab.get(WIKI).await).filter(|it| it["spec"]["replicas"] == count)).await;
    assert_eq!(wiki["metadata"]["annotations"]["rehome.io/set"].is_string(), count == 2, "{wiki:#}");
    let pods = async || lab.list("/api/v1/pods?labelSelector=app%3Dwiki").await;
    eventually("its pods", async || (pods().await.len() == count).then_some(())).await;
}

#[tokio::test]
async fn a_lone_replica_under_a_budget_surges_and_is_never_down() {
    // Its other replica is never ready, which the surge must not wait for.
    let lab = wiki_lab(app("limp", 1.0).on(["n2", "n1"]).unready(1).into(), "").await;
    let witness = lab.witness().await;
    lab.run("plan drain n1 --surge --execute").await.exits(0);
    await_count(&lab, 1).await;
    eventually("the extra pods to go", async || (lab.list("/api/v1/pods").await.len() == 3).then_some(())).await;
    assert_eq!((removed(&lab), lab.pods_on("n1").await), (vec!["limp-1".into(), "wiki-0".into()], vec![]));
    let is_down = |pods: &Pods, set: &str| !pods.values().any(|pod| owner(pod) == set && is_ready(pod));
    assert_eq!(witness.stop(&lab).await.peak(|pods| (is_down(pods, "wiki-rs") || is_down(pods, "limp-rs")).into()), 0);
}

#[tokio::test]
async fn a_surge_is_undone_by_a_cancellation_a_failure_and_the_next_run_after_a_crash() {
    // The extra replica is never on this node, however long its controller takes to remove it.
    let lab = wiki_lab(node("tiny").cpus(0.5).into(), "--start 3600").await;
    let cancelled = lab.spawn("plan drain n1 --surge --execute");
    await_count(&lab, 2).await;
    cancelled.signal("INT").await;
    cancelled.exits(1).await;
    await_count(&lab, 1).await;

    let crashed = lab.spawn("plan drain n1 --surge --execute");
    await_count(&lab, 2).await;
    drop(crashed);
    lab.run("plan drain tiny --execute").await.exits(0);
    await_count(&lab, 1).await;

    lab.run("budgets --wait-limit 3s").await.exits(0);
    assert!(lab.run("plan drain n1 --surge --execute").await.exits(1).contains("extra replica"));
    await_count(&lab, 1).await;
    assert_eq!(removed(&lab), [""; 0]);
}

#[tokio::test]
async fn d6_a_deadline_passes_windows_and_caps_and_deletes_past_a_budget_only_if_allowed() {
    let graced = |name| app(name, 1.0).spec(json!({"terminationGracePeriodSeconds": 90}));
    let cluster = Cluster::of(["n1", "n2"])
        .with(graced("slow").on(["n1"]).min_available(1))
        .with(graced("pair").on(["n1", "n1"]))
        .with(graced("build").on(["n1"]).annotate("karpenter.sh/do-not-disrupt", "true"));
    // No replacement is ever ready, so only its last start lets the second of the pair go.
    let lab = Lab::start(&cluster.items, "--start 3600").await;
    lab.grant("delete").await;
    let served = lab.served("").await;
    served.budgets("--in-flight total=0 --window @yearly;1s").await;
    let late = served.plan("drain n1 --deadline 1s").await;

    served.run("plan drain n1 --cluster lab --deadline 98s --execute").await.exits(3);
    assert_eq!(removed(&lab), ["build-0", "pair-0", "pair-1"]);
    assert!(served.run(&format!("approve {late}")).await.exits(1).contains("its deadline passed"));

    let plan = served.json("plan drain n1 --cluster lab --deadline 98s --allow-budget-violations --execute").await;
    let deletions = lab.evictions().into_iter().filter(|asked| asked.is_deletion);
    assert_eq!(deletions.map(|asked| (asked.pod, asked.grace)).collect_vec(), [("slow-0".into(), None)]);
    let time = |value: &Value| text(value).parse::<jiff::Timestamp>().unwrap();
    let deleted = served.audit("--kind deleted").await;
    assert!(time(&deleted[0]["time"]) >= time(&plan["plan"]["evictions"][0]["lastStart"]));
}

#[tokio::test]
async fn c2_a_consolidation_stops_for_a_protected_pod_that_arrives_after_planning() {
    let cluster = Cluster::of(["n1", "n2"])
        .with(app("web", 1.0).on(["n1", "n2"]))
        .with(app("load", 5.0).pinned("n2"))
        .patch("Pod", "web-1", json!({"metadata": {"labels": {"old": "yes"}}}));
    let lab = Lab::start(&cluster.items, "--start 6").await;
    let served = lab.served("").await;
    let estimate = async || {
        let flags = "--pod-selector old --placement advisory --grace-period 0";
        let plan = served.json(&format!("plan drain n2 --cluster lab {flags}")).await;
        text(&plan["plan"]["summary"]["estimatedDuration"]).trim_end_matches('s').parse::<u32>().unwrap_or(0)
    };
    assert_eq!(estimate().await, 0);

    let id = served.plan("consolidate").await;
    let metadata = json!({"name": "build", "annotations": {"karpenter.sh/do-not-disrupt": "true"}});
    let spec = json!({"nodeName": "n1", "containers": [{"name": "main", "image": "app:1"}]});
    lab.create("/api/v1/namespaces/default/pods", json!({"metadata": metadata, "spec": spec})).await;
    let is_seen = async || served.run("explain --pod default/build --cluster lab").await.status == 0;
    eventually("the mirror to see build", async || is_seen().await.then_some(())).await;
    served.approve(&id).await;
    assert!(served.ends(&id, 1).await.contains("karpenter.sh/do-not-disrupt"));
    assert_eq!(removed(&lab), [""; 0]);

    lab.delete(&pod_path("build")).await;
    eventually("build to go", async || (!is_seen().await).then_some(())).await;
    write_script(&lab, "note", "echo $1 >> noted");
    served.run(&format!("approve {id} --then ./note")).await.exits(0);
    assert_eq!(fs::read_to_string(lab.site.path("noted")).unwrap(), "n1\n");
    assert_eq!((marks(&lab).await, removed(&lab)), (vec!["n1 cordoned".into(), "n2".into()], vec!["web-0".into()]));
    assert!(estimate().await >= 2, "the start-up that was just seen counts for the other replica");
}

#[tokio::test]
async fn a_node_is_empty_once_its_awaited_pod_has_finished_and_never_after_a_drain_of_some_pods() {
    let backup = app("backup", 1.0).kind("Pod").on(["n1"]).label("cluster.x-k8s.io/drain", "wait-completed");
    let lab = Lab::with(&Cluster::of(["n1", "n2"]).with(backup).with(app("web", 1.0).on(["n1"]))).await;
    let served = lab.served("").await;
    let some = "plan drain n1 --cluster lab --pod-selector app=web --execute";
    assert!(served.run(&format!("{some} --then true")).await.exits(2).contains("--then"));
    let id = text(&served.json(some).await["plan"]["id"]).to_owned();
    assert!(served.progress(&id).await.nodes.iter().all(|node| node.state() != NodeState::Empty));

    let id = served.plan("drain n1").await;
    served.approve(&id).await;
    served.waits(&id, "backup-0 has not completed").await;
    lab.patch(&format!("{}/status", pod_path("backup-0")), json!({"status": {"phase": "Succeeded"}})).await;
    served.ends(&id, 0).await;
    await_empty(&served, &id, "n1").await;
    assert_eq!(removed(&lab), ["web-0"]);
}

#[tokio::test]
async fn a_daemon_that_is_collected_after_its_node_holds_no_slot() {
    let lab = Lab::with(&Cluster::of(["n1", "n2"]).with(app("logs", 1.0).kind("DaemonSet").on(["n1", "n2"]))).await;
    let served = lab.served("").await;
    lab.delete("/api/v1/nodes/n1").await;
    eventually("n1 to go", async || (served.run("plan drain n1 --cluster lab").await.status == 2).then_some(())).await;
    let collected = json!({"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"});
    lab.patch(&format!("{}/status", pod_path("logs-0")), json!({"status": {"conditions": [collected]}})).await;
    eventually("its move", async || served.audit("--kind observed").await.pop()).await;
    lab.delete(&pod_path("logs-0")).await;
    eventually("no move in flight", async || served.budgets("").await["moves"].is_null().then_some(())).await;
}
