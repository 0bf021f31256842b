//! `rehome plan scale-down`

use super::{Failure, IntentFlags};
use crate::{
    api::pb::{self, plan_evictions_request::Intent},
    cli::{names::Namespace, source::Source},
};

const EXAMPLES: &str = "\
Examples:
  rehome plan scale-down deploy/web -n shop --replicas 2
  rehome plan scale-down --workload sts/shop/db --replicas 1 --snapshot cluster.json";

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    /// As the workload's controller would, if left to itself
    Controller,
    /// Keep the zones even, and then the nodes
    Spread,
    /// Empty as many nodes as can be
    Pack,
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ScaleDown {
    /// A Deployment, ReplicaSet or StatefulSet, as KIND/NAME or KIND/NS/NAME
    #[arg(value_name = "WORKLOAD", required_unless_present = "workload", conflicts_with = "workload")]
    name: Option<String>,
    /// The workload, as a flag
    #[arg(long, value_name = "KIND/NS/NAME", default_value = "", hide_default_value = true)]
    workload: String,
    #[command(flatten)]
    namespace: Namespace,
    /// The number of replicas to keep
    #[arg(long, value_name = "N")]
    replicas: u32,
    /// How to choose the pods that go
    #[arg(long, default_value = "controller")]
    order: Order,
    /// With --execute: scale it although a parent, an autoscaler or GitOps sets its count
    #[arg(long)]
    allow_owned_count: bool,
}

impl IntentFlags for ScaleDown {
    fn qualify_names(&mut self, source: &Source) -> Result<(), Failure> {
        self.workload = self.namespace.workload(self.name.as_ref().unwrap_or(&self.workload), source)?;
        Ok(())
    }

    fn fill(self, request: &mut pb::PlanEvictionsRequest) -> Result<(), Failure> {
        let order = match self.order {
            Order::Controller => pb::ScaleDownOrder::Controller,
            Order::Spread => pb::ScaleDownOrder::Spread,
            Order::Pack => pb::ScaleDownOrder::Pack,
        };
        let intent = pb::ScaleDown { workload: self.workload, replicas: Some(self.replicas), order: order.into() };
        request.allow = Some(pb::Allowances { owned_count: self.allow_owned_count, ..Default::default() });
        request.intent = Some(Intent::ScaleDown(intent));
        Ok(())
    }
}
