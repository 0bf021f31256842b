//! Lists the audit trail.

use prost::Message;
use tonic::Status;

use super::{App, Caller, history::page_size};
use crate::{
    api::{Invalid, Within, pb, time},
    store::{AuditPlace, AuditRange},
};

const DEFAULT_PAGE_SIZE: u32 = 100;
/// Within what gRPC clients take by default.
const MAX_PAGE_BYTES: usize = 3 << 20;

fn check(request: &pb::ListAuditEventsRequest) -> Result<(), Invalid> {
    let pb::ListAuditEventsRequest { pod, workload, node, plan_id, caller, .. } = request;
    let fields = [("pod", pod), ("workload", workload), ("node", node), ("plan_id", plan_id), ("caller", caller)];
    if let Some((field, _)) = fields.iter().find(|(_, text)| text.len() > 1024 || text.contains(char::is_control)) {
        return Err(Invalid::field(field, "is no name"));
    }
    for (field, text, form) in [("pod", pod, "NAMESPACE/NAME"), ("workload", workload, "KIND/NAMESPACE/NAME")] {
        if !text.is_empty() && text.split('/').count() != form.split('/').count() {
            return Err(Invalid::field(field, format!("expected {form} but found {text:?}")));
        }
    }
    pb::AuditKind::try_from(request.kind).within("kind").map(drop)
}

fn place(token: &str) -> Result<Option<AuditPlace>, Invalid> {
    let read = || token.split_once('/').and_then(|(id, cluster)| Some((id.parse().ok()?, cluster.into())));
    (!token.is_empty())
        .then(|| read().ok_or_else(|| Invalid::field("page_token", "is not one that this list gave")))
        .transpose()
}

impl App {
    pub(super) async fn audit_page(
        &self,
        caller: &Caller,
        request: &pb::ListAuditEventsRequest,
    ) -> Result<pb::ListAuditEventsResponse, Status> {
        let range = AuditRange {
            clusters: self.readable_clusters(caller, &request.cluster).await?,
            start: time::read_timestamp("start_time", request.start_time)?,
            end: time::read_timestamp("end_time", request.end_time)?,
            before: place(&request.page_token)?,
        };
        check(request)?;
        let size = page_size(request.page_size, DEFAULT_PAGE_SIZE);
        let (mut page, mut bytes) = (pb::ListAuditEventsResponse::default(), 0);
        for ((id, cluster), event) in self.store.audit_events(request, &range, size + 1).await? {
            if page.events.len() == size || bytes > MAX_PAGE_BYTES {
                return Ok(page);
            }
            bytes += event.encoded_len();
            page.events.push(event);
            page.next_page_token = format!("{id}/{cluster}");
        }
        Ok(pb::ListAuditEventsResponse { next_page_token: String::new(), ..page })
    }
}
