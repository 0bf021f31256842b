//! Who carries out a command's plan: the agent of a named cluster, or one that lives as long as the command.

use std::time::Duration;

use anyhow::bail;
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::{Failure, backend::Backend, kubeconfig::KubeOptions, progress::Display};
use crate::{
    agent::{Agent, Kubernetes},
    api::{
        Connection, Invalid,
        pb::{self, history_client::HistoryClient},
    },
    client,
    server::{App, in_process},
};

/// Starts the name of a cluster that is known only by a kubeconfig.
const LOCAL: &str = "local:";
const POLL: Duration = Duration::from_millis(20);
/// The time that a write gets to show in the mirror.
const WATCH_LAG: Duration = Duration::from_secs(1);
const LONGEST_START: Duration = Duration::from_secs(300);

pub struct Session {
    pub connection: Connection,
    pub cluster: String,
    agent: Option<(CancellationToken, JoinHandle<Result<(), Status>>)>,
}

pub fn local_name(kubernetes: &Kubernetes) -> String {
    format!("{LOCAL}{:.122}", kubernetes.address)
}

/// Another command may have the cluster, or may have died with it. Only its next call, or its silence, tells which.
async fn await_other_agent(app: &App, cluster: &str, display: &Display) -> Result<(), Status> {
    let heard = app.latest(cluster).await?.row.heard;
    loop {
        let live = app.latest(cluster).await?;
        if !live.row.has_agent(live.now()) || live.row.heard > heard {
            return Ok(());
        }
        display.wait("another command had the cluster a moment ago");
        sleep(POLL).await;
    }
}

/// Also waits for what stopping plans undo, so that a new plan does not count on it.
async fn await_mirror(app: &App, cluster: &str, display: &Display) -> anyhow::Result<()> {
    let (give_up, mut undone) = (Instant::now() + LONGEST_START, jiff::Timestamp::MIN);
    loop {
        let live = app.latest(cluster).await?;
        if live.state.ledger.runs().any(|run| run.is_stopping()) {
            undone = live.now() + WATCH_LAG;
        }
        let undoing = (live.row.heard < undone).then(|| "an earlier plan is still stopping".to_owned());
        match live.row.trouble(live.now()).or(undoing) {
            None => return Ok(()),
            Some(trouble) if Instant::now() > give_up => bail!("the cluster is not ready: {trouble}"),
            Some(trouble) => display.wait(&trouble),
        }
        sleep(POLL).await;
    }
}

impl Session {
    pub async fn named(backend: &Backend, cluster: &str) -> Result<Self, Failure> {
        Ok(Self { connection: backend.connect().await?, cluster: cluster.into(), agent: None })
    }

    /// Runs a server and an agent in this process. Of the plans that a command left running, only `resumed` goes on.
    pub async fn local(backend: &Backend, kubernetes: Kubernetes, resumed: &str) -> Result<Self, Failure> {
        kubernetes.check_access().await?;
        let (app, cluster, display) =
            (App::new(backend.database.open().await?), local_name(&kubernetes), Display::new());
        app.store.create_cluster(&cluster).await?;
        await_other_agent(&app, &cluster, &display).await?;
        app.abandon_runs(&cluster, resumed).await?;
        let (connection, stop) = (in_process(&app), CancellationToken::new());
        let agent = tokio::spawn(Agent::new(kubernetes, connection.clone(), &cluster).run(stop.clone()));
        await_mirror(&app, &cluster, &display).await?;
        Ok(Self { connection, cluster, agent: Some((stop, agent)) })
    }

    /// For a recorded plan. One that `--execute` made needs an agent in this process again, which starts no further
    /// step of it unless it `resumes`.
    pub async fn of_plan(backend: &Backend, kube: &KubeOptions, id: &str, resumes: bool) -> Result<Self, Failure> {
        let mut session = Self::named(backend, "").await?;
        let request = pb::GetPlanRequest { id: id.into(), ..Default::default() };
        let record = client!(HistoryClient, session.connection).get_plan(request).await?.into_inner().record;
        let pb::PlanRecord { id, cluster, .. } = record.unwrap_or_default();
        let Some(address) = cluster.strip_prefix(LOCAL).filter(|_| backend.remote.server.is_none()) else {
            session.cluster = cluster;
            return Ok(session);
        };
        let kubernetes = kube.connect().await?;
        if local_name(&kubernetes) != cluster {
            let other = &kubernetes.address;
            return Err(Invalid(format!(
                "the plan is for the cluster at {address}, but the kubeconfig's is at {other}"
            ))
            .into());
        }
        Self::local(backend, kubernetes, if resumes { id.as_str() } else { "" }).await
    }

    /// Whether plans move on only while this command runs.
    pub fn is_local(&self) -> bool {
        self.agent.is_some()
    }

    /// Lets the agent send its last reports and give up the cluster.
    pub async fn close(self) {
        if let Some((stop, agent)) = self.agent {
            stop.cancel();
            _ = agent.await;
        }
    }
}
