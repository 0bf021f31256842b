//! `Admit`: the pod that a request asks about, and the held room that it would take.

use std::{borrow::Cow, collections::BTreeMap};

use super::{Input, World, intent::pod_name, pb};
use crate::{
    cluster::{Pod, Str, View},
    guard::Reason,
    plan::{self, Drain, Intent, Options, PlanError},
};

fn find<'v>(view: &'v View, name: Option<(&str, &str)>) -> Result<Option<&'v Pod>, PlanError> {
    name.map(|(namespace, name)| plan::find_pod(view, namespace, name)).transpose()
}

impl pb::AdmitRequest {
    pub fn has_objects(&self) -> bool {
        !self.objects.is_empty() || !self.manifest.is_empty()
    }

    /// Finds the request's pod among its objects, or else in the cluster.
    pub fn take_pod<'v>(&mut self, view: &'v View) -> Result<Option<Cow<'v, Pod>>, PlanError> {
        let name = (!self.pod.is_empty()).then(|| pod_name("pod", &self.pod)).transpose()?;
        if !self.has_objects() {
            return Ok(find(view, name)?.map(Cow::Borrowed));
        }
        let (cluster, objects, manifest) = (&mut self.cluster, &mut self.objects, &mut self.manifest);
        let mut input = Input { cluster, objects, manifest, now: &mut None };
        let (objects, mut world) = (input.take_objects()?, World { view: view.clone(), ..World::default() });
        input.lay_over(&mut world, objects)?;
        Ok(find(&world.view, name)?.cloned().map(Cow::Owned))
    }
}

impl World {
    /// As [`plan::held_against`].
    pub fn held_against(&self, pod: &Pod) -> BTreeMap<Str, Reason> {
        plan::held_against(&self.view, &self.request(Intent::Drain(Drain::default()), Options::default()), pod)
    }
}
