//! After a preemption is approved: the room that it holds, and the victims that a claim spares.

use std::sync::Arc;

use rehome::cluster::View;
use rehome::guard::Code;
use rehome::plan::{self, Held, Intent, Plan, Preempt, Recheck, Rechecked, Request, held_against};
use serde_json::{Value, json};

use crate::library::{drain, view};
use crate::support::{App, Cluster, NOW, ZONE, app, node};

fn new(cpus: f64) -> App {
    app("new", cpus).kind("Pod").priority(100).pending(1)
}

fn preempt(pod: &str) -> Request {
    let intent = Preempt { pods: vec![("default".into(), pod.into())], ..Preempt::default() };
    Request::new(NOW.parse().unwrap(), Intent::Preempt(intent))
}

fn holding(view: &View, node: &str, request: Request) -> Request {
    let pod = Arc::new(view.pod("default", "new-0").unwrap().clone());
    Request { held: vec![Held { pod, node: node.into() }], ..request }
}

fn without(mut cluster: Cluster, pod: &str) -> Cluster {
    cluster.items.retain(|item| item["metadata"]["name"] != pod);
    cluster
}

/// The nodes that are closed to `other`'s first pod while n1 is held for `new-0`.
fn closed_to(cluster: &Cluster, other: App) -> Vec<String> {
    let (view, others) = (view(cluster), view(&other.pending(1).into()));
    let closed =
        held_against(&view, &holding(&view, "n1", drain("n1")), others.pods().min_by_key(|pod| pod.name()).unwrap());
    closed.into_keys().map(String::from).collect()
}

#[test]
fn held_room_is_closed_to_pods_of_no_higher_priority_that_would_take_it() {
    let cluster = Cluster::of(["n1", "n2"]).with(app("full", 10.0).on(["n2"])).with(new(8.0));
    assert_eq!(closed_to(&cluster, app("low", 3.0)), ["n1"]);
    assert_eq!(closed_to(&cluster, app("equal", 3.0).priority(100)), ["n1"]);
    assert!(closed_to(&cluster, app("higher", 3.0).priority(101)).is_empty());
    assert!(closed_to(&cluster, app("small", 2.0)).is_empty());
    assert!(closed_to(&cluster, new(8.0)).is_empty(), "the pod itself");

    let leaving = json!({"metadata": {"deletionTimestamp": NOW}});
    let cluster = cluster.with(app("victim", 9.0).on(["n1"])).patch("Pod", "victim-0", leaving);
    assert_eq!((closed_to(&cluster, app("small", 2.0)).len(), closed_to(&cluster, app("low", 3.0)).len()), (0, 1));
}

#[test]
fn a_rule_by_zone_holds_the_whole_zone() {
    let zones = [("n1", "a"), ("n2", "a"), ("n3", "b")];
    let cluster =
        zones.into_iter().fold(Cluster::default(), |cluster, (name, zone)| cluster.with(node(name).zone(zone)));
    assert_eq!(closed_to(&cluster.with(new(1.0).shuns("old", ZONE)), app("old", 1.0)), ["n1", "n2"]);
}

#[test]
fn other_plans_leave_held_room_alone_whatever_their_priority() {
    for (priority, code) in [(0, Code::NoDestination), (1000, Code::RoomHeld)] {
        let cluster = Cluster::of(["n1", "n2"]).with(app("web", 6.0).priority(priority).on(["n2"])).with(new(8.0));
        let view = view(&cluster.with(app("rival", 8.0).priority(200).pending(1)));
        assert!(plan::plan(&view, &drain("n2")).unwrap().goal_met);
        let plan = plan::plan(&view, &holding(&view, "n1", drain("n2"))).unwrap();
        assert_eq!(plan.skipped[0].reasons[0].code, code);
        let plan = plan::plan(&view, &holding(&view, "n1", preempt("rival-0"))).unwrap();
        assert!(plan.placements.iter().all(|placement| placement.node != "n1"));
    }
}

fn full() -> Cluster {
    Cluster::of(["n1"]).with(app("a", 4.0).on(["n1"])).with(app("b", 4.0).on(["n1"])).with(new(9.0))
}

/// Why the last victim of the plan for `planned` would be spared in `now`.
fn sparing(planned: &Cluster, now: &Cluster, is_held: bool) -> Option<(Code, String)> {
    let (planned, request) = (view(planned), preempt("new-0"));
    let Plan { evictions, placements, .. } = plan::plan(&planned, &request).unwrap();
    let request = if is_held { holding(&planned, &placements[0].node, request) } else { request };
    let mut recheck = Recheck::new(&view(now), &request, &[]);
    recheck.victims.clone_from(&evictions);
    match recheck.check(evictions.last().unwrap()) {
        Rechecked::Go(_) => None,
        Rechecked::Gone => panic!("the victim is there"),
        Rechecked::Refused(refusal) => Some((refusal.reasons[0].code, refusal.reasons[0].message.clone())),
    }
}

fn bound() -> Value {
    json!({"spec": {"nodeName": "n9"}})
}

#[test]
fn a_victim_is_spared_once_it_would_go_for_nothing() {
    assert_eq!(sparing(&full(), &full(), true), None);
    for (now, is_held, words) in [
        (without(full(), "new-0"), false, "has been deleted"),
        (full().patch("Pod", "new-0", json!({"metadata": {"uid": "another"}})), true, "has been deleted"),
        (full().patch("Pod", "new-0", bound()), false, "has been scheduled to n9"),
        (full().with(app("squatter", 2.0).on(["n1"])), true, "would fail NodeResourcesFit"),
        (full().patch("Node", "n1", json!({"spec": {"unschedulable": true}})), true, "would fail NodeUnschedulable"),
    ] {
        let (code, message) = sparing(&full(), &now, is_held).expect(words);
        assert!(message.contains(words), "{message}");
        assert_eq!(code == Code::NoGain, words.starts_with("has been"), "a room that cannot be made fails the plan");
    }
}

#[test]
fn room_can_be_made_for_a_pod_that_is_yet_to_be_created() {
    let draft = full().patch("Pod", "new-0", json!({"metadata": {"uid": null}}));
    assert_eq!(sparing(&draft, &without(full(), "new-0"), true), None);
    assert_eq!(sparing(&draft, &full(), true), None);
    assert_eq!(sparing(&full(), &without(full(), "new-0"), true).unwrap().0, Code::PreemptorUnseen);
}

#[test]
fn a_gang_that_has_begun_to_go_goes_whole() {
    let mpi = app("mpi", 10.0).on(["n1", "n2"]).label("pod-group.scheduling.sigs.k8s.io/name", "mpi");
    let cluster = Cluster::of(["n1", "n2"]).with(mpi).with(new(9.0));
    let scheduled = cluster.clone().patch("Pod", "new-0", bound());
    assert!(sparing(&cluster, &scheduled, false).is_some());
    assert_eq!(sparing(&cluster, &without(scheduled, "mpi-0"), false), None);
}

#[test]
fn a_steered_move_keeps_its_planned_destination_while_it_fits() {
    let cluster = Cluster::of(["n1", "n2", "n3"]).with(app("web", 2.0).on(["n1"]));
    let plan = plan::plan(&view(&cluster), &drain("n1")).unwrap();
    let destination = |load: f64, is_steered| {
        let now = view(&cluster.clone().with(app("late", load).on(["n2"])));
        let mut recheck = Recheck::new(&now, &drain("n1"), &plan.node_steps);
        recheck.is_steered = is_steered;
        let Rechecked::Go(flight) = recheck.check(&plan.evictions[0]) else { panic!("n3 is empty") };
        flight.destination.unwrap()
    };
    assert_eq!([destination(5.0, false), destination(5.0, true), destination(9.0, true)], ["n3", "n2", "n3"]);
}
