//! What the scheduler would do: its filters and scores, over a what-if [`Overlay`] with undo.

mod config;
mod demands;
mod describe;
mod filter;
mod overlay;
mod place;
mod profile;
mod rivals;
mod score;
mod sizes;
mod spread;
mod tally;
mod volumes;

pub use describe::{Misfit, Unknown};
pub use filter::{Filter, Screening};
pub use overlay::{Mark, Overlay};
pub use place::Verdict;
pub use profile::{Profile, Profiles};
pub use rivals::{Crowd, Crowds};
pub use score::Scores;
