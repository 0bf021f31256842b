//! The descheduler's ten strategies. Each is read straight from its `args`.

mod anti_affinity;
mod cooling;
mod duplicates;
mod failed;
mod lifetime;
mod node_affinity;
mod packing;
mod restarts;
mod spread;
mod states;
mod taints;
mod usage;

pub use anti_affinity::AntiAffinity;
pub use cooling::{Cooling, NO_PROMETHEUS};
pub use duplicates::Duplicates;
pub use failed::Failed;
pub use lifetime::Lifetime;
pub use node_affinity::NodeAffinity;
pub use packing::Packing;
pub use restarts::Restarts;
pub use spread::Spread;
pub use taints::Taints;
