//! Read-only web pages. Their markup, style and script are in `templates/`, and are built into the binary.
//!
//! Each page asks an RPC's own handler on the caller's behalf, so it shows only what that RPC would.

mod audit;
mod frame;
mod lists;
mod load;
mod plan;
mod progress;
mod search;
mod table;
mod timeline;

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Path, State},
    routing::{MethodRouter, get},
};

pub use plan::plan_page;

use super::{App, Caller, PageError, work};
use crate::api::pb::{self, history_server::History};
use frame::{Frame, Html};

type Visitor = Extension<Arc<Caller>>;

pub(super) fn routes() -> [(&'static str, MethodRouter<App>); 5] {
    [
        ("/", get(lists::clusters)),
        ("/plans", get(lists::plans)),
        ("/plans/{id}", get(one_plan)),
        ("/plans/{id}/progress", get(progress::fragment)),
        ("/audit", get(audit::trail)),
    ]
}

fn request<T>(Extension(caller): &Visitor, message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.extensions_mut().insert(caller.clone());
    request
}

async fn one_plan(State(app): State<App>, visitor: Visitor, Path(id): Path<String>) -> Result<Html, PageError> {
    let asked = pb::GetPlanRequest { id, page_token: String::new(), max_response_bytes: u32::MAX };
    let whole = app.get_plan(request(&visitor, asked)).await?.into_inner();
    let progress = progress::Panel::of(&app, &whole.record.clone().unwrap_or_default()).await?;
    let render = move |_| {
        let page = plan::PlanPage::new(&whole, progress);
        Ok(Frame::served(&page.title, &page))
    };
    Ok(work(render).await?)
}
