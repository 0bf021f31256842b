//! Rebalancing random clusters keeps the promises.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{DUPLICATES, WORDS, cooling, one_day, packing, policy, spreading, with_policy};
use crate::support::{seeded, sketches};

fn policies() -> impl Strategy<Value = Value> {
    let all = vec![
        one_day(),
        ("RemovePodsViolatingInterPodAntiAffinity", json!({})),
        ("RemovePodsViolatingNodeTaints", json!({})),
        (DUPLICATES, json!({})),
        spreading(),
        cooling(),
        packing(),
    ];
    proptest::sample::subsequence(all, 1..5).prop_map(|plugins| policy(&plugins))
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn every_move_has_room_and_budget(sketch in sketches(7, 8), policy in policies(), steer: bool) {
        let cluster = sketch.build();
        let plan = with_policy(&cluster, policy).plan(&format!("{WORDS} --steer={steer}"));
        cluster.check_destinations(&plan);
        cluster.check_budgets(&plan);
    }
}

proptest! {
    #![proptest_config(seeded(50))]

    #[test]
    fn the_plan_does_not_depend_on_order_or_threads(sketch in sketches(7, 8), policy in policies()) {
        let cluster = sketch.build();
        let plan = with_policy(&cluster, &policy).plan(WORDS);
        cluster.check_repeatable(&plan, |snapshot| snapshot.file("policy", &policy).plan(WORDS));
    }
}
