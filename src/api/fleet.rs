//! Rolling drains, deadlines and consolidation, between their messages and the core.

use super::{Invalid, Within, counted, intent::selector, outcome::all, pb, time};
use crate::plan::{
    Consolidate, ExtraNodes, Fleet, NodeFate,
    drain::{Afterwards, Deadline, Rolling},
};

const LONGEST_DEADLINE_SECONDS: u32 = 30 * 24 * 3600;

pub(super) fn rolling(asked: &pb::Rolling) -> Result<Rolling, Invalid> {
    let at_once = (!asked.max_unavailable.is_empty()).then(|| asked.max_unavailable.parse());
    let field = "drain.rolling.afterwards";
    Ok(Rolling {
        at_once: at_once.transpose().within("drain.rolling.max_unavailable")?,
        by_zone: asked.by_zone,
        afterwards: match pb::Afterwards::try_from(asked.afterwards).within(field)? {
            pb::Afterwards::Unspecified => return Err(Invalid::field(field, "is required")),
            pb::Afterwards::Rebooted => Afterwards::Rebooted,
            pb::Afterwards::Replaced => Afterwards::Replaced,
            pb::Afterwards::Removed => Afterwards::Removed,
        },
        lets_pods_wait: asked.let_pods_wait,
    })
}

pub(super) fn deadline(asked: &pb::Deadline) -> Result<Deadline, Invalid> {
    let field = "drain.deadline.within";
    let seconds = time::read_duration(field, asked.within)?.and_then(|within| within.as_secs().try_into().ok());
    let seconds = seconds.filter(|seconds| (1..=LONGEST_DEADLINE_SECONDS).contains(seconds));
    Ok(Deadline {
        seconds: seconds.ok_or_else(|| Invalid::field(field, "must be from a second to 30 days"))?,
        overrides_budgets: asked.allow_budget_violations,
    })
}

pub(super) fn consolidate(asked: &pb::Consolidate) -> Result<Consolidate, Invalid> {
    Ok(Consolidate {
        selector: selector("consolidate.selector", &asked.selector)?,
        price_label: asked.price_label.as_str().into(),
        prices: asked.prices.iter().map(|(name, price)| (name.into(), *price)).collect(),
        headroom_percent: asked.headroom_percent,
    })
}

impl From<&NodeFate> for pb::NodeFate {
    fn from(NodeFate { node, batch, reasons }: &NodeFate) -> Self {
        Self { node: node.as_str().into(), batch: batch.unwrap_or(0), reasons: all(reasons) }
    }
}

impl From<&ExtraNodes> for pb::ExtraNodes {
    fn from(ExtraNodes { like, zone, count }: &ExtraNodes) -> Self {
        Self { like: like.as_str().into(), zone: zone.as_str().into(), count: *count }
    }
}

/// The start of a headline, for a plan that is about several nodes.
pub(super) fn headline(fleet: &Fleet) -> Option<String> {
    let batches = fleet.nodes.iter().filter_map(|fate| fate.batch);
    let mut words = format!("{} of {} emptied", batches.clone().count(), counted(fleet.nodes.len(), "node"));
    if let Some(last) = batches.max().filter(|last| *last > 1) {
        words += &format!(" in {last} batches");
    }
    if fleet.saved > 0.0 {
        words += &format!(", which saves {}", fleet.saved);
    }
    (fleet.nodes.len() > 1).then_some(words)
}
