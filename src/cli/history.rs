//! `rehome history`

use jiff::Timestamp;

use super::{
    Exit, Failure,
    backend::Backend,
    output::{Output, Page, Readable},
};
use crate::{
    api::{
        Connection,
        pb::{self, history_client::HistoryClient},
        time,
        words::plan_state,
    },
    client,
};

const EXAMPLES: &str = "\
Examples:
  rehome history list --intent drain --since 2027-01-01T00:00:00Z
  rehome history show 01a2b3c4-0000-7000-8000-000000000000 --server localhost:50051 -o json

Without --server, the local database is read.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct History {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    backend: Backend,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List plans, newest first
    List(List),
    /// Print one plan, whole
    Show {
        /// The plan's id
        id: String,
    },
    /// Compute a plan again from what it saw, and print any difference. Exits with 1 if there is one
    Replay {
        /// The plan's id
        id: String,
    },
}

#[derive(clap::Args)]
struct List {
    /// Only plans for this cluster
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Only plans that this caller asked for
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Only plans of this intent, such as drain or shutdown
    #[arg(long)]
    intent: Option<String>,
    /// Only plans in this state: proposed, approved, running, succeeded, failed, cancelled or expired
    #[arg(long, value_parser = plan_state)]
    state: Option<pb::PlanState>,
    /// Only plans recorded at or after this time (RFC 3339)
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Only plans recorded before this time (RFC 3339)
    #[arg(long, value_name = "TIME")]
    until: Option<Timestamp>,
    /// The most plans to list
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Go on from where an earlier list ended
    #[arg(long, value_name = "TOKEN")]
    page_token: Option<String>,
}

impl List {
    async fn fetch(self, connection: &Connection) -> Result<pb::ListPlansResponse, Failure> {
        let request = pb::ListPlansRequest {
            cluster: self.cluster.unwrap_or_default(),
            caller: self.caller.unwrap_or_default(),
            intent: self.intent.unwrap_or_default(),
            state: self.state.unwrap_or_default().into(),
            since: self.since.map(time::timestamp),
            until: self.until.map(time::timestamp),
            page_size: self.limit,
            page_token: self.page_token.unwrap_or_default(),
        };
        let list = async |page_size, page_token| {
            let asked = pb::ListPlansRequest { page_size, page_token, ..request.clone() };
            let page = client!(HistoryClient, connection).list_plans(asked).await?.into_inner();
            Ok((page.plans, page.next_page_token))
        };
        let (plans, next_page_token) = gather(request.page_size, request.page_token.clone(), list).await?;
        Ok(pb::ListPlansResponse { plans, next_page_token })
    }
}

/// Asks for page after page, each by its size and token, until `limit` rows have come. Also gives the next token.
pub async fn gather<T>(
    limit: u32,
    mut token: String,
    list: impl AsyncFn(u32, String) -> Result<(Vec<T>, String), tonic::Status>,
) -> Result<(Vec<T>, String), tonic::Status> {
    let mut rows = Vec::new();
    loop {
        let (page, next) = list(limit - rows.len() as u32, token).await?;
        rows.extend(page);
        if next.is_empty() || rows.len() >= limit as usize {
            return Ok((rows, next));
        }
        token = next;
    }
}

/// A recorded plan in one piece: this client takes an answer of any size.
pub async fn whole_plan(connection: &Connection, id: &str) -> Result<pb::GetPlanResponse, Failure> {
    let request = pb::GetPlanRequest { id: id.into(), page_token: String::new(), max_response_bytes: u32::MAX };
    Ok(client!(HistoryClient, connection).get_plan(request).await?.into_inner())
}

impl History {
    pub async fn run(self) -> Result<Exit, Failure> {
        let connection = self.backend.connect().await?;
        match self.action {
            Action::List(list) => self.output.print(&list.fetch(&connection).await?)?,
            Action::Show { id } => self.output.print_plan(&whole_plan(&connection, &id).await?, ())?,
            Action::Replay { id } => {
                let replayed = client!(HistoryClient, connection).replay_plan(pb::ReplayPlanRequest { id }).await?;
                self.output.print(replayed.get_ref())?;
                return Ok(if replayed.get_ref().identical { Exit::Done } else { Exit::Failed });
            }
        }
        Ok(Exit::Done)
    }
}

impl Readable for pb::ReplayPlanResponse {
    fn write(&self, page: &mut Page) {
        page.lines([if self.identical { "The replay is identical." } else { "The replay differs." }]);
        let rows = self.differences.iter().cloned().map(|it| [it.path, it.stored, it.replayed]);
        page.table(["FIELD", "STORED", "REPLAYED"], rows);
    }
}
