//! Cases answered by kube-scheduler's filters and scores.

use super::{each_case, names};
use crate::support::{Snapshot, entries, number, text};

/// The nodes that may take `pod`, with their scores, in the answer's order.
pub fn feasible(snapshot: &Snapshot, pod: &str) -> Vec<(String, i64)> {
    let answer = snapshot.run(&format!("explain --pod {pod}")).json();
    let nodes = entries(&answer["nodes"]).iter().filter(|node| node["feasible"] == true);
    nodes.map(|node| (text(&node["name"]).to_owned(), number(&node["score"]))).collect()
}

#[test]
fn fit() {
    each_case("fit", |case| {
        let snapshot = case.snapshot();
        for (pod, answer) in case.expected().as_object().unwrap() {
            let nodes = feasible(&snapshot, pod);
            assert_eq!(names(&answer["feasible"]), nodes.iter().map(|(name, _)| name.clone()).collect(), "{pod}");
            let Some(scores) = answer["scores"].as_object().filter(|scores| !scores.is_empty()) else { continue };
            let total = |node: &String| scores[node].as_object().unwrap().values().map(number).sum::<i64>();
            let (favourite, _) = nodes.iter().min_by_key(|(_, score)| -score).unwrap();
            assert_eq!(Some(total(favourite)), scores.keys().map(total).max(), "{pod}: {favourite} is not the best");
        }
    });
}
