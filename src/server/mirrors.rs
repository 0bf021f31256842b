//! This replica's copy of each cluster. It follows the log, and every change to a cluster is written through it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio::sync::watch;
use tonic::Status;
use tracing::Instrument;

use super::{App, metrics::Happening, work};
use crate::{
    api::check_name,
    cluster::Kind,
    ledger::{Run, State, Turn},
    store::{self, ClusterRow, Packed, StoreError},
};

/// How often a replica looks for what others have written: while plans run, and otherwise.
const BUSY_POLL: Duration = Duration::from_millis(50);
const IDLE_POLL: Duration = Duration::from_millis(250);
const LONGEST_TURN: Duration = Duration::from_secs(60);
const RECENT: Duration = Duration::from_secs(1);
/// A checkpoint is due once the log has grown by about what one would take.
const CHECKPOINT_BYTES_PER_POD: i64 = 400;
const LEAST_CHECKPOINT_BYTES: i64 = 1 << 20;

/// A cluster as this replica last saw it.
pub struct Live {
    pub state: State,
    pub row: ClusterRow,
    read_at: Instant,
}

impl Live {
    /// The database's clock, without asking it.
    pub fn now(&self) -> Timestamp {
        self.row.now + self.read_at.elapsed()
    }

    /// The state from which to follow the log to `row`. A database that has gone back in time, by a restore or a
    /// failover, numbers other revisions the same, and the first sign of that is the agent's new epoch.
    fn start_for(&self, row: &ClusterRow) -> State {
        if self.row.epoch == row.epoch { self.state.clone() } else { State::default() }
    }

    pub fn require_current(&self) -> Result<(), Status> {
        let refuse = |trouble| Err(Status::unavailable(format!("cluster {} is not current: {trouble}", self.row.name)));
        self.row.trouble(self.now()).map_or(Ok(()), refuse)
    }
}

pub struct Mirror {
    name: String,
    live: watch::Sender<Arc<Live>>,
    /// Held while following or writing, so that a cluster ties up one connection at most.
    busy: tokio::sync::Mutex<()>,
}

impl Mirror {
    pub fn live(&self) -> Arc<Live> {
        self.live.borrow().clone()
    }

    /// Wakes at each new revision, and when the agent or its problem changes.
    pub fn subscribe(&self) -> watch::Receiver<Arc<Live>> {
        self.live.subscribe()
    }

    /// The time limit keeps a connection that has died silently from holding the cluster for good.
    async fn exclusively<T>(&self, task: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        let _busy = self.busy.lock().await;
        let overdue = |_| Status::unavailable(format!("the database did not answer in {LONGEST_TURN:?}"));
        tokio::time::timeout(LONGEST_TURN, task).await.map_err(overdue)?
    }

    fn publish(&self, state: State, row: ClusterRow, read_at: Instant) -> Arc<Live> {
        let new = Arc::new(Live { state, row, read_at });
        self.live.send_if_modified(|live| {
            let (old, row) = (&std::mem::replace(live, new.clone()).row, &new.row);
            (old.revision, old.epoch, &old.problem) != (row.revision, row.epoch, &row.problem)
        });
        new
    }
}

#[derive(Clone, Default)]
pub struct Mirrors(Arc<Mutex<HashMap<String, Arc<Mirror>>>>);

impl Mirrors {
    pub fn loaded(&self) -> Vec<Arc<Live>> {
        self.all().values().map(|mirror| mirror.live()).filter(|live| !live.row.name.is_empty()).collect()
    }

    fn all(&self) -> std::sync::MutexGuard<'_, HashMap<String, Arc<Mirror>>> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }
}

/// What a writer has in hand while it holds a cluster.
pub struct Writing {
    pub turn: Turn,
    pub row: ClusterRow,
    /// The run of the plan that the write is about, whether it is running or has ended.
    pub run: Option<Run>,
}

fn unknown(cluster: &str) -> Status {
    Status::not_found(format!("no agent has synced a cluster named {cluster:?}"))
}

impl App {
    /// The first call for a cluster loads it. Later ones do not touch the database.
    pub async fn mirror(&self, cluster: &str) -> Result<Arc<Mirror>, Status> {
        let known = self.mirrors.all().get(cluster).cloned();
        let mirror = match known {
            Some(mirror) => mirror,
            None => {
                check_name("cluster", cluster)?;
                self.store.cluster(cluster).await?.ok_or_else(|| unknown(cluster))?;
                self.mirrors.all().entry(cluster.into()).or_insert_with(|| self.start_mirror(cluster)).clone()
            }
        };
        if mirror.live().row.name.is_empty() {
            self.refresh(&mirror).await?;
        }
        Ok(mirror)
    }

    /// Has this replica follow every cluster.
    pub(super) async fn load_mirrors(&self) -> Result<(), Status> {
        let names = self.store.cluster_names().await?;
        futures::future::try_join_all(names.iter().map(|name| self.mirror(name))).await.map(drop)
    }

    /// A cluster with all that any replica has written so far.
    pub async fn latest(&self, cluster: &str) -> Result<Arc<Live>, Status> {
        self.refresh(&*self.mirror(cluster).await?).await
    }

    /// A cluster with all that this replica has written, and all that others had a moment ago. It is seldom a query.
    pub async fn recent(&self, cluster: &str) -> Result<Arc<Live>, Status> {
        let live = self.mirror(cluster).await?.live();
        if live.read_at.elapsed() < RECENT { Ok(live) } else { self.latest(cluster).await }
    }

    fn start_mirror(&self, cluster: &str) -> Arc<Mirror> {
        let blank = Live { state: State::default(), row: ClusterRow::default(), read_at: Instant::now() };
        let mirror = Arc::new(Mirror { name: cluster.into(), live: watch::Sender::new(blank.into()), busy: ().into() });
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(self.clone().follow(mirror.clone())));
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(self.clone().keep_rounds(mirror.clone())));
        mirror
    }

    async fn follow(self, mirror: Arc<Mirror>) {
        let mut is_failing = false;
        loop {
            let followed = self.tend(&mirror).await;
            if let (Err(error), false) = (&followed, is_failing) {
                tracing::warn!(cluster = mirror.name, "cannot follow the cluster: {}", error.message());
            }
            is_failing = followed.is_err();
            tokio::time::sleep(if followed.is_ok_and(|is_busy| is_busy) { BUSY_POLL } else { IDLE_POLL }).await;
        }
    }

    /// Says whether plans are running. An agent's calls move them on; without one, this lets them expire.
    async fn tend(&self, mirror: &Arc<Mirror>) -> Result<bool, Status> {
        let live = self.refresh(mirror).await?;
        let (now, ledger) = (live.now(), &live.state.ledger);
        if !live.row.has_agent(now) && ledger.runs().any(|run| run.is_overdue(now)) {
            self.write(mirror, None, |_| Ok(())).await?;
        }
        Ok(ledger.runs().next().is_some() && live.row.has_agent(now))
    }

    async fn refresh(&self, mirror: &Mirror) -> Result<Arc<Live>, Status> {
        mirror.exclusively(self.catch_up(mirror)).await
    }

    async fn catch_up(&self, mirror: &Mirror) -> Result<Arc<Live>, Status> {
        let row = self.store.cluster(&mirror.name).await?.ok_or_else(|| unknown(&mirror.name))?;
        let (old, read_at) = (mirror.live().start_for(&row), Instant::now());
        if row.revision == old.revision {
            return Ok(mirror.publish(old, row, read_at));
        }
        let state = self.state_at(&mirror.name, old, row.revision).await?;
        Ok(mirror.publish(state, row, read_at))
    }

    /// Follows the log from a state, which may be the blank one, to a revision.
    pub(super) async fn state_at(&self, cluster: &str, from: State, revision: i64) -> Result<State, Status> {
        let mut connection = self.store.pool().acquire().await.map_err(StoreError::from)?;
        let stretch = store::stretch(&mut connection, cluster, from.revision, revision).await?;
        drop(connection);
        work(move |_| Ok(stretch.apply(&from)?)).await
    }

    /// Runs a job as the cluster's only writer, lets the runs move on, and stores it all in one transaction.
    /// It goes through even if the caller hangs up.
    pub async fn write<T: Send + 'static>(
        &self,
        mirror: &Arc<Mirror>,
        plan_id: Option<&str>,
        job: impl FnOnce(&mut Writing) -> Result<T, Status> + Send + 'static,
    ) -> Result<(T, Arc<Live>), Status> {
        let (app, mirror, plan_id) = (self.clone(), mirror.clone(), plan_id.map(String::from));
        let task = tokio::spawn(
            async move { mirror.exclusively(app.transact(&mirror, plan_id, job)).await }.in_current_span(),
        );
        task.await.unwrap_or_else(|fault| Err(Status::unavailable(format!("the write did not finish: {fault}"))))
    }

    async fn transact<T: Send + 'static>(
        &self,
        mirror: &Mirror,
        plan_id: Option<String>,
        job: impl FnOnce(&mut Writing) -> Result<T, Status> + Send + 'static,
    ) -> Result<(T, Arc<Live>), Status> {
        let mut transaction = self.store.begin().await?;
        let row =
            self.store.lock_cluster(&mut transaction, &mirror.name).await?.ok_or_else(|| unknown(&mirror.name))?;
        let (old, read_at, locked) = (mirror.live().start_for(&row), Instant::now(), row.clone());
        let stretch = store::stretch(&mut transaction, &mirror.name, old.revision, row.revision).await?;
        let ended = match &plan_id {
            Some(id) => store::ended_run(&mut transaction, id).await?,
            None => None,
        };
        let (answer, happenings, state, packed, mut row) = work(move |_| {
            let state = stretch.apply(&old)?;
            let run = plan_id.and_then(|id| state.ledger.run(&id).map(|run| Run::clone(run))).or(ended);
            let mut writing = Writing { turn: Turn::new(&state, row.now), row, run };
            let answer = job(&mut writing)?;
            let Writing { mut turn, row, .. } = writing;
            turn.settle(row.trouble(row.now).is_none());
            let (state, effects) = turn.finish();
            Ok((answer, Happening::all(&effects, &state.ledger), state, Packed::new(effects), row))
        })
        .await?;
        if packed.is_empty() && row == locked {
            transaction.rollback().await.map_err(StoreError::from)?;
            return Ok((answer, mirror.publish(state, row, read_at)));
        }
        let due = LEAST_CHECKPOINT_BYTES.max(state.view.count(Kind::Pod) as i64 * CHECKPOINT_BYTES_PER_POD);
        let is_checkpoint_due = row.log_bytes > due && row.problem.is_empty();
        if is_checkpoint_due {
            row.log_bytes = 0;
        }
        packed.write(&mut transaction, &mut row).await?;
        transaction.commit().await.map_err(StoreError::from)?;
        self.metrics.clusters.count(&mirror.name, happenings);
        let live = mirror.publish(state, row, read_at);
        if is_checkpoint_due {
            tokio::spawn(self.clone().checkpoint(live.clone()));
        }
        Ok((answer, live))
    }

    async fn checkpoint(self, live: Arc<Live>) {
        let (state, ClusterRow { name, revision, now, .. }) = (live.state.clone(), &live.row);
        let stored = async {
            let packed = work(move |_| Ok(store::pack_json_in_parts(&state.checkpoint()))).await?;
            Ok::<_, Status>(self.store.checkpoint(name, *revision, *now, &packed).await?)
        };
        if let Err(error) = stored.await {
            tracing::warn!(cluster = name, "no checkpoint was stored: {}", error.message());
        }
    }
}
