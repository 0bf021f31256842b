//! `rehome budgets`

use itertools::Itertools;
use jiff::SignedDuration;

use super::{
    Exit, Failure,
    backend::Backend,
    kubeconfig::KubeOptions,
    output::{Output, Page, Readable},
    session::local_name,
};
use crate::{
    api::{
        Invalid,
        pb::{self, clusters_client::ClustersClient},
        time,
        words::{pod_name, time_text},
    },
    client,
    cluster::parse_duration,
};

const EXAMPLES: &str = "\
Examples:
  rehome budgets --cluster prod --server localhost:50051
  rehome budgets --in-flight total=20,workload=1 --per-period 1h:total=200,zone=100 --cooldown 30m
  rehome budgets --window '0 22 * * MON-FRI;6h;Europe/Berlin'
  rehome budgets --pause

A flag replaces its own setting and leaves the others. CAPS lists any of total, node, namespace, workload and zone.
`none` removes the caps, the periods or the windows.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Budgets {
    /// A cluster that an agent mirrors [default: the kubeconfig's, in the local database]
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Start no further step of any plan
    #[arg(long, conflicts_with = "resume")]
    pause: bool,
    /// End a pause
    #[arg(long)]
    resume: bool,
    /// Caps on moves in flight
    #[arg(long, value_name = "CAPS", value_parser = caps)]
    in_flight: Option<pb::Caps>,
    /// Caps on the evictions in any stretch of that length. Repeatable
    #[arg(long, value_name = "DURATION:CAPS", value_parser = period)]
    per_period: Vec<std::option::Option<pb::PeriodCaps>>,
    /// When plans may evict. The zone defaults to UTC. Repeatable
    #[arg(long, value_name = "CRON;DURATION[;ZONE]", value_parser = window)]
    window: Vec<std::option::Option<pb::Window>>,
    /// How long other plans leave a workload alone after one of its pods was moved
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    cooldown: Option<SignedDuration>,
    /// How long a step may wait for a replacement, a disruption budget or an operator before it fails
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait_limit: Option<SignedDuration>,
    /// End a workload's cooldown or backoff, or with * all. Repeatable
    #[arg(long, value_name = "KIND/NS/NAME")]
    clear_cooldown: Vec<String>,
    /// Try a refused eviction again now, or with * all. Repeatable
    #[arg(long, value_name = "NS/NAME")]
    clear_backoff: Vec<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    kube: KubeOptions,
    #[command(flatten)]
    backend: Backend,
}

fn by_scope(caps: &mut pb::Caps) -> [(&'static str, &mut Option<u32>); 5] {
    let pb::Caps { total, per_node, per_namespace, per_workload, per_zone } = caps;
    [("total", total), ("node", per_node), ("namespace", per_namespace), ("workload", per_workload), ("zone", per_zone)]
}

fn caps(text: &str) -> Result<pb::Caps, String> {
    let mut caps = pb::Caps::default();
    for part in text.split(',').filter(|_| text != "none") {
        let (scope, count) = part.split_once('=').unwrap_or(("total", part));
        let found = by_scope(&mut caps).into_iter().find(|(name, _)| *name == scope);
        let (_, cap) =
            found.ok_or_else(|| format!("{scope:?} is none of total, node, namespace, workload and zone"))?;
        *cap = Some(count.parse().map_err(|_| format!("{count:?} is not a count"))?);
    }
    Ok(caps)
}

fn span(text: &str) -> Result<Option<pbjson_types::Duration>, String> {
    parse_duration(text).map(|span| Some(time::duration(span))).map_err(|error| error.to_string())
}

fn period(text: &str) -> Result<Option<pb::PeriodCaps>, String> {
    match text.split_once(':') {
        Some((period, counts)) => Ok(Some(pb::PeriodCaps { period: span(period)?, caps: Some(caps(counts)?) })),
        None if text == "none" => Ok(None),
        None => Err("expected DURATION:CAPS, such as 1h:total=50".into()),
    }
}

fn window(text: &str) -> Result<Option<pb::Window>, String> {
    let (cron, duration, zone) = match text.split(';').map(str::trim).collect_vec()[..] {
        ["none"] => return Ok(None),
        [cron, duration] => (cron, duration, ""),
        [cron, duration, zone] => (cron, duration, zone),
        _ => return Err("expected CRON;DURATION;ZONE, such as '0 22 * * MON-FRI;6h;Europe/Berlin'".into()),
    };
    Ok(Some(pb::Window { cron: cron.into(), duration: span(duration)?, time_zone: zone.into() }))
}

impl Budgets {
    /// `None` if no flag changes anything.
    fn change(&self, cluster: &str) -> Option<pb::SetBudgetsRequest> {
        let given = [
            ("paused", self.pause || self.resume),
            ("in_flight", self.in_flight.is_some()),
            ("per_period", !self.per_period.is_empty()),
            ("windows", !self.window.is_empty()),
            ("cooldown", self.cooldown.is_some()),
            ("wait_limit", self.wait_limit.is_some()),
        ];
        let fields = given.into_iter().filter(|(_, is_given)| *is_given).map(|(field, _)| field.into()).collect_vec();
        let budgets = (!fields.is_empty()).then(|| pb::Budgets {
            paused: self.pause,
            in_flight: self.in_flight,
            per_period: self.per_period.iter().flatten().copied().collect(),
            windows: self.window.iter().flatten().cloned().collect(),
            cooldown: self.cooldown.map(time::duration),
            wait_limit: self.wait_limit.map(time::duration),
        });
        let (clear_cooldowns, clear_backoffs) = (self.clear_cooldown.clone(), self.clear_backoff.clone());
        (budgets.is_some() || !clear_cooldowns.is_empty() || !clear_backoffs.is_empty()).then(|| {
            pb::SetBudgetsRequest { cluster: cluster.into(), budgets, fields, clear_cooldowns, clear_backoffs }
        })
    }

    async fn cluster(&self) -> Result<String, Failure> {
        match &self.cluster {
            Some(cluster) => Ok(cluster.clone()),
            None if self.backend.remote.server.is_some() => {
                Err(Invalid::field("--cluster", "is needed with a server").into())
            }
            None => {
                let cluster = local_name(&self.kube.connect().await?);
                self.backend.database.open().await?.create_cluster(&cluster).await?;
                Ok(cluster)
            }
        }
    }

    pub async fn run(self) -> Result<Exit, Failure> {
        self.output.refuse_html()?;
        let cluster = self.cluster().await?;
        let mut clusters = client!(ClustersClient, self.backend.connect().await?);
        if let Some(change) = self.change(&cluster) {
            clusters.set_budgets(change).await?;
        }
        self.output.print(clusters.get_budgets(pb::GetBudgetsRequest { cluster }).await?.get_ref())?;
        Ok(Exit::Done)
    }
}

fn span_text(span: Option<pbjson_types::Duration>) -> String {
    format!("{:#}", time::read_duration("", span).ok().flatten().unwrap_or_default())
}

fn caps_text(caps: Option<pb::Caps>) -> String {
    let mut caps = caps.unwrap_or_default();
    let text =
        by_scope(&mut caps).into_iter().filter_map(|(scope, cap)| Some(format!("{scope}={}", (*cap)?))).join(",");
    if text.is_empty() { "none".into() } else { text }
}

impl Readable for pb::GetBudgetsResponse {
    fn write(&self, page: &mut Page) {
        let budgets = self.budgets.clone().unwrap_or_default();
        let periods =
            budgets.per_period.iter().map(|it| format!("In any {}: {}", span_text(it.period), caps_text(it.caps)));
        let windows = budgets.windows.iter().map(|window| {
            let zone = if window.time_zone.is_empty() { "UTC" } else { &window.time_zone };
            format!("Window: {} ({zone}), for {}", window.cron, span_text(window.duration))
        });
        page.lines(itertools::chain!(
            budgets.paused.then(|| "PAUSED".to_owned()),
            [format!("In flight: {}", caps_text(budgets.in_flight))],
            periods,
            windows,
            [
                format!("Cooldown: {}", span_text(budgets.cooldown)),
                format!("Wait limit: {}", span_text(budgets.wait_limit))
            ],
        ));
        let moves = self.moves.iter().cloned().map(|open| {
            let by = if open.plan_id.is_empty() { "another tool".into() } else { open.plan_id };
            [pod_name(&open.pod), open.node, time_text(open.start_time), by]
        });
        page.table(["IN FLIGHT", "FROM", "SINCE", "PLAN"], moves);
        let resting =
            self.cooldowns.iter().map(|it| [it.workload.clone(), time_text(it.end_time), it.returns.to_string()]);
        page.table(["RESTING", "UNTIL", "RETURNS"], resting);
        let refused =
            self.backoffs.iter().map(|it| [pod_name(&it.pod), it.refusals.to_string(), time_text(it.retry_time)]);
        page.table(["REFUSED", "TIMES", "NEXT TRY"], refused);
    }
}
