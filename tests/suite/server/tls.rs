//! TLS and mutual TLS, through the command line.

use serde_json::json;

use super::{
    authority::Authority,
    harness::{Site, caller, eventually},
};

const FLAGS: &str = "--access access.yaml --tls-cert server.pem --tls-key server.key --client-ca clients.pem";

async fn site() -> Site {
    let site = Site::new().await;
    let grants = json!([{"role": "planner", "clusters": ["*"]}]);
    site.admit(&[
        caller("ops", "planner", "*"),
        json!({"name": "ci", "certificates": ["ci.example"], "grants": grants}),
    ]);
    Authority::new(&site, "servers").issue(&site, "server", "127.0.0.1");
    let clients = Authority::new(&site, "clients");
    clients.issue(&site, "ci", "ci.example");
    clients.issue(&site, "unlisted", "unlisted.example");
    Authority::new(&site, "others").issue(&site, "foreign", "ci.example");
    site
}

#[tokio::test]
async fn a_caller_is_known_by_its_token_or_by_a_certificate_of_the_right_authority_and_name() {
    let site = site().await;
    let server = site.serve(FLAGS).await;
    let run = async |words: &str| site.run(&format!("{words} --server {}", server.address)).await;
    for (flags, status) in [
        ("--server-ca servers.pem --token-file ops.token", 0),
        ("--server-ca servers.pem --client-cert ci.pem --client-key ci.key", 0),
        ("--server-ca servers.pem", 1),
        ("--server-ca servers.pem --client-cert unlisted.pem --client-key unlisted.key", 1),
        ("--server-ca servers.pem --client-cert foreign.pem --client-key foreign.key", 1),
        ("--server-ca others.pem --token-file ops.token", 1),
        ("--token-file ops.token", 1),
    ] {
        let ran = run(&format!("plan drain node-1 --snapshot cluster.json {flags}")).await;
        assert_eq!(ran.status, status, "{flags}: {ran:?}");
    }
    let listed = run("history list -o json --server-ca servers.pem --token-file ops.token").await;
    let listed: rehome::api::pb::ListPlansResponse = serde_json::from_str(&listed.stdout).unwrap();
    assert_eq!(listed.plans.iter().map(|plan| &plan.caller).collect::<Vec<_>>(), ["ci", "ops"]);
}

#[tokio::test]
async fn certificates_are_replaced_without_a_restart() {
    let site = site().await;
    let server = site.serve(FLAGS).await;
    let is_served = async |authority: &str, client: &str| {
        let flags = format!("--server-ca {authority}.pem --client-cert {client}.pem --client-key {client}.key");
        site.run(&format!("history list --server {} {flags}", server.address)).await.status == 0
    };
    site.write("server.key", "half written");
    server.process.logged("not reloaded").await;
    assert!(is_served("servers", "ci").await);

    Authority::new(&site, "renewed").issue(&site, "server", "127.0.0.1");
    Authority::new(&site, "clients").issue(&site, "ci-renewed", "ci.example");
    eventually("the new certificates", async || is_served("renewed", "ci-renewed").await.then_some(())).await;
    assert!(!is_served("servers", "ci-renewed").await && !is_served("renewed", "ci").await);
}
