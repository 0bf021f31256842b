//! What the agent makes of the answers to an eviction.

use itertools::Itertools;
use serde_json::json;

use crate::{
    doubles::Webhook,
    harness::eventually,
    lab::{Lab, pod_path},
    support::{Cluster, app, entries, number, text},
    witness::uid,
};

fn statuses(lab: &Lab, pod: &str) -> Vec<u64> {
    lab.evictions().into_iter().filter(|asked| asked.pod == pod).map(|asked| asked.status).collect()
}

/// kubereboot/kured#1169
#[tokio::test]
async fn a_pod_that_comes_back_under_its_name_while_its_step_waits_is_never_evicted() {
    const BUDGET: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/db-pdb";
    let cluster = Cluster::of(["n1", "n2"])
        .with(app("db", 1.0).kind("StatefulSet").on(["n1"]).min_available(0))
        .with(app("web", 1.0).on(["n1", "n2"]))
        .patch("StatefulSet", "db", json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}));
    let lab = Lab::with(&cluster).await;
    let served = lab.served("").await;
    let (id, web) = (served.plan("drain --node n1").await, uid(&lab.get(&pod_path("web-0")).await));
    lab.patch(BUDGET, json!({"spec": {"minAvailable": 1}})).await;
    served.approve(&id).await;
    served.waits(&id, "db-pdb").await;

    let old = uid(&lab.get(&pod_path("db-0")).await);
    lab.delete(&pod_path("db-0")).await;
    let is_back = async || lab.pods_on("n2").await.contains(&"db-0".into()).then_some(());
    eventually("db-0 to come back", is_back).await;
    let new = uid(&lab.get(&pod_path("db-0")).await);
    lab.patch(BUDGET, json!({"spec": {"minAvailable": 0}})).await;

    assert!(served.ends(&id, 0).await.contains("2 of 2 pods moved"));
    assert!(old != new && uid(&lab.get(&pod_path("db-0")).await) == new);
    let asked = lab.evictions();
    assert!(asked.iter().all(|asked| [&old, &web].contains(&&asked.uid)), "{asked:?}");
    assert_eq!(asked.iter().filter(|asked| asked.status == 201).map(|asked| &asked.uid).collect_vec(), [&web]);
    assert_eq!(served.audit("--pod default/db-0").await.last().unwrap()["kind"], "AUDIT_KIND_ALREADY_GONE");
}

#[tokio::test]
async fn refusals_stall_no_other_step_and_a_failed_drain_keeps_its_cordon_and_resumes() {
    const WORDS: &str = "ledger's on a \"change freeze\" <until Monday>";
    let cluster = ["busy", "frozen", "plain"]
        .into_iter()
        .fold(Cluster::of(["n1", "n2"]), |cluster, name| cluster.with(app(name, 1.0).on(["n1", "n2"])));
    let lab = Lab::with(&cluster).await;
    let (webhook, served) = (Webhook::install(&lab).await, lab.served("").await);
    webhook.refuse("busy-0", 429, "not now");
    webhook.refuse("frozen-0", 403, WORDS);
    let id = served.plan("drain --node n1").await;
    served.approve(&id).await;

    eventually("the other pod to go", async || (lab.pods_on("n1").await == ["busy-0", "frozen-0"]).then_some(())).await;
    let backoffs = async |flags: &str| entries(&served.budgets(flags).await["backoffs"]).to_vec();
    let backoff = async || backoffs("").await.pop().filter(|it| number(&it["refusals"]) >= 3);
    assert_eq!(eventually("three refusals", backoff).await["pod"]["name"], "busy-0");
    let times = served.audit("--pod default/busy-0").await;
    let times = times.iter().map(|event| text(&event["time"]).parse::<jiff::Timestamp>().unwrap());
    // Events alternate: claimed, refused.
    let delays =
        times.skip(1).tuples().map(|(refused, claimed)| claimed.duration_since(refused).as_millis()).collect_vec();
    assert!(delays[0] >= 500 && delays[1] >= 1000, "{delays:?}");
    // A step has no backoff while it is being tried.
    served.budgets("--pause").await;
    eventually("the last try to be answered", backoff).await;
    assert!(backoffs("--clear-backoff default/busy-0").await.is_empty());
    webhook.allow("busy-0");
    served.budgets("--resume").await;

    assert!(served.ends(&id, 1).await.contains(WORDS));
    assert_eq!((lab.pods_on("n1").await, statuses(&lab, "frozen-0")), (vec!["frozen-0".into()], vec![403]));
    assert!(lab.is_cordoned("n1").await);
    let refusal = served.audit("--pod default/frozen-0 --kind refused").await.remove(0);
    let answer = format!("admission webhook \"guard.example.com\" denied the request: {WORDS}");
    assert_eq!((&refusal["status"], text(&refusal["answer"])), (&json!(403), &*answer));
    let warnings =
        async || lab.list("/api/v1/events?fieldSelector=reason%3DRehomeFailed,involvedObject.name%3Dfrozen-0").await;
    let warning = eventually("a Warning", async || warnings().await.pop()).await;
    assert!(warning["type"] == "Warning" && text(&warning["message"]).contains(&id), "{warning}");

    webhook.allow("frozen-0");
    served.run(&format!("approve {id} --wait")).await.exits(0);
    assert_eq!((statuses(&lab, "plain-0"), statuses(&lab, "frozen-0")), (vec![201], vec![403, 201]));
    assert!(served.run(&format!("approve {id}")).await.exits(1).contains("carried out already"));
}

#[tokio::test]
async fn a_hand_off_is_asked_for_until_its_operator_acts_or_time_is_up_and_is_never_deleted() {
    let vm = |name, node| app(name, 1.0).on([node]).annotate("descheduler.alpha.kubernetes.io/request-evict-only", "");
    let lab = Lab::with(&Cluster::of(["n1", "n2", "n3"]).with(vm("moved", "n1")).with(vm("stuck", "n2"))).await;
    lab.grant("delete").await;
    let (webhook, served) = (Webhook::install(&lab).await, lab.served("").await);
    webhook.refuse("moved-0", 429, "migration started");
    webhook.refuse("stuck-0", 400, "migration started");

    let command = served.spawn("plan drain --node n1 --cluster lab --execute");
    eventually("a second request", async || (statuses(&lab, "moved-0").len() > 1).then_some(())).await;
    assert_eq!(served.budgets("").await["moves"][0]["pod"]["name"], "moved-0");
    lab.delete(&pod_path("moved-0")).await;
    command.exits(0).await;
    assert_eq!(served.audit("--kind handed-off").await.len(), 1);

    let command = served.spawn("plan drain --node n2 --cluster lab --execute");
    // Set any sooner, the limit would hold for the cordon too.
    eventually("the first request", async || statuses(&lab, "stuck-0").pop()).await;
    served.budgets("--wait-limit 3s").await;
    let failed = command.exits(1).await;
    assert!(failed.contains("could not hand off default/stuck-0"), "{failed}");
    assert!(statuses(&lab, "stuck-0").len() > 1 && lab.pods_on("n2").await.contains(&"stuck-0".into()));
    assert!(lab.evictions().iter().all(|asked| !asked.is_deletion && asked.status != 201));
}
