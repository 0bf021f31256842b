//! Draws node load before and after a plan.

use std::cmp::Reverse;

use itertools::Itertools;

use super::table::{Cell, Section, Table};
use crate::api::{counted, pb};

/// More nodes than this are summed up first.
const FEW: usize = 30;
/// The width of a band of load, in percent.
const BAND: u32 = 20;

/// The percentage of the node's fullest resource, before and after.
fn peaks(load: &pb::NodeLoad) -> [u32; 2] {
    [&load.before, &load.after].map(|shares| shares.values().copied().max().unwrap_or(0))
}

fn spread(loads: &[pb::NodeLoad]) -> Table {
    let band = |peak: u32| (peak / BAND).min(100 / BAND - 1);
    let [before, after] = [0, 1].map(|when| loads.iter().map(|load| band(peaks(load)[when])).counts());
    let full = before.values().chain(after.values()).copied().max().unwrap_or(1) as u32;
    let rows = (0..100 / BAND).rev().map(|band| {
        let [before, after] = [&before, &after].map(|counts| counts.get(&band).copied().unwrap_or(0) as u32);
        let (low, high) = (band * BAND, (band + 1) * BAND);
        let range = if high == 100 { format!("{low}% or more") } else { format!("{low} to {}%", high - 1) };
        [Cell::name(range), Cell::Bars { before, after, full, unit: "" }]
    });
    Table::new(["Fullest resource", "Nodes"], rows)
}

fn by_node(loads: &[pb::NodeLoad]) -> Table {
    let named = loads.iter().flat_map(|load| load.before.keys().chain(load.after.keys())).map(String::as_str);
    let resources = ["cpu", "memory", "pods"].into_iter().chain(named.unique().sorted()).unique().take(6).collect_vec();
    let most_changed = loads.iter().sorted_by_cached_key(|load| {
        Reverse(resources.iter().map(|name| load.of(name)).map(|[before, after]| before.abs_diff(after)).max())
    });
    let rows = most_changed.map(|load| {
        let bars = resources.iter().map(|name| load.of(name));
        let bars = bars.map(|[before, after]| Cell::Bars { before, after, full: 100, unit: "%" });
        [Cell::name(&load.node)].into_iter().chain(bars).collect_vec()
    });
    Table::new(["Node"].iter().chain(&resources), rows)
}

pub fn section(loads: &[pb::NodeLoad]) -> Section {
    let note = format!(
        "Requests as a share of what is allocatable, before (grey) and after (blue), on the {} that the plan changes.",
        counted(loads.len(), "node")
    );
    Section::new("Node load", note, (loads.len() > FEW).then(|| spread(loads)).into_iter().chain([by_node(loads)]))
}
