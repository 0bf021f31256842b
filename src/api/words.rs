//! The parts of answers in words, for the tables and the web pages alike.

use std::{borrow::Cow, cmp::Reverse, fmt::Display};

use itertools::Itertools;

use super::{pb, time};

/// Whether a character could drive a terminal, or turn the text around it.
fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line of text, with its control characters escaped.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_control) {
        return text.into();
    }
    escape_controls(text.replace('\n', "\\n"), |control| control.escape_default().to_string()).into()
}

/// Rewrites each control character of a document but its line breaks.
pub fn escape_controls(text: String, escape: fn(char) -> String) -> String {
    let is_unsafe = |c: char| c != '\n' && is_control(c);
    if !text.contains(is_unsafe) {
        return text;
    }
    text.chars().map(|c| if is_unsafe(c) { escape(c) } else { c.into() }).collect()
}

pub fn pod_name(pod: &Option<pb::PodRef>) -> String {
    pod.as_ref().map(|pod| format!("{}/{}", pod.namespace, pod.name)).unwrap_or_default()
}

/// To the second, in UTC.
pub fn time_text(time: Option<pbjson_types::Timestamp>) -> String {
    time::read_timestamp("", time).ok().flatten().map(|time| format!("{time:.0}")).unwrap_or_default()
}

/// `PLAN_STATE_RUNNING`, less `PLAN_STATE_`, is `running`.
pub fn enum_text(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix).to_lowercase().replace('_', " ")
}

/// The reverse of [`enum_text`].
fn enum_name(text: &str, prefix: &str) -> String {
    format!("{prefix}{}", text.to_uppercase().replace(['-', ' '], "_"))
}

pub fn plan_state(text: &str) -> Result<pb::PlanState, &'static str> {
    pb::PlanState::from_str_name(&enum_name(text, "PLAN_STATE_")).ok_or("no such state")
}

pub fn audit_kind(text: &str) -> Result<pb::AuditKind, &'static str> {
    pb::AuditKind::from_str_name(&enum_name(text, "AUDIT_KIND_")).ok_or("no such kind of event")
}

pub fn capitalised(text: &str) -> String {
    text.chars().take(1).flat_map(char::to_uppercase).chain(text.chars().skip(1)).collect()
}

/// The first few of a list, which whole would widen its column.
pub fn some_of(entries: &[impl Display]) -> String {
    match entries {
        [first, second, rest @ ..] if rest.len() > 2 => format!("{first},{second} and {} more", rest.len()),
        _ => entries.iter().join(","),
    }
}

/// Reasons, each with what it is about.
pub type Reasons<'r, T> = Vec<(&'r pb::Reason, T)>;

/// Groups the reasons that one fix clears, each under the first of them. Those that need action come first.
pub fn by_fix<'r, T>(reasons: impl Iterator<Item = (&'r pb::Reason, T)>) -> Vec<(&'r pb::Reason, Reasons<'r, T>)> {
    let groups = reasons.into_group_map_by(|(reason, _)| (reason.waiting_helps, reason.code));
    let groups = groups.into_iter().sorted_by_key(|((waiting, code), alike)| (*waiting, Reverse(alike.len()), *code));
    groups.map(|(_, alike)| (alike[0].0, alike)).collect()
}

impl pb::Reason {
    /// Its code, as a heading.
    pub fn title(&self) -> String {
        capitalised(&enum_text(self.code().as_str_name(), "REASON_CODE_"))
    }
}

impl pb::PlanEvictionsRequest {
    /// The name of the intent's field.
    pub fn intent_name(&self) -> &'static str {
        self.intent.as_ref().map_or("", Into::into)
    }
}

impl pb::Plan {
    /// Whether its nodes go in several batches.
    pub fn is_rolling(&self) -> bool {
        self.nodes.iter().any(|fate| fate.batch > 1)
    }
}

impl pb::node_step::Change {
    /// As an order about these nodes.
    pub fn order(&self, nodes: &str) -> String {
        match self {
            Self::Cordon(_) => format!("cordon {nodes}"),
            Self::Taint(taint) => format!("taint {nodes} with {taint}"),
            Self::Label(label) => format!("label {nodes} with {label}"),
        }
    }
}

impl pb::Eviction {
    /// What is unusual about it.
    pub fn notes(&self) -> String {
        let flags = [
            (self.downtime, "downtime"),
            (self.violates_budget, "breaks a budget"),
            (self.action() == pb::Action::HandOff, "its operator moves it"),
            (self.action() == pb::Action::Delete, "deleted"),
            (!self.replaced && self.action() != pb::Action::ByKubernetes, "not replaced"),
            (!self.detail.is_empty(), self.detail.as_str()),
        ];
        let unverified = self.unverified.as_ref().map(|reason| format!("unverified: {}", reason.message));
        flags.into_iter().filter_map(|(holds, note)| holds.then_some(note)).chain(unverified.as_deref()).join("; ")
    }
}

impl pb::AuditEvent {
    /// Its cause and its outcome.
    pub fn particulars(&self) -> String {
        let pb::AuditEvent { cause, status, answer, destination, landed_on, .. } = self;
        let parts = [
            (!cause.is_empty()).then(|| cause.clone()),
            (*status != 0).then(|| format!("HTTP {status}")),
            (!answer.is_empty()).then(|| answer.clone()),
            (!landed_on.is_empty()).then(|| format!("landed on {landed_on}")),
            (!destination.is_empty()).then(|| format!("predicted {destination}")),
        ];
        parts.into_iter().flatten().join("; ")
    }
}
