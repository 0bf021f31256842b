//! How long a plan takes, if every pod uses all of its grace and starts as fast as its workload has before.

use jiff::Timestamp;

use super::{Budgets, Draft, Move};
use crate::cluster::{Kind, Pod};

/// For a workload of whose start-up nothing is known.
const USUAL_STARTUP_SECONDS: i64 = 30;
/// A pod that turned ready later than this was unready in between, so its status does not tell its start-up.
const LONGEST_STARTUP_SECONDS: i64 = 1800;

/// When a move starts, in seconds from now, and how long it takes.
#[derive(Clone, Copy)]
pub(super) struct Span {
    /// Once all that it waits for has finished.
    pub turn: i64,
    /// Earlier than its turn where a deadline cannot wait for that.
    pub start: i64,
    pub seconds: i64,
}

impl Span {
    fn end(self) -> i64 {
        self.start.saturating_add(self.seconds)
    }
}

fn own_startup(pod: &Pod) -> Option<i64> {
    let seconds = pod.ready_since()?.duration_since(pod.status.start_time?).as_secs();
    (0..LONGEST_STARTUP_SECONDS).contains(&seconds).then_some(seconds)
}

impl Draft<'_> {
    fn seconds_of(&self, Move { pod, eviction, .. }: &Move) -> i64 {
        let stop = if pod.is_finished() { 0 } else { eviction.grace_seconds.unwrap_or(pod.grace_seconds()) };
        if !eviction.replaced || eviction.waits_for_node || !pod.is_ready() {
            return stop;
        }
        let seen = eviction.workload.as_ref().and_then(|workload| self.request.startups.get(workload)).copied();
        let startup = seen.or_else(|| own_startup(pod)).unwrap_or(USUAL_STARTUP_SECONDS);
        let overlaps = pod.controller_kind() != Some(Kind::StatefulSet) && eviction.rules.budgets != Budgets::Surged;
        if overlaps { stop.max(startup) } else { stop.saturating_add(startup) }
    }

    /// One for each move.
    pub(super) fn spans(&self) -> Vec<Span> {
        let offset = |time: Timestamp| time.duration_since(self.request.now).as_secs().max(0);
        let mut spans: Vec<Span> = Vec::with_capacity(self.moves.len());
        for each in &self.moves {
            let awaited = each.eviction.after.iter().map(|id| spans[*id as usize - 1].end());
            let turn = awaited.chain(each.eviction.not_before.map(offset)).max().unwrap_or(0);
            let start = each.eviction.last_call.map_or(turn, |call| turn.min(offset(call.at)));
            spans.push(Span { turn, start, seconds: self.seconds_of(each) });
        }
        spans
    }

    /// Notes on each move the longest chain that it starts, and returns the seconds of the whole plan.
    pub(super) fn time_moves(&mut self) -> i64 {
        let (spans, mut tails) = (self.spans(), vec![0; self.moves.len()]);
        for (index, Move { eviction, .. }) in self.moves.iter_mut().enumerate().rev() {
            eviction.chain_seconds = spans[index].seconds.saturating_add(tails[index]);
            for earlier in eviction.after.iter().map(|id| *id as usize - 1) {
                tails[earlier] = eviction.chain_seconds.max(tails[earlier]);
            }
        }
        spans.into_iter().map(Span::end).max().unwrap_or(0)
    }
}
