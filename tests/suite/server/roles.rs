//! Every RPC and page, against every role and against no credentials.

use std::collections::BTreeSet;

use pbjson_types::{DescriptorProto, FileDescriptorSet};
use prost::{Message, encoding::string};
use rehome::{
    api::{DESCRIPTORS, pb},
    server::pages,
    store::{NewPlan, new_plan_id},
};
use tonic::Code;

use super::harness::{Site, caller, drain, framed, token_of};

const ROLES: [&str; 5] = ["reader", "planner", "approver", "agent", "administrator"];
const READERS: &[&str] = &["reader", "planner", "approver", "administrator"];
const PLANNERS: &[&str] = &["planner", "approver", "administrator"];
const APPROVERS: &[&str] = &["approver", "administrator"];
const AGENTS: &[&str] = &["agent", "administrator"];

/// Who may call each RPC for a cluster. An RPC that is missing here fails the walk.
const RPCS: &[(&str, &[&str])] = &[
    ("PlanEvictions", PLANNERS),
    ("ShutdownPlan", PLANNERS),
    ("ExplainPod", READERS),
    ("CheckDrains", READERS),
    ("GetPlan", READERS),
    ("ListPlans", READERS),
    ("ReplayPlan", PLANNERS),
    ("Admit", READERS),
    ("ListAuditEvents", READERS),
    ("ListClusters", READERS),
    ("GetBudgets", READERS),
    ("WatchPlan", READERS),
    ("GetNodeShutdown", READERS),
    ("ApprovePlan", APPROVERS),
    ("CancelPlan", APPROVERS),
    ("ReportNodeBack", APPROVERS),
    ("SyncCluster", AGENTS),
    ("ClaimSteps", AGENTS),
    ("ReportSteps", AGENTS),
    ("SetBudgets", &["administrator"]),
    ("GetPolicy", READERS),
    ("SetPolicy", &["administrator"]),
    ("DeletePolicy", &["administrator"]),
];

/// On which clusters a page needs the role.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    /// It needs no credentials.
    Open,
    /// It lists what the caller may see.
    Any,
    /// The one that the request is about.
    Its,
    Every,
}

/// Each route, a request for it about the cluster `prod` or its plan `ID`, and who may make that request.
const PAGES: &[(&str, &str, &[&str], Scope)] = &[
    ("/healthz", "GET /healthz", &[], Scope::Open),
    ("/readyz", "GET /readyz", &[], Scope::Open),
    ("/", "GET /", READERS, Scope::Any),
    ("/plans", "GET /plans?cluster=prod", READERS, Scope::Its),
    ("/plans/{id}", "GET /plans/ID", READERS, Scope::Its),
    ("/plans/{id}/progress", "GET /plans/ID/progress", READERS, Scope::Its),
    ("/audit", "GET /audit?cluster=prod", READERS, Scope::Its),
    ("/metrics", "GET /metrics", READERS, Scope::Every),
    ("/extender/{cluster}/filter", "POST /extender/prod/filter", PLANNERS, Scope::Its),
    ("/extender/{cluster}/prioritize", "POST /extender/prod/prioritize", PLANNERS, Scope::Its),
];

/// Each role on `prod`, on another cluster and on all, as the caller's name, its role and its cluster.
fn callers() -> impl Iterator<Item = (String, &'static str, &'static str)> {
    let clusters = [("prod", "prod"), ("elsewhere", "dev"), ("everywhere", "*")];
    ROLES.into_iter().flat_map(move |role| clusters.map(|(place, cluster)| (format!("{role}-{place}"), role, cluster)))
}

/// A site with those callers, and the id of a plan for `prod`.
async fn site_with_plan() -> (Site, String) {
    let site = Site::new().await;
    site.admit(&callers().map(|(name, role, cluster)| caller(&name, role, cluster)).collect::<Vec<_>>());
    site.write("stranger.token", token_of("stranger"));
    let (id, state) = (new_plan_id(), pb::PlanState::Cancelled.into());
    let record = pb::PlanRecord { id: id.clone(), cluster: "prod".into(), state, ..Default::default() };
    let body = pb::GetPlanResponse { plan: Some(pb::Plan::default()), ..Default::default() };
    assert!(site.store().await.insert_plan(NewPlan::new(record, &body, b"", None)).await.unwrap());
    (site, id)
}

/// A message that names the cluster `prod` or its plan, whichever it has a field for.
fn about_prod(message: &DescriptorProto, plan: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    for field in &message.field {
        match field.name() {
            "cluster" => string::encode(field.number() as u32, &"prod".into(), &mut bytes),
            "id" | "plan_id" => string::encode(field.number() as u32, &plan.into(), &mut bytes),
            _ => {}
        }
    }
    bytes
}

#[tokio::test]
async fn every_rpc_admits_its_roles_on_their_clusters_and_nobody_else() {
    let (site, plan) = site_with_plan().await;
    let server = site.serve("--access access.yaml").await;
    let files = FileDescriptorSet::decode(DESCRIPTORS).unwrap().file;
    let mut unseen: BTreeSet<_> = RPCS.iter().map(|(name, _)| *name).collect();
    for service in files.iter().flat_map(|file| &file.service) {
        for method in &service.method {
            let path = format!("rehome.v1.{}/{}", service.name(), method.name());
            let listed = RPCS.iter().find(|(name, _)| *name == method.name());
            let (name, roles) = listed.unwrap_or_else(|| panic!("say in RPCS who may call {path}"));
            unseen.remove(name);
            let mut messages = files.iter().flat_map(|file| &file.message_type);
            let input = messages.find(|it| method.input_type() == format!(".rehome.v1.{}", it.name())).unwrap();
            let message = about_prod(input, &plan);
            for nobody in ["", "stranger"] {
                let status = server.call(nobody, &path, &[], framed(&message, false)).await;
                assert_eq!(status.code(), Code::Unauthenticated, "{path}");
            }
            for (name, role, cluster) in callers() {
                let status = server.call(&name, &path, &[], framed(&message, false)).await;
                let is_hidden = status.code() == Code::NotFound && status.message().contains("no plan has the id");
                let is_admitted =
                    !is_hidden && !matches!(status.code(), Code::PermissionDenied | Code::Unauthenticated);
                // A request that names no cluster lists what the caller may see.
                let expected = roles.contains(&role) && (cluster != "dev" || message.is_empty());
                assert_eq!(is_admitted, expected, "{name} calls {path}: {status}");
                assert_ne!(status.code(), Code::Unimplemented, "{path} is not served");
            }
        }
    }
    assert_eq!(unseen, BTreeSet::new());
    for reflection in ["v1", "v1alpha"].map(|it| format!("grpc.reflection.{it}.ServerReflection/ServerReflectionInfo"))
    {
        let list_services = || framed(b"\x3a\x00", false);
        assert_eq!(server.call("", &reflection, &[], list_services()).await.code(), Code::Unauthenticated);
        assert_eq!(server.call("agent-prod", &reflection, &[], list_services()).await.code(), Code::Ok);
    }
    for health in ["grpc.health.v1.Health/Check", "grpc.health.v1.Health/Watch"] {
        assert_eq!(server.call("", health, &[], framed(b"", false)).await.code(), Code::Ok);
    }
}

#[tokio::test]
async fn every_page_admits_its_roles_on_their_clusters_and_nobody_else() {
    let (site, plan) = site_with_plan().await;
    let server = site.serve("--access access.yaml").await;
    let served: BTreeSet<_> = pages().into_iter().map(|(route, _)| route).collect();
    assert_eq!(served, PAGES.iter().map(|page| page.0).collect(), "say in PAGES who may see each");
    for (_, line, roles, scope) in PAGES {
        let line = line.replace("ID", &plan);
        let bearer = |name: &str| format!("Authorization: Bearer {}", token_of(name));
        let status = async |headers: &[&str]| server.http(&line, headers).await.0;
        if *scope == Scope::Open {
            assert_eq!(status(&[]).await, 200, "{line}");
            continue;
        }
        assert_eq!([status(&[]).await, status(&[&bearer("stranger")]).await], [401, 401], "{line}");
        assert_eq!(
            status(&[&bearer("administrator-everywhere"), "Origin: https://other.example"]).await,
            403,
            "{line}"
        );
        for (name, role, cluster) in callers() {
            let (status, answer) = server.http(&line, &[&bearer(&name)]).await;
            let is_admitted = !matches!(status, 401 | 403 | 405) && !answer.contains("no plan has the id");
            let reaches = match scope {
                Scope::Open | Scope::Any => true,
                Scope::Its => cluster != "dev",
                Scope::Every => cluster == "*",
            };
            assert_eq!(is_admitted, roles.contains(&role) && reaches, "{name} asks {line}: {answer}");
        }
    }
}

#[tokio::test]
async fn approving_within_a_request_needs_the_approvers_role() {
    let (site, _) = site_with_plan().await;
    let server = site.serve("--access access.yaml").await;
    for (name, is_refused) in [("planner-everywhere", true), ("approver-elsewhere", true), ("approver-prod", false)] {
        let plan = pb::PlanEvictionsRequest { cluster: "prod".into(), approve: true, ..drain("node-1") };
        let shutdown = pb::ShutdownPlanRequest { cluster: "prod".into(), approve: true, ..Default::default() };
        for status in [server.plan(name, plan).await.err(), server.planner(name).shutdown_plan(shutdown).await.err()] {
            assert_eq!(status.unwrap().code() == Code::PermissionDenied, is_refused, "{name}");
        }
    }
}
