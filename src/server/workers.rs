//! Runs CPU-bound work off the async runtime.
//!
//! Every job has a thread of its own and there is no queue, so the kernel shares the cores among them and a short job
//! never waits for a long one to end. The gate bounds the number of calls, and so of threads.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use tonic::Status;

/// Set when nobody waits for the job any more.
pub type Abandoned = Arc<AtomicBool>;

struct AbandonOnDrop(Abandoned);

impl Drop for AbandonOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Runs a job. Dropping the future, as a hang-up or a deadline does, tells the job to stop.
pub async fn work<T: Send + 'static>(
    job: impl FnOnce(Abandoned) -> Result<T, Status> + Send + 'static,
) -> Result<T, Status> {
    let waiting = AbandonOnDrop(Abandoned::default());
    let (abandoned, span) = (waiting.0.clone(), tracing::Span::current());
    let outcome = tokio::task::spawn_blocking(move || span.in_scope(|| job(abandoned))).await;
    outcome.unwrap_or_else(|fault| Err(Status::internal(format!("a fault in Rehome; please report it: {fault}"))))
}
