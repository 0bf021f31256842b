//! A cluster's log, written through `SyncCluster` as an agent would, on both databases.

use itertools::Itertools;
use rehome::{
    api::pb::{self, clusters_client::ClustersClient},
    store::Store,
};
use ring::digest::{SHA256, digest};
use serde_json::Value;
use tonic::Code;

use crate::{
    harness::{Site, eventually, put},
    support::{Cluster, app, node, text},
};

/// Nodes whose labels do not compress, so that few of them fill the log.
fn heavy_nodes() -> Cluster {
    let noise =
        |seed: String| digest(&SHA256, seed.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).join("");
    let heavy = |name: String| {
        (0..40).fold(node(&name), |node, at| {
            let value = (0..10).map(|part| noise(format!("{name} {at} {part}"))).join("");
            node.label(&format!("key{at}"), &value)
        })
    };
    (0..100).map(|at| heavy(format!("n{at}"))).fold(Cluster::default(), Cluster::with)
}

fn sync(agent: &str, epoch: u64, sequence: u64, objects: &[Value]) -> pb::SyncClusterRequest {
    let changes = objects.iter().map(put).collect();
    pb::SyncClusterRequest { cluster: "it".into(), agent: agent.into(), epoch, sequence, changes, ..Default::default() }
}

#[tokio::test]
async fn agents_are_fenced_and_plans_replay_from_before_and_after_a_checkpoint() {
    let (site, nodes) = (Site::new().await, heavy_nodes());
    for database in [site.database.clone(), site.path("plans.db").display().to_string()] {
        let flags = format!("--database {database}");
        let (server, store) = (site.serve(&flags).await, Store::open(&database.parse().unwrap()).await.unwrap());
        let send = async |request: pb::SyncClusterRequest| {
            let answer = ClustersClient::new(server.connect("")).sync_cluster(request).await;
            answer.map(|answer| answer.into_inner().revision).map_err(|status| status.code())
        };
        assert_eq!(send(sync("first", 0, 0, &[])).await, Ok(0));
        assert_eq!(send(sync("second", 0, 0, &[])).await, Err(Code::Aborted));
        let mut ids = Vec::new();
        let web = Cluster::of(["a", "b"]).with(app("web", 1.0).on(["a", "b"]));
        for (sequence, objects) in (1..).zip([web, nodes.clone(), Cluster::of(["c"]), Cluster::of(["d"])]) {
            assert_eq!(send(sync("first", 1, sequence, &objects.items)).await, Ok(sequence));
            // On a loaded machine, that call may have taken as long as an agent may be silent.
            assert_eq!(send(sync("first", 1, sequence, &[])).await, Ok(sequence));
            let plan = site.run(&format!("plan drain a --cluster it -o json --server {}", server.address)).await.json();
            ids.push(text(&plan["plan"]["id"]).to_owned());
        }
        let more = Cluster::of(["e"]).items;
        assert_eq!(send(sync("first", 1, 4, &more)).await, Ok(4), "a repeat changes nothing");
        assert_eq!(send(sync("first", 1, 6, &more)).await, Err(Code::Aborted), "a gap starts a new epoch");
        assert_eq!(send(pb::SyncClusterRequest { leaving: true, ..sync("first", 1, 0, &[]) }).await, Ok(4));
        assert_eq!(send(sync("second", 0, 0, &[])).await, Ok(4));
        assert_eq!(send(sync("first", 1, 5, &more)).await, Err(Code::Aborted));

        let checkpoint =
            || sqlx::query_scalar::<_, i64>("SELECT revision FROM checkpoints").fetch_optional(store.pool());
        assert_eq!(eventually("a checkpoint", async || checkpoint().await.unwrap()).await, 2);
        drop(server);
        assert_eq!(site.run(&format!("clusters -o json {flags}")).await.json()["clusters"][0]["nodes"], 104);
        for id in ids {
            site.run(&format!("history replay {id} {flags}")).await.exits(0);
        }
    }
}
