//! The draft that every intent writes to, and one module for each intent.

mod accounts;
mod check;
mod consolidate;
mod draft;
pub mod drain;
mod explain;
mod fleet;
mod funnel;
mod held;
mod in_flight;
mod landing;
pub mod ordering;
mod outcome;
mod preempt;
mod pressure;
pub mod rebalance;
mod recheck;
mod request;
mod room;
mod scale_down;
mod shrink_order;
mod shutdown;
mod taints;
mod terms;
mod timing;
mod unchecked;

pub use check::{Checkup, Obstacle, check};
pub use consolidate::Consolidate;
pub use draft::{Draft, Mark, Move};
pub use drain::Drain;
pub use explain::{Explanation, NodeFit, explain};
pub use fleet::{ExtraNodes, Fleet, NodeFate};
pub use held::held_against;
pub use in_flight::{Held, InFlight};
pub use landing::is_replaced;
pub use outcome::*;
pub use preempt::Preempt;
pub use pressure::{Pressure, Signal};
pub use rebalance::Rebalance;
pub use recheck::{Recheck, Rechecked};
pub use request::*;
pub use scale_down::ScaleDown;
pub use shrink_order::Order;
pub use shutdown::*;
pub use taints::Taints;
pub use terms::*;

use crate::cluster::{Pod, View};

/// Says which pods should go, in what order, and where they will land.
pub fn plan(view: &View, request: &Request) -> Result<Plan, PlanError> {
    let view = in_flight::expected_view(view, request);
    let draft = || Draft::new(&view, request);
    let plan = match &request.intent {
        Intent::Drain(drain) => drain.plan(&view, request),
        Intent::Consolidate(consolidate) => draft().filled_by(|draft| consolidate.plan(draft)),
        Intent::Rebalance(rebalance) => draft().filled_by(|draft| rebalance.plan(draft)),
        Intent::ScaleDown(scale_down) => draft().filled_by(|draft| scale_down.plan(draft)),
        Intent::Preempt(preempt) => draft().filled_by(|draft| preempt.plan(draft)),
        Intent::Taints(taints) => draft().filled_by(|draft| taints.plan(draft)),
        Intent::Pressure(pressure) => draft().filled_by(|draft| pressure.plan(draft)),
    }?;
    if request.cancel.is_cancelled() { Err(PlanError::Cancelled) } else { Ok(plan) }
}

impl Intent {
    /// Nominates a planned pod again, on its stored terms and with the intent's own test of the gain.
    fn evict_again<'v>(&'v self, draft: &mut Draft<'v>, pod: &'v Pod, terms: &Terms<'_, 'v>) -> Result<usize, Refusal> {
        match self {
            Self::Drain(_) => Drain::evict_again(draft, pod, terms),
            Self::Consolidate(_) => Consolidate::evict_again(draft, pod),
            Self::ScaleDown(_) | Self::Preempt(_) | Self::Taints(_) | Self::Pressure(_) => draft.evict(pod, terms),
            Self::Rebalance(rebalance) => rebalance.evict_again(draft, pod, terms.cause),
        }
    }
}
