//! `ShutdownPlan`: from its request to the core, and back.

use super::{
    Input, Invalid, Question, Steps, World, counted,
    outcome::{all, seconds},
    pb,
    question::input,
    time,
};
use crate::plan::{self, Band, BandPod, PlanError, PriorityGrace, ShutdownConfig};

impl pb::ShutdownPlanRequest {
    fn config(&self) -> Result<ShutdownConfig, PlanError> {
        let is_plain =
            self.grace_period.is_some() || self.critical_grace_period.is_some() || !self.grace_by_priority.is_empty();
        let period = |field, span| time::read_duration(field, span).map(Option::unwrap_or_default);
        let band = |&pb::PriorityGrace { priority, seconds }| PriorityGrace { priority, seconds };
        match (self.kubelet_config.as_bytes(), is_plain) {
            ([], true) => Ok(ShutdownConfig {
                grace_period: period("grace_period", self.grace_period)?,
                critical_grace_period: period("critical_grace_period", self.critical_grace_period)?,
                by_priority: self.grace_by_priority.iter().map(band).collect(),
            }),
            ([], false) => {
                Err(Invalid("the request needs kubelet_config, grace_period or grace_by_priority".into()).into())
            }
            (_, true) => Err(Invalid::field("kubelet_config", "cannot be given together with the grace fields").into()),
            (text, false) => ShutdownConfig::read(text),
        }
    }

    /// Puts the plain fields in place of the kubelet's configuration, the rest of which may hold secrets.
    pub fn trim(&mut self) -> Result<(), PlanError> {
        let config = self.config()?;
        let band = |PriorityGrace { priority, seconds }| pb::PriorityGrace { priority, seconds };
        self.kubelet_config.clear();
        self.grace_period = Some(time::duration(config.grace_period));
        self.critical_grace_period = Some(time::duration(config.critical_grace_period));
        self.grace_by_priority = config.by_priority.into_iter().map(band).collect();
        Ok(())
    }
}

impl From<&BandPod> for pb::BandPod {
    fn from(entry: &BandPod) -> Self {
        Self { pod: Some((&entry.pod).into()), grace_period_seconds: seconds(entry.grace_seconds) }
    }
}

impl From<&Band> for pb::Band {
    fn from(band: &Band) -> Self {
        Self {
            priority: band.priority,
            seconds: seconds(band.seconds),
            start_offset_seconds: seconds(band.start_offset_seconds),
            pods: all(&band.pods),
        }
    }
}

fn summary(plan: &plan::Shutdown, world: &World) -> pb::Summary {
    let pods = plan.bands.iter().map(|band| band.pods.len()).sum();
    let bands = plan.bands.iter().filter(|band| !band.pods.is_empty()).count();
    let is_graceful = !plan.bands.is_empty();
    let facts = if is_graceful {
        format!(
            "{} stops {} in {}, within {} s",
            plan.node,
            counted(pods, "pod"),
            counted(bands, "band"),
            plan.total_seconds
        )
    } else {
        format!("{} has no graceful shutdown", plan.node)
    };
    pb::Summary {
        evictions: pods as u32,
        waves: bands as u32,
        warnings: plan.warnings.len() as u32,
        ..pb::Summary::new(is_graceful, &facts, world)
    }
}

impl Question for pb::ShutdownPlanRequest {
    type Answer = (pb::Shutdown, Steps);

    fn input(&mut self) -> Input<'_> {
        input!(self)
    }

    fn answer(&self, world: &World) -> Result<Self::Answer, PlanError> {
        let deadline = time::read_duration("deadline", self.deadline)?;
        let plan = plan::shutdown(&world.view, &self.node, &self.config()?, deadline)?;
        let answer = pb::Shutdown {
            id: String::new(),
            summary: Some(summary(&plan, world)),
            node: self.node.clone(),
            total_seconds: seconds(plan.total_seconds),
            bands: all(&plan.bands),
            warnings: all(&plan.warnings),
        };
        Ok((answer, Steps::Shutdown(plan)))
    }
}
