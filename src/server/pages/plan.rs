//! One plan: its verdict, what blocks it, then what it does.

use askama::Template;
use itertools::Itertools;
use jiff::SignedDuration;
use serde_json::Value;

use super::{
    frame::{Frame, Html},
    load,
    progress::Panel,
    table::{Cell, Section, Table},
    timeline,
};
use crate::api::{
    counted, pb,
    words::{self, enum_text, pod_name, time_text},
};

/// The rows shown of a table that would otherwise push the drawings far down.
const GLIMPSE: usize = 4;

/// The pods that one kind of reason holds.
struct Blockers {
    title: String,
    count: String,
    fix: &'static str,
    waiting_helps: bool,
    table: Table,
}

#[derive(Template)]
#[template(path = "plan.html")]
pub struct PlanPage {
    pub title: String,
    summary: pb::Summary,
    facts: Vec<(&'static str, String)>,
    blockers: Vec<Blockers>,
    progress: Option<Panel>,
    sections: Vec<Section>,
    request: String,
}

fn blockers(plan: &pb::Plan) -> Vec<Blockers> {
    let blocking = plan.skipped.iter().filter(|skipped| skipped.blocking);
    let reasons = blocking.flat_map(|skipped| skipped.reasons.iter().map(move |reason| (reason, skipped)));
    let group = |(first, alike): (&pb::Reason, Vec<(&pb::Reason, &pb::Skipped)>)| Blockers {
        title: first.title(),
        count: counted(alike.iter().map(|(_, skipped)| pod_name(&skipped.pod)).unique().count(), "pod"),
        fix: first.fix(),
        waiting_helps: first.waiting_helps,
        table: staying(alike.into_iter().map(|(reason, skipped)| (skipped, reason.fact().into()))),
    };
    words::by_fix(reasons).into_iter().map(group).collect()
}

fn staying<'p>(pods: impl Iterator<Item = (&'p pb::Skipped, String)>) -> Table {
    let rows =
        pods.map(|(skipped, why)| [Cell::name(pod_name(&skipped.pod)), Cell::name(&skipped.node), Cell::text(why)]);
    Table::new(["Pod", "Node", "Why"], rows).showing(GLIMPSE)
}

fn warnings(warnings: &[pb::Reason]) -> Section {
    let rows = warnings.iter().map(|warning| [Cell::name(warning.title()), Cell::text(&warning.message)]);
    Section::new("Warnings", "", [Table::new(["Kind", "Warning"], rows).showing(GLIMPSE)])
}

fn evictions(plan: &pb::Plan) -> Table {
    let is_rolling = plan.is_rolling();
    let rows =
        plan.evictions.iter().sorted_by_key(|eviction| (eviction.batch, eviction.wave, eviction.id)).map(|eviction| {
            [
                if is_rolling { Cell::name(eviction.batch) } else { Cell::name("") },
                Cell::name(eviction.wave),
                Cell::name(eviction.id),
                Cell::name(pod_name(&eviction.pod)),
                Cell::name(&eviction.node),
                Cell::name(&eviction.destination),
                Cell::name(words::some_of(&eviction.after)),
                Cell::name(time_text(eviction.not_before)),
                Cell::name(time_text(eviction.last_start)),
                Cell::name(&eviction.cause),
                Cell::text(eviction.notes()),
            ]
        });
    Table::new(
        ["Batch", "Wave", "Id", "Pod", "From", "To", "After", "Not before", "Last start", "Cause", "Notes"],
        rows,
    )
}

fn eviction_sections(plan: &pb::Plan) -> Vec<Section> {
    let measures = plan.measures.iter().map(|measure| {
        let [before, after] = [measure.before, measure.after].map(|count| count.max(0) as u32);
        let bars = Cell::Bars { before, after, full: before.max(after).max(1), unit: "" };
        [Cell::name(&measure.profile), Cell::name(&measure.strategy), Cell::name(&measure.name), bars]
    });
    let placements = plan.placements.iter().map(|place| [Cell::name(pod_name(&place.pod)), Cell::name(&place.node)]);
    let steps = plan
        .node_steps
        .iter()
        .filter_map(|step| Some([Cell::name(&step.node), Cell::text(step.change.as_ref()?.order("it"))]));
    let others = plan.skipped.iter().filter(|skipped| !skipped.blocking);
    let others = others.map(|skipped| (skipped, skipped.reasons.iter().map(|reason| &reason.message).join("; ")));
    let extra = plan.extra_nodes.iter().map(|it| [Cell::name(it.count), Cell::name(&it.like), Cell::name(&it.zone)]);
    let held = plan
        .nodes
        .iter()
        .flat_map(|fate| fate.reasons.iter().map(|it| [Cell::name(&fate.node), Cell::text(&it.message)]));
    vec![
        Section::new(
            "More nodes needed",
            "With these, no pod would lack room.",
            [Table::new(["Count", "Like", "Zone"], extra)],
        ),
        warnings(&plan.warnings),
        Section::new("What it achieves", "", [Table::new(["Profile", "Strategy", "Measure", "Change"], measures)]),
        Section::new("Room made for", "", [Table::new(["Pod", "Node"], placements)]),
        timeline::waves(plan),
        load::section(&plan.node_loads),
        Section::new("Changes to nodes", "", [Table::new(["Node", "Change"], steps).showing(GLIMPSE)]),
        Section::new("Evictions", "Destinations are predictions: the scheduler places each pod.", [evictions(plan)]),
        Section::new("Nodes that stay", "", [Table::new(["Node", "Why"], held).showing(GLIMPSE)]),
        Section::new("Pods that stay", "These do not block the plan.", [staying(others)]),
    ]
}

fn shutdown_sections(plan: &pb::Shutdown) -> Vec<Section> {
    let rows = plan.bands.iter().flat_map(|band| {
        band.pods.iter().map(|pod| {
            [band.priority.to_string(), pod_name(&pod.pod), format!("{} s", pod.grace_period_seconds)].map(Cell::name)
        })
    });
    let pods = Section::new("Pods", "", [Table::new(["Band", "Pod", "Grace"], rows)]);
    vec![warnings(&plan.warnings), timeline::bands(plan), pods]
}

/// The request as YAML, less what says nothing about the plan.
fn request_text(whole: &pb::GetPlanResponse) -> String {
    let request =
        whole.request.as_ref().map_or_else(|| serde_json::json!(whole.shutdown_request), |it| serde_json::json!(it));
    let Value::Object(mut fields) = request else { return String::new() };
    let intent = whole.request.as_ref().map(pb::PlanEvictionsRequest::intent_name).unwrap_or_default();
    let is_unset = |value: &Value| value.as_object().is_some_and(|fields| fields.is_empty());
    fields.retain(|key, value| {
        !["maxResponseBytes", "manifest"].contains(&key.as_str()) && (key == intent || !is_unset(value))
    });
    serde_saphyr::to_string(&fields).unwrap_or_default()
}

impl PlanPage {
    pub fn new(whole: &pb::GetPlanResponse, progress: Option<Panel>) -> Self {
        let (id, summary, sections) = match (&whole.plan, &whole.shutdown) {
            (Some(plan), _) => (plan.id.clone(), plan.summary.clone(), eviction_sections(plan)),
            (_, Some(plan)) => (plan.id.clone(), plan.summary.clone(), shutdown_sections(plan)),
            _ => Default::default(),
        };
        let (summary, record) = (summary.unwrap_or_default(), whole.record.clone().unwrap_or_default());
        let intent = whole.request.as_ref().map_or("shutdown", pb::PlanEvictionsRequest::intent_name);
        let cluster =
            whole.request.as_ref().map(|it| &it.cluster).or(whole.shutdown_request.as_ref().map(|it| &it.cluster));
        let state = whole.record.as_ref().map(|record| enum_text(record.state().as_str_name(), "PLAN_STATE_"));
        let estimate =
            summary.estimated_duration.map(|span| SignedDuration::from_secs(span.seconds)).filter(|it| !it.is_zero());
        let facts = [
            ("Cluster", cluster.cloned().unwrap_or_default()),
            ("State", state.filter(|_| progress.is_none()).unwrap_or_default()),
            ("Asked for by", record.caller),
            ("Planned as of", time_text(summary.now)),
            ("Age of the view", summary.view_age.map(|age| format!("{} s", age.seconds)).unwrap_or_default()),
            ("The moves take about", estimate.map(|span| format!("{span:#}")).unwrap_or_default()),
            ("Id", id),
        ];
        Self {
            title: format!("{} plan", words::capitalised(&intent.replace('_', "-"))),
            facts: facts.into_iter().filter(|(_, value)| !value.is_empty()).collect(),
            blockers: whole.plan.as_ref().map(blockers).unwrap_or_default(),
            request: request_text(whole),
            summary,
            progress,
            sections,
        }
    }

    fn is_goal_met(&self) -> bool {
        self.summary.verdict() == pb::Verdict::GoalMet
    }
}

/// A plan's page, as one file that needs nothing else.
pub fn plan_page(whole: &pb::GetPlanResponse) -> String {
    let page = PlanPage::new(whole, None);
    Html(Frame { title: &page.title, is_served: false, body: &page }.to_string()).text()
}
