//! Mirrors a cluster to a server, and carries out the steps that the server hands it. It decides nothing.

mod kubernetes;
mod list;
mod marks;
mod removal;
mod steps;
mod sync;
mod watch;

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::{Code, Status};

pub use kubernetes::Kubernetes;
pub use sync::GATHERING;

use crate::api::Connection;

/// How long a stopping agent tries to finish its steps and take its leave.
const FAREWELL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Agent {
    kubernetes: Kubernetes,
    server: Connection,
    cluster: String,
    /// Tells this process from any other.
    name: String,
}

/// The delays between tries at a call that must get through in the end.
fn delays() -> impl Iterator<Item = Duration> {
    let growth = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100));
    growth.with_max_delay(Duration::from_secs(2)).with_jitter().without_max_times().build()
}

/// Repeats a call to the server until it is answered or refused for a cause that `is_final` names.
async fn insist<T, F>(what: &str, is_final: fn(Code) -> bool, mut call: impl FnMut() -> F) -> Result<T, Status>
where
    F: Future<Output = Result<tonic::Response<T>, Status>>,
{
    let (mut delays, mut last) = (delays(), None);
    loop {
        let answer = tokio::time::timeout(Duration::from_secs(30), call()).await;
        match answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer in 30 s"))) {
            Ok(answer) => return Ok(answer.into_inner()),
            Err(status) if is_final(status.code()) => return Err(status),
            Err(status) if last.replace(status.code()) != Some(status.code()) => {
                tracing::warn!("cannot {what} yet: {}", status.message());
            }
            Err(_) => {}
        }
        tokio::time::sleep(delays.next().unwrap_or_default()).await;
    }
}

/// Whether the server no longer knows the agent's epoch, or cannot take what it sends.
fn ends_epoch(code: Code) -> bool {
    matches!(code, Code::Aborted | Code::NotFound | Code::InvalidArgument | Code::OutOfRange)
}

impl Agent {
    pub fn new(kubernetes: Kubernetes, server: Connection, cluster: &str) -> Self {
        let name = uuid::Uuid::now_v7().simple().to_string().split_off(20);
        Self { kubernetes, server, cluster: cluster.into(), name }
    }

    /// Runs until `stop` is cancelled. While another agent has the cluster, it stands by.
    /// It fails only if the server refuses it outright.
    pub async fn run(self, stop: CancellationToken) -> Result<(), Status> {
        let (reports, reported) = mpsc::unbounded_channel();
        let (tasks, mut epoch) = (TaskTracker::new(), None);
        tasks.spawn(self.clone().send_reports(reported));
        let work = async {
            loop {
                let granted = *epoch.insert(self.enrol().await?);
                tracing::info!(cluster = self.cluster, epoch = granted, "mirroring the cluster as {}", self.name);
                let status = tokio::select! {
                    status = self.mirror(granted) => status,
                    status = self.take_steps(granted, &tasks, &reports) => status,
                };
                tracing::warn!("starting afresh: {}", status.message());
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        let ended = stop.run_until_cancelled(work).await.unwrap_or(Ok(()));
        drop(reports);
        tasks.close();
        let farewell = async {
            tasks.wait().await;
            if let Some(epoch) = epoch {
                self.leave(epoch).await;
            }
        };
        _ = tokio::time::timeout(FAREWELL, farewell).await;
        ended
    }
}
