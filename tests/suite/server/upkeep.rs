//! Retention, and a database that a newer release has written.

use jiff::{SignedDuration, Timestamp};
use rehome::{
    api::pb::{self, clusters_client::ClustersClient, executor_client::ExecutorClient, object_change::Change},
    cluster::{self, Object},
    store::{Store, first_id_at},
};
use sqlx::AssertSqlSafe;

use super::harness::{EXAMPLE, Server, Site, drain, eventually};

const TRIMMED: &str = "removed what is past its retention";

async fn sql(store: &Store, text: &str) {
    sqlx::query(AssertSqlSafe(text)).execute(store.pool()).await.unwrap();
}

async fn numbers(store: &Store, text: &str) -> Vec<i64> {
    sqlx::query_scalar(AssertSqlSafe(text)).fetch_all(store.pool()).await.unwrap()
}

/// Makes a new revision of the cluster `c`: the example, and a namespace of this name.
async fn sync(server: &Server<'_>, namespace: &str) {
    let text = format!(r#"{EXAMPLE}{{"apiVersion":"v1","kind":"Namespace","metadata":{{"name":"{namespace}"}}}}"#);
    let put = |object: Object| pb::ObjectChange {
        api_version: object.kind().api_version().into(),
        kind: object.kind().name().into(),
        change: Some(Change::Put(serde_json::to_vec(&object).unwrap().into())),
    };
    let objects = cluster::read(text.as_bytes()).unwrap().into_iter();
    let changes =
        objects.filter_map(|it| if let cluster::Change::Put(object) = it { Some(put(object)) } else { None }).collect();
    let request = pb::SyncClusterRequest { cluster: "c".into(), agent: "a".into(), changes, ..Default::default() };
    ClustersClient::new(server.connect("")).sync_cluster(request).await.unwrap();
}

/// As [`sync`], and with a checkpoint of that revision.
async fn checkpoint(server: &Server<'_>, store: &Store, namespace: &str) {
    sql(store, "UPDATE clusters SET log_bytes = 1000000000").await;
    sync(server, namespace).await;
    let latest = "SELECT revision FROM checkpoints JOIN clusters USING (revision)";
    eventually("a checkpoint", async || numbers(store, latest).await.pop()).await;
}

async fn plan(server: &Server<'_>) -> String {
    let request = pb::PlanEvictionsRequest { cluster: "c".into(), manifest: Default::default(), ..drain("node-1") };
    server.plan("", request).await.unwrap().id
}

/// Gives a plan the id that it would have had so many days ago.
async fn age(store: &Store, id: String, days: i64) -> String {
    let old = first_id_at(Timestamp::now() - SignedDuration::from_hours(24 * days));
    sql(store, &format!("UPDATE plans SET id = '{old}' WHERE id = '{id}'")).await;
    old
}

async fn plan_ids(server: &Server<'_>) -> Vec<String> {
    let listed = server.history("").list_plans(pb::ListPlansRequest::default()).await.unwrap();
    listed.into_inner().plans.into_iter().map(|record| record.id).collect()
}

#[tokio::test]
async fn old_plans_go_with_the_log_that_only_they_needed_and_the_rest_still_replay() {
    let site = Site::new().await;
    let (server, store) = (site.serve("--keep-plans forever").await, site.store().await);
    let mut kept = Vec::new();
    // Revisions 1 to 12. Every third has a checkpoint, and the one after it a plan.
    for (stretch, is_old) in [true, false, true, false].into_iter().enumerate() {
        sync(&server, &format!("a{stretch}")).await;
        let id = plan(&server).await;
        if is_old {
            drop(age(&store, id, 40 + stretch as i64).await)
        } else {
            kept.insert(0, id)
        }
        sync(&server, &format!("b{stretch}")).await;
        checkpoint(&server, &store, &format!("c{stretch}")).await;
    }
    sql(&store, "UPDATE checkpoints SET made = made - 7200000").await;

    let second = site.serve("").await;
    second.process.logged(TRIMMED).await;
    assert_eq!(plan_ids(&second).await, kept);
    assert_eq!(numbers(&store, "SELECT revision FROM checkpoints ORDER BY 1").await, [3, 9, 12]);
    assert_eq!(numbers(&store, "SELECT revision FROM cluster_log ORDER BY 1").await, [4, 10]);
    for id in kept {
        assert!(second.history("").replay_plan(pb::ReplayPlanRequest { id }).await.unwrap().get_ref().identical);
    }
    sync(&second, "later").await;
    plan(&second).await;
}

#[tokio::test]
async fn a_plan_stays_while_it_runs_or_was_acted_on_lately_and_events_stay_unless_a_period_is_set() {
    let site = Site::new().await;
    let (server, store) = (site.serve("--keep-plans forever").await, site.store().await);
    let mut ids = Vec::new();
    for days in [29, 31, 32, 33] {
        sync(&server, "a").await;
        ids.push(age(&store, plan(&server).await, days).await);
    }
    let [recent, running, cancelled, _] = ids.try_into().unwrap();
    let mut executor = ExecutorClient::new(server.connect(""));
    sync(&server, "a").await;
    executor.approve_plan(pb::ApprovePlanRequest { id: running.clone(), valid_for: None }).await.unwrap();
    sql(&store, "UPDATE audit_events SET id = id / 2").await;
    executor.cancel_plan(pb::CancelPlanRequest { id: cancelled.clone() }).await.unwrap();
    let events = async || numbers(&store, "SELECT id FROM audit_events ORDER BY id").await;
    let before = events().await;

    site.serve("").await.process.logged(TRIMMED).await;
    assert_eq!(plan_ids(&server).await, [recent, running, cancelled]);
    assert_eq!(events().await, before);

    site.serve("--keep-audit 24h").await.process.logged(TRIMMED).await;
    assert_eq!(events().await, before[1..]);
}

#[tokio::test]
async fn a_newer_schema_stops_a_running_server_and_is_refused_untouched() {
    let site = Site::new().await;
    let (mut server, store) = (site.serve("").await, site.store().await);
    assert_eq!(site.run(&format!("health --server {}", server.address)).await.status, 0);
    server.plan("", drain("node-1")).await.unwrap();
    let copy = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) \
                SELECT 9000, description, success, checksum, 0 FROM _sqlx_migrations WHERE version = 1";
    sql(&store, copy).await;
    assert_eq!(server.process.ended().await, Some(1));
    assert!(server.process.log().contains("newer release"), "{}", server.process.log());

    for words in ["serve --listen 127.0.0.1:0 --keep-plans 1ms", "history list"] {
        let ran = site.run(words).await;
        assert!(ran.status == 1 && ran.stderr.contains("newer release of Rehome (schema 9000)"), "{ran:?}");
    }
    assert_eq!(numbers(&store, "SELECT count(*) FROM plans").await, [1]);
}
