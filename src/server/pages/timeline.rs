//! Draws a plan's waves, or a shutdown's bands, along a timeline.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::table::{Cell, Section, Table};
use crate::api::{counted, pb};

/// Beyond these, neighbouring nodes share a row and neighbouring waves a column.
const MOST_ROWS: usize = 12;
const MOST_COLUMNS: usize = 9;

/// What a plan's timeline counts along.
#[derive(Clone, Copy)]
enum Axis {
    Waves,
    Batches,
    /// From this Unix time.
    Seconds(i64),
}

impl Axis {
    fn of(plan: &pb::Plan) -> Self {
        let now = plan.summary.as_ref().and_then(|summary| summary.now).unwrap_or_default();
        match () {
            _ if plan.is_rolling() => Self::Batches,
            _ if plan.evictions.iter().any(|eviction| eviction.not_before.is_some()) => Self::Seconds(now.seconds),
            _ => Self::Waves,
        }
    }

    fn moment(self, eviction: &pb::Eviction) -> i64 {
        match self {
            Self::Waves => eviction.wave.into(),
            Self::Batches => eviction.batch.into(),
            Self::Seconds(now) => eviction.not_before.map_or(0, |time| (time.seconds - now).max(0)),
        }
    }

    fn title(self, moments: &[i64]) -> String {
        let range = moments.first().into_iter().chain(moments.last()).dedup().join("–");
        match self {
            Self::Waves => format!("Wave {range}"),
            Self::Batches => format!("Batch {range}"),
            Self::Seconds(_) => format!("+{range} s"),
        }
    }

    fn note(self) -> &'static str {
        match self {
            Self::Waves => {
                "How many pods leave each node in each wave. A pod waits only for those that it comes after."
            }
            Self::Batches => "How many pods leave each node in each batch. A batch waits for the nodes before it.",
            Self::Seconds(_) => "How many pods leave each node, by the earliest time at which they go.",
        }
    }
}

/// Cuts a list into at most `most` runs, and says which run each entry is in.
fn runs<T: Ord + Copy>(entries: &[T], most: usize) -> (Vec<&[T]>, BTreeMap<T, usize>) {
    let length = entries.len().div_ceil(most).max(1);
    (entries.chunks(length).collect(), entries.iter().enumerate().map(|(at, entry)| (*entry, at / length)).collect())
}

pub fn waves(plan: &pb::Plan) -> Section {
    let axis = Axis::of(plan);
    let in_order =
        plan.evictions.iter().map(|eviction| (axis.moment(eviction), &*eviction.node)).sorted().collect_vec();
    let moments = in_order.iter().map(|(moment, _)| *moment).dedup().collect_vec();
    let nodes = in_order.iter().map(|(_, node)| *node).unique().collect_vec();
    let ((columns, column_of), (lanes, lane_of)) = (runs(&moments, MOST_COLUMNS), runs(&nodes, MOST_ROWS));
    let counts = in_order.iter().map(|(moment, node)| (lane_of[node], column_of[moment])).counts();
    let most = counts.values().copied().max().unwrap_or(1);
    let rows = lanes.iter().enumerate().map(|(lane, nodes)| {
        let first = if nodes[0].is_empty() { "(no node)" } else { nodes[0] };
        let name = if nodes.len() > 1 { format!("{first} and {} more", nodes.len() - 1) } else { first.into() };
        let counts = (0..columns.len()).map(|column| counts.get(&(lane, column)).copied().unwrap_or(0));
        let cells = counts.map(|count| Cell::Heat { count, shade: (4 * count).div_ceil(most) });
        [Cell::name(name)].into_iter().chain(cells).collect_vec()
    });
    let header = ["From".into()].into_iter().chain(columns.iter().map(|moments| axis.title(moments)));
    Section::new("Timeline", axis.note(), [Table::new(header, rows)])
}

pub fn bands(plan: &pb::Shutdown) -> Section {
    let rows = plan.bands.iter().map(|band| {
        let (start, length) = (band.start_offset_seconds, if band.pods.is_empty() { 0 } else { band.seconds });
        let when =
            if length == 0 { "skipped".into() } else { format!("{start} to {} s", start.saturating_add(length)) };
        let span = Cell::Span { start, length, full: plan.total_seconds.max(1) };
        [Cell::name(band.priority), Cell::name(counted(band.pods.len(), "pod")), Cell::name(when), span]
    });
    let note = "A band's pods stop together. The next band starts as soon as they are gone.";
    Section::new("Timeline", note, [Table::new(["Priority from", "Holds", "At the latest", "Band"], rows)])
}
