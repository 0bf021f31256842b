//! What all plans on a cluster may do together.

use std::sync::Arc;

use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use serde::{Deserialize, Serialize};

use super::{
    Ledger, Turn,
    book::{Entry, path},
    run::Stage,
};
use crate::{
    api::{Invalid, Within, pb, time},
    cluster::{Pod, Str, View},
};

const LONGEST_SPAN: SignedDuration = SignedDuration::from_hours(7 * 24);
const MOST_ENTRIES: usize = 32;
const DIMENSIONS: [&str; 5] = ["the cluster", "node", "namespace", "workload", "zone"];

pub(super) fn at_first() -> pb::Budgets {
    pb::Budgets { in_flight: Some(pb::Caps { total: Some(100), ..Default::default() }), ..Default::default() }
}

/// Only for durations that have been checked.
pub(super) fn span(duration: Option<pbjson_types::Duration>) -> Option<SignedDuration> {
    time::read_duration("", duration).ok().flatten()
}

pub(super) fn check_span(field: &str, duration: Option<pbjson_types::Duration>, least: i64) -> Result<(), Invalid> {
    let span = time::read_duration(field, duration)?.unwrap_or_default();
    if (SignedDuration::from_secs(least)..=LONGEST_SPAN).contains(&span) {
        return Ok(());
    }
    Err(Invalid::field(field, format!("must be from {least} s to 7 days")))
}

impl pb::Window {
    fn schedule(&self) -> Result<(Cron, TimeZone), Invalid> {
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
        let zone = if self.time_zone.is_empty() { Ok(TimeZone::UTC) } else { TimeZone::get(&self.time_zone) };
        Ok((
            parser.parse(&self.cron).within(format_args!("windows.cron {:?}", self.cron))?,
            zone.within("windows.time_zone")?,
        ))
    }

    /// The first opening whose window has not closed by now.
    fn opening(&self, now: Timestamp) -> Option<Timestamp> {
        let (cron, zone) = self.schedule().ok()?;
        let since = Timestamp::from_second((now - span(self.duration)?).as_second()).ok()?;
        cron.find_next_occurrence(&since.to_zoned(zone), false).ok().map(|opening| opening.timestamp())
    }
}

impl pb::Budgets {
    fn check(&self, now: Timestamp) -> Result<(), Invalid> {
        if self.per_period.len().max(self.windows.len()) > MOST_ENTRIES {
            return Err(Invalid(format!("at most {MOST_ENTRIES} periods and {MOST_ENTRIES} windows are allowed")));
        }
        check_span("cooldown", self.cooldown, 0)?;
        self.wait_limit.map_or(Ok(()), |limit| check_span("wait_limit", Some(limit), 1))?;
        self.per_period.iter().try_for_each(|each| check_span("per_period.period", each.period, 1))?;
        self.windows.iter().try_for_each(|window| {
            check_span("windows.duration", window.duration, 1)?;
            window.schedule()?;
            let never = || Invalid::field("windows.cron", format!("{:?} never comes", window.cron));
            window.opening(now).map(drop).ok_or_else(never)
        })
    }

    pub(super) fn patience(&self) -> SignedDuration {
        span(self.wait_limit).unwrap_or(SignedDuration::from_mins(10))
    }

    pub(super) fn rest(&self) -> SignedDuration {
        span(self.cooldown).unwrap_or_default()
    }

    /// How long evictions are remembered: an hour at least, so that a new cap counts those just made.
    pub(super) fn memory(&self) -> SignedDuration {
        self.per_period.iter().filter_map(|each| span(each.period)).fold(SignedDuration::from_hours(1), Ord::max)
    }

    /// Why no maintenance window is open, if there are windows and none is.
    pub(super) fn closure(&self, now: Timestamp) -> Option<String> {
        let next = self.windows.iter().map(|window| window.opening(now).unwrap_or(Timestamp::MAX)).min()?;
        (next > now).then(|| format!("no maintenance window is open; the next opens at {next:.0}"))
    }
}

/// The name that a move counts under in each of [`DIMENSIONS`], if any.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Scopes([Option<Str>; 5]);

impl Scopes {
    pub fn of(view: &View, pod: &Pod) -> Self {
        let workload = view.workload_of(pod).map(|workload| path(&workload).into());
        let zone = view.node(&pod.node_name).and_then(|node| node.zone()).map(Str::from);
        Self([Some(Str::default()), Some(pod.node_name.clone()), Some(pod.namespace().clone()), workload, zone])
    }

    fn iter(&self) -> impl Iterator<Item = (usize, Str)> {
        self.0.iter().enumerate().filter_map(|(dimension, name)| Some((dimension, name.clone()?)))
    }
}

struct Tally {
    caps: [Option<u32>; 5],
    /// What is counted, in words.
    what: String,
    counts: HashMap<(usize, Str), u32>,
}

impl Tally {
    fn new<'a>(caps: pb::Caps, what: String, counted: impl Iterator<Item = &'a Scopes>) -> Self {
        let caps = [caps.total, caps.per_node, caps.per_namespace, caps.per_workload, caps.per_zone];
        let mut tally = Self { caps, what, counts: HashMap::default() };
        counted.for_each(|scopes| tally.add(scopes));
        tally
    }

    fn add(&mut self, scopes: &Scopes) {
        for scope in scopes.iter().filter(|(dimension, _)| self.caps[*dimension].is_some()) {
            *self.counts.entry(scope).or_default() += 1;
        }
    }

    fn refusal(&self, scope: (usize, Str)) -> Option<String> {
        let cap = self.caps[scope.0].filter(|cap| self.counts.get(&scope).copied().unwrap_or(0) >= *cap)?;
        let place = format!("{} {}", DIMENSIONS[scope.0], scope.1);
        Some(format!("{} is at its cap of {cap} {}", place.trim_end(), self.what))
    }
}

/// Where every cap of a cluster stands.
pub(super) struct Caps(Vec<Tally>);

impl Caps {
    pub fn of(ledger: &Ledger, now: Timestamp) -> Self {
        let open = || ledger.moves.values();
        let in_flight = ledger.budgets.in_flight.unwrap_or_default();
        let mut tallies = vec![Tally::new(in_flight, "moves in flight".into(), open().map(|open| &open.scopes))];
        for pb::PeriodCaps { period, caps } in &ledger.budgets.per_period {
            let period = span(*period).unwrap_or_default();
            let spent = ledger.spent.iter().rev().take_while(|spent| spent.time > now - period).map(|it| &it.scopes);
            let claimed = open().filter(|open| !open.is_accepted).map(|open| &open.scopes);
            tallies.push(Tally::new(
                caps.unwrap_or_default(),
                format!("evictions in {period:#}"),
                spent.chain(claimed),
            ));
        }
        Self(tallies)
    }

    /// Why no move at all may start.
    pub fn total_refusal(&self) -> Option<String> {
        self.0.iter().find_map(|tally| tally.refusal((0, Str::default())))
    }

    pub fn refusal(&self, scopes: &Scopes) -> Option<String> {
        self.0.iter().find_map(|tally| scopes.iter().find_map(|scope| tally.refusal(scope)))
    }

    pub fn add(&mut self, scopes: &Scopes) {
        self.0.iter_mut().for_each(|tally| tally.add(scopes));
    }
}

impl Ledger {
    pub fn describe_budgets(&self, now: Timestamp) -> pb::GetBudgetsResponse {
        let mut moves: Vec<_> = self.moves.values().collect();
        moves.sort_by_key(|open| open.start);
        let moves = moves.into_iter().map(|open| pb::MoveInFlight {
            pod: Some((&open.flight.pod.reference()).into()),
            node: open.flight.pod.node_name.to_string(),
            plan_id: open.step().map(|(id, _)| id.into()).unwrap_or_default(),
            start_time: Some(time::timestamp(open.start)),
        });
        let cooldowns = self.rests.iter().filter_map(|(workload, rest)| {
            let end_time = Some(rest.cooldown_end.max(rest.backoff_end)).filter(|end| *end > now).map(time::timestamp);
            end_time.is_some().then(|| pb::Cooldown { workload: workload.clone(), end_time, returns: rest.returns })
        });
        let steps = self.runs().flat_map(|run| run.order.steps.iter().zip(&run.statuses));
        let backoffs = steps.filter(|(_, status)| status.stage == Stage::Waiting).filter_map(|(step, status)| {
            let (pod, retry_time) = (Some((&step.eviction()?.pod).into()), Some(time::timestamp(status.retry?)));
            Some(pb::Backoff { pod, refusals: status.refusals, retry_time })
        });
        let wait_limit = Some(time::duration(self.budgets.patience()));
        let budgets = Some(pb::Budgets { wait_limit, ..pb::Budgets::clone(&self.budgets) });
        pb::GetBudgetsResponse {
            budgets,
            moves: moves.collect(),
            cooldowns: cooldowns.collect(),
            backoffs: backoffs.collect(),
        }
    }
}

impl Turn {
    pub fn set_budgets(&mut self, request: &pb::SetBudgetsRequest, caller: &str) -> Result<(), Invalid> {
        let (mut budgets, given) =
            (pb::Budgets::clone(&self.ledger.budgets), request.budgets.clone().unwrap_or_default());
        if request.fields.is_empty() && request.budgets.is_some() {
            budgets = given.clone();
        }
        for field in &request.fields {
            match field.as_str() {
                "paused" => budgets.paused = given.paused,
                "in_flight" => budgets.in_flight = given.in_flight,
                "per_period" => budgets.per_period.clone_from(&given.per_period),
                "windows" => budgets.windows.clone_from(&given.windows),
                "cooldown" => budgets.cooldown = given.cooldown,
                "wait_limit" => budgets.wait_limit = given.wait_limit,
                _ => return Err(Invalid::field("fields", format!("Budgets has no field {field:?}"))),
            }
        }
        budgets.check(self.now)?;
        self.enter(Entry::Budgets(Arc::new(budgets)));

        let names = |list: &[String], name: &str| list.iter().any(|it| it == "*" || it.eq_ignore_ascii_case(name));
        for workload in self.ledger.rests.clone().keys().filter(|workload| names(&request.clear_cooldowns, workload)) {
            self.enter(Entry::Rest(workload.clone(), None));
        }
        for run in self.ledger.runs.clone().values() {
            for (index, step) in run.order.steps.iter().enumerate().filter(|(at, _)| run.statuses[*at].retry.is_some())
            {
                if step.eviction().is_some_and(|eviction| names(&request.clear_backoffs, &eviction.pod.to_string())) {
                    self.change_status((&run.id, index), |status| (status.retry, status.refusals) = (None, 0));
                }
            }
        }
        let cause = serde_json::to_string(request).unwrap_or_default();
        let kind = pb::AuditKind::BudgetsSet.into();
        self.audit(pb::AuditEvent { kind, caller: caller.into(), cause, ..Default::default() });
        Ok(())
    }
}
