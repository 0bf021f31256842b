//! The core as a library: moves in flight, rechecks, limits, shutdown deadlines, orderings and the shortlist.

use std::sync::Arc;

use jiff::SignedDuration;
use proptest::prelude::*;
use rehome::cluster::{self, Change, Kind, ObjectKey, View, Workload};
use rehome::guard::{Code, Limits};
use rehome::plan::{
    self, Drain, InFlight, Intent, Plan, PlanError, Recheck, Rechecked, Request, ShutdownConfig, ordering,
};
use rehome::schedule::{Overlay, Profiles};
use serde_json::json;

use crate::support::{Cluster, HOST, NOW, ZONE, app, seeded, sketches};

pub fn view(cluster: &Cluster) -> View {
    let mut view = View::default();
    view.load(cluster::read(cluster.list().to_string().as_bytes()).unwrap()).unwrap();
    view
}

pub fn drain(node: &str) -> Request {
    let mut drain = Drain { partial: true, ..Drain::default() };
    drain.nodes.push(node.into());
    Request::new(NOW.parse().unwrap(), Intent::Drain(drain))
}

fn moving(view: &View, pod: &str, destination: &str) -> InFlight {
    InFlight { pod: Arc::new(view.pod("default", pod).unwrap().clone()), destination: Some(destination.into()) }
}

fn codes(plan: &Plan) -> Vec<Code> {
    plan.skipped.iter().flat_map(|skipped| &skipped.reasons).map(|reason| reason.code).collect()
}

#[test]
fn a_move_in_flight_holds_its_budget_before_the_status_shows_it() {
    let view = view(&Cluster::of(["n1", "n2", "n3"]).with(app("api", 1.0).on(["n1", "n2", "n3"]).max_unavailable(1)));
    let plan = plan::plan(&view, &Request { in_flight: vec![moving(&view, "api-1", "n3")], ..drain("n1") }).unwrap();
    assert_eq!(codes(&plan), [Code::DisruptionBudget]);
    assert!(plan.skipped[0].reasons[0].waiting_helps);
}

#[test]
fn a_move_in_flight_holds_its_room() {
    let view = view(&Cluster::of(["n1", "n2", "n3"]).with(app("one", 6.0).on(["n1"])).with(app("two", 6.0).on(["n2"])));
    assert!(plan::plan(&view, &drain("n1")).unwrap().goal_met);
    let plan = plan::plan(&view, &Request { in_flight: vec![moving(&view, "two-0", "n3")], ..drain("n1") }).unwrap();
    assert_eq!(codes(&plan), [Code::NoDestination]);
}

#[test]
fn a_recheck_counts_what_was_just_started_and_sees_what_has_gone() {
    let mut view = view(&Cluster::of(["n1", "n2"]).with(app("api", 1.0).on(["n1", "n1", "n2"]).max_unavailable(1)));
    let request = drain("n1");
    let plan = plan::plan(&view, &request).unwrap();
    let mut recheck = Recheck::new(&view, &request, &plan.node_steps);
    let Rechecked::Go(first) = recheck.check(&plan.evictions[0]) else { panic!("nothing has changed") };
    recheck.start(first);
    assert!(matches!(recheck.check(&plan.evictions[1]), Rechecked::Refused(refusal) if refusal.waiting_helps()));

    view.apply(Change::Delete(ObjectKey { kind: Kind::Pod, namespace: "default".into(), name: "api-0".into() }));
    assert_eq!(Recheck::new(&view, &request, &plan.node_steps).check(&plan.evictions[0]), Rechecked::Gone);
}

#[test]
fn each_limit_has_its_own_code() {
    let view = view(&Cluster::of(["n1", "n2"]).with(app("api", 1.0).on(["n1", "n1", "n2"])));
    let (none, one) = (Limits::default(), Some(1));
    for (limits, code) in [
        (Limits { total: one, ..none }, Code::TotalLimit),
        (Limits { per_node: one, ..none }, Code::NodeLimit),
        (Limits { per_namespace: one, ..none }, Code::NamespaceLimit),
        (Limits { per_workload: one, ..none }, Code::WorkloadLimit),
    ] {
        let mut request = drain("n1");
        request.options.limits = limits;
        let plan = plan::plan(&view, &request).unwrap();
        assert_eq!((plan.evictions.len(), codes(&plan)), (1, vec![code]));
    }
}

#[test]
fn a_cancelled_request_gives_no_plan() {
    let request = drain("n1");
    request.cancel.cancel();
    assert_eq!(plan::plan(&view(&Cluster::of(["n1"])), &request), Err(PlanError::Cancelled));
}

#[test]
fn a_deadline_serves_the_highest_priority_first() {
    let grace = |name, seconds: i64| app(name, 1.0).on(["n1"]).spec(json!({"terminationGracePeriodSeconds": seconds}));
    let view = view(&Cluster::of(["n1"]).with(grace("web", 90)).with(grace("dns", 10).priority(2_000_000_000)));
    let config = ShutdownConfig::read(b"shutdownGracePeriod: 2m\nshutdownGracePeriodCriticalPods: 30s").unwrap();
    let seconds = |deadline| {
        let plan = plan::shutdown(&view, "n1", &config, Some(SignedDuration::from_secs(deadline))).unwrap();
        assert_eq!(plan.bands[1].start_offset_seconds, plan.bands[0].seconds);
        [plan.bands[0].seconds, plan.bands[1].seconds]
    };
    assert_eq!([4, 60, 110, 500].map(seconds), [[0, 4], [50, 10], [90, 20], [90, 30]]);
}

#[test]
fn replica_sets_order_by_size_and_then_by_age() {
    let set = |name: &str, replicas: u32, day: u32| {
        let metadata = json!({"name": name, "creationTimestamp": format!("2026-12-0{day}T00:00:00Z")});
        json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": {"replicas": replicas}})
    };
    let view = view(&Cluster { items: vec![set("a", 1, 1), set("b", 3, 2), set("c", 3, 3)] });
    let sorted = |order: fn(&_, &_) -> _| {
        let mut names = ["c", "a", "b"];
        let set = |name| view.controller(Kind::ReplicaSet, "default", name).unwrap();
        names.sort_by(|left, right| order(set(*left), set(*right)));
        names.concat()
    };
    assert_eq!(
        [sorted(ordering::by_creation), sorted(ordering::by_size_older), sorted(ordering::by_size_newer)],
        ["abc", "bca", "cba"]
    );
}

#[test]
fn the_pod_to_give_up_first_is_the_last_to_read_logs_from() {
    let view = view(&Cluster::of(["n1"]).with(app("api", 1.0).on(["n1", "n1"]).unready(1).pending(1)));
    let mut pods = view.pods_of(&Workload::new("Deployment", "default", "api"));
    pods.sort_by(|left, right| ordering::active_pods(left, right));
    assert_eq!(pods.iter().map(|pod| pod.name().as_str()).collect::<Vec<_>>(), ["api-2", "api-0", "api-1"]);
    assert!(pods.windows(2).all(|pair| ordering::by_logging(pair[0], pair[1]).is_gt()));
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn the_loose_sort_is_a_stable_sort(mut items in proptest::collection::vec((0..9u8, any::<u8>()), 0..80)) {
        let mut expected = items.clone();
        expected.sort_by_key(|item| item.0);
        ordering::sort_loosely(&mut items, &|left, right| left.0 < right.0);
        prop_assert_eq!(items, expected);
    }

    /// Past 64 nodes, host names are no longer kept as sets, and the search skips blocks of nodes.
    #[test]
    fn the_shortlist_holds_the_node_that_full_scoring_picks(sketch in sketches(150, 12)) {
        let near = json!({"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "a0"}}});
        let prefers = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 7, "podAffinityTerm": near}]});
        let soft = app("soft", 0.5).on(["n0", "n1", "n1"]).spread(HOST, "ScheduleAnyway");
        let view = view(&sketch.build().with(soft.spec(json!({"affinity": {"podAffinity": prefers}}))));
        let profiles = Profiles::default();
        let mut overlay = Overlay::new(&view, &profiles);
        let mut pods: Vec<_> = view.pods().collect();
        pods.sort_by_key(|pod| pod.key());
        for pod in pods {
            overlay.remove(pod);
            let screening = overlay.screen(pod);
            let scored = overlay.score_all(&screening).into_iter().rev().max_by_key(|(_, scores)| scores.total());
            let favourite = overlay.favourite(&screening);
            prop_assert_eq!(favourite, scored.map(|(node, _)| node));
            favourite.into_iter().for_each(|node| overlay.add(pod, node));
        }
    }
}
