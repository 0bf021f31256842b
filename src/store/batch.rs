//! Group commit: plans that arrive while an insert is under way share the next one, and its flush to disk.

use std::time::Duration;

use sqlx::AnyPool;
use tokio::sync::{mpsc, oneshot};

use super::{NewPlan, StoreError, insert_plans};

/// A connection that has gone silent must not hold up every later plan.
const BATCH_TIME: Duration = Duration::from_secs(25);
const MAX_BATCH: usize = 64;
/// A larger plan is inserted by itself, so that small ones do not wait for it.
const MAX_BATCHED_BYTES: usize = 64 << 10;

type Waiting = (NewPlan, oneshot::Sender<Result<bool, StoreError>>);

#[derive(Clone)]
pub(super) struct Writer {
    pool: AnyPool,
    queue: mpsc::Sender<Waiting>,
}

async fn insert(pool: &AnyPool, plans: &[NewPlan]) -> Result<Vec<bool>, StoreError> {
    insert_plans(&mut *pool.acquire().await?, plans).await
}

async fn write_batches(pool: AnyPool, mut queue: mpsc::Receiver<Waiting>) {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, MAX_BATCH).await > 0 {
        let (plans, callers): (Vec<_>, Vec<_>) = batch.drain(..).filter(|(_, caller)| !caller.is_closed()).unzip();
        if plans.is_empty() {
            continue;
        }
        let silent = || Err(StoreError::Unavailable(format!("no answer within {BATCH_TIME:?}")));
        let outcome = tokio::time::timeout(BATCH_TIME, insert(&pool, &plans)).await.unwrap_or_else(|_| silent());
        for (at, caller) in callers.into_iter().enumerate() {
            let _ = caller.send(match &outcome {
                Ok(inserted) => Ok(inserted[at]),
                Err(StoreError::Unavailable(cause)) => Err(StoreError::Unavailable(cause.clone())),
                Err(other) => Err(StoreError::Unavailable(other.to_string())),
            });
        }
    }
}

impl Writer {
    /// The task ends when the last clone is dropped.
    pub(super) fn start(pool: AnyPool) -> Self {
        let (queue, waiting) = mpsc::channel(4 * MAX_BATCH);
        tokio::spawn(write_batches(pool.clone(), waiting));
        Self { pool, queue }
    }

    pub(super) async fn insert(&self, plan: NewPlan) -> Result<bool, StoreError> {
        if plan.size() > MAX_BATCHED_BYTES {
            return Ok(insert(&self.pool, &[plan]).await?[0]);
        }
        let (caller, outcome) = oneshot::channel();
        let _ = self.queue.send((plan, caller)).await;
        outcome.await.unwrap_or_else(|_| Err(StoreError::Unavailable("the server is stopping".into())))
    }
}
