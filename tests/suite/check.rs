//! `rehome check`

use itertools::Itertools;
use proptest::prelude::*;
use serde_json::json;

use crate::support::{Cluster, app, entries, seeded, sketches, text};

#[test]
fn blocked_nodes_are_grouped_by_what_is_at_fault() {
    let cache = app("cache", 1.0).on(["n1", "n2", "n3"]).spec(json!({"volumes": [{"name": "tmp", "emptyDir": {}}]}));
    let cluster = (Cluster::of(["n1", "n2", "n3", "n4", "n5"]).with(cache))
        .with(app("db", 1.0).on(["n1", "n2"]).min_available(2))
        .with(app("tied", 1.0).pinned("n4"))
        .with(app("web", 1.0).on(["n5", "n5"]).max_unavailable(1));
    let answer = cluster.run("check");
    let found = answer.json();
    let line = |it: &serde_json::Value| {
        format!("{} {} {}", text(&it["reason"]["code"]), text(&it["reason"]["object"]), it["nodes"])
    };
    assert_eq!((answer.status, &found["nodes"], &found["blockedNodes"]), (3, &json!(5), &json!(4)));
    assert_eq!(
        entries(&found["obstacles"]).iter().map(line).collect_vec(),
        [
            r#"REASON_CODE_LOCAL_DATA Deployment default/cache ["n1","n2","n3"]"#,
            r#"REASON_CODE_DISRUPTION_BUDGET PodDisruptionBudget default/db-pdb ["n1","n2"]"#,
            r#"REASON_CODE_NO_DESTINATION Deployment default/tied ["n4"]"#,
        ]
    );
    assert!(text(&found["obstacles"][0]["fix"]).contains("--delete-emptydir-data"));
    assert_eq!(cluster.run("check n3 n5 --delete-emptydir-data").status, 0);
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn a_node_is_blocked_exactly_if_its_drain_falls_short(sketch in sketches(5, 6)) {
        let (cluster, now) = (sketch.build(), crate::support::NOW.parse().unwrap());
        let library = rehome::Cluster::read(cluster.list().to_string().as_bytes()).unwrap();
        let found = library.check(Default::default(), now).unwrap();
        for node in cluster.items.iter().filter(|item| item["kind"] == "Node").map(|item| text(&item["metadata"]["name"])) {
            let is_blocked = found.obstacles.iter().any(|obstacle| obstacle.nodes.iter().any(|name| name == node));
            prop_assert_eq!(is_blocked, cluster.plan(&format!("drain {node}")).falls_short, "{}", node);
        }
    }
}
