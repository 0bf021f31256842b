//! `rehome policy`

use jiff::SignedDuration;

use super::{
    Exit, Failure,
    backend::Backend,
    output::{Output, Page, Readable},
    plan::{IntentFlags, Rebalance, Terms},
};
use crate::{
    api::{
        pb::{self, plan_evictions_request::Intent, policies_client::PoliciesClient},
        time,
        words::{enum_text, time_text},
    },
    client,
};

const EXAMPLES: &str = "\
Examples:
  rehome policy set --cluster prod --policy policy.yaml --interval 10m --approve
  rehome policy show --cluster prod
  rehome policy delete --cluster prod";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Policy {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    backend: Backend,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Store a descheduler policy, for the server to plan again and again
    Set(Box<Set>),
    /// Print the policy and its latest rounds
    Show(Target),
    /// End the rounds. A plan that is running goes on
    Delete(Target),
}

#[derive(clap::Args)]
struct Target {
    /// A cluster that an agent mirrors
    #[arg(long, value_name = "NAME")]
    cluster: String,
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
struct Set {
    #[command(flatten)]
    target: Target,
    /// The time from one round to the next, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = crate::cluster::parse_duration)]
    interval: SignedDuration,
    /// Carry out each plan. Otherwise the plans wait in the history
    #[arg(long)]
    approve: bool,
    #[command(flatten)]
    rebalance: Rebalance,
    #[command(flatten)]
    terms: Terms,
}

impl Set {
    fn request(self) -> Result<pb::SetPolicyRequest, Failure> {
        let mut round = self.terms.request()?;
        self.rebalance.fill(&mut round)?;
        let pb::PlanEvictionsRequest { intent, limits, placement, scheduler, allow, .. } = round;
        let rebalance = if let Some(Intent::Rebalance(rebalance)) = intent { Some(rebalance) } else { None };
        let (interval, approve) = (Some(time::duration(self.interval)), self.approve);
        let policy = pb::StoredPolicy { rebalance, interval, approve, limits, placement, scheduler, allow };
        Ok(pb::SetPolicyRequest { cluster: self.target.cluster, policy: Some(policy) })
    }
}

impl Policy {
    pub async fn run(self) -> Result<Exit, Failure> {
        self.output.refuse_html()?;
        let (mut policies, output) = (client!(PoliciesClient, self.backend.connect().await?), self.output);
        match self.action {
            Action::Set(set) => output.print(policies.set_policy(set.request()?).await?.get_ref())?,
            Action::Show(Target { cluster }) => {
                output.print(policies.get_policy(pb::GetPolicyRequest { cluster }).await?.get_ref())?;
            }
            Action::Delete(Target { cluster }) => {
                output.print(policies.delete_policy(pb::DeletePolicyRequest { cluster }).await?.get_ref())?;
            }
        }
        Ok(Exit::Done)
    }
}

fn schedule(page: &mut Page, status: &pb::PolicyStatus) {
    let pb::StoredPolicy { interval, approve, .. } = status.policy.clone().unwrap_or_default();
    let interval = time::read_duration("", interval).ok().flatten().unwrap_or_default();
    let fate = if approve { "carried out" } else { "left for approval" };
    page.lines([
        format!("A plan is made every {interval:#}, and {fate}. Stored by {}.", status.author),
        format!("The next round is due at {}.", time_text(status.next_round_time)),
    ]);
}

impl Readable for pb::SetPolicyResponse {
    fn write(&self, page: &mut Page) {
        self.status.iter().for_each(|status| schedule(page, status));
    }
}

impl Readable for pb::GetPolicyResponse {
    fn write(&self, page: &mut Page) {
        let Some(status) = &self.status else { return };
        schedule(page, status);
        let rounds = status.rounds.iter().map(|round| {
            let outcome = enum_text(round.outcome().as_str_name(), "ROUND_OUTCOME_");
            [time_text(round.start_time), outcome, round.plan_id.clone(), round.message.clone()]
        });
        page.table(["ROUND", "OUTCOME", "PLAN", "DETAIL"], rounds);
        let rebalance = status.policy.iter().flat_map(|policy| &policy.rebalance);
        page.lines(rebalance.flat_map(|rebalance| rebalance.policy.lines()));
    }
}

impl Readable for pb::DeletePolicyResponse {
    fn write(&self, page: &mut Page) {
        page.lines(["The cluster has no stored policy now."]);
    }
}
