//! `ExplainPod`: from its request to the core, and back.

use super::{Input, Question, World, intent::pod_name, outcome::all, pb, question::input, request::profiles};
use crate::plan::{self, Drain, Intent, NodeFit, Options, PlanError};

impl From<NodeFit> for pb::NodeFit {
    fn from(NodeFit { name, feasible, score, reasons }: NodeFit) -> Self {
        Self { name: name.into(), feasible, score, reasons: reasons.into_iter().map(Into::into).collect() }
    }
}

impl Question for pb::ExplainPodRequest {
    type Answer = pb::ExplainPodResponse;

    fn input(&mut self) -> Input<'_> {
        input!(self)
    }

    fn answer(&self, world: &World) -> Result<Self::Answer, PlanError> {
        let (namespace, name) = pod_name("pod", &self.pod)?;
        let options = Options { profiles: profiles(self.scheduler.as_ref())?, ..Options::default() };
        let found =
            plan::explain(&world.view, &world.request(Intent::Drain(Drain::default()), options), namespace, name)?;
        Ok(pb::ExplainPodResponse {
            pod: Some((&found.pod).into()),
            node: found.node.into(),
            eviction_status: found.eviction_status.into(),
            reasons: all(&found.reasons),
            nodes: found.nodes.into_iter().map(Into::into).collect(),
            omitted_nodes: 0,
            warnings: all(&found.warnings),
        })
    }
}
