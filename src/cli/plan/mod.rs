//! `rehome plan`. An intent is a file with its flags, and a line in [`Plan`].

pub mod allow;
mod consolidate;
mod drain;
mod preempt;
mod pressure;
mod rebalance;
mod scale_down;
mod taints;

pub use rebalance::Rebalance;

use super::{
    Exit, Failure,
    execute::Execution,
    output::Output,
    source::{Recording, SchedulerFlags, Source},
};
use crate::api::pb;

#[derive(clap::Subcommand)]
pub enum Plan {
    /// Empty some nodes
    Drain(Planning<drain::Drain>),
    /// Empty the nodes that the cluster can do without
    Consolidate(Planning<consolidate::Consolidate>),
    /// Run a descheduler policy
    Rebalance(Planning<rebalance::Rebalance>),
    /// Shrink a workload
    ScaleDown(Planning<scale_down::ScaleDown>),
    /// Make room for pending pods
    Preempt(Planning<preempt::Preempt>),
    /// Forecast whom NoExecute taints will evict, and when
    #[command(mut_arg("execute", |flag| flag.hide(true)))]
    Taints(Planning<taints::Taints>),
    /// Forecast whom a kubelet evicts when its node runs short
    #[command(mut_arg("execute", |flag| flag.hide(true)))]
    Pressure(Planning<pressure::Pressure>),
}

impl Plan {
    pub fn run(self) -> Result<Exit, Failure> {
        match self {
            Self::Drain(command) => command.run(),
            Self::Consolidate(command) => command.run(),
            Self::Rebalance(command) => command.run(),
            Self::ScaleDown(command) => command.run(),
            Self::Preempt(command) => command.run(),
            Self::Taints(command) => command.run(),
            Self::Pressure(command) => command.run(),
        }
    }
}

/// The flags of one intent.
pub trait IntentFlags: clap::Args {
    /// Gives a namespace to each pod or workload that is named without one.
    fn qualify_names(&mut self, _: &Source) -> Result<(), Failure> {
        Ok(())
    }

    /// Sets the request's intent, and whatever else the flags decide.
    fn fill(self, request: &mut pb::PlanEvictionsRequest) -> Result<(), Failure>;
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Placement {
    /// A pod stays unless an existing node can host its replacement
    Required,
    /// An autoscaler adds nodes, so a pod goes if a new node could host its replacement
    Advisory,
}

impl From<Placement> for pb::PlacementMode {
    fn from(placement: Placement) -> Self {
        match placement {
            Placement::Required => Self::Required,
            Placement::Advisory => Self::Advisory,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct Limits {
    /// The most evictions in the plan
    #[arg(long, value_name = "N")]
    max_evictions: Option<u32>,
    /// The most evictions from each node
    #[arg(long, value_name = "N")]
    max_per_node: Option<u32>,
    /// The most evictions in each namespace
    #[arg(long, value_name = "N")]
    max_per_namespace: Option<u32>,
    /// The most evictions of each workload
    #[arg(long, value_name = "N")]
    max_per_workload: Option<u32>,
}

// What binds a plan of any intent.
#[derive(clap::Args)]
pub struct Terms {
    /// Whether a pod that will be replaced needs a destination
    #[arg(long, value_name = "MODE", default_value = "required", display_order = 100)]
    placement: Placement,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    scheduler: SchedulerFlags,
}

impl Terms {
    pub fn request(&self) -> Result<pb::PlanEvictionsRequest, Failure> {
        let mut request = pb::PlanEvictionsRequest {
            limits: Some(pb::Limits {
                total: self.limits.max_evictions,
                per_node: self.limits.max_per_node,
                per_namespace: self.limits.max_per_namespace,
                per_workload: self.limits.max_per_workload,
            }),
            scheduler: Some(self.scheduler.read()?),
            ..Default::default()
        };
        request.set_placement(self.placement.into());
        Ok(request)
    }
}

/// An intent's flags, and those that all intents share.
#[derive(clap::Args)]
pub struct Planning<I: IntentFlags> {
    #[command(flatten)]
    execution: Execution,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    intent: I,
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    recording: Recording,
    #[command(flatten)]
    source: Source,
}

impl<I: IntentFlags> Planning<I> {
    fn run(mut self) -> Result<Exit, Failure> {
        let mut request = pb::PlanEvictionsRequest {
            cluster: self.source.cluster.clone().unwrap_or_default(),
            dry_run: self.recording.dry_run(),
            request_id: self.recording.request_id(),
            max_response_bytes: u32::MAX,
            ..self.terms.request()?
        };
        self.intent.qualify_names(&self.source)?;
        self.intent.fill(&mut request)?;
        if self.execution.is_asked() {
            return self.execution.plan(&self.source, self.output, request);
        }
        let answer = self.source.ask(
            request.clone(),
            |(plan, _)| pb::PlanEvictionsResponse { plan: Some(plan), next_page_token: String::new() },
            async |mut planner, request| planner.plan_evictions(request).await,
        )?;
        self.output.print_plan(&answer, request)?;
        Ok(Exit::of(answer.plan.as_ref().and_then(|plan| plan.summary.as_ref())))
    }
}
