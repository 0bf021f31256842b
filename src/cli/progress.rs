//! Follows a plan as it is carried out, on standard error.

use std::{
    collections::HashMap,
    io::{self, Write},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::mpsc::{UnboundedSender, unbounded_channel},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status};

use super::{Failure, then::Then};
use crate::{
    api::{
        Connection, counted,
        pb::{self, PlanState, StepState, executor_client::ExecutorClient},
        words::{enum_text, printable},
    },
    client,
};

/// Lines that stay, above a status line that only a terminal shows.
pub struct Display(ProgressBar);

impl Display {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}").expect("the template is fixed");
        let bar = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(200));
        Self(bar)
    }

    pub fn wait(&self, text: &str) {
        self.0.set_message(printable(text).into_owned());
    }

    pub fn line(&self, text: &str) {
        _ = self.0.suspend(|| writeln!(io::stderr(), "{}", printable(text)));
    }
}

/// Ctrl-C, SIGTERM, and a terminal that closes.
pub struct Interrupts([Signal; 3]);

impl Interrupts {
    pub fn catch() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?]))
    }

    /// Runs a task that comes before a plan's approval, unless an interrupt has come or comes first.
    pub async fn before<T>(&mut self, task: impl Future<Output = T>) -> anyhow::Result<T> {
        tokio::select! {
            biased;
            () = self.next() => Err(anyhow::anyhow!("interrupted; nothing was approved")),
            done = task => Ok(done),
        }
    }

    async fn next(&mut self) {
        futures::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

/// What is worth a line about a step, if anything is.
fn step_line(step: &pb::StepProgress) -> Option<String> {
    let word = match step.state() {
        StepState::Waiting if !step.message.is_empty() => "waiting",
        StepState::InFlight if !step.message.is_empty() => "waiting",
        StepState::Done => "done",
        StepState::Dropped => "dropped",
        StepState::Failed => "failed",
        _ => return None,
    };
    let route = match (&step.pod, step.landed_on.as_str()) {
        (None, _) => String::new(),
        (Some(_), "") => format!(" from {}", step.node),
        (Some(_), landed) => format!(" from {} to {landed}", step.node),
    };
    let why = if step.message.is_empty() { String::new() } else { format!(": {}", step.message) };
    Some(format!("{word:<8}{}{route}{why}", step.action))
}

pub fn state_line(progress: &pb::Progress) -> String {
    let pb::Progress { plan_id, pods, moved, message, .. } = progress;
    let state =
        if progress.stopping { "stopping".into() } else { enum_text(progress.state().as_str_name(), "PLAN_STATE_") };
    let why = if message.is_empty() { String::new() } else { format!(": {message}") };
    format!("Plan {plan_id} {state}, with {moved} of {} moved{why}", counted(*pods as usize, "pod"))
}

struct Follower<'a> {
    connection: &'a Connection,
    id: &'a str,
    display: &'a Display,
    /// The latest line about each step, so that none is repeated after a break.
    said: HashMap<u32, String>,
    latest: Option<pb::Progress>,
    nodes: UnboundedSender<pb::NodeProgress>,
}

impl Follower<'_> {
    fn show(&mut self, update: pb::WatchPlanResponse) {
        for step in &update.steps {
            let Some(line) = step_line(step) else { continue };
            // A reason for waiting may hold counts and times, which change with every look.
            let key =
                if line.starts_with("waiting") { line.replace(|c: char| c.is_ascii_digit(), "") } else { line.clone() };
            if self.said.insert(step.index, key.clone()) != Some(key) {
                self.display.line(&line);
            }
        }
        let progress = update.progress.unwrap_or_default();
        // A cancelled plan's nodes are about to take pods again.
        if !progress.stopping && progress.state() != PlanState::Cancelled {
            update.nodes.into_iter().for_each(|node| _ = self.nodes.send(node));
        }
        let pb::Progress { pods, moved, in_flight, message, .. } = &progress;
        self.display.wait(&format!("{moved} of {pods} moved, {in_flight} on their way. {message}"));
        let is_new = self.latest.as_ref().is_none_or(|old| old.message != *message);
        if self.display.0.is_hidden()
            && is_new
            && !message.is_empty()
            && progress.end_time.is_none()
            && !progress.stopping
        {
            self.display.line(&format!("held    {message}"));
        }
        self.latest = Some(progress);
    }

    async fn stream(&mut self) -> Result<(), Status> {
        let request = pb::WatchPlanRequest { id: self.id.into() };
        let mut updates = client!(ExecutorClient, self.connection).watch_plan(request).await?.into_inner();
        while let Some(update) = updates.message().await? {
            self.show(update);
        }
        Ok(())
    }

    /// It outlasts the server's restarts, once it has heard of the plan or if that is this command's own.
    async fn run(mut self, is_own: bool) -> Result<pb::Progress, Status> {
        loop {
            match (self.stream().await, self.latest.clone()) {
                (Ok(()), Some(end)) if end.end_time.is_some() => return Ok(end),
                (Err(status), None) if !is_own => return Err(status),
                (Err(status), _)
                    if matches!(
                        status.code(),
                        Code::NotFound | Code::PermissionDenied | Code::Unauthenticated | Code::DataLoss
                    ) =>
                {
                    return Err(status);
                }
                _ => self.display.wait("the server is not answering"),
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }
}

/// Cancels the plan at the first interrupt, and gives up at the second.
async fn obey(mut interrupts: Interrupts, connection: &Connection, id: &str, display: &Display) -> Failure {
    interrupts.next().await;
    display.line("Cancelling the plan. Interrupt again to leave at once.");
    let cancel = async {
        let request = pb::CancelPlanRequest { id: id.into() };
        match client!(ExecutorClient, connection).cancel_plan(request).await {
            Ok(_) => std::future::pending().await,
            Err(status) => format!("the plan could not be cancelled ({})", status.message()),
        }
    };
    let cause = tokio::select! { cause = cancel => cause, () = interrupts.next() => "interrupted".into() };
    anyhow::anyhow!("{cause}; `rehome cancel {id}` undoes what the plan has set").into()
}

/// Shows a plan's progress until it ends. With `interrupts`, the plan is this command's to cancel.
pub async fn follow(
    connection: &Connection,
    id: &str,
    interrupts: Option<Interrupts>,
    then: &Then,
) -> Result<pb::Progress, Failure> {
    let display = &Display::new();
    let (nodes, changed) = unbounded_channel();
    let follower = Follower { connection, id, display, said: HashMap::new(), latest: None, nodes };
    let both = futures::future::join(
        follower.run(interrupts.is_some()),
        then.serve(UnboundedReceiverStream::new(changed), connection, id, display),
    );
    let (end, is_served) = match interrupts {
        None => both.await,
        Some(interrupts) => tokio::select! {
            ended = both => ended,
            failure = obey(interrupts, connection, id, display) => return Err(failure),
        },
    };
    let end = end?;
    display.line(&format!("{}.", state_line(&end).trim_end_matches('.')));
    if matches!(end.state(), PlanState::Failed | PlanState::Expired) {
        display
            .line(&format!("Any cordons stay. `rehome approve {id}` resumes it, and `rehome cancel {id}` lifts them."));
    }
    if !is_served && end.state() == PlanState::Succeeded {
        return Err(anyhow::anyhow!("the nodes are empty, but --then failed for some").into());
    }
    Ok(end)
}
