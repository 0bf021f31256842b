//! Follows every pod through a watch on the API server, with none of Rehome's code.

use std::collections::{BTreeMap, BTreeSet};

use futures::{AsyncBufReadExt, StreamExt};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::{
    lab::{Lab, pod_path},
    support::{entries, is_going, is_ready, text},
};

/// Pods by UID.
pub type Pods = BTreeMap<String, Value>;

/// The pod whose creation tells the watch that it has seen everything before.
const LAST: &str = "end-of-watch";

pub struct Witness {
    before: Pods,
    events: JoinHandle<Vec<Value>>,
}

pub fn uid(object: &Value) -> String {
    text(&object["metadata"]["uid"]).into()
}

/// The name of its controller.
pub fn owner(pod: &Value) -> &str {
    text(&pod["metadata"]["ownerReferences"][0]["name"])
}

/// Under load the API server cuts a watch, which then goes on from the last event.
async fn follow(client: kube::Client, list: Value) -> Vec<Value> {
    let mut events = Vec::<Value>::new();
    loop {
        let version = text(&events.last().map_or(&list, |event| &event["object"])["metadata"]["resourceVersion"]);
        let request = http::Request::get(format!("/api/v1/pods?watch=1&resourceVersion={version}"));
        let mut lines = Box::pin(client.request_stream(request.body(Vec::new()).unwrap()).await.unwrap().lines());
        while let Some(event) = lines.next().await.and_then(|line| serde_json::from_str::<Value>(&line.ok()?).ok()) {
            assert_ne!(event["type"], "ERROR", "{event}");
            if event["object"]["metadata"]["name"] == LAST {
                return events;
            }
            events.push(event);
        }
    }
}

impl Lab {
    pub async fn witness(&self) -> Witness {
        let list = self.get("/api/v1/pods").await;
        let before = entries(&list["items"]).iter().map(|pod| (uid(pod), pod.clone())).collect();
        Witness { before, events: tokio::spawn(follow(self.client.clone(), list)) }
    }
}

impl Witness {
    pub async fn stop(self, lab: &Lab) -> Seen {
        let spec = json!({"schedulerName": "none", "containers": [{"name": "main", "image": "none"}]});
        lab.create("/api/v1/namespaces/default/pods", json!({"metadata": {"name": LAST}, "spec": spec})).await;
        let events = self.events.await.unwrap();
        lab.delete(&pod_path(LAST)).await;
        Seen { before: self.before, events }
    }
}

pub struct Seen {
    pub before: Pods,
    /// The watch's events, in order.
    pub events: Vec<Value>,
}

impl Seen {
    /// The highest value that a count had, looked at after each event.
    pub fn peak(&self, count: impl Fn(&Pods) -> usize) -> usize {
        let mut pods = self.before.clone();
        let after = |event: &Value| {
            let pod = &event["object"];
            if event["type"] == "DELETED" {
                pods.remove(&uid(pod))
            } else {
                pods.insert(uid(pod), pod.clone())
            };
            count(&pods)
        };
        self.events.iter().map(after).max().unwrap_or(0)
    }

    /// The UIDs of the pods that went.
    pub fn removed(&self) -> BTreeSet<String> {
        let gone = self.events.iter().filter(|event| event["type"] == "DELETED" || is_going(&event["object"]));
        gone.map(|event| uid(&event["object"])).collect()
    }

    /// The most moves that were under way at once: for each controller, the pods that it was short of, or that it
    /// had terminating.
    pub fn most_in_flight(&self) -> usize {
        let wanted = ready_counts(&self.before);
        self.peak(|pods| {
            let ready = ready_counts(pods);
            let going = |name: &str| pods.values().filter(|pod| owner(pod) == name && is_going(pod)).count();
            wanted.iter().map(|(name, all)| all.saturating_sub(*ready.get(name).unwrap_or(&0)).max(going(name))).sum()
        })
    }

    /// The most replicated workloads that had no ready pod at once.
    pub fn most_down(&self) -> usize {
        let is_job = |name: &str| {
            self.before.values().any(|it| owner(it) == name && it["metadata"]["ownerReferences"][0]["kind"] == "Job")
        };
        let replicated = ready_counts(&self.before).into_iter().filter(|(name, count)| *count > 1 && !is_job(name));
        let replicated: Vec<_> = replicated.map(|(name, _)| name).collect();
        self.peak(|pods| {
            let ready = ready_counts(pods);
            replicated.iter().filter(|name| !ready.contains_key(*name)).count()
        })
    }
}

fn ready_counts(pods: &Pods) -> BTreeMap<&str, usize> {
    let mut counts = BTreeMap::new();
    pods.values().filter(|pod| is_ready(pod)).for_each(|pod| *counts.entry(owner(pod)).or_default() += 1);
    counts
}
