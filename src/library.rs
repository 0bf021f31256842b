//! The planner, for programs that link it.

use jiff::Timestamp;

use crate::{
    api::{Invalid, Question, World, pb as v1},
    cluster::{self, View},
    plan::{self, PlanError, rebalance::Plugins},
};

/// Kubernetes objects, indexed for planning. A clone is cheap, and any number of threads may plan on one.
///
/// Each method takes the request of its RPC, and the time to take as the present unless the request has its own. The
/// request's objects are laid over the cluster for that call. The answer is whole, and nothing is recorded or evicted.
#[derive(Clone, Default)]
pub struct Cluster {
    view: View,
    plugins: Plugins,
}

impl Cluster {
    /// Reads JSON or YAML, as `kubectl get` prints it. Unknown kinds and fields are ignored.
    pub fn read(objects: &[u8]) -> Result<Self, PlanError> {
        let mut read = Self::default();
        let loaded = cluster::read(objects).and_then(|changes| read.view.load(changes));
        loaded.map(|()| read).map_err(|error| PlanError::Invalid(error.to_string()))
    }

    /// Sets the strategies and filters that a rebalance's policy may name.
    #[must_use]
    pub fn with_plugins(self, plugins: Plugins) -> Self {
        Self { plugins, ..self }
    }

    /// Says which pods should go, in what order, and where they will land.
    pub fn plan(&self, mut request: v1::PlanEvictionsRequest, now: Timestamp) -> Result<v1::Plan, PlanError> {
        let world = self.world(&mut request, now)?;
        Ok(v1::Plan::of(&plan::plan(&world.view, &request.read_with(&world, &self.plugins)?)?, &world))
    }

    /// Says how a node's pods stop in a graceful node shutdown.
    pub fn shutdown(&self, request: v1::ShutdownPlanRequest, now: Timestamp) -> Result<v1::Shutdown, PlanError> {
        self.ask(request, now).map(|(plan, _)| plan)
    }

    /// Says whether a pod may be evicted, why not, and where it could run.
    pub fn explain(&self, request: v1::ExplainPodRequest, now: Timestamp) -> Result<v1::ExplainPodResponse, PlanError> {
        self.ask(request, now)
    }

    /// Says which nodes could not be drained, and what is at fault.
    pub fn check(&self, request: v1::CheckDrainsRequest, now: Timestamp) -> Result<v1::CheckDrainsResponse, PlanError> {
        self.ask(request, now)
    }

    fn ask<Q: Question>(&self, mut request: Q, now: Timestamp) -> Result<Q::Answer, PlanError> {
        let world = self.world(&mut request, now)?;
        request.answer(&world)
    }

    fn world(&self, request: &mut impl Question, now: Timestamp) -> Result<World, Invalid> {
        let (mut world, mut input) = (World { view: self.view.clone(), ..World::at(now) }, request.input());
        let has_objects = !input.objects.is_empty() || !input.manifest.is_empty();
        let objects = if has_objects { input.take_objects()? } else { Vec::new() };
        input.lay_over(&mut world, objects)?;
        Ok(world)
    }
}
