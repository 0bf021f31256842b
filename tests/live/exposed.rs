//! What an operator sees of a plan that is carried out: its trace, its metrics, and who was behind it.

use std::collections::BTreeSet;

use rehome::api::pb;
use serde_json::json;
use tonic::Request;

use crate::{
    authority::Authority,
    collector::{Collector, TRACEPARENT},
    harness::{caller, drain},
    lab::Lab,
    served::Served,
    support::{Cluster, app, text},
};

fn cluster() -> Cluster {
    Cluster::of(["n1", "n2"]).with(app("web", 1.0).on(["n1", "n1", "n2"]).max_unavailable(1))
}

#[tokio::test]
async fn one_trace_runs_from_the_caller_to_the_eviction_and_the_metrics_count_it() {
    let (lab, collector) = (Lab::with(&cluster()).await, Collector::start().await);
    let export = format!("--otlp-endpoint {}", collector.endpoint);
    // The caller and the agent are on different replicas.
    let (front, back) = (lab.site.serve(&export).await, lab.site.serve(&export).await);
    let agent = lab.agent(&back.address, &export);
    let served = Served::of(&lab, back, agent);
    served.current().await;

    let (cluster, manifest) = ("lab".into(), Default::default());
    let mut request = Request::new(pb::PlanEvictionsRequest { cluster, manifest, approve: true, ..drain("n1") });
    request.metadata_mut().insert("traceparent", TRACEPARENT.parse().unwrap());
    let plan = front.planner("").plan_evictions(request).await.unwrap().into_inner().plan.unwrap();
    served.ends(&plan.id, 0).await;
    assert_eq!(collector.path_to("evict").await, ["rehome.v1.Planner/PlanEvictions", "evict"]);

    let evicted = r#"rehome_evictions_total{cluster="lab",intent="drain",result="evicted"}"#;
    assert_eq!((served.server.metric(evicted).await, front.metric(evicted).await), (Some(2.0), None));
    served.server.metric_becomes(r#"rehome_predictions_total{cluster="lab",result="right"}"#, 2.0).await;
}

#[tokio::test]
async fn the_trail_names_those_who_proved_who_they_are_and_a_shutdown_shows_its_times() {
    let lab = Lab::with(&cluster()).await;
    lab.grant("delete").await;
    let (site, grants) = (&lab.site, json!([{"role": "agent", "clusters": ["lab"]}]));
    let agent = json!({"name": "lab-agent", "certificates": ["agent.example"], "grants": grants});
    site.admit(&[caller("ci", "planner", "lab"), caller("ops", "approver", "lab"), agent]);
    let authority = Authority::new(site, "authority");
    authority.issue(site, "server", "127.0.0.1");
    authority.issue(site, "agent", "agent.example");
    let guarded =
        site.serve("--access access.yaml --tls-cert server.pem --tls-key server.key --client-ca authority.pem").await;
    let agent = lab.agent(&guarded.address, "--server-ca authority.pem --client-cert agent.pem --client-key agent.key");
    let open = Served::of(&lab, site.serve("").await, agent);
    open.current().await;
    let run = async |name: &str, words: &str| {
        let flags = format!("--server {} --server-ca authority.pem --token-file {name}.token", guarded.address);
        site.run(&format!("{words} {flags}")).await
    };

    let plan = run("ci", "shutdown --node n1 --grace-period 30s --cluster lab -o json").await.json();
    let id = text(&plan["plan"]["id"]);
    assert!(run("ci", &format!("approve {id}")).await.exits(1).contains("lacks the role approver"));
    run("ops", &format!("approve {id}")).await.exits(0);
    open.ends(id, 0).await;

    let trail = open.audit("").await;
    let claims = trail.iter().filter(|event| event["kind"] == "AUDIT_KIND_CLAIMED");
    let names =
        claims.map(|event| ["caller", "approver", "agent"].map(|it| text(&event[it]).split('/').next().unwrap()));
    assert_eq!(BTreeSet::from_iter(names), [["ci", "ops", "lab-agent"]].into());
    let time =
        async |edge| open.server.metric(&format!(r#"rehome_shutdown_{edge}_time_seconds{{cluster="lab"}}"#)).await;
    let (start, end) = (time("start").await.unwrap(), time("end").await.unwrap());
    assert!(0.0 < start && start <= end, "{start} {end}");
}
