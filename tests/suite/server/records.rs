//! Every plan is kept, and can be read back.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use prost::Message;
use rehome::{
    api::{
        pb::{self, plan_evictions_request::Intent},
        time,
    },
    store::unpack,
};
use serde_json::{Value, json};
use tonic::{Code, codec::CompressionEncoding};

use super::harness::{EXAMPLE, Server, Site, caller, drain};

fn shutdown() -> pb::ShutdownPlanRequest {
    let kubelet_config = r#"{"kubeletconfig": {"shutdownGracePeriod": "60s", "providerID": "hush"}}"#.into();
    pb::ShutdownPlanRequest { manifest: EXAMPLE.into(), node: "node-1".into(), kubelet_config, ..Default::default() }
}

fn example() -> Value {
    serde_json::from_str(EXAMPLE).unwrap()
}

async fn get(server: &Server<'_>, id: &str, page_token: &str) -> pb::GetPlanResponse {
    let request = pb::GetPlanRequest { id: id.into(), page_token: page_token.into(), ..Default::default() };
    server.history("").get_plan(request).await.unwrap().into_inner()
}

/// The ids of every page.
async fn listed(server: &Server<'_>, caller: &str, mut request: pb::ListPlansRequest) -> Vec<String> {
    let mut ids = Vec::new();
    loop {
        let page = server.history(caller).list_plans(request.clone()).await.unwrap().into_inner();
        assert!(request.page_size == 0 || page.plans.len() <= request.page_size as usize);
        ids.extend(page.plans.into_iter().map(|plan| plan.id));
        if page.next_page_token.is_empty() {
            return ids;
        }
        request.page_token = page.next_page_token;
    }
}

#[tokio::test]
async fn plans_and_their_requests_outlast_a_kill() {
    let site = Site::new().await;
    let server = site.serve("").await;
    let plan = server.plan("", drain("node-1")).await.unwrap();
    let bands = server.planner("").shutdown_plan(shutdown()).await.unwrap().into_inner().plan.unwrap();
    assert_eq!((plan.evictions.len(), bands.total_seconds), (3, 60));
    drop(server);

    let server = site.serve("").await;
    let kept = get(&server, &plan.id, "").await;
    assert_eq!((kept.plan, kept.request.unwrap().intent), (Some(plan), drain("node-1").intent));
    let kept = get(&server, &bands.id, "").await;
    assert_eq!((kept.shutdown, kept.shutdown_request.unwrap().node), (Some(bands), "node-1".into()));
    assert_eq!(kept.record.unwrap().intent, "shutdown");
}

#[tokio::test]
async fn objects_and_a_manifest_give_one_plan_compressed_or_not_and_a_dry_run_leaves_nothing() {
    let site = Site::new().await;
    let server = site.serve("").await;
    let now = Some(time::timestamp("2027-01-01T00:00:00Z".parse().unwrap()));
    let manifest = pb::PlanEvictionsRequest { dry_run: true, now, ..drain("node-1") };
    let objects = vec![serde_json::from_value(example()).unwrap()];
    let objects = pb::PlanEvictionsRequest { manifest: Default::default(), objects, ..manifest.clone() };
    let expected = server.plan("", manifest.clone()).await.unwrap();
    for (request, encoding) in [(manifest, CompressionEncoding::Gzip), (objects, CompressionEncoding::Zstd)] {
        let answer = server.planner("").send_compressed(encoding).plan_evictions(request).await.unwrap();
        assert_eq!(answer.into_inner().plan.unwrap(), expected);
    }
    assert_eq!((expected.id.as_str(), listed(&server, "", Default::default()).await.len()), ("", 0));
}

#[tokio::test]
async fn only_what_planning_reads_is_kept_or_logged() {
    let site = Site::new().await;
    let server = site.serve("--log-level debug").await;
    let mut cluster = example();
    let items = cluster["items"].as_array_mut().unwrap();
    for pod in items.iter_mut().filter(|item| item["kind"] == "Pod") {
        pod["metadata"]["annotations"] = json!({"kubectl.kubernetes.io/last-applied-configuration": "hush"});
        pod["spec"]["containers"][0]["env"] = json!([{"name": "PASSWORD", "value": "hush"}]);
        pod["spec"]["containers"][0]["command"] = json!(["run", "--key=hush"]);
    }
    items.push(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": {"a": "hush"}}));
    let config = json!({"kind": "KubeSchedulerConfiguration", "clientConnection": {"kubeconfig": "hush"}}).to_string();
    let scheduler = Some(pb::Scheduler { config, ..Default::default() });
    let manifest = bytes::Bytes::from(cluster.to_string());
    let request = pb::PlanEvictionsRequest { manifest: manifest.clone(), scheduler, ..drain("node-1") };
    let plan = server.plan("", request).await.unwrap();
    let bands = server.planner("").shutdown_plan(pb::ShutdownPlanRequest { manifest, ..shutdown() }).await.unwrap();

    let store = site.store().await;
    for id in [plan.id, bands.into_inner().plan.unwrap().id] {
        let objects = String::from_utf8(unpack(&store.plan_objects(&id).await.unwrap().unwrap()).unwrap()).unwrap();
        assert!(objects.contains("web-a"));
        let everything = format!("{objects} {:?} {}", get(&server, &id, "").await, server.process.log());
        assert!(!everything.contains("hush"), "{everything}");
    }
}

#[tokio::test]
async fn a_request_id_gives_every_retry_the_first_answer_on_any_replica() {
    let site = Site::new().await;
    site.admit(&[caller("ops", "planner", "*"), caller("ci", "planner", "*")]);
    let servers = [site.serve("--access access.yaml").await, site.serve("--access access.yaml").await];
    let request = |node| pb::PlanEvictionsRequest { request_id: "once".into(), ..drain(node) };
    let plans = try_join_all((0..8).map(|at| servers[at % 2].plan("ops", request("node-1")))).await.unwrap();
    assert!(plans.iter().all(|plan| *plan == plans[0]));

    let mut reordered = example();
    reordered["items"].as_array_mut().unwrap().reverse();
    let again = pb::PlanEvictionsRequest { manifest: reordered.to_string().into(), ..request("node-1") };
    assert_eq!(servers[0].plan("ops", again).await.unwrap(), plans[0]);
    let other_objects =
        pb::PlanEvictionsRequest { manifest: EXAMPLE.replace("16Gi", "8Gi").into(), ..request("node-1") };
    for other in [request("node-2"), other_objects] {
        assert_eq!(servers[0].plan("ops", other).await.unwrap_err().code(), Code::AlreadyExists);
    }
    assert_eq!(listed(&servers[1], "ops", Default::default()).await, [plans[0].id.clone()]);
    assert_ne!(servers[0].plan("ci", request("node-1")).await.unwrap().id, plans[0].id);
}

#[tokio::test]
async fn plans_made_at_once_are_all_kept() {
    let site = Site::new().await;
    let server = site.serve("").await;
    let plans = try_join_all((0..60).map(|_| server.plan("", drain("node-1")))).await.unwrap();
    let made: BTreeSet<_> = plans.into_iter().map(|plan| plan.id).collect();
    assert_eq!(made.len(), 60);
    assert_eq!(listed(&server, "", Default::default()).await, Vec::from_iter(made.into_iter().rev()));
}

#[tokio::test]
async fn the_list_is_filtered_paged_and_shows_a_caller_only_what_it_may_read() {
    let site = Site::new().await;
    site.admit(&[caller("all", "planner", "*"), caller("one", "planner", "prod")]);
    let server = site.serve("--access access.yaml").await;
    let mut ids = Vec::new();
    for name in ["all", "one", "all", "one"] {
        ids.push(server.plan(name, drain("node-1")).await.unwrap().id);
    }
    // Times are kept to the millisecond.
    tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    ids.push(server.planner("all").shutdown_plan(shutdown()).await.unwrap().into_inner().plan.unwrap().id);
    let newest = server.history("all").list_plans(pb::ListPlansRequest::default()).await.unwrap().into_inner();
    let last = time::read_timestamp("", newest.plans[0].create_time).unwrap().unwrap();

    for (name, mut filter, expected) in [
        ("all", json!({}), vec![4, 3, 2, 1, 0]),
        ("all", json!({"intent": "shutdown"}), vec![4]),
        ("all", json!({"intent": "drain", "caller": "all"}), vec![2, 0]),
        ("all", json!({"since": last}), vec![4]),
        ("all", json!({"until": last, "state": "PLAN_STATE_PROPOSED"}), vec![3, 2, 1, 0]),
        ("all", json!({"state": "PLAN_STATE_RUNNING"}), vec![]),
        ("all", json!({"cluster": "prod"}), vec![]),
        ("all", json!({"caller": "x' OR '1'='1"}), vec![]),
        ("one", json!({}), vec![3, 1]),
        ("one", json!({"caller": "all"}), vec![]),
    ] {
        filter["pageSize"] = 2.into();
        let found = listed(&server, name, serde_json::from_value(filter.clone()).unwrap()).await;
        assert_eq!(found, expected.iter().map(|at| ids[*at].clone()).collect::<Vec<_>>(), "{name}: {filter}");
    }
    let foreign = pb::GetPlanRequest { id: ids[0].clone(), ..Default::default() };
    assert_eq!(server.history("one").get_plan(foreign).await.unwrap_err().code(), Code::NotFound);
}

#[tokio::test]
async fn a_plan_too_large_for_a_default_client_comes_in_pages_and_whole_from_the_command() {
    const PODS: usize = 9000;
    let site = Site::new().await;
    let server = site.serve("").await;
    let mut cluster = example();
    cluster["items"].as_array_mut().unwrap().extend((0..PODS).map(|at| {
        let metadata = json!({"namespace": "shop", "name": format!("{at:x>250}")});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"nodeName": "node-2"}})
    }));
    site.write("cluster.json", cluster.to_string());
    let request = pb::PlanEvictionsRequest { manifest: cluster.to_string().into(), ..drain("node-2") };
    let first = server.planner("").plan_evictions(request).await.unwrap().into_inner();
    let (mut plan, mut token) = (first.plan.unwrap(), first.next_page_token);
    let summary = plan.summary.clone().unwrap();
    assert_eq!((summary.verdict(), summary.blockers as usize), (pb::Verdict::FallsShort, PODS));
    assert!(summary.omitted > 0 && plan.skipped.iter().all(|pod| pod.blocking));
    while !token.is_empty() {
        let page = get(&server, &plan.id, &token).await;
        plan.skipped.extend(page.plan.unwrap().skipped);
        token = page.next_page_token;
    }
    assert!(plan.encoded_len() > 4 << 20 && plan.skipped.len() == summary.skipped as usize);

    for words in ["plan drain node-2 --snapshot cluster.json".into(), format!("history show {}", plan.id)] {
        let ran = site.run(&format!("{words} --server {} -o json", server.address)).await;
        let whole: Value = serde_json::from_str(&ran.stdout).expect(&ran.stderr);
        assert!(whole["plan"]["skipped"] == json!(plan.skipped), "{words}");
    }
}

#[tokio::test]
async fn a_bad_request_names_its_object_and_field_and_is_not_kept() {
    let site = Site::new().await;
    let server = site.serve("").await;
    let with = |manifest: String| pb::PlanEvictionsRequest { manifest: manifest.into(), ..drain("node-1") };
    let selector = Intent::Drain(pb::Drain { selector: "a in (".into(), ..Default::default() });
    for (request, parts) in [
        (with(EXAMPLE.replace("500m", "lots")), &["manifest", "Pod shop/web-a", "requests", "lots"][..]),
        (with(EXAMPLE[..500].into()), &["manifest", "cut short"]),
        (with(String::new()), &["cluster, objects or a manifest"]),
        (drain("node-9"), &["node-9"]),
        (pb::PlanEvictionsRequest { intent: None, ..drain("") }, &["needs an intent"]),
        (pb::PlanEvictionsRequest { intent: Some(selector), ..drain("") }, &["drain.selector"]),
        (pb::PlanEvictionsRequest { request_id: "a\0".into(), ..drain("node-1") }, &["request_id"]),
    ] {
        let status = server.plan("", request).await.unwrap_err();
        assert_eq!(status.code(), Code::InvalidArgument, "{status}");
        assert!(parts.iter().all(|part| status.message().contains(part)), "{status}");
    }
    assert_eq!(listed(&server, "", Default::default()).await.len(), 0);
}

#[tokio::test]
async fn the_command_prints_the_same_with_a_server_and_reads_the_history_without_one() {
    let site = Site::new().await;
    let server = site.serve("").await;
    for (words, status) in [
        ("plan drain node-1 --dry-run", 0),
        ("plan drain node-3 --dry-run", 3),
        ("plan drain node-9", 2),
        ("plan scale-down --workload replicaset/shop/web --replicas 1 --dry-run", 0),
        ("shutdown --node node-1 --grace-period 1m --dry-run", 0),
        ("explain --pod shop/db-0", 0),
    ] {
        let words = format!("{words} --snapshot cluster.json --now 2027-01-01T00:00:00Z");
        let (local, remote) = (site.run(&words).await, site.run(&format!("{words} --server {}", server.address)).await);
        assert_eq!((local.status, remote.status), (status, status), "{words}: {local:?} {remote:?}");
        assert_eq!((local.stdout, local.stderr), (remote.stdout, remote.stderr));
    }
    let (id, address) = (server.plan("", drain("node-3")).await.unwrap().id, server.address.clone());
    assert_eq!(site.run(&format!("history list --server {address}")).await.stdout.matches(&id).count(), 1);
    assert!(site.run("history list --intent drain").await.stdout.contains(&id));
    assert!(site.run(&format!("history show {id}")).await.stdout.contains("shop/db-0"));
    assert_eq!(site.run("history show nonsense").await.status, 2);
}
