//! The extender and `Admit`, on a cluster whose agent the test plays.

use rehome::api::pb::{
    self, clusters_client::ClustersClient, executor_client::ExecutorClient, object_change::Change,
    plan_evictions_request::Intent,
};
use serde_json::{Value, json};

use super::harness::{Server, Site, change, put};
use crate::support::{App, Cluster, app, entries, node, text};

const NODES: [&str; 5] = ["n1", "n2", "n3", "spare1", "spare2"];

struct Mirrored<'s> {
    server: Server<'s>,
    last: pb::SyncClusterRequest,
}

/// Each `new` pod needs a `web` pod gone from n1 or n2, and each of those fits on one spare node.
fn cluster() -> Cluster {
    let small = NODES[2..].iter().fold(Cluster::of(["n1", "n2"]), |cluster, name| cluster.with(node(name).cpus(5.0)));
    small.with(app("web", 4.0).on(["n1", "n2", "n3"])).with(app("new", 8.0).priority(100).pending(2))
}

fn pod_of(app: App, name: &str) -> Value {
    Cluster::from(app).pod(name).clone()
}

impl<'s> Mirrored<'s> {
    async fn start(site: &'s Site) -> Self {
        let last = pb::SyncClusterRequest { cluster: "prod".into(), agent: "test".into(), ..Default::default() };
        let mut mirrored = Self { server: site.serve("").await, last };
        mirrored.sync(Vec::new()).await;
        mirrored.sync(cluster().items.iter().map(put).collect()).await;
        mirrored
    }

    async fn sync(&mut self, changes: Vec<pb::ObjectChange>) {
        let request = pb::SyncClusterRequest { changes, ..self.last.clone() };
        let answer = ClustersClient::new(self.server.connect("")).sync_cluster(request).await.unwrap();
        (self.last.epoch, self.last.sequence) = (answer.get_ref().epoch, self.last.sequence + 1);
    }

    /// Approves a plan that makes room for a pod on a node.
    async fn preempt(&mut self, pod: &str, node: &str) -> String {
        self.sync(Vec::new()).await;
        let intent =
            pb::Preempt { pods: vec![format!("default/{pod}")], nodes: vec![node.into()], ..Default::default() };
        let (cluster, intent) = ("prod".into(), Some(Intent::Preempt(intent)));
        let request = pb::PlanEvictionsRequest { cluster, intent, approve: true, ..Default::default() };
        self.server.plan("", request).await.unwrap().id
    }

    async fn claim(&mut self) -> usize {
        self.sync(Vec::new()).await;
        let request = pb::ClaimStepsRequest { cluster: "prod".into(), epoch: self.last.epoch };
        ExecutorClient::new(self.server.connect("")).claim_steps(request).await.unwrap().get_ref().steps.len()
    }

    /// The status and the body of the answer.
    async fn post(&self, path: &str, body: &Value) -> (u16, String) {
        let (line, body) = (format!("POST /extender/{path}"), body.to_string());
        let (status, answer) = self.server.http_with(&line, &[&format!("Content-Length: {}", body.len())], &body).await;
        (status, answer.split_once("\r\n\r\n").unwrap().1.into())
    }

    async fn ask(&self, verb: &str, body: Value) -> Value {
        let (status, answer) = self.post(&format!("prod/{verb}"), &body).await;
        assert_eq!(status, 200, "{answer}");
        // A chunked answer has its length before it, and a zero after.
        serde_json::from_str(answer.lines().find(|line| line.starts_with(['{', '['])).unwrap()).unwrap()
    }

    async fn favoured(&self, pod: &Value) -> Vec<String> {
        let scores = self.ask("prioritize", json!({"Pod": pod, "Nodes": null, "NodeNames": NODES})).await;
        entries(&scores).iter().filter(|it| it["Score"] == 10).map(|it| text(&it["Host"]).into()).collect()
    }

    async fn admit(&self, pod: &Value, node: &str) -> pb::AdmitResponse {
        let request = pb::AdmitRequest {
            cluster: "prod".into(),
            node: node.into(),
            pod: format!("default/{}", text(&pod["metadata"]["name"])),
            manifest: pod.to_string().into(),
            ..Default::default()
        };
        self.server.planner("").admit(request).await.unwrap().into_inner()
    }
}

#[tokio::test]
async fn room_is_held_for_its_pod_until_that_is_deleted() {
    let site = Site::new().await;
    let mut prod = Mirrored::start(&site).await;
    let (id, new) = (prod.preempt("new-0", "n1").await, cluster().pod("new-0").clone());
    let [low, high] = [100, 101].map(|priority| pod_of(app("other", 3.0).priority(priority).pending(1), "other-0"));

    let refusal = prod.admit(&low, "n1").await;
    assert_eq!((refusal.admitted, refusal.reason.as_str(), refusal.plan_id), (false, "RoomHeld", id));
    for (pod, node) in [(&low, "n2"), (&high, "n1"), (&new, "n1")] {
        assert!(prod.admit(pod, node).await.admitted);
    }
    assert_eq!(prod.favoured(&new).await, ["n1"]);

    let by_name = prod.ask("filter", json!({"Pod": low, "Nodes": null, "NodeNames": ["n1", "n2"]})).await;
    assert_eq!(by_name["NodeNames"], json!(["n2"]));
    assert!(text(&by_name["FailedAndUnresolvableNodes"]["n1"]).contains("held for default/new-0"));
    let nodes = Cluster::of(["n1", "n2"]).items;
    let whole = prod.ask("filter", json!({"Pod": low, "Nodes": {"items": nodes}, "NodeNames": null})).await;
    assert_eq!(whole["Nodes"]["items"], json!(nodes[1..]));

    let name = pb::ObjectName { namespace: "default".into(), name: "new-0".into() };
    prod.sync(vec![change(&new, Change::Delete(name))]).await;
    assert!(prod.admit(&low, "n1").await.admitted);
    assert_eq!(prod.claim().await, 0, "its victim is spared");
}

#[tokio::test]
async fn each_replacement_gets_a_destination_of_its_own_while_the_mirror_lags() {
    let site = Site::new().await;
    let mut prod = Mirrored::start(&site).await;
    prod.preempt("new-0", "n1").await;
    prod.preempt("new-1", "n2").await;
    assert_eq!(prod.claim().await, 2);

    let [mut first, second, surplus] = [3, 4, 5].map(|at| pod_of(app("web", 4.0).pending(6), &format!("web-{at}")));
    let (one, other) = (prod.favoured(&first).await, prod.favoured(&second).await);
    assert_eq!(std::collections::BTreeSet::from([&*one[0], &*other[0]]), ["spare1", "spare2"].into());
    assert_eq!(prod.favoured(&first).await, one, "a retry");
    assert!(prod.favoured(&surplus).await.is_empty());
    assert!(prod.favoured(&pod_of(app("db", 4.0).pending(1), "db-0")).await.is_empty());

    first["spec"]["nodeName"] = one[0].as_str().into();
    prod.sync(vec![put(&first)]).await;
    assert_eq!(prod.favoured(&second).await, other);
}

#[tokio::test]
async fn a_bad_call_is_told_its_fault() {
    let site = Site::new().await;
    let (prod, pod) = (Mirrored::start(&site).await, cluster().pod("new-0").clone());
    for (path, body, status, words) in [
        ("prod/filter", json!({"NodeNames": ["n1"]}), 400, "missing field `Pod`"),
        ("prod/prioritize", json!({"Pod": pod}), 400, "needs NodeNames or Nodes"),
        ("dev/filter", json!({"Pod": pod, "NodeNames": ["n1"]}), 404, "no agent has synced"),
    ] {
        let answer = prod.post(path, &body).await;
        assert!(answer.0 == status && answer.1.contains(words), "{answer:?}");
    }
}
