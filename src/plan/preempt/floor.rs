//! A cheap bound on what a node would cost, by which most nodes are never looked at closely.

use std::cmp::Reverse;

use super::cover::Cost;
use crate::cluster::{Brief, Resources};

/// Each resource that a node is short of, and by how much.
pub fn shortages<'a>(
    asked: &'a Resources,
    committed: &'a Resources,
    allocatable: &'a Resources,
) -> impl Iterator<Item = (&'a str, i64)> {
    let lack = |name, amount: i64| committed.get(name).saturating_add(amount).saturating_sub(allocatable.get(name));
    asked.iter().map(move |(name, amount)| (name, lack(name, amount))).filter(|(_, lack)| *lack > 0)
}

/// No set of `victims`, which rise in priority, covers the shortages for less. `None` if all together do not.
pub fn floor(victims: &[Brief], shortages: &[(&str, i64)], scratch: &mut Vec<i64>) -> Option<Cost> {
    let reader = |name: &str| -> fn(&Brief) -> i64 {
        match name {
            "cpu" => |brief| brief.cpu,
            "memory" => |brief| brief.memory,
            "pods" => |_| 1,
            _ => |brief| brief.other,
        }
    };
    let mut top = i32::MIN;
    for (name, lack) in shortages {
        top = top.max(victims[enough(victims.iter().map(reader(name)), *lack)? - 1].priority);
    }
    let within = &victims[..victims.partition_point(|brief| brief.priority <= top)];
    let mut fewest = 1;
    for (name, lack) in shortages {
        scratch.clear();
        scratch.extend(within.iter().map(reader(name)));
        scratch.sort_unstable_by_key(|amount| Reverse(*amount));
        fewest = fewest.max(enough(scratch.iter().copied(), *lack)?);
    }
    Some(Cost { violations: 0, top, victims: fewest })
}

/// How many of the amounts, from the first, add up to `lack`.
fn enough(mut amounts: impl Iterator<Item = i64>, mut lack: i64) -> Option<usize> {
    let last = amounts.position(|amount| {
        lack -= amount;
        lack <= 0
    });
    last.map(|last| last + 1)
}
