//! Plans, as people read them: the verdict, then what blocks it, then what happens.

use itertools::Itertools;

use super::output::{Page, Readable};
use crate::api::{
    pb,
    words::{enum_text, pod_name, time_text},
};

fn heading(page: &mut Page, id: &str, summary: Option<&pb::Summary>) {
    let age = summary.and_then(|summary| summary.view_age);
    let estimate = summary.and_then(|summary| summary.estimated_duration).filter(|span| span.seconds > 0);
    let details = itertools::chain!(
        estimate.map(|span| format!("The moves take about {:#}.", jiff::SignedDuration::from_secs(span.seconds))),
        (!id.is_empty()).then(|| format!("Plan {id}")),
        age.map(|age| format!("The view of the cluster was {} s old.", age.seconds)),
    );
    let is_met = summary.is_some_and(|summary| summary.verdict() == pb::Verdict::GoalMet);
    page.verdict(is_met, summary.map_or("", |summary| &summary.headline), details);
}

pub fn warnings(page: &mut Page, warnings: &[pb::Reason]) {
    page.lines(warnings.iter().map(|warning| format!("Warning: {}", warning.message)));
}

/// A row for each reason. Only a pod's first row names it.
fn staying(page: &mut Page, plan: &pb::Plan, blocking: bool) {
    let is_wide = page.is_wide;
    let rows = plan.skipped.iter().filter(|skipped| skipped.blocking == blocking).flat_map(|skipped| {
        skipped.reasons.iter().enumerate().map(move |(at, reason)| {
            let first = |text: String| if at == 0 { text } else { String::new() };
            let waiting = match (blocking, reason.waiting_helps) {
                (false, _) => "",
                (true, true) => "may help",
                (true, false) => "won't help",
            };
            let code = if is_wide { reason.code().as_str_name().trim_start_matches("REASON_CODE_") } else { "" };
            [
                first(pod_name(&skipped.pod)),
                first(skipped.node.clone()),
                waiting.into(),
                code.into(),
                reason.message.clone(),
            ]
        })
    });
    page.table([if blocking { "BLOCKED" } else { "STAYS" }, "NODE", "WAITING", "CODE", "WHY"], rows);
}

impl Readable for pb::Plan {
    fn write(&self, page: &mut Page) {
        heading(page, &self.id, self.summary.as_ref());
        staying(page, self, true);
        let is_rolling = nodes(page, self);
        measures(page, &self.measures);
        node_steps(page, &self.node_steps);
        let is_plain =
            self.evictions.iter().all(|eviction| ["Drain", "Consolidate"].contains(&eviction.cause.as_str()));
        let evictions = self.evictions.iter().sorted_by_key(|it| (it.batch, it.wave, it.id)).map(|eviction| {
            [
                if is_rolling { eviction.batch.to_string() } else { String::new() },
                eviction.wave.to_string(),
                eviction.id.to_string(),
                pod_name(&eviction.pod),
                eviction.node.clone(),
                eviction.destination.clone(),
                page.list(&eviction.after),
                page.wide(|| eviction.workload.clone()),
                page.wide(|| enum_text(eviction.action().as_str_name(), "ACTION_")),
                time_text(eviction.not_before),
                time_text(eviction.last_start),
                if is_plain { String::new() } else { eviction.cause.clone() },
                eviction.notes(),
            ]
        });
        page.table(
            [
                "BATCH",
                "WAVE",
                "ID",
                "POD",
                "FROM",
                "TO",
                "AFTER",
                "WORKLOAD",
                "ACTION",
                "NOT BEFORE",
                "LAST START",
                "CAUSE",
                "NOTES",
            ],
            evictions.collect_vec(),
        );
        page.table(["PLACED", "NODE"], self.placements.iter().map(|place| [pod_name(&place.pod), place.node.clone()]));
        staying(page, self, false);
        if page.is_wide {
            node_loads(page, &self.node_loads);
        }
        warnings(page, &self.warnings);
    }
}

/// The nodes that a drain lacks, its batches, and the nodes that stay. Returns whether there are several batches.
fn nodes(page: &mut Page, plan: &pb::Plan) -> bool {
    let extra = plan.extra_nodes.iter().map(|it| [it.count.to_string(), it.like.clone(), it.zone.clone()]);
    page.table(["MORE NODES NEEDED", "LIKE", "ZONE"], extra);
    let is_rolling = plan.is_rolling();
    let batches =
        plan.nodes.chunk_by(|left, right| left.batch == right.batch).filter(|it| is_rolling && it[0].batch > 0);
    page.table(
        ["BATCH", "NODES"],
        batches.map(|it| [it[0].batch.to_string(), it.iter().map(|it| &it.node).join(", ")]),
    );
    // A drain's blockers have said it all already.
    let unexplained = plan.nodes.iter().filter(|_| plan.skipped.first().is_none_or(|first| !first.blocking));
    let held = unexplained.flat_map(|fate| fate.reasons.iter().map(|it| [fate.node.clone(), it.message.clone()]));
    page.table(["NODE THAT STAYS", "WHY"], held);
    is_rolling
}

fn measures(page: &mut Page, measures: &[pb::Measure]) {
    let has_one_profile = measures.iter().map(|measure| &measure.profile).all_equal();
    let rows = measures.iter().cloned().map(|pb::Measure { profile, strategy, name, before, after }| {
        [if has_one_profile { String::new() } else { profile }, strategy, name, before.to_string(), after.to_string()]
    });
    page.table(["PROFILE", "STRATEGY", "MEASURE", "BEFORE", "AFTER"], rows);
}

fn node_steps(page: &mut Page, steps: &[pb::NodeStep]) {
    let steps = steps.iter().sorted_by_key(|step| matches!(step.change, Some(pb::node_step::Change::Taint(_))));
    let by_change = steps.filter_map(|step| Some((step.change.as_ref()?, &step.node))).chunk_by(|it| it.0);
    page.lines(
        by_change
            .into_iter()
            .map(|(change, steps)| format!("First {}.", change.order(&steps.map(|(_, node)| node).join(", ")))),
    );
}

fn node_loads(page: &mut Page, loads: &[pb::NodeLoad]) {
    let rows = loads.iter().map(|load| {
        let change = |[before, after]: [u32; 2]| format!("{before}% -> {after}%");
        [load.node.clone(), change(load.of("cpu")), change(load.of("memory")), change(load.of("pods"))]
    });
    page.table(["NODE", "CPU", "MEMORY", "PODS"], rows);
}

impl Readable for pb::Shutdown {
    fn write(&self, page: &mut Page) {
        heading(page, &self.id, self.summary.as_ref());
        let rows = self.bands.iter().flat_map(|band| {
            let pods = band.pods.iter().map(|pod| (pod_name(&pod.pod), format!("{}s", pod.grace_period_seconds)));
            pods.pad_using(1, |_| ("(none)".into(), String::new())).enumerate().map(|(at, (pod, grace))| {
                let first = |text: String| if at == 0 { text } else { String::new() };
                let (start, length) = (format!("{}s", band.start_offset_seconds), format!("{}s", band.seconds));
                [first(band.priority.to_string()), first(start), first(length), pod, grace]
            })
        });
        page.table(["PRIORITY", "STARTS BY", "LASTS UP TO", "POD", "GRACE"], rows);
        warnings(page, &self.warnings);
    }
}

impl Readable for pb::PlanEvictionsResponse {
    fn write(&self, page: &mut Page) {
        self.plan.iter().for_each(|plan| plan.write(page));
    }
}

impl Readable for pb::ShutdownPlanResponse {
    fn write(&self, page: &mut Page) {
        self.plan.iter().for_each(|plan| plan.write(page));
    }
}

impl Readable for pb::ExplainPodResponse {
    fn write(&self, page: &mut Page) {
        let place = if self.node.is_empty() { "is on no node".into() } else { format!("runs on {}", self.node) };
        let status = u16::try_from(self.eviction_status).ok().and_then(|code| http::StatusCode::from_u16(code).ok());
        let status = status.map(|status| format!(" The Eviction API would answer {status}.")).unwrap_or_default();
        page.lines([format!("{} {place}.{status}", pod_name(&self.pod))]);
        page.lines(self.reasons.iter().map(|reason| format!("Stays: {}", reason.message)));
        let nodes = self.nodes.iter().map(|node| {
            let (fits, score) = if node.feasible { ("yes", node.score.to_string()) } else { ("no", String::new()) };
            [node.name.clone(), fits.into(), score, node.reasons.iter().map(|reason| &reason.message).join("; ")]
        });
        page.table(["NODE", "FITS", "SCORE", "WHY"], nodes);
        warnings(page, &self.warnings);
    }
}

fn records<'a>(page: &mut Page, records: impl IntoIterator<Item = &'a pb::PlanRecord>) {
    let rows = records.into_iter().map(|record| {
        [
            record.id.clone(),
            time_text(record.create_time),
            record.cluster.clone(),
            record.caller.clone(),
            record.intent.replace('_', "-"),
            enum_text(record.state().as_str_name(), "PLAN_STATE_"),
            record.summary.as_ref().map(|summary| summary.headline.clone()).unwrap_or_default(),
        ]
    });
    page.table(["ID", "CREATED", "CLUSTER", "CALLER", "INTENT", "STATE", "VERDICT"], rows);
}

impl Readable for pb::ListPlansResponse {
    fn write(&self, page: &mut Page) {
        records(page, &self.plans);
        page.lines(self.plans.is_empty().then_some("No plans."));
        let token = &self.next_page_token;
        page.lines((!token.is_empty()).then(|| format!("For older plans, add --page-token {token}")));
    }
}

impl Readable for pb::GetPlanResponse {
    fn write(&self, page: &mut Page) {
        // The plan's own heading gives the id and the verdict.
        let record = self.record.clone().map(|record| pb::PlanRecord { id: String::new(), summary: None, ..record });
        records(page, &record);
        self.plan.iter().for_each(|plan| plan.write(page));
        self.shutdown.iter().for_each(|plan| plan.write(page));
    }
}
