//! `rehome plan consolidate`

use super::{Failure, IntentFlags, allow::Allow};
use crate::api::pb::{self, plan_evictions_request::Intent};

const EXAMPLES: &str = "\
Examples:
  rehome plan consolidate
  rehome plan consolidate --selector pool=general --headroom 15%
  rehome plan consolidate --price m7i.xlarge=0.20 --price m7i.4xlarge=0.81 --allow-running-jobs";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Consolidate {
    /// Empty only nodes that have these labels
    #[arg(long, short = 'l', value_name = "LABELS")]
    selector: Option<String>,
    /// The node label that holds a price. With no prices, a node costs its allocatable CPU
    #[arg(long, value_name = "KEY")]
    price_label: Option<String>,
    /// The price of a node or of an instance type. Repeatable
    #[arg(long, value_name = "NAME=PRICE", value_parser = price)]
    price: Vec<(String, f64)>,
    /// The share of CPU and of memory that stays unrequested in each pool
    #[arg(long, value_name = "PERCENT", default_value = "0%", value_parser = percent)]
    headroom: u32,
    /// Evict the pods of running Jobs, whose work is then done again
    #[arg(long)]
    allow_running_jobs: bool,
    #[command(flatten)]
    allow: Allow,
}

fn price(text: &str) -> Result<(String, f64), &'static str> {
    let parsed = text.split_once('=').and_then(|(name, price)| Some((name.into(), price.parse().ok()?)));
    parsed.ok_or("expected a name and a number, such as m7i.xlarge=0.20")
}

fn percent(text: &str) -> Result<u32, std::num::ParseIntError> {
    text.strip_suffix('%').unwrap_or(text).parse()
}

impl IntentFlags for Consolidate {
    fn fill(self, request: &mut pb::PlanEvictionsRequest) -> Result<(), Failure> {
        request.allow = Some(pb::Allowances { running_jobs: self.allow_running_jobs, ..self.allow.into() });
        request.intent = Some(Intent::Consolidate(pb::Consolidate {
            selector: self.selector.unwrap_or_default(),
            price_label: self.price_label.unwrap_or_default(),
            prices: self.price.into_iter().collect(),
            headroom_percent: self.headroom,
        }));
        Ok(())
    }
}
