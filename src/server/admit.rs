//! Whether approved plans let a pod onto a node.

use tonic::{Request, Status};

use super::{App, Role, clusters::caller_on, mirrors::Live, work};
use crate::{
    api::{Invalid, pb},
    plan::find_node,
};

impl App {
    /// An agent's silence does not stop the answer: a node that is shutting down may have taken the agent with it.
    pub(super) async fn admission(&self, request: Request<pb::AdmitRequest>) -> Result<pb::AdmitResponse, Status> {
        caller_on(&request, Role::Reader, &request.get_ref().cluster)?;
        let request = request.into_inner();
        if request.node.is_empty() {
            return Err(Invalid::field("node", "is required").into());
        }
        let live = self.recent(&request.cluster).await?;
        if request.has_objects() || live.state.ledger.held(live.now()).next().is_some() {
            return work(move |_| answer(&live, request)).await;
        }
        answer(&live, request)
    }
}

fn answer(live: &Live, mut request: pb::AdmitRequest) -> Result<pb::AdmitResponse, Status> {
    find_node(&live.state.view, &request.node)?;
    let pod = request.take_pod(&live.state.view)?;
    let refusal = live.state.refusals(pod.as_deref(), live.now()).remove(&request.node);
    Ok(refusal.unwrap_or(pb::AdmitResponse { admitted: true, ..Default::default() }))
}
