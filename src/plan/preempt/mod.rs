//! Makes room for pending pods at the least cost: budget violations, then the highest priority, then victims.

mod cover;
mod floor;
mod gangs;
mod joint;
mod lapse;
mod obstacles;
mod problem;
mod search;
mod session;
mod settle;
mod walk;

use itertools::Itertools;

use self::session::Session;
use super::{Draft, PlanError, find_node, find_pod};
use crate::cluster::{Effect, NodeSet, Pod, Str, Taint, View};

/// How much work one pod's search may take, unless the request says otherwise.
pub const DEFAULT_STEPS: u32 = 200_000;
const MOST_STEPS: u32 = 100_000_000;
const CAUSES: [&str; 2] = ["Preempt", "Relocate"];
/// For a pod that goes with all of its gang.
const GANG_CAUSES: [&str; 2] = ["PreemptGang", "RelocateGang"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Preempt {
    /// Each as namespace and name.
    pub pods: Vec<(Str, Str)>,
    /// The only nodes that the pods may go to. Empty means all.
    pub nodes: Vec<Str>,
    /// Whether all the pods are placed, or none.
    pub gang: bool,
    pub allow_budget_violations: bool,
    /// Whether room is made by moving pods that have somewhere to go, whatever their priority.
    pub relocate: bool,
    pub max_steps: Option<u32>,
}

/// Keeps relocated pods from landing back in the room that they leave.
fn making_room() -> Taint {
    Taint::new("rehome.io/making-room", "", Effect::NoSchedule)
}

impl Preempt {
    pub(super) fn plan<'v>(&'v self, draft: &mut Draft<'v>) -> Result<bool, PlanError> {
        if self.max_steps.is_some_and(|steps| steps > MOST_STEPS) {
            return Err(PlanError::Invalid(format!("max_steps can be {MOST_STEPS} at most")));
        }
        let (pods, nodes) = (self.pending(draft.view)?, self.offered(draft.view)?);
        Ok(Session::new(draft, self, nodes).run(pods))
    }

    fn pending<'v>(&self, view: &'v View) -> Result<Vec<&'v Pod>, PlanError> {
        if self.pods.is_empty() {
            return Err(PlanError::Invalid("preempt needs at least one pending pod".into()));
        }
        let find = |(namespace, name): &(Str, Str)| match find_pod(view, namespace, name)? {
            pod if pod.is_bound() => Err(PlanError::Invalid(format!("{pod} is on {} already", pod.node_name))),
            pod if !pod.is_active() => Err(PlanError::Invalid(format!("{pod} has ended or is being deleted"))),
            pod => Ok(pod),
        };
        self.pods.iter().unique().map(find).collect()
    }

    fn offered(&self, view: &View) -> Result<NodeSet, PlanError> {
        let mut offered = if self.nodes.is_empty() { view.nodes().all() } else { view.nodes().none() };
        for name in &self.nodes {
            offered.insert(find_node(view, name)?);
        }
        Ok(offered)
    }
}
