//! Cases answered by kube-scheduler's preemption and, where only resources matter, by an exact search.

use serde_json::Value;

use super::scheduler::feasible;
use super::{Case, Pods, each_case, evicted, names, short};
use crate::support::{number, pod_name, text};

/// Budget violations, the highest priority, and the number of victims. Each recorded budget selects one `app`.
fn cost(case: &Case, victims: &Pods) -> [i64; 3] {
    let pods: Vec<&Value> = victims.iter().map(|name| case.pod(name)).collect();
    let violations = case.all("PodDisruptionBudget").map(|budget| {
        let covered = pods.iter().filter(|pod| {
            pod["metadata"]["namespace"] == budget["metadata"]["namespace"]
                && pod["metadata"]["labels"]["app"] == budget["spec"]["selector"]["matchLabels"]["app"]
        });
        (covered.count() as i64 - number(&budget["status"]["disruptionsAllowed"])).max(0)
    });
    let highest = pods.iter().map(|pod| number(&pod["spec"]["priority"])).max();
    [violations.sum(), highest.unwrap_or(i64::MIN), pods.len() as i64]
}

#[test]
fn preempt() {
    each_case("preempt", |case| {
        let (snapshot, name, theirs) = (case.snapshot(), case.text("pod"), case.expected());
        let strict = snapshot.plan(&format!("preempt --pod {name}"));
        assert_eq!(cost(case, &evicted(&strict))[0], 0, "a budget is violated without leave");

        let plan = snapshot.plan(&format!("preempt --pod {name} --allow-budget-violations"));
        let (victims, they_found_room) = (evicted(&plan), !text(&theirs["node"]).is_empty());
        if plan.placed().is_empty() {
            assert!(!they_found_room, "no room found, though the scheduler finds some");
            assert!(plan.falls_short && victims.is_empty(), "a failed preemption must evict nothing and exit 3");
            return;
        }
        let (ours, spec) = (cost(case, &victims), &case.pod(name)["spec"]);
        assert_ne!(spec["preemptionPolicy"], "Never");
        assert!(ours[1] < number(&spec["priority"]), "a victim's priority is not lower");
        if let Some(optimum) = case.0["optimum"].as_object() {
            let best = ["budgetViolations", "highestPriority", "victims"].map(|field| number(&optimum[field]));
            assert!(ours <= best, "costs {ours:?}, the optimum {best:?}");
        } else if they_found_room {
            let greedy = cost(case, &names(&theirs["victims"]));
            assert!(ours <= greedy, "costs {ours:?}, the scheduler's choice {greedy:?}");
        }

        let stays = |item: &&Value| item["kind"] != "Pod" || !victims.contains(&pod_name(&item["metadata"]));
        let rest: Vec<Value> = case.items().iter().filter(stays).cloned().collect();
        let fits = feasible(&case.snapshot_of(&rest), name).iter().any(|(node, _)| node == plan.placement(short(name)));
        assert!(fits, "the pod does not fit once the victims are gone");
    });
}
