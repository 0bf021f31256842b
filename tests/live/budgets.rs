//! The budgets that all plans share.

use itertools::Itertools;
use serde_json::Value;

use crate::{
    harness::{caller, eventually},
    lab::Lab,
    support::{Cluster, app, entries, text},
};

#[tokio::test]
async fn two_callers_on_two_replicas_never_have_a_fourth_move_in_flight() {
    let cluster = (0..6).fold(Cluster::of(["n1", "n2", "n3", "n4", "n5"]), |cluster, at| {
        cluster.with(app(&format!("app{at}"), 0.25).on(["n1", "n2", "n3", "n4", "n5"]))
    });
    let lab = Lab::with(&cluster).await;
    let site = &lab.site;
    let roles = [("alice", "approver"), ("bob", "approver"), ("root", "administrator"), ("agent", "agent")];
    site.admit(&roles.map(|(name, role)| caller(name, role, "lab")));
    let replicas = [site.serve("--access access.yaml").await, site.serve("--access access.yaml").await];
    let _agent = lab.agent(&replicas[0].address, "--token-file agent.token");
    let run = async |name: &str, replica: usize, words: &str| {
        site.run(&format!("{words} --token-file {name}.token --server {} -o json", replicas[replica].address)).await
    };
    for replica in [0, 1] {
        eventually("the mirror", async || {
            (run("bob", replica, "plan drain n1 --cluster lab --dry-run").await.status == 0).then_some(())
        })
        .await;
    }
    assert!(run("bob", 1, "budgets --cluster lab --in-flight 50").await.exits(1).contains("lacks the role"));
    run("root", 1, "budgets --cluster lab --in-flight 0 --pause").await.exits(0);

    let (witness, mut ids) = (lab.witness().await, Vec::new());
    for (name, replica, nodes) in [("alice", 0, "n1 n2"), ("bob", 1, "n2 n3")] {
        let id = text(&run(name, replica, &format!("plan drain {nodes} --cluster lab")).await.json()["plan"]["id"])
            .to_owned();
        run(name, replica, &format!("approve {id}")).await.exits(0);
        ids.push(id);
    }
    run("root", 0, "budgets --cluster lab --resume").await.exits(0);
    // Or a replacement of one plan's could land on a node of the other's.
    for node in ["n1", "n2", "n3"] {
        eventually("a cordon", async || lab.is_cordoned(node).await.then_some(())).await;
    }
    run("root", 0, "budgets --cluster lab --in-flight 3").await.exits(0);
    for id in &ids {
        site.run(&format!("watch {id} --token-file bob.token --server {}", replicas[1].address)).await.exits(0);
    }

    let seen = witness.stop(&lab).await;
    assert_eq!((seen.most_in_flight(), seen.most_down(), seen.removed().len()), (3, 0, 18));
    assert_eq!(lab.evictions().iter().map(|asked| asked.status).collect_vec(), [201; 18]);
    let mut counts = Vec::new();
    for name in ["alice", "bob"] {
        let trail = run("root", 0, &format!("audit --kind evicted --caller {name}")).await.json();
        assert!(
            entries(&trail["events"])
                .iter()
                .all(|event| event["approver"] == name && text(&event["agent"]).starts_with("agent/"))
        );
        counts.push(entries(&trail["events"]).len());
    }
    assert!(counts.iter().all(|count| *count >= 6) && counts.iter().sum::<usize>() == 18, "{counts:?}");
}

#[tokio::test]
async fn a_pause_a_window_a_period_and_a_cooldown_each_hold_a_plan_and_other_tools_count() {
    let cluster = Cluster::of(["n1", "n2", "n3"])
        .with(app("web", 1.0).on(["n1", "n2", "n3"]))
        .with(app("other", 1.0).pinned("n3").on(["n3"]));
    let lab = Lab::with(&cluster).await;
    let served = lab.served("").await;
    assert_eq!(served.budgets("").await["budgets"]["inFlight"]["total"], 100);
    let (first, second) = (served.plan("drain --node n1").await, served.plan("drain --node n2").await);

    served.budgets("--pause --cooldown 1h --per-period 1h:namespace=1").await;
    assert_eq!(lab.evict("other-0").await, 201);
    let observed = eventually("the other tool's eviction", async || served.audit("--kind observed").await.pop()).await;
    assert_eq!([&observed["cause"], &observed["workload"]], ["EvictionByEvictionAPI", "Deployment/default/other"]);
    served.approve(&first).await;
    served.waits(&first, "paused").await;

    // A window has spaces, at which words are split, so it is added as an argument of its own.
    let window = async |hours_ahead: i8| {
        let hour = (jiff::Timestamp::now().in_tz("Asia/Tokyo").unwrap().hour() + hours_ahead).rem_euclid(24);
        let mut command =
            lab.site.command(&format!("budgets --cluster lab --resume --server {}", served.server.address));
        assert!(command.arg(format!("--window=0 {hour} * * *;3h;Asia/Tokyo")).output().await.unwrap().status.success());
    };
    window(3).await;
    served.waits(&first, "no maintenance window is open").await;
    assert!(!lab.is_cordoned("n1").await);
    window(-1).await;
    served.waits(&first, "namespace default is at its cap of 1 evictions in 1h").await;
    assert_eq!(lab.evictions().len(), 1);
    served.budgets("--per-period none").await;
    served.ends(&first, 0).await;

    let resting =
        |budgets: Value| entries(&budgets["cooldowns"]).iter().map(|it| text(&it["workload"]).to_owned()).collect_vec();
    assert_eq!(resting(served.budgets("").await), ["Deployment/default/other", "Deployment/default/web"]);
    let blocked = served.json("plan drain --node n2 --cluster lab").await;
    assert_eq!(blocked["plan"]["skipped"][0]["reasons"][0]["code"], "REASON_CODE_COOLDOWN");
    served.approve(&second).await;
    served.waits(&second, "Deployment default/web rests until").await;
    assert_eq!(
        resting(served.budgets("--cooldown 0 --clear-cooldown deployment/default/web").await),
        ["Deployment/default/other"]
    );
    eventually("the second plan to go on", async || lab.evictions().into_iter().find(|asked| asked.pod == "web-1"))
        .await;

    assert_eq!(served.replay_all().await, 3);
    for (filter, count) in [
        ("--node n1", 1),
        ("--workload deployment/default/other", 0),
        (&format!("--plan {first}"), 1),
        ("--until 2020-01-01T00:00:00Z", 0),
    ] {
        assert_eq!(served.audit(&format!("--kind evicted {filter}")).await.len(), count, "{filter}");
    }
    let (all, page) = (served.audit("--node n1").await, served.json("audit --node n1 --limit 2").await);
    let rest = served.audit(&format!("--node n1 --page-token {}", text(&page["nextPageToken"]))).await;
    assert_eq!(rest, all[..all.len() - 2]);
}
