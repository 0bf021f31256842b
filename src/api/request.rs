//! `PlanEvictions`: from its request to the core, and back.

use super::{Input, Invalid, Question, Steps, Within, World, pb, question::input};
use crate::{
    cluster::{Str, config_text, read_config},
    guard::{Allowances, Limits},
    plan::{self, Options, PlacementMode, Plan, PlanError, rebalance::Plugins},
    schedule::Profiles,
};

impl From<pb::Limits> for Limits {
    fn from(pb::Limits { total, per_node, per_namespace, per_workload }: pb::Limits) -> Self {
        Self { total, per_node, per_namespace, per_workload }
    }
}

impl From<&pb::Allowances> for Allowances {
    fn from(allow: &pb::Allowances) -> Self {
        Self {
            bare_pods: allow.bare_pods,
            local_data: allow.local_data,
            disposable_volumes: allow.disposable_volumes.iter().map(Str::new).collect(),
            failing_jobs: allow.failing_jobs,
            running_jobs: allow.running_jobs,
            gangs: allow.gangs,
            opt_outs: allow.opt_outs,
            last_replica: allow.last_replica,
        }
    }
}

impl pb::Scheduler {
    pub fn read(&self) -> Result<Profiles, Invalid> {
        let mut profiles = match self.config.as_bytes() {
            [] => Profiles::default(),
            text => Profiles::from_config(text).within("scheduler.config")?,
        };
        for (name, like) in &self.names {
            profiles.map(name, like).within(format_args!("scheduler.names[{name:?}]"))?;
        }
        Ok(profiles)
    }

    /// Keeps only what is read of the configuration. Its extenders may hold private keys.
    pub fn trim(&mut self) -> Result<(), Invalid> {
        if !self.config.is_empty() {
            let config =
                read_config(self.config.as_bytes(), "KubeSchedulerConfiguration").within("scheduler.config")?;
            let kept = config.as_object().into_iter().flatten();
            let kept = kept.filter(|(key, _)| matches!(key.as_str(), "apiVersion" | "kind" | "profiles"));
            self.config = serde_json::Value::from_iter(kept.map(|(key, value)| (key, value.clone()))).to_string();
        }
        Ok(())
    }
}

impl pb::Rebalance {
    /// Keeps only the policy of a text that may be a whole chart, Secrets included.
    pub fn trim(&mut self) -> Result<(), Invalid> {
        self.policy = config_text(&self.policy, "DeschedulerPolicy").within("rebalance.policy")?;
        Ok(())
    }
}

pub(super) fn profiles(scheduler: Option<&pb::Scheduler>) -> Result<Profiles, Invalid> {
    scheduler.map_or_else(|| Ok(Profiles::default()), pb::Scheduler::read)
}

/// With no limits.
pub(super) fn options(
    placement: i32,
    scheduler: Option<&pb::Scheduler>,
    allow: Option<&pb::Allowances>,
) -> Result<Options, Invalid> {
    Ok(Options {
        placement: match pb::PlacementMode::try_from(placement).within("placement")? {
            pb::PlacementMode::Unspecified | pb::PlacementMode::Required => PlacementMode::Required,
            pb::PlacementMode::Advisory => PlacementMode::Advisory,
        },
        profiles: profiles(scheduler)?,
        allow: allow.map(Allowances::from).unwrap_or_default(),
        ..Options::default()
    })
}

impl pb::PlanEvictionsRequest {
    /// Whether it asks what Kubernetes will do by itself, which nobody can approve.
    pub fn is_forecast(&self) -> bool {
        matches!(self.intent.as_ref().map(Into::into), Some("taints" | "pressure"))
    }

    /// The core's form of the request.
    pub fn read(&self, world: &World) -> Result<plan::Request, Invalid> {
        self.read_with(world, &Plugins::default())
    }

    pub(crate) fn read_with(&self, world: &World, plugins: &Plugins) -> Result<plan::Request, Invalid> {
        let options = options(self.placement, self.scheduler.as_ref(), self.allow.as_ref())?;
        let options = Options { limits: self.limits.unwrap_or_default().into(), ..options };
        Ok(world.request(super::intent::read(self.intent.as_ref(), self.approve, plugins)?, options))
    }
}

impl Question for pb::PlanEvictionsRequest {
    type Answer = (pb::Plan, Steps);

    fn input(&mut self) -> Input<'_> {
        input!(self)
    }

    fn answer(&self, world: &World) -> Result<Self::Answer, PlanError> {
        let plan = plan::plan(&world.view, &self.read(world)?)?;
        let answer = pb::Plan::of(&plan, world);
        let Plan { evictions, placements, node_steps, .. } = plan;
        Ok((answer, Steps::Evictions { evictions, placements, node_steps }))
    }
}
