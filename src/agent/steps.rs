//! Claims steps, carries each out by itself so that none stalls another, and reports.

use std::time::Duration;

use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender},
    time::{Instant, timeout_at},
};
use tokio_util::task::TaskTracker;
use tonic::Status;
use tracing::{Instrument, info_span};

use super::{Agent, ends_epoch, insist, kubernetes::Fault};
use crate::{
    api::{
        pb::{self, Outcome, executor_client::ExecutorClient, step::Action},
        time, trace,
    },
    client,
};

/// The agent stops acting this long before a lease ends, so that no call of its can land after that.
const MARGIN: Duration = Duration::from_secs(5);
const LONGEST_MESSAGE: usize = 8192;

impl pb::StepReport {
    pub(super) fn new(outcome: Outcome, status: u16, message: &str) -> Self {
        let message = message[..message.floor_char_boundary(LONGEST_MESSAGE)].into();
        Self { outcome: outcome.into(), status: status.into(), message, ..Default::default() }
    }

    pub(super) fn gone() -> Self {
        Self::new(Outcome::Gone, 0, "")
    }
}

impl Fault {
    pub(super) fn report(&self, outcome: Outcome) -> pb::StepReport {
        let report = pb::StepReport::new(outcome, self.status, &self.message);
        pb::StepReport { retry_after_seconds: self.retry_after_seconds, ..report }
    }

    /// For a call that changes nothing, or that can be repeated.
    pub(super) fn harmless(&self) -> pb::StepReport {
        self.report(if matches!(self.status, 400 | 403 | 405 | 422) { Outcome::Refused } else { Outcome::Retry })
    }
}

impl Agent {
    /// Runs until the epoch is over, and says why it is.
    pub(super) async fn take_steps(
        &self,
        epoch: u64,
        tasks: &TaskTracker,
        reports: &UnboundedSender<pb::StepReport>,
    ) -> Status {
        loop {
            let call = || async move {
                let (asked, request) = (Instant::now(), pb::ClaimStepsRequest { cluster: self.cluster.clone(), epoch });
                Ok(client!(ExecutorClient, self.server).claim_steps(request).await?.map(|claimed| (asked, claimed)))
            };
            let (asked, pb::ClaimStepsResponse { steps, lease }) = match insist("claim steps", ends_epoch, call).await {
                Ok(claimed) => claimed,
                Err(status) => return status,
            };
            let lease = time::read_duration("", lease).ok().flatten().unwrap_or_default().unsigned_abs();
            for step in steps {
                let span = if matches!(step.action, Some(Action::Remove(_))) {
                    info_span!("evict")
                } else {
                    info_span!("step")
                };
                trace::follow(&span, &step.traceparent);
                tasks.spawn(
                    self.clone()
                        .carry_out(step, asked + lease.saturating_sub(MARGIN), reports.clone())
                        .instrument(span),
                );
            }
        }
    }

    async fn carry_out(self, step: pb::Step, deadline: Instant, reports: UnboundedSender<pb::StepReport>) {
        let (kubernetes, claim) = (&self.kubernetes, step.claim.unwrap_or_default());
        let act = async {
            match &step.action {
                _ if Instant::now() >= deadline => Err(Fault::new(0, "the claim came too late to act on")),
                Some(Action::Remove(remove)) => kubernetes.remove(remove, deadline).await,
                Some(Action::Read(pod)) => kubernetes.look_for(pod).await,
                Some(Action::Mark(mark)) => kubernetes.mark(mark, &claim.plan_id).await,
                Some(Action::Unmark(mark)) => kubernetes.unmark(mark, &claim.plan_id).await,
                Some(Action::Scale(rescale)) => kubernetes.scale(rescale).await,
                None => Ok(pb::StepReport::new(Outcome::Refused, 0, "the agent is too old for this kind of step")),
            }
        };
        let report = match timeout_at(deadline, act).await {
            Ok(acted) => acted.unwrap_or_else(|fault| fault.harmless()),
            Err(_) => pb::StepReport::new(Outcome::Unknown, 0, "the API server did not answer in time"),
        };
        let outcome = report.outcome().as_str_name().trim_start_matches("OUTCOME_");
        tracing::info!(plan = claim.plan_id, step = claim.index, status = report.status, outcome, "carried out a step");
        _ = reports.send(pb::StepReport { claim: Some(claim.clone()), ..report.clone() });
        if let Some(Action::Remove(remove)) = &step.action
            && let Ok(Err(fault)) =
                timeout_at(deadline + MARGIN, kubernetes.post_event(remove, &report, &claim.plan_id)).await
        {
            tracing::warn!("cannot post an Event: {fault}");
        }
    }

    /// Ends once nothing is left to report and no more can come.
    pub(super) async fn send_reports(self, mut waiting: UnboundedReceiver<pb::StepReport>) {
        let mut reports = Vec::new();
        while waiting.recv_many(&mut reports, 256).await > 0 {
            let request =
                pb::ReportStepsRequest { cluster: self.cluster.clone(), reports: std::mem::take(&mut reports) };
            let call = || async { client!(ExecutorClient, self.server).report_steps(request.clone()).await };
            if let Err(status) = insist("report steps", ends_epoch, call).await {
                tracing::warn!("the server did not take a report: {}", status.message());
            }
        }
    }
}
