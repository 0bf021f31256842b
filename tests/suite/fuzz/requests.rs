//! Calls every RPC of a running server with made-up requests, about clusters full of extreme values.

use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;
use prost::Message;
use rehome::api::Connection;
use rehome::api::pb::{self, clusters_client::ClustersClient, executor_client::ExecutorClient, object_change::Change};
use rehome::cluster::{self, Kind};
use serde_json::{Value, json};
use tokio::time::timeout;
use tonic::{Code, Request, Status};

use super::wire::{Encoded, Hints, methods};
use super::{Dice, Fault, any_case, any_document, fuzz};
use crate::server::harness::Site;
use crate::support::{entries, text};

/// A replay reads its cluster's whole log, so a long run moves on to a new cluster now and then.
const ROUNDS_PER_CLUSTER: usize = 20;
const CALLS_PER_ROUND: usize = 40;
/// A call that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(120);
/// How long to wait on a call that waits for something to happen.
const GLANCE: Duration = Duration::from_millis(100);

/// A recorded cluster in which some objects are odd, but all can be read.
fn odd_cluster(dice: &mut Dice) -> Vec<Value> {
    let (mut items, rarity) = (entries(&any_case(dice)["snapshot"]["items"]).to_vec(), *dice.pick(&[1, 4, 16]));
    for item in &mut items {
        for _ in 0..if dice.one_in(rarity) { 3 } else { 0 } {
            let donors = entries(&any_case(dice)["snapshot"]["items"]).iter().filter(|it| it["kind"] == item["kind"]);
            let (mut odd, donors) = (item.clone(), donors.chain([&Value::Null]).collect_vec());
            let donor = dice.pick(&donors);
            if dice.one_in(2) {
                dice.mutate_json(&mut odd, donor)
            } else {
                dice.stretch(&mut odd, 5)
            }
            if cluster::read(odd.to_string().as_bytes()).is_ok_and(|read| !read.is_empty()) {
                *item = odd;
            }
        }
    }
    items
}

fn of_kind<'a>(items: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    items.iter().filter(move |item| item["kind"] == kind).map(|item| &item["metadata"])
}

fn hints(dice: &mut Dice, items: &[Value]) -> Hints {
    let path = |meta: &Value| format!("{}/{}", text(&meta["namespace"]), text(&meta["name"]));
    let nodes = of_kind(items, "Node").map(|meta| text(&meta["name"]).to_owned()).collect_vec();
    let pods = of_kind(items, "Pod").map(path).collect_vec();
    let is_pending = |item: &&Value| item["kind"] == "Pod" && item["spec"]["nodeName"].is_null();
    let pending = items.iter().filter(is_pending).map(|pod| path(&pod["metadata"])).collect();
    let workloads = ["ReplicaSet", "Deployment", "StatefulSet"].into_iter();
    let workloads = workloads.flat_map(|kind| of_kind(items, kind).map(move |meta| format!("{kind}/{}", path(meta))));
    let scheduler = serde_json::from_str(include_str!("../../../bench/policies/scheduler-packing.json")).unwrap();
    let documents = [scheduler, any_document(dice, "policy"), any_document(dice, "config")];
    let [config, policy, kubelet] = documents.map(|mut document| {
        dice.stretch(&mut document, 8);
        vec![document.to_string()]
    });
    let known = [
        ("node", nodes.clone()),
        ("nodes", nodes),
        ("pod", pods),
        ("pods", pending),
        ("workload", workloads.collect()),
        ("replicas", Vec::new()),
        ("config", config),
        ("policy", policy),
        ("kubelet_config", kubelet),
        ("cron", vec!["* * * * *".into(), "0 22 30 2 MON-FRI".into()]),
        ("id", vec!["none".into()]),
    ];
    Hints(known.into())
}

/// What turns whatever the server has into this cluster.
fn changes(items: &[Value]) -> Vec<pb::ObjectChange> {
    let changes = Kind::iter().flat_map(|kind| {
        let own =
            items.iter().filter(move |item| item["apiVersion"] == kind.api_version() && item["kind"] == kind.name());
        let puts = own.map(|item| Change::Put(item.to_string().into()));
        [Change::Listed(pb::ObjectNames::default())].into_iter().chain(puts).map(move |change| (kind, change))
    });
    let named = |(kind, change): (Kind, _)| pb::ObjectChange {
        api_version: kind.api_version().into(),
        kind: kind.name().into(),
        change: Some(change),
    };
    changes.map(named).collect()
}

/// The start of any answer whose first field is a plan.
#[derive(Message)]
struct Answer {
    #[prost(bytes = "vec", tag = "1")]
    plan: Vec<u8>,
}

struct Fuzzer {
    server: Connection,
    rounds: usize,
    /// The RPCs that have answered some request with success.
    reached: BTreeSet<String>,
}

/// Whether a refusal owns up to a fault of the server's, or is the trace of a panic.
fn judge<T>(outcome: Result<T, Status>, input: impl FnOnce() -> String) -> Result<Option<T>, Fault> {
    match outcome {
        Ok(answer) => Ok(Some(answer)),
        Err(status) => match (status.code(), status.message()) {
            (Code::Internal, message) if message.starts_with("failed to decode Protobuf") => Ok(None),
            (Code::Unavailable, message) if message.contains("is not current") => Ok(None),
            (
                Code::Internal
                | Code::Unknown
                | Code::DataLoss
                | Code::Unavailable
                | Code::Cancelled
                | Code::DeadlineExceeded,
                message,
            ) => Err(Fault { what: message.into(), input: input() }),
            _ => Ok(None),
        },
    }
}

impl Fuzzer {
    fn cluster(&self) -> String {
        format!("fuzzed-{}", self.rounds / ROUNDS_PER_CLUSTER)
    }

    async fn call(&mut self, path: &str, request: Vec<u8>) -> Result<Option<Vec<u8>>, Fault> {
        let mut client = tonic::client::Grpc::new(self.server.clone());
        let answer = async {
            let (sent, codec) =
                (Request::new(Encoded(request.clone())), tonic_prost::ProstCodec::<_, Answer>::default());
            let mut answers = client.server_streaming(sent, path.parse().unwrap(), codec).await?.into_inner();
            // Most answers are not plans.
            Ok(answers.message().await.ok().flatten().unwrap_or_default().plan)
        };
        let waits = path.ends_with("ClaimSteps");
        let outcome = timeout(if waits { GLANCE } else { PATIENCE }, answer).await;
        let outcome =
            outcome.unwrap_or_else(|_| if waits { Ok(Vec::new()) } else { Err(Status::deadline_exceeded("it hung")) });
        let answer = judge(outcome, || format!("{path} {:?}", String::from_utf8_lossy(&request)))?;
        self.reached.extend(answer.is_some().then(|| path.into()));
        Ok(answer)
    }

    /// Claims the steps that are due, and gives each any outcome.
    async fn act(&self, dice: &mut Dice, epoch: u64) -> Result<(), Fault> {
        let mut executor = ExecutorClient::new(self.server.clone());
        let claim = executor.claim_steps(pb::ClaimStepsRequest { cluster: self.cluster(), epoch });
        let Ok(claimed) = timeout(GLANCE, claim).await else { return Ok(()) };
        let steps = judge(claimed, || "ClaimSteps".into())?.into_iter().flat_map(|answer| answer.into_inner().steps);
        let report = |step: pb::Step| pb::StepReport {
            claim: step.claim,
            outcome: if dice.one_in(3) { dice.below(7) as i32 } else { pb::Outcome::Done.into() },
            retry_after_seconds: *dice.pick(&[0, u32::MAX]),
            ..Default::default()
        };
        let reports = pb::ReportStepsRequest { cluster: self.cluster(), reports: steps.map(report).collect() };
        judge(executor.report_steps(reports.clone()).await, || format!("{reports:?}")).map(drop)
    }

    async fn play(&mut self, dice: &mut Dice) -> Result<(), Fault> {
        self.rounds += 1;
        let (items, methods) = (odd_cluster(dice), methods());
        let (mut hints, mut epoch, is_mirrored) = (hints(dice, &items), 0, dice.one_in(2));
        if is_mirrored {
            let (cluster, agent) = (self.cluster(), "agent".into());
            let sync = pb::SyncClusterRequest { cluster, agent, changes: changes(&items), ..Default::default() };
            let synced =
                judge(ClustersClient::new(self.server.clone()).sync_cluster(sync).await, || "SyncCluster".into())?;
            epoch = synced.map_or(0, |answer| answer.into_inner().epoch);
            let known = [("cluster", self.cluster()), ("agent", "agent".into()), ("epoch", epoch.to_string())];
            hints.0.extend(known.map(|(field, value)| (field, vec![value])));
        } else {
            hints.0.insert("manifest", vec![json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()]);
        }
        let planning = methods.iter().filter(|(path, _)| path.contains(".Planner/")).collect_vec();
        let evictions = planning.iter().find(|(path, _)| path.ends_with("PlanEvictions")).unwrap();
        for _ in 0..CALLS_PER_ROUND {
            let (path, input) = match dice.below(if is_mirrored { 4 } else { 2 }) {
                0 => evictions,
                1 => *dice.pick(&planning),
                _ => dice.pick(&methods),
            };
            let request = hints.message(dice, input, 0);
            let request = if dice.one_in(20) { dice.mutate_bytes(&request) } else { request };
            let Some(answer) = self.call(path, request).await? else { continue };
            if let Some(plan) = pb::Plan::decode(&*answer).ok().filter(|plan| plan.id.len() == 36) {
                hints.0.insert("id", vec![plan.id]);
            }
            if is_mirrored && path.ends_with("ApprovePlan") {
                for _ in 0..4 {
                    self.act(dice, epoch).await?;
                }
            }
        }
        Ok(())
    }
}

#[test]
fn no_request_makes_the_server_fail() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _inside = runtime.enter();
    let site = runtime.block_on(Site::new());
    let server = runtime.block_on(site.serve(""));
    let mut fuzzer = Fuzzer { server: server.connect(""), rounds: 0, reached: BTreeSet::new() };
    fuzz(60, |dice| {
        let (start, played) = (server.process.log().len(), runtime.block_on(fuzzer.play(dice)));
        let log = server.process.log().split_off(start);
        let Some((_, panic)) = log.split_once("panicked at ") else { return played };
        Err(Fault { what: panic.lines().take(2).join(" "), input: played.err().map(|it| it.input).unwrap_or_default() })
    });
    assert!(fuzzer.reached.len() * 2 > methods().len(), "the requests got no further than {:?}", fuzzer.reached);
}
