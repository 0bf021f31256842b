//! Tokens, browsers, and the database's file.

use std::{fs, os::unix::fs::PermissionsExt};

use base64::{Engine, prelude::BASE64_STANDARD};
use rehome::api::pb;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Code;
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest::ListServices,
};

use super::harness::{Site, caller, drain, framed, token_of};

#[tokio::test]
async fn a_changed_access_file_takes_effect_a_broken_one_does_not_and_no_token_is_logged() {
    let site = Site::new().await;
    site.admit(&[caller("old", "planner", "*")]);
    let server = site.serve("--access access.yaml --log-level debug").await;
    let mut open_connection = server.planner("old");
    let id = open_connection.plan_evictions(drain("node-1")).await.unwrap().into_inner().plan.unwrap().id;

    site.admit(&[caller("new", "planner", "*")]);
    server.process.logged("reloaded --access").await;
    assert_eq!(open_connection.plan_evictions(drain("node-1")).await.unwrap_err().code(), Code::Unauthenticated);
    site.write("access.yaml", format!("callers: [{}", token_of("new")));
    server.process.logged("not reloaded").await;
    let kept = server.history("new").get_plan(pb::GetPlanRequest { id, ..Default::default() }).await.unwrap();
    assert_eq!(kept.into_inner().record.unwrap().caller, "old");
    assert!(!server.process.log().contains(&token_of("")), "{}", server.process.log());
}

#[tokio::test]
async fn an_open_stream_ends_for_a_revoked_caller_and_for_no_other() {
    let site = Site::new().await;
    site.admit(&[caller("kept", "reader", "*"), caller("revoked", "reader", "*")]);
    let server = site.serve("--access access.yaml").await;
    let list = ServerReflectionRequest { host: String::new(), message_request: Some(ListServices(String::new())) };
    let mut streams = Vec::new();
    for name in ["kept", "revoked"] {
        let (ask, asked) = tokio::sync::mpsc::unbounded_channel();
        ask.send(list.clone()).unwrap();
        let mut client = ServerReflectionClient::new(server.connect(name));
        let mut answers =
            client.server_reflection_info(UnboundedReceiverStream::new(asked)).await.unwrap().into_inner();
        assert!(answers.message().await.unwrap().is_some());
        streams.push((ask, answers));
    }

    site.admit(&[caller("kept", "reader", "*")]);
    server.process.logged("reloaded --access").await;
    let mut outcomes = Vec::new();
    for (ask, mut answers) in streams {
        ask.send(list.clone()).unwrap();
        outcomes.push(answers.message().await.map(|answer| answer.is_some()).map_err(|status| status.code()));
    }
    assert_eq!(outcomes, [Ok(true), Err(Code::Unauthenticated)]);
}

#[tokio::test]
async fn a_browser_sends_the_token_as_its_password() {
    let site = Site::new().await;
    site.admit(&[caller("viewer", "reader", "*")]);
    let server = site.serve("--access access.yaml").await;
    assert!(server.http("GET /metrics", &[]).await.1.contains("www-authenticate: Basic"));
    for (password, status) in [(token_of("viewer"), 200), (token_of("viewe"), 401), (String::new(), 401)] {
        let header = format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("anyone:{password}")));
        assert_eq!(server.http("GET /metrics", &[&header]).await.0, status);
    }
}

#[tokio::test]
async fn a_page_of_another_site_cannot_reach_a_server_without_credentials() {
    let site = Site::new().await;
    let server = site.serve("--allowed-host rehome.example").await;
    for (headers, status) in [
        (&["Host: localhost:1"][..], 200),
        (&["Host: [::1]:1", "Origin: http://[::1]:1"], 200),
        (&["Host: Rehome.example"], 200),
        (&["Host: other.example"], 403),
        (&["Host: localhost.other.example"], 403),
        (&["Host: other.example", "Origin: http://other.example"], 403),
        (&["Host: localhost:1", "Origin: http://localhost:2"], 403),
        (&["Origin: null"], 403),
    ] {
        assert_eq!(server.http("GET /metrics", headers).await.0, status, "{headers:?}");
    }
    let origin = [("origin", "https://other.example")];
    let status = server.call("", "rehome.v1.History/ListPlans", &origin, framed(b"", false)).await;
    assert_eq!(status.code(), Code::PermissionDenied);
}

#[tokio::test]
async fn the_default_database_is_in_the_data_folder_and_for_its_owner_alone() {
    let site = Site::new().await;
    let listed = site.command("history list").env_remove("REHOME_DATABASE").output().await.unwrap();
    assert!(listed.status.success());
    let data = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/share" };
    let file = site.path(data).join("rehome/rehome.db");
    let mode = |path: String| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode(file.display().to_string()), 0o600);

    fs::write(&site.database, "").unwrap();
    fs::set_permissions(&site.database, fs::Permissions::from_mode(0o644)).unwrap();
    let server = site.serve("").await;
    server.plan("", drain("node-1")).await.unwrap();
    assert_eq!(["", "-wal", "-shm"].map(|end| mode(format!("{}{end}", site.database))), [0o600; 3]);
}
