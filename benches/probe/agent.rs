//! Mirrors a cluster to a server as an agent would, with no Kubernetes behind it.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use rehome::{
    api::{
        Connection,
        pb::{self, clusters_client::ClustersClient, object_change},
    },
    client,
    cluster::{Change, Kind, Object, View},
};

use crate::{calls, churn};

const BATCH: usize = 2000;
const HEARTBEAT: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Dials {
    per_second: AtomicU32,
    sent: AtomicU32,
}

/// It falls silent when it is dropped.
pub struct Agent {
    dials: Arc<Dials>,
    rate_set: Instant,
}

struct Syncing {
    client: ClustersClient<Connection>,
    request: pb::SyncClusterRequest,
}

fn change_to(kind: Kind, change: object_change::Change) -> pb::ObjectChange {
    pb::ObjectChange { api_version: kind.api_version().into(), kind: kind.name().into(), change: Some(change) }
}

fn put(object: &Object) -> Result<pb::ObjectChange> {
    Ok(change_to(object.kind(), object_change::Change::Put(serde_json::to_vec(object)?.into())))
}

fn name((namespace, name): (&str, &str)) -> pb::ObjectName {
    pb::ObjectName { namespace: namespace.into(), name: name.into() }
}

fn message(change: &Change) -> Result<pb::ObjectChange> {
    match change {
        Change::Put(object) => put(object),
        Change::Delete(key) => {
            Ok(change_to(key.kind, object_change::Change::Delete(name((&key.namespace, &key.name)))))
        }
        _ => bail!("only objects change here"),
    }
}

impl Syncing {
    async fn send(&mut self, changes: Vec<pb::ObjectChange>, problem: &str) -> Result<()> {
        let request = pb::SyncClusterRequest { changes, problem: problem.into(), ..self.request.clone() };
        self.request.epoch = self.client.sync_cluster(request).await?.into_inner().epoch;
        self.request.sequence += 1;
        Ok(())
    }

    async fn list(&mut self, view: &View) -> Result<()> {
        self.send(Vec::new(), "starting").await?;
        for kind in Kind::iter() {
            let objects: Vec<&Object> = view.all(kind).collect();
            for batch in objects.chunks(BATCH) {
                self.send(batch.iter().copied().map(put).collect::<Result<_>>()?, "listing").await?;
            }
            let names = objects.iter().map(|object| name(object.metadata().key())).collect();
            self.send(vec![change_to(kind, object_change::Change::Listed(pb::ObjectNames { names }))], "listing")
                .await?;
        }
        self.send(Vec::new(), "").await
    }

    /// Each call carries what came due while the last was under way.
    async fn follow(mut self, changes: Vec<pb::ObjectChange>, dials: Weak<Dials>) -> Result<()> {
        let (mut changes, mut last) = (changes.iter().cycle(), Instant::now());
        let mut due = 0.0;
        while let Some(dials) = dials.upgrade() {
            let (rate, start) = (f64::from(dials.per_second.load(Relaxed)), Instant::now());
            tokio::time::sleep(rehome::agent::GATHERING).await;
            if rate > 0.0 || last.elapsed() > HEARTBEAT {
                self.send(changes.by_ref().take(due as usize).cloned().collect(), "").await?;
                dials.sent.fetch_add(due as u32, Relaxed);
                (due, last) = (f64::fract(due) + rate * start.elapsed().as_secs_f64(), Instant::now());
            }
        }
        Ok(())
    }
}

impl Agent {
    /// Returns once the server has the whole cluster.
    pub fn start(server: &str, cluster: String, view: &View) -> Result<Self> {
        let runtime = calls::runtime()?;
        let client = client!(ClustersClient, runtime.block_on(async { calls::connect(server) })?);
        let request = pb::SyncClusterRequest { cluster, agent: "probe".into(), ..Default::default() };
        let mut syncing = Syncing { client, request };
        let changes = churn::changes(view)?.iter().map(message).collect::<Result<_>>()?;
        runtime.block_on(syncing.list(view))?;
        let dials = Arc::new(Dials::default());
        let following = syncing.follow(changes, Arc::downgrade(&dials));
        std::thread::spawn(move || runtime.block_on(following));
        Ok(Self { dials, rate_set: Instant::now() })
    }

    /// Returns the changes a second that the server took at the rate before.
    pub fn set_rate(&mut self, per_second: u32) -> f64 {
        self.dials.per_second.store(per_second, Relaxed);
        let since = std::mem::replace(&mut self.rate_set, Instant::now());
        f64::from(self.dials.sent.swap(0, Relaxed)) / since.elapsed().as_secs_f64()
    }
}
