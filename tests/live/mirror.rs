//! The mirror, and what is counted while it lags or an agent's messages are lost.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::{Router, extract::Request, http::StatusCode};
use itertools::Itertools;
use serde_json::json;
use tonic::transport::Server;

use crate::{
    doubles::{Tap, serve},
    harness::{Site, eventually},
    lab::Lab,
    process::Process,
    served::Served,
    support::{Cluster, app, text},
};

async fn tapped(lab: &Lab) -> (Served<'_>, Tap) {
    let server = lab.site.serve("").await;
    let (tap, address) = Tap::before(server.connect(""));
    let served = Served::of(lab, server, lab.agent(&address, ""));
    served.current().await;
    served.budgets("--in-flight 0").await;
    (served, tap)
}

#[tokio::test]
async fn a_lagging_watch_cannot_spend_a_budget_twice_and_no_secret_leaves_the_cluster() {
    const SECRET: &str = "not-for-planners-1";
    let web = app("web", 1.0).on(["n1", "n2", "n3", "n3"]).max_unavailable(1).annotate("note", SECRET);
    let web = web.container(json!({"env": [{"name": "KEY", "value": SECRET}], "command": [SECRET], "args": [SECRET]}));
    let lab = Lab::with(&Cluster::of(["n1", "n2", "n3"]).with(web)).await;
    let (served, tap) = tapped(&lab).await;
    let ids = [served.plan("drain n1").await, served.plan("drain n2").await];
    for id in &ids {
        served.approve(id).await;
        served.waits(id, "cap of 0").await;
    }

    tap.state().blocks = Some("SyncCluster");
    served.budgets("--in-flight 10").await;
    served.waits(&ids[1], "web-pdb").await;
    let later = served.json("plan drain n3 --cluster lab").await;
    assert_eq!(later["plan"]["skipped"][0]["reasons"][0]["code"], "REASON_CODE_DISRUPTION_BUDGET", "{later}");
    assert!(later["plan"]["summary"]["viewAge"].is_string());
    assert_eq!(served.audit("--kind claimed").await.len(), 1);

    tap.state().blocks = None;
    served.ends(&ids[0], 0).await;
    served.ends(&ids[1], 0).await;
    assert_eq!(lab.evictions().iter().filter(|asked| asked.status == 201).count(), 2);
    assert_eq!(served.replay_all().await, 3);
    let sent = String::from_utf8_lossy(&tap.state().sent).into_owned();
    assert!(sent.contains("web-pdb") && !sent.contains("not-for-planners-"));
}

#[tokio::test]
async fn the_claims_of_a_dead_agent_keep_their_slots_and_each_pod_is_evicted_once() {
    let cluster = Cluster::of(["n1", "n2"])
        .with(app("a", 1.0).on(["n1", "n2"]))
        .with(app("b", 1.0).on(["n1", "n2"]))
        .with(app("c", 1.0).on(["n1", "n2"]));
    let lab = Lab::with(&cluster).await;
    let (mut served, tap) = tapped(&lab).await;
    let id = served.plan("drain n1").await;
    served.approve(&id).await;
    served.waits(&id, "cap of 0").await;

    // One eviction that goes well lets the agent hold two steps.
    served.budgets("--in-flight 2 --per-period 1h:1").await;
    eventually("an eviction", async || served.audit("--kind evicted").await.pop()).await;
    tap.state().blocks = Some("ReportSteps");
    served.budgets("--per-period 1h:2").await;
    eventually("an eviction that is not reported", async || lab.evictions().into_iter().nth(1)).await;
    tap.state().loses = Some("ClaimSteps");
    served.budgets("--per-period 1h:3").await;
    eventually("a claim that is not heard of", async || served.audit("--kind claimed").await.get(2).cloned()).await;

    let (silent, standby) = (&served.agent, lab.agent(&served.server.address, ""));
    standby.logged("has an agent").await;
    silent.signal("KILL").await;
    served.agent = standby;
    served.ends(&id, 0).await;
    assert_eq!(
        lab.evictions().iter().map(|asked| (&*asked.pod, asked.status)).sorted().collect_vec(),
        [("a-0", 201), ("b-0", 201), ("c-0", 201)]
    );
    let evicted = served.audit("--kind evicted").await;
    assert_eq!(
        evicted.iter().map(|event| text(&event["answer"]).starts_with("no answer")).collect_vec(),
        [false, true, false]
    );

    served.agent.signal("TERM").await;
    eventually("the agent to leave", async || served.status().await.filter(|status| status.agent.is_empty())).await;
    assert!(served.run("plan drain n2 --cluster lab").await.exits(1).contains("is not current: it has no agent"));
}

/// An API server whose first watch of nodes has expired, by when a node has been replaced by two.
async fn scripted(request: Request, lists: &AtomicUsize) -> (StatusCode, String) {
    let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
    let list =
        |cluster: Cluster, version: &str| json!({"metadata": {"resourceVersion": version}, "items": cluster.items});
    let answer = match path {
        _ if query.contains("resourceVersion=1") => {
            json!({"type": "ERROR", "object": {"code": 410, "message": "too old"}})
        }
        _ if query.contains("watch=true") => std::future::pending().await,
        "/api/v1/nodes" if query.contains("limit=1000") && lists.fetch_add(1, Ordering::Relaxed) == 0 => {
            list(Cluster::of(["old"]), "1")
        }
        "/api/v1/nodes" => list(Cluster::of(["new", "newer"]), "2"),
        "/api/v1/pods" => list(Cluster::default(), "2"),
        _ => return (StatusCode::NOT_FOUND, json!({"kind": "Status", "code": 404}).to_string()),
    };
    (StatusCode::OK, format!("{answer}\n"))
}

#[tokio::test]
async fn an_expired_watch_is_followed_by_a_new_list_and_a_silent_agent_makes_the_view_stale() {
    let (site, lists) = (Site::new().await, Arc::new(AtomicUsize::new(0)));
    let router = Router::new().fallback(async move |request: Request| scripted(request, &lists).await);
    let cluster = json!({"server": format!("http://{}", serve(Server::builder().accept_http1(true), router))});
    let context = json!({"name": "it", "context": {"cluster": "it"}});
    site.write(
        "kubeconfig",
        json!({"current-context": "it", "contexts": [context], "clusters": [{"name": "it", "cluster": cluster}]})
            .to_string(),
    );
    let server = site.serve("").await;
    let agent =
        Process::start(&site, &format!("agent --kubeconfig kubeconfig --cluster it --server {}", server.address));
    let drain = async |node: &str| {
        site.run(&format!("plan drain {node} --cluster it --dry-run --server {}", server.address)).await
    };

    eventually("the second list", async || (drain("newer").await.status == 0).then_some(())).await;
    assert!(drain("old").await.exits(2).contains("there is no node"));
    drop(agent);
    eventually("the silence to count", async || {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        drain("new").await.stderr.contains("has been silent since").then_some(())
    })
    .await;
}
