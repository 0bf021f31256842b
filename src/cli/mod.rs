//! The `rehome` command. Each subcommand is a file with its flags and a `run`.

mod agent;
mod audit;
mod backend;
mod budgets;
mod check;
mod control;
mod environment;
mod execute;
mod explain;
mod failure;
mod files;
mod habits;
mod health;
mod history;
mod kubeconfig;
mod loading;
mod names;
mod output;
mod plan;
mod policy;
mod progress;
mod serve;
mod session;
mod shutdown;
mod snapshot;
mod source;
mod tables;
mod then;

use std::process::ExitCode;

use failure::{Exit, Failure};

const EXAMPLES: &str = "\
Examples:
  rehome check
  rehome plan drain worker-1 -o html > plan.html
  rehome plan scale-down deploy/web -n shop --replicas 2 --snapshot cluster.json
  rehome explain web-0 -n shop
  rehome serve --database postgres://rehome@db/rehome

Exit status: 0 done, 1 failed, 2 bad input, 3 the plan falls short of its goal.";

/// Plans Kubernetes pod evictions by simulating them first.
#[derive(clap::Parser)]
#[command(name = "rehome", version, after_help = EXAMPLES)]
#[allow(clippy::large_enum_variant, reason = "there is one, for a moment")]
enum Command {
    /// Say which pods should go, in what order, and where they will land
    #[command(subcommand)]
    Plan(plan::Plan),
    /// Say which nodes cannot be drained, what is at fault, and how to fix it
    Check(check::Check),
    /// Say how a node's pods stop when it shuts down
    Shutdown(shutdown::Shutdown),
    /// Say whether a pod may be evicted now, why not, and where it could run
    Explain(explain::Explain),
    /// Have a recorded plan carried out, or resume one that failed
    Approve(control::Approve),
    /// Stop a plan, and undo its cordons, taints and labels
    Cancel(control::Cancel),
    /// Follow an approved plan until it ends
    Watch(control::Watch),
    /// Say that a node which a rolling drain emptied is back
    ReportBack(then::ReportBack),
    /// List who evicted what, and why
    Audit(audit::Audit),
    /// Show or change the budgets that all plans on a cluster share
    Budgets(budgets::Budgets),
    /// Store a descheduler policy for the server to run at an interval, or show it
    Policy(policy::Policy),
    /// List the mirrored clusters
    Clusters(agent::Clusters),
    /// Save the objects that planning reads, to plan offline or report a bug
    Snapshot(snapshot::Snapshot),
    /// Read recorded plans
    History(history::History),
    /// Run the gRPC server
    Serve(serve::Serve),
    /// Exit with status 0 if a server is ready, as a container's health check needs
    Health(health::Health),
    /// Mirror a cluster to a server, and carry out its approved plans
    Agent(agent::Agent),
    /// Print a script that completes this command in a shell
    Completion(habits::Completion),
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let outcome = match environment::parse::<Command>() {
        Command::Plan(command) => command.run(),
        Command::Check(command) => command.run(),
        Command::Snapshot(command) => command.run(),
        Command::Completion(command) => command.run(),
        Command::Shutdown(command) => command.run(),
        Command::Explain(command) => command.run(),
        Command::History(command) => block_on(command.run()),
        Command::Approve(command) => block_on(command.run()),
        Command::Cancel(command) => block_on(command.run()),
        Command::Watch(command) => block_on(command.run()),
        Command::ReportBack(command) => block_on(command.run()),
        Command::Audit(command) => block_on(command.run()),
        Command::Budgets(command) => block_on(command.run()),
        Command::Policy(command) => block_on(command.run()),
        Command::Clusters(command) => block_on(command.run()),
        Command::Agent(command) => block_on(command.run()),
        Command::Health(command) => block_on(command.run()),
        Command::Serve(command) => block_on(command.run()),
    };
    ExitCode::from(outcome.unwrap_or_else(Failure::report) as u8)
}

/// Starts the async runtime, which planning from a file does without.
fn block_on<T>(task: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(task);
    runtime.shutdown_background();
    outcome
}
