//! `Admit`: the pod that a request asks about, and the held room that it would take.

use std::collections::BTreeMap;

use super::{Input, World, intent::pod_name, pb};
use crate::{
    cluster::{Pod, Str},
    guard::Reason,
    plan::{self, Drain, Intent, Options, PlanError},
};

impl pb::AdmitRequest {
    /// Lays the request's objects over the world, and finds its pod there.
    pub fn take_pod(&mut self, mut world: World) -> Result<Option<Pod>, PlanError> {
        let Self { cluster, objects, manifest, pod, .. } = self;
        let mut input = Input { cluster, objects, manifest, now: &mut None };
        let objects = input.take_objects()?;
        input.lay_over(&mut world, objects)?;
        if pod.is_empty() {
            return Ok(None);
        }
        let (namespace, name) = pod_name("pod", pod)?;
        plan::find_pod(&world.view, namespace, name).cloned().map(Some)
    }
}

impl World {
    /// As [`plan::held_against`].
    pub fn held_against(&self, pod: &Pod) -> BTreeMap<Str, Reason> {
        plan::held_against(&self.view, &self.request(Intent::Drain(Drain::default()), Options::default()), pod)
    }
}
