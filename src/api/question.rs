//! What the planner's requests share. The server and the command line answer them through the same code.

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Invalid, RawStruct, Within, time};
use crate::{
    cluster::{self, Change, MAX_OBJECTS, View, Workload},
    guard::Hold,
    plan::{self, Cancel, Held, InFlight, PlanError},
};

/// All that an answer depends on beside the request.
#[derive(Clone, Default)]
pub struct World {
    pub view: View,
    pub now: Timestamp,
    pub in_flight: Vec<InFlight>,
    pub held: Vec<Held>,
    pub holds: Vec<Hold>,
    pub startups: BTreeMap<Workload, i64>,
    /// Of a named cluster, else 0.
    pub revision: i64,
    /// How long ago a named cluster's agent was last heard from.
    pub view_age: Option<SignedDuration>,
    pub cancel: Cancel,
}

impl World {
    /// No object and nothing in flight.
    pub fn at(now: Timestamp) -> Self {
        Self { now, ..Self::default() }
    }

    pub(super) fn request(&self, intent: plan::Intent, options: plan::Options) -> plan::Request {
        let (in_flight, held, holds) = (self.in_flight.clone(), self.held.clone(), self.holds.clone());
        let (startups, cancel) = (self.startups.clone(), self.cancel.clone());
        plan::Request { options, in_flight, held, holds, startups, cancel, ..plan::Request::new(self.now, intent) }
    }
}

/// The fields by which a request says what world it means.
pub struct Input<'r> {
    pub cluster: &'r mut String,
    pub objects: &'r mut Vec<RawStruct>,
    pub manifest: &'r mut Bytes,
    pub now: &'r mut Option<pbjson_types::Timestamp>,
}

/// The [`Input`] of a request.
macro_rules! input {
    ($request:expr) => {{
        let Self { cluster, objects, manifest, now, .. } = $request;
        $crate::api::Input { cluster, objects, manifest, now }
    }};
}
pub(super) use input;

impl Input<'_> {
    /// Takes the objects out of the request and reads them.
    pub fn take_objects(&mut self) -> Result<Vec<Change>, Invalid> {
        let (objects, manifest) = (std::mem::take(self.objects), std::mem::take(self.manifest));
        if objects.is_empty() && manifest.is_empty() && self.cluster.is_empty() {
            return Err(Invalid("the request needs a cluster, objects or a manifest".into()));
        }
        let mut changes = if manifest.is_empty() { Vec::new() } else { cluster::read(&manifest).within("manifest")? };
        for (at, object) in objects.iter().enumerate() {
            let json = serde_json::to_vec(object).within(format_args!("objects[{at}]"))?;
            changes.extend(cluster::read(&json).within(format_args!("objects[{at}]"))?);
            if at.max(changes.len()) > MAX_OBJECTS {
                return Err(Invalid::field("objects", format!("more than the limit of {MAX_OBJECTS} objects")));
            }
        }
        Ok(changes)
    }

    /// Lays the request's objects and its time over a world.
    pub fn lay_over(&self, world: &mut World, objects: Vec<Change>) -> Result<(), Invalid> {
        world.now = time::read_timestamp("now", *self.now)?.unwrap_or(world.now);
        world.view.load(objects).map_err(|error| Invalid(error.to_string()))
    }
}

/// A request of the `Planner` service.
pub trait Question: prost::Message + Clone + 'static {
    type Answer: Send;

    fn input(&mut self) -> Input<'_>;

    /// The whole answer, with no id. The request's [`Input`] must have been laid over the world.
    fn answer(&self, world: &World) -> Result<Self::Answer, PlanError>;
}

/// What an agent would do for a plan, with all that a claim checks again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Steps {
    Evictions { evictions: Vec<plan::Eviction>, placements: Vec<plan::Placement>, node_steps: Vec<plan::NodeStep> },
    Shutdown(plan::Shutdown),
}
