//! Times one RPC, through the library or over gRPC. Its requests take turns.

use std::{hint::black_box, time::Instant};

use anyhow::{Result, bail};
use futures::future::try_join_all;
use rehome::api::{ConnectOptions, Connection, Question, World, pb};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tonic::{Request, client::Grpc};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tonic_prost::ProstCodec;

use crate::timing::Timings;

#[derive(Deserialize)]
pub struct Calls {
    /// Such as `Planner/ExplainPod`.
    rpc: String,
    requests: Vec<Value>,
    seconds: f64,
}

pub fn connect(server: &str) -> Result<Connection> {
    let options = ConnectOptions { server: Some(server.into()), ..ConnectOptions::default() };
    Ok(options.connect()?.expect("a server is named"))
}

pub fn runtime() -> Result<tokio::runtime::Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

impl Calls {
    fn requests<Q: DeserializeOwned>(&self) -> Result<Vec<Q>> {
        Ok(self.requests.iter().cloned().map(serde_json::from_value).collect::<Result<_, _>>()?)
    }

    pub fn in_process(&self, world: &World) -> Result<Value> {
        match self.rpc.as_str() {
            "Planner/PlanEvictions" => self.ask::<pb::PlanEvictionsRequest>(world),
            "Planner/ShutdownPlan" => self.ask::<pb::ShutdownPlanRequest>(world),
            "Planner/ExplainPod" => self.ask::<pb::ExplainPodRequest>(world),
            other => bail!("the library does not answer {other}"),
        }
    }

    fn ask<Q: Question + DeserializeOwned>(&self, world: &World) -> Result<Value> {
        let (requests, mut timings) = (self.requests::<Q>()?, Timings::lasting(self.seconds));
        while timings.wants_more() {
            let (mut request, start) = (requests[timings.samples.len() % requests.len()].clone(), Instant::now());
            let (mut world, mut input) = (world.clone(), request.input());
            if !input.objects.is_empty() {
                let objects = input.take_objects()?;
                input.lay_over(&mut world, objects)?;
            }
            black_box(request.answer(&world)?);
            timings.samples.push(start.elapsed());
        }
        Ok(timings.report())
    }

    pub fn over_grpc(&self, server: &str, callers: usize) -> Result<Value> {
        macro_rules! typed {
            ($($rpc:literal => $request:ident, $response:ident;)*) => {
                match self.rpc.as_str() {
                    $($rpc => self.call_rehome::<pb::$request, pb::$response>(server, callers),)*
                    "Health/Check" => {
                        let (path, requests) = ("/grpc.health.v1.Health/Check", [HealthCheckRequest::default()]);
                        let (timings, _) = self.call::<_, HealthCheckResponse>(server, callers, path, &requests)?;
                        Ok(timings.report())
                    }
                    other => bail!("{other} is not timed"),
                }
            };
        }
        typed! {
            "Planner/PlanEvictions" => PlanEvictionsRequest, PlanEvictionsResponse;
            "Planner/ShutdownPlan" => ShutdownPlanRequest, ShutdownPlanResponse;
            "Planner/ExplainPod" => ExplainPodRequest, ExplainPodResponse;
            "Planner/Admit" => AdmitRequest, AdmitResponse;
            "History/GetPlan" => GetPlanRequest, GetPlanResponse;
            "History/ListPlans" => ListPlansRequest, ListPlansResponse;
            "History/ReplayPlan" => ReplayPlanRequest, ReplayPlanResponse;
            "History/ListAuditEvents" => ListAuditEventsRequest, ListAuditEventsResponse;
            "Clusters/ListClusters" => ListClustersRequest, ListClustersResponse;
            "Clusters/GetBudgets" => GetBudgetsRequest, GetBudgetsResponse;
        }
    }

    fn call_rehome<Q, A>(&self, server: &str, callers: usize) -> Result<Value>
    where
        Q: prost::Message + Clone + DeserializeOwned + 'static,
        A: prost::Message + Default + Serialize + 'static,
    {
        let path = format!("/rehome.v1.{}", self.rpc);
        let (timings, first) = self.call::<Q, A>(server, callers, &path, &self.requests()?)?;
        let mut report = timings.report();
        report["answer"] = serde_json::to_value(first)?;
        Ok(report)
    }

    /// Each caller has a connection, and makes one call at a time. Also returns the first answer.
    fn call<Q, A>(&self, server: &str, callers: usize, path: &str, requests: &[Q]) -> Result<(Timings, Option<A>)>
    where
        Q: prost::Message + Clone + 'static,
        A: prost::Message + Default + 'static,
    {
        let path: http::uri::PathAndQuery = path.parse()?;
        let caller = async |_| {
            let mut client = Grpc::new(connect(server)?).max_decoding_message_size(usize::MAX);
            let (mut timings, mut first) = (Timings::lasting(self.seconds), None);
            while timings.wants_more() {
                let request = Request::new(requests[timings.samples.len() % requests.len()].clone());
                let start = Instant::now();
                client.ready().await?;
                let answer = client.unary(request, path.clone(), ProstCodec::<Q, A>::default()).await?;
                timings.samples.push(start.elapsed());
                first.get_or_insert(answer.into_inner());
            }
            anyhow::Ok((timings, first))
        };
        let mut all = runtime()?.block_on(try_join_all((0..callers).map(caller)))?;
        let (mut timings, first) = all.swap_remove(0);
        timings.samples.extend(all.into_iter().flat_map(|(other, _)| other.samples));
        Ok((timings, first))
    }
}
