//! What a view keeps count of agrees with its pods, whatever changes it has been through.

use std::sync::Arc;

use itertools::Itertools;
use proptest::{prelude::*, sample::Index};
use rehome::cluster::{self, Change, Cohort, Effect, Headcount, Image, Kind, Object, Phase, Pod, Taint, View, ZONE};

use crate::{
    library::view,
    support::{Cluster, NOW, app, entries, seeded, sketches},
};

fn change(object: &Object, how: u8) -> Change {
    let Object::Pod(pod) = object else { unreachable!() };
    let mut pod = Pod::clone(pod);
    match how {
        0 => return Change::Delete(object.key()),
        1 => pod.metadata.deletion_timestamp = Some(NOW.parse().unwrap()),
        2 => pod.status.phase = Some(Phase::Failed),
        3 => pod.node_name = "n0".into(),
        _ => {}
    }
    Change::Put(Object::Pod(Arc::new(pod)))
}

fn check(view: &View) {
    for pod in view.pods() {
        let cohort = Cohort(Arc::new(pod.clone()));
        let placed = view.members(&cohort).filter(|it| it.is_placed()).map(|it| (&it.node_name, it.is_deleted()));
        let places = view.places(&cohort).iter().map(|it| (&it.node, it.is_deleted));
        assert_eq!(places.sorted().collect_vec(), placed.sorted().collect_vec());
        let Some(workload) = view.workload_of(pod) else { continue };
        let count = |counts: fn(&Pod) -> bool| view.pods_of(&workload).into_iter().filter(|it| counts(it)).count();
        let counted = Headcount { active: count(Pod::is_active), healthy: count(Pod::is_healthy) };
        assert_eq!(view.headcount(&workload), counted);
    }
}

fn change_node(view: &View, name: &str, how: u8) -> Change {
    let mut node = view.node(name).unwrap().clone();
    match how {
        0 => node.spec.unschedulable ^= true,
        1 => node.spec.taints.push(Taint::new("added", "", Effect::NoSchedule)),
        2 => node.metadata.labels = node.metadata.labels.with(ZONE, "moved"),
        3 => node.status.allocatable = serde_json::from_str(r#"{"cpu": 3}"#).unwrap(),
        4 => node.status.images.push(Image { names: vec!["pulled".into()], size_bytes: 1 }),
        _ => node.metadata.name.insert(0, 'a'),
    }
    Change::Put(Object::Node(Arc::new(node)))
}

fn node_facts(view: &View) -> String {
    let nodes = view.nodes();
    let each = nodes.iter().map(|(id, node)| (nodes.name(id), node, nodes.allocatable(id), nodes.id(node.name())));
    let zones = nodes.topology(ZONE);
    let taints = nodes.taints.iter().map(|(taint, holders)| (taint, holders.to_string())).collect_vec();
    format!("{:?}", (each.collect_vec(), taints, nodes.cordoned.to_string(), &zones.members, nodes.image("pulled")))
}

#[test]
fn replicas_share_their_spec_even_if_the_change_is_held_elsewhere() {
    let list = Cluster::of(["n1"]).with(app("web", 1.0).on(["n1", "n1"])).list();
    let (mut view, mut logged) = (View::default(), Vec::new());
    for pod in entries(&list["items"]).iter().filter(|item| item["kind"] == "Pod") {
        logged.push(Change::Put(Object::from_json(Kind::Pod, pod.to_string().as_bytes()).unwrap()));
        view.apply(logged.last().unwrap().clone());
    }
    let [first, second] = view.pods().collect_array().unwrap();
    assert!(Arc::ptr_eq(&first.spec, &second.spec));
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn the_node_index_after_changes_is_that_of_a_fresh_view(
        sketch in sketches(5, 4),
        changes in prop::collection::vec((any::<Index>(), 0..6u8), 1..12),
    ) {
        let mut view = view(&sketch.build());
        for (which, how) in changes {
            let (before, facts) = (view.clone(), node_facts(&view));
            view.apply(change_node(&before, before.nodes().name(which.index(before.nodes().len())), how));
            let mut fresh = View::default();
            fresh.load(cluster::read(&cluster::write(&view)).unwrap()).unwrap();
            prop_assert_eq!((node_facts(&view), node_facts(&before)), (node_facts(&fresh), facts));
        }
    }

    #[test]
    fn counts_follow_changes_and_leave_older_views_alone(
        sketch in sketches(5, 4),
        changes in prop::collection::vec((any::<Index>(), 0..5u8), 1..12),
    ) {
        let mut view = view(&sketch.build());
        let pods = view.all(Kind::Pod).cloned().sorted_by_key(Object::key).collect_vec();
        prop_assume!(!pods.is_empty());
        for (which, how) in changes {
            let before = view.clone();
            view.apply(change(which.get(&pods), how));
            check(&view);
            check(&before);
        }
    }
}
