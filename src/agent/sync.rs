//! Sends what the watchers see to the server, one call at a time.

use std::{collections::BTreeMap, time::Duration};

use prost::Message;
use tokio::{sync::mpsc, task::JoinSet};
use tonic::{Code, Status, codec::CompressionEncoding};

use super::{
    Agent, ends_epoch, insist,
    watch::{Seen, Watcher},
};
use crate::{
    api::pb::{self, clusters_client::ClustersClient},
    client,
    cluster::Kind,
};

const HEARTBEAT: Duration = Duration::from_secs(2);
/// How long changes are gathered for one call, so that a busy cluster costs the database few writes.
pub const GATHERING: Duration = Duration::from_millis(20);
/// Past this many unsent changes the watchers wait, so an absent server costs no more memory.
const BACKLOG: usize = 8192;
const BATCH_BYTES: usize = 2 << 20;

impl Agent {
    fn sync_request(&self, epoch: u64, problem: &str) -> pb::SyncClusterRequest {
        let (cluster, agent) = (self.cluster.clone(), self.name.clone());
        pb::SyncClusterRequest { cluster, agent, epoch, problem: problem.into(), ..Default::default() }
    }

    async fn sync(&self, request: pb::SyncClusterRequest, is_final: fn(Code) -> bool) -> Result<u64, Status> {
        let client = client!(ClustersClient, self.server).send_compressed(CompressionEncoding::Zstd);
        let call = || {
            let (mut client, request) = (client.clone(), request.clone());
            async move { client.sync_cluster(request).await }
        };
        Ok(insist("sync the cluster", is_final, call).await?.epoch)
    }

    /// Waits for an epoch of its own.
    pub(super) async fn enrol(&self) -> Result<u64, Status> {
        let is_refusal = |code| matches!(code, Code::Unauthenticated | Code::PermissionDenied | Code::InvalidArgument);
        self.sync(self.sync_request(0, "the agent is starting"), is_refusal).await
    }

    /// Lets another agent take over at once. If that fails, one still can after the usual silence.
    pub(super) async fn leave(&self, epoch: u64) {
        _ = self.sync(pb::SyncClusterRequest { leaving: true, ..self.sync_request(epoch, "") }, |_| true).await;
    }

    /// Runs until the epoch is over, and says why it is.
    pub(super) async fn mirror(&self, epoch: u64) -> Status {
        let ((seen, mut backlog), mut watchers) = (mpsc::channel(BACKLOG), JoinSet::new());
        let mut problems = BTreeMap::new();
        for kind in Kind::iter() {
            problems.insert(kind, format!("the agent is listing {}", kind.plural()));
            watchers.spawn(Watcher { kubernetes: self.kubernetes.clone(), kind, seen: seen.clone() }.run());
        }
        let (mut sequence, mut logged) = (0, String::new());
        while watchers.try_join_next().is_none() {
            let mut next = tokio::time::timeout(HEARTBEAT, backlog.recv()).await.ok().flatten();
            if backlog.len() < BACKLOG / 16 {
                tokio::time::sleep(GATHERING).await;
            }
            let (mut changes, mut bytes) = (Vec::new(), 0);
            while let Some(seen) = next {
                match seen {
                    Seen::Change(change) => {
                        bytes += change.encoded_len();
                        changes.push(change);
                    }
                    Seen::Problem(kind, Some(problem)) => drop(problems.insert(kind, problem)),
                    Seen::Problem(kind, None) => drop(problems.remove(&kind)),
                }
                next = if bytes < BATCH_BYTES { backlog.try_recv().ok() } else { None };
            }
            let is_behind = bytes >= BATCH_BYTES;
            let problem =
                problems.values().next().map_or(if is_behind { "the agent is catching up" } else { "" }, |it| it);
            if problem != std::mem::replace(&mut logged, problem.into()) {
                tracing::info!("{}", if problem.is_empty() { "the mirror is current" } else { problem });
            }
            sequence += 1;
            let request = pb::SyncClusterRequest { changes, sequence, ..self.sync_request(epoch, problem) };
            if let Err(status) = self.sync(request, ends_epoch).await {
                return status;
            }
        }
        Status::internal("a watcher has failed")
    }
}
