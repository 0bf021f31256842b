//! `rehome audit`

use itertools::Itertools;
use jiff::Timestamp;

use super::{
    Exit, Failure,
    backend::Backend,
    output::{Output, Page, Readable},
};
use crate::{
    api::{
        pb::{self, history_client::HistoryClient},
        time,
        words::{audit_kind, enum_text, pod_name, time_text},
    },
    client,
};

const EXAMPLES: &str = "\
Examples:
  rehome audit --pod shop/web-0
  rehome audit --node worker-1 --kind evicted --since 2027-01-01T00:00:00Z --server localhost:50051

Without --server, the local database is read.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Audit {
    /// Only events on this cluster
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Only events about this pod
    #[arg(long, value_name = "NS/NAME")]
    pod: Option<String>,
    /// Only events about this workload
    #[arg(long, value_name = "KIND/NS/NAME")]
    workload: Option<String>,
    /// Only events about this node, or a pod that left it
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only events of this plan
    #[arg(long, value_name = "ID")]
    plan: Option<String>,
    /// Only what this caller asked for or approved
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Only events of this kind, such as evicted, refused, replaced or observed
    #[arg(long, value_parser = audit_kind)]
    kind: Option<pb::AuditKind>,
    /// Only events at or after this time (RFC 3339)
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Only events before this time (RFC 3339)
    #[arg(long, value_name = "TIME")]
    until: Option<Timestamp>,
    /// The most events to list
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Go on from where an earlier list ended
    #[arg(long, value_name = "TOKEN")]
    page_token: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    backend: Backend,
}

impl Audit {
    pub async fn run(self) -> Result<Exit, Failure> {
        let request = pb::ListAuditEventsRequest {
            cluster: self.cluster.unwrap_or_default(),
            pod: self.pod.unwrap_or_default(),
            workload: self.workload.unwrap_or_default(),
            node: self.node.unwrap_or_default(),
            plan_id: self.plan.unwrap_or_default(),
            caller: self.caller.unwrap_or_default(),
            start_time: self.since.map(time::timestamp),
            end_time: self.until.map(time::timestamp),
            kind: self.kind.unwrap_or_default().into(),
            page_size: self.limit,
            page_token: self.page_token.unwrap_or_default(),
        };
        let connection = self.backend.connect().await?;
        let list = async |page_size, page_token| {
            let asked = pb::ListAuditEventsRequest { page_size, page_token, ..request.clone() };
            let page = client!(HistoryClient, connection).list_audit_events(asked).await?.into_inner();
            Ok((page.events, page.next_page_token))
        };
        let (events, next_page_token) =
            super::history::gather(request.page_size, request.page_token.clone(), list).await?;
        self.output.print(&pb::ListAuditEventsResponse { events, next_page_token })?;
        Ok(Exit::Done)
    }
}

impl Readable for pb::ListAuditEventsResponse {
    fn write(&self, page: &mut Page) {
        let has_one_cluster = self.events.iter().map(|event| &event.cluster).all_equal();
        let rows = self.events.iter().map(|event| {
            [
                time_text(event.time),
                if has_one_cluster { String::new() } else { event.cluster.clone() },
                enum_text(event.kind().as_str_name(), "AUDIT_KIND_"),
                pod_name(&event.pod),
                event.node.clone(),
                event.caller.clone(),
                event.approver.clone(),
                event.plan_id.clone(),
                event.particulars(),
            ]
        });
        page.table(["TIME", "CLUSTER", "EVENT", "POD", "NODE", "CALLER", "APPROVER", "PLAN", "WHAT"], rows);
        page.lines(self.events.is_empty().then_some("No events."));
        let token = &self.next_page_token;
        page.lines((!token.is_empty()).then(|| format!("For older events, add --page-token {token}")));
    }
}
