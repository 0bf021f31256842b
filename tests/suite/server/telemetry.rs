//! Metrics, traces and logs.

use rehome::api::pb::{self, clusters_client::ClustersClient};
use serde_json::Value;
use tonic::Request;

use super::{
    collector::{Collector, TRACEPARENT},
    harness::{Site, drain, eventually, framed},
};

#[tokio::test]
async fn metrics_count_calls_evictions_and_refusals_under_labels_that_no_caller_chooses() {
    let site = Site::new().await;
    let server = site.serve("").await;
    for node in ["node-1", "node-3", "made-up"] {
        _ = server.plan("", drain(node)).await;
    }
    _ = server.plan("", pb::PlanEvictionsRequest { cluster: "made-up".into(), ..drain("a") }).await;
    server.call("", "rehome.v1.Planner/made-up", &[], framed(b"", false)).await;
    assert_eq!(server.http("GET /made-up", &[]).await.0, 404);
    for (series, value) in [
        (r#"rehome_calls_total{method="rehome.v1.Planner/PlanEvictions",code="Ok"}"#, 2.0),
        (r#"rehome_calls_total{method="rehome.v1.Planner/PlanEvictions",code="InvalidArgument"}"#, 1.0),
        (r#"rehome_call_seconds_count{method="rehome.v1.Planner/PlanEvictions"}"#, 4.0),
        (r#"rehome_planning_seconds_count{intent="drain"}"#, 2.0),
        (r#"rehome_planned_evictions_total{intent="drain"}"#, 3.0),
        (r#"rehome_refusals_total{reason="DISRUPTION_BUDGET"}"#, 1.0),
        ("rehome_ready", 1.0),
    ] {
        assert_eq!(server.metric(series).await, Some(value), "{}", server.http("GET /metrics", &[]).await.1);
    }
    assert!(!server.http("GET /metrics", &[]).await.1.contains("made-up"));
}

#[tokio::test]
async fn a_fresh_server_shows_the_age_of_a_view_whose_agent_is_silent() {
    let site = Site::new().await;
    let sync = pb::SyncClusterRequest { cluster: r#"a"b\c"#.into(), agent: "one".into(), ..Default::default() };
    let first = site.serve("").await;
    ClustersClient::new(first.connect("")).sync_cluster(sync).await.unwrap();
    drop(first);
    let server = site.serve("").await;
    let age = async || server.metric(r#"rehome_view_age_seconds{cluster="a\"b\\c"}"#).await;
    let earlier = eventually("the view's age", age).await;
    eventually("it to grow", async || age().await.filter(|later| *later > earlier)).await;
}

#[tokio::test]
async fn spans_join_the_callers_trace_and_are_sent_before_the_server_ends() {
    let (site, collector) = (Site::new().await, Collector::start().await);
    let mut server = site.serve(&format!("--otlp-endpoint {}", collector.endpoint)).await;
    let mut request = Request::new(drain("node-1"));
    request.metadata_mut().insert("traceparent", TRACEPARENT.parse().unwrap());
    server.planner("").plan_evictions(request).await.unwrap();
    server.process.signal("TERM").await;
    assert_eq!(server.process.ended().await, Some(0));
    assert_eq!(collector.path_to("plan").await, ["rehome.v1.Planner/PlanEvictions", "plan"]);
}

#[tokio::test]
async fn json_logs_are_one_object_a_line() {
    let site = Site::new().await;
    let mut server = site.serve("--log-format json --log-level debug").await;
    server.plan("", drain("node-1")).await.unwrap();
    // So that no line is half written.
    server.process.signal("TERM").await;
    server.process.ended().await;
    let lines: Vec<Value> = server.process.log().lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    let call = lines.iter().find(|line| line["message"] == "call ended").unwrap();
    assert!(
        call["level"] == "DEBUG" && call["span"]["caller"] == "anonymous" && call["span"]["code"] == "Ok",
        "{call}"
    );
}
