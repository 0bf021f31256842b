//! A server on Postgres and a separate agent, which mirrors the lab as the cluster `lab`.
#![allow(dead_code, reason = "not every part is in use at all times")]

use std::{
    fs::{self, File},
    path::PathBuf,
};

use rehome::api::{
    Connection,
    pb::{self, clusters_client::ClustersClient, executor_client::ExecutorClient},
};
use serde_json::Value;
use tokio::process::{Child, Command};

use crate::{
    harness::{Ran, Server, Site, eventually},
    lab::Lab,
    support::{entries, text},
};

impl Ran {
    /// The response of a command that gave one.
    pub fn json(&self) -> Value {
        assert!([0, 3].contains(&self.status), "{self:#?}");
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// Checks the exit status, and gives standard error.
    #[track_caller]
    pub fn exits(&self, status: i32) -> &str {
        assert!(self.status == status, "exit {}, not {status}:\n{}\n{}", self.status, self.stdout, self.stderr);
        &self.stderr
    }
}

/// A command in the background. Dropping it sends SIGKILL.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn start(site: &Site, words: &str) -> Self {
        let log = site.path(&format!("{}.log", uuid::Uuid::now_v7()));
        let file = File::create(&log).unwrap();
        Self { child: site.command(words).stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(), log }
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub async fn logged(&self, text: &str) {
        eventually(text, async || self.log().contains(text).then_some(())).await;
    }

    /// Such as `INT` or `STOP`.
    pub async fn signal(&self, name: &str) {
        let line = format!("kill -{name} {}", self.child.id().unwrap());
        assert!(Command::new("sh").args(["-c", &line]).status().await.unwrap().success());
    }

    /// Waits for it to end, checks its exit status, and gives all that it printed.
    pub async fn exits(mut self, status: i32) -> String {
        let exit = eventually("a command to end", async || self.child.try_wait().unwrap()).await;
        assert!(exit.code() == Some(status), "{exit}, not {status}:\n{}", self.log());
        self.log()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}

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
    pub async fn run(&self, words: &str) -> Ran {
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
