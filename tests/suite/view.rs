//! What a view keeps count of agrees with its pods, whatever changes it has been through.

use std::sync::Arc;

use itertools::Itertools;
use proptest::{prelude::*, sample::Index};
use rehome::cluster::{Change, Cohort, Headcount, Kind, Object, Phase, Pod, View};

use crate::{
    library::view,
    support::{NOW, seeded, sketches},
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

proptest! {
    #![proptest_config(seeded(40))]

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
