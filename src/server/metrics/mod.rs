//! Prometheus metrics. A label's values come from a fixed set, or are the names of clusters.

mod clusters;

use std::time::Duration;

use axum::{Extension, extract::State, response::IntoResponse};
use http::header::CONTENT_TYPE;
use itertools::Itertools;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

pub use clusters::Happening;

use super::{App, Caller, PageError, Role};
use crate::api::pb;

const LOADING_TIME: Duration = Duration::from_secs(1);

type Labels<const N: usize> = [(&'static str, String); N];
type Seconds = Family<Labels<1>, Histogram, fn() -> Histogram>;

pub struct Metrics {
    registry: Registry,
    ready: Gauge,
    calls: Family<Labels<2>, Counter>,
    call_seconds: Seconds,
    planning: Gauge,
    planning_seconds: Seconds,
    planned_evictions: Family<Labels<1>, Counter>,
    refusals: Family<Labels<1>, Counter>,
    pub clusters: clusters::ClusterMetrics,
}

/// From half a millisecond to a minute.
fn seconds() -> Seconds {
    Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.0005, 2.0, 18)))
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("rehome");
        let to = &mut registry;
        Self {
            ready: add(to, "ready", "Whether the database takes writes", Gauge::default()),
            calls: add(to, "calls", "Calls that have ended", Family::default()),
            call_seconds: add(to, "call_seconds", "Time from a call's start to its answer", seconds()),
            planning: add(to, "planning", "Plans that are being worked out now", Gauge::default()),
            planning_seconds: add(to, "planning_seconds", "Time to plan, once the objects are read", seconds()),
            planned_evictions: add(to, "planned_evictions", "Evictions in plans, approved or not", Family::default()),
            refusals: add(to, "refusals", "Reasons for which plans left a pod alone", Family::default()),
            clusters: clusters::ClusterMetrics::new(to),
            registry,
        }
    }
}

/// A plan that is being worked out.
pub(super) struct Planning(Gauge);

impl Drop for Planning {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    pub(super) fn planning(&self) -> Planning {
        self.planning.inc();
        Planning(self.planning.clone())
    }

    pub(super) fn called(&self, method: &str, code: String, seconds: f64) {
        self.calls.get_or_create(&[("method", method.into()), ("code", code)]).inc();
        self.call_seconds.get_or_create(&[("method", method.into())]).observe(seconds);
    }

    pub(super) fn planned(&self, intent: &str, took: Duration, plan: Option<&pb::Plan>) {
        let labels = [("intent", intent.into())];
        self.planning_seconds.get_or_create(&labels).observe(took.as_secs_f64());
        let Some(plan) = plan else { return };
        self.planned_evictions.get_or_create(&labels).inc_by(plan.evictions.len() as u64);
        for (code, count) in plan.skipped.iter().flat_map(|skipped| &skipped.reasons).counts_by(pb::Reason::code) {
            let reason = code.as_str_name().trim_start_matches("REASON_CODE_");
            self.refusals.get_or_create(&[("reason", reason.into())]).inc_by(count as u64);
        }
    }
}

/// The figures are of every cluster, so they are for a reader of all.
pub(super) async fn page(
    State(app): State<App>,
    Extension(caller): Extension<std::sync::Arc<Caller>>,
) -> Result<impl IntoResponse, PageError> {
    caller.require(Role::Reader, "*")?;
    app.metrics.ready.set(app.is_ready().into());
    // A cluster whose agent is dead must show too. The page must not depend on the database, though.
    _ = tokio::time::timeout(LOADING_TIME, app.load_mirrors()).await;
    app.mirrors.loaded().iter().for_each(|live| app.metrics.clusters.look_at(live));
    let mut text = String::new();
    encode(&mut text, &app.metrics.registry).expect("a string takes any write");
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
