//! A server on Postgres and a separate agent, which mirrors the lab as the cluster `lab`.

use rehome::api::{
    Connection,
    pb::{self, clusters_client::ClustersClient, executor_client::ExecutorClient},
};
use serde_json::Value;

use crate::{
    harness::{Server, Site, eventually},
    lab::Lab,
    process::Process,
    support::{Answer, entries, text},
};

pub struct Served<'l> {
    lab: &'l Lab,
    pub server: Server<'l>,
    pub agent: Process,
}

impl Lab {
    /// Returns once the cluster is current. `flags` are the server's.
    pub async fn served(&self, flags: &str) -> Served<'_> {
        let server = self.site.serve(flags).await;
        let agent = self.agent(&server.address, "");
        let served = Served::of(self, server, agent);
        served.current().await;
        served
    }

    pub fn agent(&self, address: &str, flags: &str) -> Process {
        Process::start(&self.site, &format!("agent --kubeconfig kubeconfig --cluster lab --server {address} {flags}"))
    }
}

impl<'l> Served<'l> {
    pub fn of(lab: &'l Lab, server: Server<'l>, agent: Process) -> Self {
        Self { lab, server, agent }
    }

    pub fn connect(&self) -> Connection {
        self.server.connect("")
    }

    pub async fn status(&self) -> Option<pb::ClusterStatus> {
        let listed = ClustersClient::new(self.connect()).list_clusters(pb::ListClustersRequest::default()).await;
        listed.ok()?.into_inner().clusters.pop()
    }

    pub async fn current(&self) {
        eventually("the mirror", async || self.status().await.filter(|status| status.problem.is_empty())).await;
    }

    /// `rehome WORDS --server ADDRESS`
    pub async fn run(&self, words: &str) -> Answer {
        self.lab.site.run(&format!("{words} --server {}", self.server.address)).await
    }

    pub fn spawn(&self, words: &str) -> Process {
        Process::start(&self.lab.site, &format!("{words} --server {}", self.server.address))
    }

    pub async fn json(&self, words: &str) -> Value {
        self.run(&format!("{words} -o json")).await.json()
    }

    /// Records `rehome plan WORDS` for the cluster, and gives the plan's id.
    pub async fn plan(&self, words: &str) -> String {
        text(&self.json(&format!("plan {words} --cluster lab")).await["plan"]["id"]).into()
    }

    pub async fn approve(&self, id: &str) {
        self.run(&format!("approve {id}")).await.exits(0);
    }

    /// Runs `rehome budgets FLAGS` on the cluster.
    pub async fn budgets(&self, flags: &str) -> Value {
        self.json(&format!("budgets --cluster lab {flags}")).await
    }

    /// Oldest first. `flags` are those of `rehome audit`.
    pub async fn audit(&self, flags: &str) -> Vec<Value> {
        entries(&self.json(&format!("audit --limit 100000 {flags}")).await["events"]).iter().rev().cloned().collect()
    }

    /// An approved plan as it stands.
    pub async fn progress(&self, id: &str) -> pb::WatchPlanResponse {
        let updates = ExecutorClient::new(self.connect()).watch_plan(pb::WatchPlanRequest { id: id.into() }).await;
        updates.unwrap().into_inner().message().await.unwrap().unwrap()
    }

    /// Waits until the plan, or one of its steps, is held up with these words.
    pub async fn waits(&self, id: &str, words: &str) {
        eventually(words, async || {
            let pb::WatchPlanResponse { progress, steps, .. } = self.progress(id).await;
            let mut messages = steps.into_iter().map(|step| step.message).chain(progress.map(|it| it.message));
            messages.any(|message| message.contains(words)).then_some(())
        })
        .await;
    }

    /// Follows a plan to its end, checks the exit status, and gives what was shown.
    pub async fn ends(&self, id: &str, status: i32) -> String {
        self.run(&format!("watch {id}")).await.exits(status).into()
    }

    /// Checks that every recorded plan replays identically, and gives their number.
    pub async fn replay_all(&self) -> usize {
        let listed = self.json("history list --limit 1000").await;
        for plan in entries(&listed["plans"]) {
            self.run(&format!("history replay {}", text(&plan["id"]))).await.exits(0);
        }
        entries(&listed["plans"]).len()
    }
}
