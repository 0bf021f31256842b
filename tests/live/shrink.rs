//! Shutdowns and scale-downs, carried out.

use itertools::Itertools;
use rehome::api::pb::{self, executor_client::ExecutorClient};
use serde_json::json;

use crate::{
    control::refusal,
    harness::eventually,
    lab::Lab,
    served::Served,
    support::{Cluster, app, is_going, text},
    witness::Pods,
};

async fn shutdown_status(served: &Served<'_>) -> pb::GetNodeShutdownResponse {
    let request = pb::GetNodeShutdownRequest { cluster: "lab".into(), node: "n1".into() };
    ExecutorClient::new(served.connect()).get_node_shutdown(request).await.unwrap().into_inner()
}

#[tokio::test]
async fn a_shutdown_goes_band_by_band_and_closes_the_node_until_it_returns() {
    let cluster = Cluster::of(["n1", "n2"])
        .with(app("web", 1.0).on(["n1", "n1"]).max_unavailable(0))
        .with(
            app("dns", 1.0)
                .on(["n1"])
                .priority(2_000_000_000)
                .spec(json!({"priorityClassName": "system-cluster-critical"})),
        )
        .with(app("logs", 0.1).kind("DaemonSet").on(["n1"]))
        .with(app("etcd", 0.1).kind("Pod").on(["n1"]).annotate("kubernetes.io/config.mirror", "hash"));
    let lab = Lab::with(&cluster).await;
    lab.grant("delete").await;
    let (mut served, witness) = (lab.served("").await, lab.witness().await);
    // An hour's grace for the first band, so a plan that waited it out would never end.
    let words = "shutdown --node n1 --grace-period 1h --critical-grace-period 20s --cluster lab --execute";
    served.budgets("--in-flight 0").await;
    served.run(words).await.exits(0);

    let asked = lab.evictions();
    assert!(asked.iter().all(|asked| asked.is_deletion && !asked.uid.is_empty()));
    assert_eq!(
        asked.iter().map(|it| (&it.pod[..3], it.grace.unwrap())).collect_vec(),
        [("web", 30), ("web", 30), ("dns", 20)]
    );
    let seen = witness.stop(&lab).await;
    let overlap = |pods: &Pods| {
        let going = pods.values().filter(|pod| is_going(pod)).map(|pod| &pod["metadata"]["labels"]["app"]);
        going.unique().count()
    };
    assert_eq!(seen.peak(overlap), 1);
    assert!(lab.is_cordoned("n1").await && lab.pods_on("n1").await == ["etcd-0", "logs-0"]);

    let before = shutdown_status(&served).await;
    assert!(before.shutting_down && before.start_time.is_some() && before.end_time.is_some());
    served.server.restart("").await;
    assert_eq!(shutdown_status(&served).await, before);
    assert_eq!([refusal(&served, "n1").await, refusal(&served, "n2").await], ["NodeShutdown", ""]);
    lab.patch("/api/v1/nodes/n1/status", json!({"status": {"nodeInfo": {"bootID": "second"}}})).await;
    eventually("the node to return", async || refusal(&served, "n1").await.is_empty().then_some(())).await;

    served.current().await;
    let id = text(&served.json(words).await["plan"]["id"]).to_owned();
    assert_eq!(refusal(&served, "n1").await, "NodeShutdown");
    served.run(&format!("cancel {id} --wait")).await.exits(0);
    assert_eq!(refusal(&served, "n1").await, "");

    served.budgets("--pause").await;
    let stalled = served.json("shutdown --node n2 --grace-period 1m --cluster lab").await;
    served.approve(text(&stalled["plan"]["id"])).await;
    lab.patch("/api/v1/nodes/n2/status", json!({"status": {"nodeInfo": {"bootID": "second"}}})).await;
    assert!(served.ends(text(&stalled["plan"]["id"]), 1).await.contains("the node has returned"));
    assert_eq!((lab.evictions().len(), served.replay_all().await), (3, 3));
}

#[tokio::test]
async fn a_scale_down_has_the_controller_remove_the_chosen_pods_unless_the_count_is_not_ours() {
    const WEB: &str = "/apis/apps/v1/namespaces/default/deployments/web";
    let cluster = Cluster::of(["n1", "n2"])
        .with(app("web", 1.0).on(["n1", "n1", "n1", "n1", "n2"]))
        .with(app("owned", 1.0).on(["n1", "n2"]))
        .patch("Deployment", "owned", json!({"metadata": {"annotations": {"argocd.argoproj.io/tracking-id": "shop"}}}));
    let lab = Lab::start(&cluster.items, "--also deployment").await;
    let served = lab.served("").await;
    let pack = "plan scale-down --workload deployment/default/web --replicas 4 --order pack --cluster lab --execute";
    assert!(served.run(pack).await.exits(1).contains("forbidden"));
    lab.grant("scale").await;

    // Left to itself, the controller would take a pod from the crowded node.
    let stale = served.plan("scale-down --workload deployment/default/web --replicas 2").await;
    served.run(pack).await.exits(0);
    assert_eq!((lab.pods_on("n2").await, &lab.get(WEB).await["spec"]["replicas"]), (vec!["owned-1".into()], &json!(4)));
    let went = served.audit("--kind scaled-away").await;
    assert_eq!(
        went.iter().map(|it| [text(&it["pod"]["name"]), text(&it["cause"])]).collect_vec(),
        [["web-4", "as chosen"]]
    );

    assert!(served.run(&format!("approve {stale} --wait")).await.exits(1).contains("its count has been changed to 4"));
    assert_eq!(lab.get(WEB).await["spec"]["replicas"], 4);
    assert!(lab.list("/api/v1/pods").await.iter().all(|pod| pod["metadata"]["annotations"].is_null()));

    let owned = "plan scale-down --workload deployment/default/owned --replicas 1 --cluster lab --execute";
    assert!(served.run(owned).await.exits(1).contains("sets the replica count"));
    served.run(&format!("{owned} --allow-owned-count")).await.exits(0);
    assert!(lab.evictions().is_empty());
}
