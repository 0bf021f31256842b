//! Long plans, callers that leave, and a server that stops.

use std::time::Duration;

use rehome::api::pb::{self, plan_evictions_request::Intent};
use serde_json::json;
use tonic::{Code, Request};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use super::{
    harness::{Server, Site, drain, eventually},
    upload::Upload,
};
use crate::support::{Cluster, app, node};

const PLANNING: &str = "rehome_planning";
const LONG: usize = 200;

/// Each strategy looks in vain for a node for every pod.
fn rebalance(strategies: usize) -> pb::PlanEvictionsRequest {
    let mut cluster = Cluster::default();
    for at in 0..1000 {
        let name = format!("n{at}");
        let pods = app(&format!("a{at}"), 11.0 + f64::from(at) / 1000.0).on([&name]);
        cluster = cluster.with(node(&name)).with(pods);
    }
    let profile = |at| {
        let config = json!([{"name": "PodLifeTime", "args": {"maxPodLifeTimeSeconds": 1}}]);
        json!({"name": format!("p{at}"), "pluginConfig": config, "plugins": {"deschedule": {"enabled": ["PodLifeTime"]}}})
    };
    let profiles: Vec<_> = (0..strategies).map(profile).collect();
    let policy = json!({"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": profiles});
    let intent = Some(Intent::Rebalance(pb::Rebalance { policy: policy.to_string(), ..Default::default() }));
    let now = Some(rehome::api::time::timestamp(crate::support::NOW.parse().unwrap()));
    pb::PlanEvictionsRequest { manifest: cluster.list().to_string().into(), intent, now, ..Default::default() }
}

/// A plan of a tenth of the work is the clock: long ones that went on would outlast it.
async fn assert_long_plans_stop(server: &Server<'_>) {
    server.plan("", rebalance(LONG / 10)).await.unwrap();
    assert_eq!(server.metric(PLANNING).await, Some(0.0));
    assert_eq!(server.metric(r#"rehome_planning_seconds_count{intent="rebalance"}"#).await, Some(1.0));
}

#[tokio::test]
async fn long_plans_delay_no_small_one_and_stop_when_their_callers_hang_up() {
    let site = Site::new().await;
    // More plans than threads, in case they should ever wait for each other.
    let server = site.start("TOKIO_WORKER_THREADS=1 RAYON_NUM_THREADS=1 serve --listen 127.0.0.1:0").await;
    let calls = [rebalance(LONG), rebalance(LONG)].map(|request| {
        let mut planner = server.planner("");
        tokio::spawn(async move { planner.plan_evictions(request).await })
    });
    server.metric_becomes(PLANNING, 2.0).await;
    for _ in 0..5 {
        assert_eq!(server.plan("", drain("node-1")).await.unwrap().evictions.len(), 3);
    }
    assert_eq!(server.metric(PLANNING).await, Some(2.0));

    calls.iter().for_each(|call| call.abort());
    assert_long_plans_stop(&server).await;
}

#[tokio::test]
async fn a_plan_stops_at_its_callers_deadline() {
    let site = Site::new().await;
    let server = site.serve("").await;
    let mut request = Request::new(rebalance(LONG));
    request.set_timeout(Duration::from_secs(2));
    // tonic calls a deadline that has passed a cancellation.
    assert_eq!(server.planner("").plan_evictions(request).await.unwrap_err().code(), Code::Cancelled);
    assert_long_plans_stop(&server).await;
}

#[tokio::test]
async fn sigterm_finishes_the_calls_in_progress_and_tells_those_who_watch() {
    let site = Site::new().await;
    let mut server = site.serve("--log-level debug --shutdown-grace 10m").await;
    let mut health = HealthClient::new(server.connect(""));
    let mut watch = health.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
    let upload = Upload::admitted(&server, drain("node-1")).await;
    server.process.signal("TERM").await;
    assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::NotServing);
    assert_eq!(upload.finish().await.code(), Code::Ok);
    assert_eq!(server.process.ended().await, Some(0));
    assert!(site.run("history list").await.stdout.contains("drain"));
}

#[tokio::test]
async fn a_call_that_never_ends_holds_up_the_stop_only_for_the_grace() {
    let site = Site::new().await;
    let mut server = site.serve("--log-level debug --shutdown-grace 100ms").await;
    let _upload = Upload::admitted(&server, drain("node-1")).await;
    server.process.signal("TERM").await;
    assert_eq!(server.process.ended().await, Some(0));
}

#[tokio::test]
async fn readiness_follows_the_database_and_liveness_does_not() {
    let site = Site::new().await;
    let server = site.serve("").await;
    let store = site.store().await;
    let rename = async |from: &str, to: &str| {
        for table in ["plans", "probes"] {
            let sql = sqlx::AssertSqlSafe(format!("ALTER TABLE {from}{table} RENAME TO {to}{table}"));
            sqlx::query(sql).execute(store.pool()).await.unwrap();
        }
    };
    let becomes = async |status| {
        eventually("readiness", async || (server.http("GET /readyz", &[]).await.0 == status).then_some(())).await
    };
    rename("", "away_").await;
    assert_eq!(server.plan("", drain("node-1")).await.unwrap_err().code(), Code::Unavailable);
    becomes(503).await;
    assert_eq!(server.http("GET /healthz", &[]).await.0, 200);
    rename("away_", "").await;
    becomes(200).await;
    server.plan("", drain("node-1")).await.unwrap();
}
