//! Drains of a generated cluster: in one process, and through a server and an agent that are killed.

use std::{collections::BTreeSet, fs};

use itertools::Itertools;
use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};

use crate::{
    harness::eventually,
    lab::Lab,
    support::{entries, number, text},
};

const CLUSTER: &str = "--nodes 16 --seed 1 --drainable";
const WAIVERS: &str = "--force --delete-emptydir-data --allow-failing-jobs";
const MARKER: &[u8] = b"not-for-planners-";

/// The flags of a drain of the first three nodes that can be emptied together, and those nodes.
async fn three_nodes(lab: &Lab) -> (String, Vec<String>) {
    let flags = |nodes: &[String]| format!("drain --node {} {WAIVERS}", nodes.join(" --node "));
    let mut nodes = Vec::new();
    for node in lab.list("/api/v1/nodes").await {
        nodes.push(text(&node["metadata"]["name"]).to_owned());
        if lab.run(&format!("plan {}", flags(&nodes))).await.status != 0 {
            nodes.pop();
        } else if nodes.len() == 3 {
            return (flags(&nodes), nodes);
        }
    }
    panic!("only {nodes:?} can be emptied")
}

async fn assert_empty(lab: &Lab, nodes: &[String]) {
    for node in nodes {
        assert!(lab.is_cordoned(node).await);
        let pods = lab.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}")).await;
        let stays = |pod: &&Value| pod["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet";
        assert_eq!(pods.iter().filter(stays).map(|pod| &pod["metadata"]["name"]).collect_vec(), Vec::<&Value>::new());
    }
}

/// Checks that the trail has each eviction that the API server accepted, once, and no other. Gives their UIDs.
fn assert_whole(lab: &Lab, trail: &[Value]) -> BTreeSet<String> {
    let accepted =
        lab.evictions().into_iter().filter(|asked| asked.status == 201).map(|asked| asked.uid).sorted().collect_vec();
    let of_kind = |kind: &'static str| trail.iter().filter(move |event| event["kind"] == format!("AUDIT_KIND_{kind}"));
    let uids = |kind| of_kind(kind).map(|event| text(&event["pod"]["uid"]).to_owned()).sorted().collect_vec();
    assert!(accepted.len() > 30 && accepted.iter().all_unique(), "{accepted:?}");
    assert_eq!(uids("EVICTED"), accepted);
    assert_eq!(uids("CLAIMED").into_iter().dedup().collect_vec(), accepted);
    assert_eq!(uids("OBSERVED"), [""; 0]);
    for event in of_kind("EVICTED") {
        let fields = ["caller", "approver", "agent", "cause", "planId", "node"];
        assert!(fields.iter().all(|field| !text(&event[field]).is_empty()), "{event}");
    }
    assert!(
        of_kind("REPLACED").filter(|event| event["landedOn"].is_string() && event["destination"].is_string()).count()
            > 20
    );
    assert_eq!((of_kind("NODE_EMPTY").count(), of_kind("PLAN_ENDED").count()), (3, 1));
    accepted.into_iter().collect()
}

fn has_marker(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, MARKER).is_some()
}

/// Looks in every column of every row, compressed or not, and gives the number of bytes that it read.
async fn assert_no_marker_in(database: &str) -> usize {
    let (mut connection, mut read) = (PgConnection::connect(database).await.unwrap(), 0);
    let columns = "SELECT table_name::text, column_name::text, data_type = 'bytea' FROM information_schema.columns \
                   WHERE table_schema = 'public'";
    let columns: Vec<(String, String, bool)> = sqlx::query_as(columns).fetch_all(&mut connection).await.unwrap();
    for (table, column, is_bytes) in columns {
        let value = if is_bytes { format!("\"{column}\"") } else { format!("convert_to(\"{column}\"::text, 'UTF8')") };
        let rows = sqlx::query(AssertSqlSafe(format!("SELECT {value} FROM {table}"))).fetch_all(&mut connection).await;
        for stored in rows.unwrap().iter().filter_map(|row| row.get::<Option<Vec<u8>>, _>(0)) {
            let plain = zstd::decode_all(&*stored).unwrap_or(stored);
            assert!(!has_marker(&plain), "{table}.{column} holds the marker");
            read += plain.len();
        }
    }
    read
}

#[tokio::test]
async fn one_process_empties_three_nodes_and_records_just_what_happened() {
    let lab = Lab::generated(CLUSTER).await;
    let (drain, nodes) = three_nodes(&lab).await;
    let outcome = lab.outcome(&format!("plan {drain} --execute")).await;
    println!("{outcome}");
    let counts = ["exit", "evictedAgain", "workloadsFullyDown"].map(|count| number(&outcome[count]));
    assert_eq!((counts, &outcome["after"]["pending"]), ([0; 3], &outcome["before"]["pending"]), "{outcome}");
    assert_eq!(outcome["after"]["pending"], 0);
    assert_empty(&lab, &nodes).await;

    let trail = lab.run("audit --limit 100000 -o json").await.json();
    let evicted = assert_whole(&lab, entries(&trail["events"]));
    let (mut held, mut accepted) = (0, 0);
    for event in entries(&trail["events"]).iter().rev() {
        match text(&event["kind"]) {
            "AUDIT_KIND_CLAIMED" => held += 1,
            "AUDIT_KIND_EVICTED" => (held, accepted) = (held - 1, accepted + 1),
            "AUDIT_KIND_REFUSED" => held -= 1,
            _ => {}
        }
        assert!(held <= accepted + 1, "the start was not slow: {held} claims after {accepted} evictions");
    }
    let id = text(&trail["events"][0]["planId"]);
    let events = lab.list("/api/v1/events?fieldSelector=reason%3DRehomed").await;
    let explained = events.iter().filter(|event| text(&event["message"]) == format!("Drain (plan {id})"));
    assert_eq!(
        explained.map(|event| text(&event["involvedObject"]["uid"]).to_owned()).collect::<BTreeSet<_>>(),
        evicted
    );
    lab.run(&format!("history replay {id}")).await.exits(0);
}

/// Waits until the API server has been asked for more evictions.
async fn more_evictions(lab: &Lab, more: usize) {
    let wanted = lab.evictions().len() + more;
    eventually("more evictions", async || (lab.evictions().len() >= wanted).then_some(())).await;
}

#[tokio::test]
async fn a_plan_outlives_the_death_of_its_server_and_of_its_agent_and_leaks_nothing() {
    let lab = Lab::generated(CLUSTER).await;
    assert!(has_marker(lab.get("/api/v1/pods").await.to_string().as_bytes()));
    let (drain, nodes) = three_nodes(&lab).await;
    let (mut served, witness) = (lab.served("--log-level debug").await, lab.witness().await);
    let address = served.server.address.clone();
    // So that much is left to do at each death.
    served.budgets("--in-flight 4").await;
    let command = served.spawn(&format!("plan {drain} --cluster lab --execute"));

    more_evictions(&lab, 10).await;
    command.logged("done").await;
    served.server.restart("--log-level debug").await;
    served.current().await;
    assert_eq!(served.status().await.unwrap().running_plans.len(), 1);

    more_evictions(&lab, 3).await;
    served.agent = lab.agent(&address, "--log-level debug");
    assert_eq!(served.status().await.unwrap().running_plans.len(), 1);
    served.budgets("--in-flight 100").await;
    command.exits(0).await;

    assert_empty(&lab, &nodes).await;
    let seen = witness.stop(&lab).await;
    let evicted = assert_whole(&lab, &served.audit("").await);
    assert_eq!(seen.removed(), evicted);
    assert!(evicted.iter().all(|uid| seen.before.contains_key(uid)), "a replacement was evicted");
    assert_eq!(seen.most_down(), 0);
    // No plan waits for a Job's replacement.
    eventually("every pod to have a node", async || lab.pods_on("").await.is_empty().then_some(())).await;
    let agents = served.audit("--kind evicted").await.iter().map(|event| event["agent"].to_string()).unique().count();
    assert_eq!(agents, 2);

    served.plan(&format!("rebalance --policy {}/bench/policies/everything.yaml", env!("CARGO_MANIFEST_DIR"))).await;
    served.plan("consolidate").await;
    assert_eq!(served.replay_all().await, 3);
    assert!(assert_no_marker_in(&lab.site.database).await > 100_000);
    let files = fs::read_dir(lab.site.path("")).unwrap().map(|file| file.unwrap().path());
    let logs = files.filter(|path| path.extension().is_some_and(|it| it == "log")).collect_vec();
    assert!(logs.len() == 5 && !logs.iter().any(|log| has_marker(&fs::read(log).unwrap())));
    assert!(!has_marker(serde_json::to_string(&lab.writes()).unwrap().as_bytes()));
}
