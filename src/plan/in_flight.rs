//! Lays what other plans are doing over a view, so that every rule counts it without knowing of it.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Request;
use crate::cluster::{Change, Object, Phase, Pod, PodDocument, PodStatus, Str, View, Workload};

/// A move that has been claimed and has not finished.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InFlight {
    /// The pod as it was at the claim.
    pub pod: Arc<Pod>,
    pub destination: Option<Str>,
}

/// Room on a node that is kept for a pending pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub pod: Arc<Pod>,
    pub node: Str,
}

pub(super) fn expected_view(view: &View, request: &Request) -> View {
    let mut view = view.clone();
    // Every old pod goes first, as the number of replacements to expect depends on them all.
    request.in_flight.iter().for_each(|flight| flight.terminate(&mut view, request.now));
    request.in_flight.iter().for_each(|flight| flight.expect(&mut view));
    request.held.iter().for_each(|held| held.nominate(&mut view));
    view
}

pub(super) fn put(view: &mut View, pod: impl Into<Pod>) {
    view.apply(Change::Put(Object::Pod(Arc::new(pod.into()))));
}

impl InFlight {
    pub(super) fn terminate(&self, view: &mut View, now: Timestamp) {
        if let Some(pod) = view.same_pod(&self.pod.reference()).filter(|pod| !pod.is_deleted()) {
            let mut pod = pod.clone();
            pod.metadata.deletion_timestamp = Some(now);
            put(view, pod);
        }
    }

    /// Puts a stand-in at the destination, unless the controller has all its pods on nodes already.
    pub(super) fn expect(&self, view: &mut View) {
        let (Some(destination), Some(owner)) = (&self.destination, self.pod.controller()) else { return };
        if let Some((_, controller)) = view.controller_of(&self.pod.metadata).filter(|(kind, _)| kind.is_scalable()) {
            let siblings = view.pods_owned_by(&Workload::new(&owner.kind, self.pod.namespace(), &owner.name));
            if siblings.iter().filter(|pod| pod.is_active() && pod.is_bound()).count() as i64 >= controller.replicas() {
                return;
            }
        }
        let mut document = PodDocument::from(&*self.pod);
        // No real pod has a space in its name.
        document.metadata.name.push_str(" (replacement)");
        document.metadata.deletion_timestamp = None;
        document.spec.node_name.clone_from(destination);
        document.status = PodStatus { phase: Some(Phase::Pending), ..PodStatus::default() };
        let mut stand_in = Pod::from(document);
        stand_in.is_expected = true;
        put(view, stand_in);
    }
}

impl Held {
    /// The view's own copy of the pod, while it has no node.
    pub(super) fn waiting_in<'v>(&self, view: &'v View) -> Option<&'v Pod> {
        view.pod_meant_by(&self.pod.reference()).filter(|pod| pod.is_active() && !pod.is_bound())
    }

    /// Stands in for a pod that came with its request, and that the cluster does not have yet.
    pub(super) fn introduce(&self, view: &mut View) {
        if view.pod(self.pod.namespace(), self.pod.name()).is_none() {
            let mut stand_in = Pod::clone(&self.pod);
            stand_in.is_expected = true;
            put(view, stand_in);
        }
    }

    fn nominate(&self, view: &mut View) {
        self.introduce(view);
        if let Some(mut pod) = self.waiting_in(view).cloned() {
            pod.status.nominated_node_name.clone_from(&self.node);
            put(view, pod);
        }
    }
}
