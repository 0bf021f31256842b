//! How far a plan has come. The page's script fetches this panel again while it can change.

use askama::Template;
use axum::extract::{Path, State};
use itertools::Itertools;
use tonic::{Code, Status};

use super::{
    App, PageError, Visitor,
    frame::Html,
    table::{Cell, Table},
};
use crate::api::{
    pb::{self, PlanState, StepState},
    words::{enum_text, time_text},
};

#[derive(Template)]
#[template(path = "progress.html")]
pub struct Panel {
    pub progress: pb::Progress,
    nodes: String,
    steps: Table,
}

/// The steps that someone may want to look into: those under way, held up, dropped or failed.
fn notable(steps: &[pb::StepProgress]) -> Table {
    let is_notable = |step: &&pb::StepProgress| match step.state() {
        StepState::Done => false,
        StepState::Waiting => !step.message.is_empty(),
        _ => true,
    };
    let rows = steps.iter().filter(is_notable).sorted_by_key(|step| step.state() != StepState::Failed).map(|step| {
        [
            Cell::name(enum_text(step.state().as_str_name(), "STEP_STATE_")),
            Cell::text(&step.action),
            Cell::text(&step.message),
        ]
    });
    Table::new(["State", "Step", "Why"], rows)
}

impl Panel {
    /// A plan that was made from objects alone has none.
    pub async fn of(app: &App, record: &pb::PlanRecord) -> Result<Option<Self>, Status> {
        if record.cluster.is_empty() {
            return Ok(None);
        }
        let watched = if record.state() == PlanState::Proposed { None } else { Some(app.progress_now(record).await) };
        // One that was cancelled before any approval has no run either.
        let watched = watched.filter(|it| {
            !it.as_ref().is_err_and(|status| matches!(status.code(), Code::FailedPrecondition | Code::NotFound))
        });
        let pb::WatchPlanResponse { progress, steps, nodes } = watched.transpose()?.unwrap_or_default();
        let unstarted = || pb::Progress { plan_id: record.id.clone(), state: record.state, ..Default::default() };
        let states = nodes.iter().map(pb::NodeProgress::state).sorted().dedup_with_count();
        let nodes = states
            .map(|(count, state)| format!("{count} {}", enum_text(state.as_str_name(), "NODE_STATE_")))
            .join(", ");
        Ok(Some(Self { progress: progress.unwrap_or_else(unstarted), nodes, steps: notable(&steps) }))
    }

    fn is_live(&self) -> bool {
        matches!(self.progress.state(), PlanState::Proposed | PlanState::Approved | PlanState::Running)
    }
}

pub async fn fragment(State(app): State<App>, visitor: Visitor, Path(id): Path<String>) -> Result<Html, PageError> {
    let panel = Panel::of(&app, &app.readable_plan(&visitor, &id).await?.record).await?;
    Ok(Html(panel.iter().join("")))
}
