//! Preemptions and relocations, carried out, and the real kube-scheduler calling the extender.

use serde_json::{Value, json};

use crate::{
    harness::eventually,
    lab::{Lab, pod_path, script},
    served::Served,
    support::{Cluster, app, entries, text},
};

const PODS: &str = "/api/v1/namespaces/default/pods";

/// Restarts the scheduler with the settings of `docs/schedulers.md`, but with time enough for a loaded machine.
async fn extend_scheduler(lab: &Lab, served: &Served<'_>) {
    let extender = json!({
        "urlPrefix": format!("http://{}/extender/lab", served.server.address), "filterVerb": "filter",
        "prioritizeVerb": "prioritize", "weight": 20, "nodeCacheCapable": true, "ignorable": true, "httpTimeout": "60s",
    });
    lab.site.write("scheduler.json", json!({ "extenders": [extender] }).to_string());
    let config = lab.site.path("scheduler.json");
    script(&format!("kubelab.py run {} --scheduler-config {}", lab.home.display(), config.display())).await;
}

async fn home_of(lab: &Lab, pod: &str) -> String {
    let home = async || Some(lab.get(&pod_path(pod)).await["spec"]["nodeName"].as_str()?.to_owned());
    eventually("the pod to be scheduled", home).await
}

/// Waits until the scheduler has turned down so many pods with these words.
async fn turned_down(lab: &Lab, count: usize, words: &str) {
    let says = |pod: &&Value| pod["status"]["conditions"].to_string().contains(words);
    eventually(words, async || (lab.list(PODS).await.iter().filter(says).count() == count).then_some(())).await;
}

fn probe(name: &str, node: &str) -> Value {
    let spec =
        json!({"containers": [{"name": "main", "image": "app:1"}], "nodeSelector": {"kubernetes.io/hostname": node}});
    json!({"metadata": {"name": name}, "spec": spec})
}

#[tokio::test]
async fn the_room_that_victims_leave_waits_for_its_pod() {
    let stray = app("stray", 9.0).kind("Pod").priority(100).spec(json!({"schedulerName": "absent"})).pending(1);
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 100});
    let cluster = Cluster::of(["n1", "n2"]).with(app("low", 4.0).on(["n1", "n1", "n2"])).with(stray).with(class);
    let lab = Lab::with(&cluster.with(app("high", 6.0).priority(1000).on(["n2"]))).await;
    let served = lab.served("").await;
    extend_scheduler(&lab, &served).await;

    let needless = served.plan("preempt --pod default/stray-0 --node n1").await;
    served.budgets("--pause").await;
    served.approve(&needless).await;
    lab.delete(&pod_path("stray-0")).await;
    let is_gone = async || (served.run("explain --pod default/stray-0 --cluster lab").await.status == 2).then_some(());
    eventually("the mirror to show the deletion", is_gone).await;
    // With a cap of one, the second victim goes only if the first does not wait for a replacement.
    served.budgets("--resume --in-flight 1").await;
    served.ends(&needless, 0).await;
    assert!(lab.evictions().is_empty());

    // The pod is created only once its room has been made.
    let container = json!({"name": "main", "image": "app:1", "resources": {"requests": {"cpu": "9"}}});
    let spec = json!({"priorityClassName": "urgent", "containers": [container]});
    let new = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "new-0"}, "spec": spec});
    lab.site.write("new.json", new.to_string());
    served.run("plan preempt --pod default/new-0 --snapshot new.json --cluster lab --execute").await.exits(0);
    assert_eq!(lab.evictions().iter().map(|asked| asked.pod.as_str()).collect::<Vec<_>>(), ["low-0", "low-1"]);
    turned_down(&lab, 2, "held for default/new-0").await;
    lab.create(PODS, new).await;
    assert_eq!(home_of(&lab, "new-0").await, "n1");
    assert_eq!(served.replay_all().await, 2);
}

#[tokio::test]
async fn a_relocation_joins_up_scattered_room() {
    let cluster = Cluster::of(["n1", "n2"]).with(app("half", 5.0).on(["n1", "n2"]));
    let lab = Lab::with(&cluster.with(app("train", 8.0).kind("Pod").pending(1))).await;
    lab.run("plan preempt --pod default/train-0 --relocate --execute").await.exits(0);
    assert_eq!(home_of(&lab, "train-0").await, "n1");
    assert_eq!((lab.pods_on("n2").await.len(), lab.evictions().len()), (2, 1));
    assert!(lab.node("n1").await["spec"]["taints"].is_null());
}

#[tokio::test]
async fn the_scheduler_follows_the_plan_shuns_a_closed_node_and_does_without_rehome() {
    let cluster = Cluster::of(["n1", "n2", "n3", "n4", "n5"]).with(app("web", 2.0).on(["n1"; 3]));
    // A Job's replacement comes only after its move has finished.
    let cluster = cluster.with(app("work", 2.0).kind("Job").spec(json!({"restartPolicy": "Never"})).on(["n1"]));
    let cluster = cluster.patch("Job", "work", json!({"spec": {"manualSelector": true, "backoffLimit": 100}}));
    let lab = Lab::with(&cluster.with(app("db", 6.0).pinned("n2")).with(app("cache", 5.0).pinned("n3"))).await;
    let served = lab.served("").await;
    extend_scheduler(&lab, &served).await;
    served.run("shutdown --node n5 --grace-period 30s --cluster lab --execute").await.exits(0);

    // The plan packs, whereas the scheduler by itself would pick the empty nodes.
    let packing = include_str!("../../bench/policies/scheduler-packing.json");
    let mut packing: Value = serde_json::from_str(packing).unwrap();
    packing["profiles"][0]["plugins"] = json!({"score": {"disabled": [{"name": "PodTopologySpread"}]}});
    lab.site.write("packing.json", packing.to_string());
    let plan = served.json("plan drain --node n1 --scheduler-config packing.json --cluster lab").await["plan"].take();
    let planned: Vec<_> = entries(&plan["evictions"]).iter().map(|step| text(&step["destination"])).collect();
    assert_eq!(planned, ["n2", "n2", "n3", "n3"]);

    lab.patch("/api/v1/nodes/n5", json!({"spec": {"unschedulable": false}})).await;
    lab.create(PODS, probe("closed", "n5")).await;
    turned_down(&lab, 1, "NodeShutdown").await;
    served.approve(text(&plan["id"])).await;
    served.ends(text(&plan["id"]), 0).await;
    let counts = async || [lab.pods_on("n2").await.len(), lab.pods_on("n3").await.len(), lab.pods_on("n4").await.len()];
    let landed = eventually("the Job", async || Some(counts().await).filter(|it| it.iter().sum::<usize>() == 6)).await;
    assert_eq!(landed, [3, 3, 0]);

    drop(served);
    lab.create(PODS, probe("unaided", "n4")).await;
    assert_eq!(home_of(&lab, "unaided").await, "n4");
}
