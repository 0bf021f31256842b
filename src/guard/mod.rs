//! May this pod go now: protections, disruption budgets and limits.

mod budget;
mod gang;
mod hand_off;
mod job;
mod limits;
mod opt_out;
mod protect;
mod reason;

pub use budget::{Charge, Standing, eviction_status};
pub use gang::Gang;
pub use hand_off::operator_of;
pub use limits::{Hold, Limits};
pub use opt_out::{DO_NOT_DISRUPT, Stay, preemption_opt_out, stays_in_drain};
pub use protect::{Allowances, Protections, Situation};
pub use reason::{Code, Reason};
