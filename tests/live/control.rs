//! Approving, cancelling and failing, and what each leaves on the nodes.

use rehome::api::pb::{self, planner_client::PlannerClient};
use serde_json::json;

use crate::{
    harness::eventually,
    lab::{Lab, pod_path},
    served::Served,
    support::{Cluster, NOW, app, node, text},
};

/// The reason for which Admit refuses every pod for the node. Empty if it admits them.
pub async fn refusal(served: &Served<'_>, node: &str) -> String {
    let request = pb::AdmitRequest { cluster: "lab".into(), node: node.into(), ..Default::default() };
    let answer = PlannerClient::new(served.connect()).admit(request).await.unwrap().into_inner();
    assert_eq!(answer.admitted, answer.reason.is_empty());
    answer.reason
}

#[tokio::test]
async fn only_a_current_approval_acts_and_a_cancellation_undoes_only_what_its_plan_set() {
    let cluster =
        Cluster::of(["n1", "n3", "n4"]).with(node("n2").cordoned()).with(app("web", 1.0).on(["n1", "n2", "n3", "n4"]));
    let lab = Lab::with(&cluster).await;
    let served = lab.served("").await;
    lab.site.write("node.json", Cluster::of(["extra"]).list().to_string());
    let offline = text(&served.json("plan drain node-1 --snapshot cluster.json").await["plan"]["id"]).to_owned();
    for (id, cause) in [
        (offline, "snapshot"),
        (served.plan(&format!("drain n1 --now {NOW}")).await, "supplied time"),
        (served.plan("drain n1 --snapshot node.json").await, "supplied Node"),
        (served.plan("taints").await, "forecast"),
    ] {
        assert!(served.run(&format!("approve {id}")).await.exits(1).contains(cause));
    }
    let (expiring, wide, narrow) = (
        served.plan("drain n3").await,
        served.plan("drain n1 n2 n3 --node-label stage=out").await,
        served.plan("drain n3").await,
    );
    served.run(&format!("approve {wide} -o html")).await.exits(2);
    assert!(served.run(&format!("watch {wide}")).await.exits(1).contains("has not been approved"));
    served.budgets("--pause").await;
    assert!(served.run(&format!("approve {expiring} --valid-for 1s --wait")).await.exits(1).contains("expired"));
    assert!(lab.writes().is_empty() && refusal(&served, "n1").await.is_empty());

    served.budgets("--resume --in-flight 0").await;
    for id in [&wide, &narrow] {
        served.approve(id).await;
        served.waits(id, "cap of 0").await;
    }
    assert_eq!([refusal(&served, "n1").await, refusal(&served, "n4").await], ["NodeDraining", ""]);
    assert!(text(&lab.node("n1").await["metadata"]["annotations"]["rehome.io/set"]).contains(&wide));
    assert_eq!(lab.node("n2").await["metadata"]["labels"]["stage"], "out");
    let cordons = async || [lab.is_cordoned("n1").await, lab.is_cordoned("n2").await, lab.is_cordoned("n3").await];
    served.run(&format!("cancel {wide} --wait")).await.exits(0);
    assert_eq!(cordons().await, [false, true, true]);
    served.run(&format!("cancel {narrow} --wait")).await.exits(0);
    assert_eq!(cordons().await, [false, true, false]);
    assert!(lab.node("n3").await["metadata"]["annotations"].is_null() && refusal(&served, "n1").await.is_empty());
    assert!(lab.writes().iter().all(|write| write["verb"] == "patch"));
    assert!(lab.writes().iter().all(|it| it["objectRef"]["name"] != "n2" || it["requestObject"]["spec"].is_null()));
    assert!(lab.node("n2").await["metadata"]["labels"]["stage"].is_null());
    assert!(served.run(&format!("approve {wide}")).await.exits(1).contains("cancelled"));
}

#[tokio::test]
async fn a_replacement_that_stays_unready_halts_the_plan_and_a_stopped_command_is_undone() {
    let cluster = Cluster::of(["n1", "n2", "n3"])
        .with(
            app("web", 1.0).on(["n1", "n1", "n3"]).max_unavailable(1).spec(json!({"terminationGracePeriodSeconds": 1})),
        )
        .with(app("api", 1.0).on(["n2", "n2", "n3"]).max_unavailable(1));
    let lab = Lab::start(&cluster.items, "--start 3600").await;

    lab.run("budgets --in-flight 0").await.exits(0);
    let killed = lab.spawn("plan drain --node n2 --execute");
    killed.logged("cap of 0").await;
    drop(killed);
    lab.run("budgets --in-flight 10").await.exits(0);
    let left = lab.run("history list -o json").await.json();
    lab.run(&format!("cancel {}", text(&left["plans"][0]["id"]))).await.exits(0);
    assert!(!lab.is_cordoned("n2").await && lab.evictions().is_empty());

    let command = lab.spawn("plan drain --node n2 --execute");
    eventually("the first eviction", async || lab.evictions().pop()).await;
    command.signal("INT").await;
    assert!(command.exits(1).await.contains("cancelled"));
    assert!(!lab.is_cordoned("n2").await && lab.evictions().len() == 1);

    lab.run("budgets --wait-limit 3s").await.exits(0);
    let failed = lab.run("plan drain --node n1 --execute -o json").await;
    assert!(failed.exits(1).contains("its replacement was not ready"), "{failed:?}");
    assert!(lab.is_cordoned("n1").await);
    assert_eq!(lab.evictions().iter().filter(|asked| asked.pod.starts_with("web")).count(), 1);
    let listed = lab.run("history list --state failed -o json").await.json();
    lab.run(&format!("cancel {}", text(&listed["plans"][0]["id"]))).await.exits(0);
    assert!(!lab.is_cordoned("n1").await);

    for flags in ["--snapshot cluster.json", "--dry-run", "--now 2027-01-01T00:00:00Z", "--server localhost:1"] {
        assert!(lab.run(&format!("plan drain n1 --execute {flags}")).await.exits(2).contains("--execute"));
    }
}

#[tokio::test]
async fn an_agent_cleans_up_after_a_crash_and_a_claim_sees_what_has_changed_since_planning() {
    let cluster =
        Cluster::of(["n1", "n2"]).with(app("web", 1.0).on(["n1", "n2"])).with(app("api", 1.0).on(["n1", "n2"]));
    let lab = Lab::with(&cluster.with(node("n3").cpus(0.5))).await;
    let [left, others] = ["left", "others"].map(|key| json!({"key": key, "effect": "PreferNoSchedule"}));
    let note = json!([{"set": {"taint": left}, "plans": {"crashed": "2020-01-01T00:00:00Z"}}]).to_string();
    let crash = json!({"metadata": {"annotations": {"rehome.io/set": note}}, "spec": {"taints": [left, others]}});
    lab.patch("/api/v1/nodes/n3", crash).await;
    let served = lab.served("").await;
    assert_eq!(lab.node("n3").await["spec"]["taints"], json!([others]));
    let (full, empty) = (served.plan("drain n1").await, served.plan("drain n3").await);
    lab.patch(&pod_path("api-0"), json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}})).await;
    let late = json!({"nodeName": "n3", "containers": [{"name": "main", "image": "app:1"}]});
    lab.create("/api/v1/namespaces/default/pods", json!({"metadata": {"name": "late"}, "spec": late})).await;
    lab.patch("/api/v1/nodes/n2", json!({"spec": {"taints": [{"key": "full", "effect": "NoSchedule"}]}})).await;
    eventually("the mirror", async || served.status().await.filter(|status| status.pods == 5)).await;

    served.approve(&empty).await;
    served.waits(&empty, "default/late is on n3 and not in this plan").await;
    served.approve(&full).await;
    served.waits(&full, "do-not-disrupt").await;
    let has_nowhere =
        |step: &pb::StepProgress| step.reasons.iter().any(|it| it.code() == pb::ReasonCode::NoDestination);
    eventually("web-0 to wait", async || served.progress(&full).await.steps.into_iter().find(has_nowhere)).await;
    assert!(lab.evictions().is_empty());

    lab.patch("/api/v1/nodes/n2", json!({"spec": {"taints": null}})).await;
    lab.delete(&pod_path("late")).await;
    served.ends(&empty, 0).await;
    assert!(served.ends(&full, 1).await.contains("could not evict default/api-0"));
    assert_eq!(lab.pods_on("n1").await, ["api-0"]);

    assert_eq!(served.progress(&empty).await.nodes[0].state(), pb::NodeState::Empty);
    served.run(&format!("cancel {empty}")).await.exits(0);
    assert_ne!(served.progress(&empty).await.nodes[0].state(), pb::NodeState::Empty);
}
