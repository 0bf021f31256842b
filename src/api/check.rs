//! `CheckDrains`: from its request to the core, and back.

use itertools::Itertools;

use super::{Input, Question, World, counted, outcome::all, pb, question::input};
use crate::{
    cluster::Selector,
    plan::{self, Intent, Obstacle, PlanError},
};

impl From<&Obstacle> for pb::Obstacle {
    fn from(Obstacle { reason, nodes, pods }: &Obstacle) -> Self {
        let reason = pb::Reason::from(reason);
        let nodes = nodes.iter().map(ToString::to_string).collect();
        Self { fix: reason.fix().into(), reason: Some(reason), nodes, pods: all(pods) }
    }
}

impl Question for pb::CheckDrainsRequest {
    type Answer = pb::CheckDrainsResponse;

    fn input(&mut self) -> Input<'_> {
        input!(self)
    }

    fn answer(&self, world: &World) -> Result<Self::Answer, PlanError> {
        if world.view.nodes().iter().next().is_none() {
            return Err(PlanError::Invalid("the input has no Node, so there is nothing to check".into()));
        }
        let mut drain = plan::Drain {
            nodes: self.nodes.iter().map(Into::into).collect(),
            selector: super::intent::selector("selector", &self.selector)?,
            ..Default::default()
        };
        if drain.nodes.is_empty() {
            drain.selector.get_or_insert_with(Selector::default);
        }
        let options = super::request::options(self.placement, self.scheduler.as_ref(), self.allow.as_ref())?;
        let found = plan::check(&world.view, &world.request(Intent::Drain(drain.clone()), options), &drain)?;
        let blocked = found.obstacles.iter().flat_map(|obstacle| &obstacle.nodes).unique().count();
        let headline = match blocked {
            0 => format!("Nothing blocks a drain: {} tried, one at a time.", counted(found.nodes, "node")),
            _ => format!(
                "{blocked} of {} cannot be drained, because of {}.",
                counted(found.nodes, "node"),
                counted(found.obstacles.len(), "obstacle")
            ),
        };
        Ok(pb::CheckDrainsResponse {
            headline,
            nodes: found.nodes as u32,
            blocked_nodes: blocked as u32,
            obstacles: all(&found.obstacles),
            omitted_obstacles: 0,
            warnings: all(&found.warnings),
        })
    }
}
