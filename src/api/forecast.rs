//! The forecasts, from their messages to the core.

use super::{Invalid, Within, pb};
use crate::{
    cluster::{Quantity, StatsSummary, Str, read_document},
    plan::{Pressure, Signal, Taints},
};

pub(super) fn taints(asked: &pb::Taints) -> Result<Taints, Invalid> {
    let add = asked.add.iter().map(|text| text.parse().within("taints.add")).collect::<Result<_, _>>()?;
    Ok(Taints { nodes: asked.nodes.iter().map(Str::new).collect(), add })
}

pub(super) fn pressure(asked: &pb::Pressure) -> Result<Pressure, Invalid> {
    let signal = match pb::PressureSignal::try_from(asked.signal).within("pressure.signal")? {
        pb::PressureSignal::Unspecified => return Err(Invalid::field("pressure.signal", "is required")),
        pb::PressureSignal::Memory => Signal::Memory,
        pb::PressureSignal::Disk => Signal::Disk,
        pb::PressureSignal::Inodes => Signal::Inodes,
        pb::PressureSignal::Pid => Signal::Pid,
    };
    let reclaim = (!asked.reclaim.is_empty()).then(|| asked.reclaim.parse().map(Quantity::units));
    let reclaim = reclaim.transpose().within("pressure.reclaim")?;
    if reclaim.is_some_and(|amount| amount <= 0) {
        return Err(Invalid::field("pressure.reclaim", "must be above zero"));
    }
    let stats = (!asked.stats_summary.is_empty()).then(|| read_document(asked.stats_summary.as_bytes()));
    let stats: Option<StatsSummary> = stats.transpose().within("pressure.stats_summary")?;
    if stats.as_ref().is_some_and(|summary| summary.node.node_name.is_empty()) {
        return Err(Invalid::field("pressure.stats_summary", "has no node.nodeName, so it is no kubelet's summary"));
    }
    Ok(Pressure { node: asked.node.as_str().into(), signal, reclaim, stats })
}
