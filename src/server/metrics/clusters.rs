//! Metrics of mirrored clusters: what became of evictions, and how each cluster stands.

use std::sync::{Arc, atomic::AtomicU64};

use jiff::Timestamp;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::{Labels, add};
use crate::{
    api::pb::{self, AuditKind},
    ledger::{Effects, Ledger, Run},
    server::mirrors::Live,
};

type ByCluster = Family<Labels<1>, Gauge<f64, AtomicU64>>;

pub struct ClusterMetrics {
    evictions: Family<Labels<3>, Counter>,
    predictions: Family<Labels<2>, Counter>,
    view_age: ByCluster,
    shutdown_start: ByCluster,
    shutdown_end: ByCluster,
}

/// Something that a turn did. It is counted once the turn is stored, by the replica that stored it.
pub enum Happening {
    Eviction { intent: &'static str, result: &'static str },
    Landing { as_predicted: bool },
}

impl Happening {
    pub fn all(effects: &Effects, ledger: &Ledger) -> Vec<Self> {
        let run = |id: &str| ledger.run(id).or_else(|| effects.ended.iter().find(|run| run.id() == id));
        effects.events.iter().filter_map(|event| Self::of(event, run(&event.plan_id).map(Arc::as_ref))).collect()
    }

    fn of(event: &pb::AuditEvent, run: Option<&Run>) -> Option<Self> {
        let result = match event.pod.as_ref().map(|_| event.kind())? {
            AuditKind::Replaced if !event.destination.is_empty() => {
                return Some(Self::Landing { as_predicted: event.destination == event.landed_on });
            }
            AuditKind::Evicted => "evicted",
            AuditKind::Deleted => "deleted",
            AuditKind::HandedOff => "handed_off",
            AuditKind::ScaledAway => "scaled_away",
            AuditKind::AlreadyGone => "already_gone",
            AuditKind::Refused => "refused",
            AuditKind::StepDropped => "dropped",
            AuditKind::StepFailed => "failed",
            _ => return None,
        };
        Some(Self::Eviction { intent: run?.intent(), result })
    }
}

impl ClusterMetrics {
    pub(super) fn new(to: &mut Registry) -> Self {
        let mut gauge = |name, help| add(to, name, help, ByCluster::default());
        Self {
            view_age: gauge("view_age_seconds", "Time since the cluster's agent was heard from"),
            shutdown_start: gauge("shutdown_start_time_seconds", "When the latest node shutdown started"),
            shutdown_end: gauge("shutdown_end_time_seconds", "When it ended, or 0 while it runs"),
            evictions: add(to, "evictions", "What came of approved evictions", Family::default()),
            predictions: add(to, "predictions", "Replacements, by whether they landed as predicted", Family::default()),
        }
    }

    pub fn count(&self, cluster: &str, happenings: Vec<Happening>) {
        for happening in happenings {
            let cluster = ("cluster", cluster.into());
            match happening {
                Happening::Eviction { intent, result } => {
                    self.evictions.get_or_create(&[cluster, ("intent", intent.into()), ("result", result.into())]).inc()
                }
                Happening::Landing { as_predicted } => {
                    let result = if as_predicted { "right" } else { "wrong" };
                    self.predictions.get_or_create(&[cluster, ("result", result.into())]).inc()
                }
            };
        }
    }

    pub(super) fn look_at(&self, live: &Live) {
        let labels = [("cluster", live.row.name.clone())];
        self.view_age.get_or_create(&labels).set(live.now().duration_since(live.row.heard).as_secs_f64());
        if let Some(shutdown) = live.state.ledger.latest_shutdown() {
            let seconds = |time: Timestamp| time.as_duration().as_secs_f64();
            self.shutdown_start.get_or_create(&labels).set(seconds(shutdown.start));
            self.shutdown_end.get_or_create(&labels).set(shutdown.end.map_or(0.0, seconds));
        }
    }
}
