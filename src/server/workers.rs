//! Runs CPU-bound work off the async runtime.
//!
//! Every job has a thread of its own and there is no queue, so the kernel shares the cores among them and a short job
//! never waits for a long one to end. The gate bounds the number of calls, and so of threads.

use tonic::Status;

use super::gate::ADMITTED;
use crate::plan::Cancel;

struct CancelOnDrop(Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// Runs a job. Dropping the future, as a hang-up or a deadline does, tells the job to stop.
pub async fn work<T: Send + 'static>(
    job: impl FnOnce(Cancel) -> Result<T, Status> + Send + 'static,
) -> Result<T, Status> {
    let waiting = CancelOnDrop(Cancel::default());
    let (cancel, span) = (waiting.0.clone(), tracing::Span::current());
    // Or a caller could start any number of jobs by hanging up on each.
    let place = ADMITTED.try_with(Clone::clone).ok();
    let outcome = tokio::task::spawn_blocking(move || (span.in_scope(|| job(cancel)), place).0).await;
    outcome.unwrap_or_else(|fault| Err(Status::internal(format!("a fault in Rehome; please report it: {fault}"))))
}
