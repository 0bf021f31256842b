//! Past a limit, the refusal names it, and the server goes on.

use std::io::Write;

use futures::future::join_all;
use prost::Message;
use rehome::api::pb::{self, executor_client::ExecutorClient};
use tonic::{Code, Status};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::{
    harness::{Site, caller, drain, eventually, framed},
    upload::Upload,
};

const PLAN: &str = "rehome.v1.Planner/PlanEvictions";

#[track_caller]
fn assert_past(status: &Status, flag: &str) {
    assert!(status.code() == Code::ResourceExhausted && status.message().contains(flag), "{status}");
}

#[tokio::test]
async fn a_message_is_limited_as_announced_and_as_decompressed() {
    let site = Site::new().await;
    let server = site.serve("--max-message-size 1Mi").await;
    assert_past(&server.call("", PLAN, &[], b"\0\xff\xff\xff\xff".into()).await, "--max-message-size");
    let large = pb::PlanEvictionsRequest { manifest: vec![b' '; 3 << 20].into(), ..drain("node-1") }.encode_to_vec();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&large).unwrap();
    for (encoding, packed) in [("gzip", gzip.finish().unwrap()), ("zstd", zstd::encode_all(&large[..], 1).unwrap())] {
        let headers = [("grpc-encoding", encoding)];
        assert_past(&server.call("", PLAN, &headers, framed(&packed, true)).await, "--max-message-size");
        assert_eq!(server.call("", PLAN, &headers, framed(b"not packed", true)).await.code(), Code::InvalidArgument);
    }
    let (status, answer) = server.http("POST /metrics", &["Content-Length: 2000000"]).await;
    assert!(status == 429 && answer.contains("--max-message-size"), "{answer}");
    server.plan("", drain("node-1")).await.unwrap();
}

#[tokio::test]
async fn a_request_is_one_whole_message_of_a_limited_number_of_fields() {
    let site = Site::new().await;
    let server = site.serve("").await;
    let whole = framed(&drain("node-1").encode_to_vec(), false);
    let empty_objects = b"\x12\x00".repeat(4_000_001);
    for (body, complaint) in [
        (Vec::new(), "no whole gRPC message"),
        (whole[..100].into(), "no whole gRPC message"),
        (whole.repeat(2), "more than one gRPC message"),
        (framed(&empty_objects, false), "limit of 4000000 protobuf fields"),
    ] {
        let status = server.call("", PLAN, &[], body).await;
        assert!(status.code() == Code::InvalidArgument && status.message().contains(complaint), "{status}");
    }
}

#[tokio::test]
async fn nesting_and_aliases_are_limited() {
    let site = Site::new().await;
    let server = site.serve("").await;
    let aliases = (1..30).map(|at| format!("a{at}: &a{at} [*a{0}, *a{0}, *a{0}]\n", at - 1)).collect::<String>();
    let lists = r#"{"kind": "List", "items": ["#.repeat(50) + &"]}".repeat(50);
    for (manifest, limit) in [
        (format!("a0: &a0 x\n{aliases}"), "aliases expand past the limit"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(1 << 16), "*a, ".repeat(2000)), "aliases expand past the limit"),
        (format!("a: {}{}", "[".repeat(200), "]".repeat(200)), "deeper than the limit of 64"),
        (format!("a: &a [{}]\nb: [{}]", "1,".repeat(5000), "*a, ".repeat(300)), "aliases expand past the limit"),
        (lists, "nested"),
    ] {
        let request = pb::PlanEvictionsRequest { manifest: manifest.into(), ..drain("node-1") };
        let status = server.plan("", request).await.unwrap_err();
        assert!(status.code() == Code::InvalidArgument && status.message().contains(limit), "{status}");
    }
}

#[tokio::test]
async fn one_callers_rate_does_not_spend_anothers() {
    let site = Site::new().await;
    site.admit(&[caller("busy", "planner", "*"), caller("calm", "planner", "*")]);
    let server = site.serve("--access access.yaml --max-rate 1").await;
    let answers = join_all((0..40).map(|_| server.plan("busy", drain("node-1")))).await;
    assert!(answers.iter().any(Result::is_ok));
    assert_past(&answers.into_iter().find_map(Result::err).unwrap(), "--max-rate");
    server.plan("calm", drain("node-1")).await.unwrap();
}

#[tokio::test]
async fn an_overload_sheds_calls_but_not_health_checks_or_agents_reports() {
    let site = Site::new().await;
    let server = site.serve("--max-calls 1 --log-level debug").await;
    let upload = Upload::admitted(&server, drain("node-1")).await;
    assert_past(&server.plan("", drain("node-1")).await.unwrap_err(), "--max-calls");
    assert_eq!(server.http("GET /readyz", &[]).await.0, 200);
    HealthClient::new(server.connect("")).check(HealthCheckRequest::default()).await.unwrap();
    let report = pb::ReportStepsRequest { cluster: "unknown".into(), reports: Vec::new() };
    let status = ExecutorClient::new(server.connect("")).report_steps(report).await.unwrap_err();
    assert_eq!(status.code(), Code::NotFound);
    assert_eq!(upload.finish().await.code(), Code::Ok);
    eventually("a free place", async || server.plan("", drain("node-1")).await.ok()).await;
}

#[tokio::test]
async fn large_uploads_share_the_memory_and_small_ones_pass() {
    let site = Site::new().await;
    let server = site.serve("--max-message-size 4Mi --max-request-memory 4Mi --log-level debug").await;
    let mut large = drain("node-1");
    large.manifest = [&large.manifest[..], &vec![b' '; 7 << 19]].concat().into();
    let _upload = Upload::admitted(&server, large.clone()).await;
    assert_past(&server.plan("", large).await.unwrap_err(), "--max-request-memory");
    server.plan("", drain("node-1")).await.unwrap();
}

#[tokio::test]
async fn a_stalled_upload_runs_out_of_time() {
    let site = Site::new().await;
    let server = site.serve("--max-call-time 100ms").await;
    let status = Upload::start(&server, drain("node-1")).status().await;
    assert!(status.code() == Code::DeadlineExceeded && status.message().contains("--max-call-time"), "{status}");
}

#[tokio::test]
async fn open_streams_are_limited_until_one_closes() {
    let site = Site::new().await;
    let server = site.serve("--max-streams 1").await;
    let watch = async || HealthClient::new(server.connect("")).watch(HealthCheckRequest::default()).await;
    let first = watch().await.unwrap();
    assert_past(&watch().await.unwrap_err(), "--max-streams");
    drop(first);
    eventually("a free place", async || watch().await.ok()).await;
}
