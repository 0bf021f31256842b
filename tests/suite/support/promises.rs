//! Checks a plan against the promises, for any intent that moves pods of a built cluster.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::Value;

use super::filters::{Resident, has_labels};
use super::{Cluster, Plan, Snapshot, is_ready, number, pod_name, text};

/// Which evictions must have finished before which.
struct Order(BTreeSet<(String, String)>);

impl Order {
    fn of(plan: &Plan) -> Self {
        let mut pairs = BTreeSet::new();
        for later in plan.waves().concat() {
            for earlier in plan.after(&later) {
                let inherited = pairs.iter().filter(|(_, middle)| *middle == earlier);
                let firsts: Vec<String> = inherited.map(|(first, _): &(String, _)| first.clone()).collect();
                pairs.extend(firsts.into_iter().chain([earlier]).map(|first| (first, later.clone())));
            }
        }
        Self(pairs)
    }

    fn precedes(&self, earlier: &str, later: &str) -> bool {
        self.0.contains(&(earlier.to_owned(), later.to_owned()))
    }

    /// The most of `pods` that can be down at one time.
    fn most_at_once(&self, pods: &[String]) -> usize {
        let overlap = |set: &Vec<&String>| set.iter().all(|one| set.iter().all(|other| !self.precedes(one, other)));
        pods.iter().powerset().filter(overlap).map(|set| set.len()).max().unwrap_or(0)
    }
}

fn name(pod: &Value) -> String {
    pod_name(&pod["metadata"])
}

impl Cluster {
    /// Somewhere to go: each replacement passes the filters at its destination.
    ///
    /// Room must be there under the worst timing that the order allows: any moves that do not wait for it may have
    /// taken some, and only the moves that it or those wait for have freed theirs.
    /// Affinity and spread are judged with the moves
    /// made one by one, as listed.
    pub fn check_destinations(&self, plan: &Plan) {
        let order = Order::of(plan);
        let waits_for_itself = |pod: &str| {
            self.pod(pod)["metadata"]["ownerReferences"][0]["kind"] == "StatefulSet"
                || plan.eviction(pod)["node"] == plan.destination(pod)
        };
        let mut one_by_one = self.residents();
        for step in plan.evictions() {
            let (moving, node) = (pod_name(&step["pod"]), text(&step["destination"]));
            let pod = self.pod(&moving);
            let crowd = |arrived: &[String], started: &[&String]| {
                let is_gone = |old: &str| {
                    started.iter().any(|later| order.precedes(old, later) || (old == *later && waits_for_itself(old)))
                };
                let stayed = self.residents().into_iter().filter(|(old, _)| !is_gone(&name(old)));
                stayed
                    .chain(arrived.iter().map(|other| (self.pod(other), plan.destination(other))))
                    .collect::<Vec<Resident>>()
            };
            let mut rivals = plan.evicted();
            rivals.retain(|other| *other != moving && !order.precedes(&moving, other));
            one_by_one.retain(|(old, _)| name(old) != moving);

            // A rival that has arrived has also seen its own predecessors leave, so the worst case may have only some.
            let lack = self.lack_of_room(pod, node, &crowd(&rivals, &[&moving])).and_then(|filter| {
                rivals.retain(|other| filter == "anti-affinity" || plan.destination(other) == node);
                rivals.iter().cloned().powerset().take(4096).find_map(|arrived| {
                    self.lack_of_room(pod, node, &crowd(&arrived, &arrived.iter().chain([&moving]).collect_vec()))
                })
            });
            let obstacle = lack.or_else(|| {
                // Affinity counts the old pod while it terminates; spread does not.
                let lingering = [&one_by_one[..], &[(pod, text(&step["node"]))]].concat();
                let without = self.wrong_company(pod, node, &one_by_one);
                without.filter(|filter| *filter == "spread" || self.wrong_company(pod, node, &lingering) == without)
            });
            assert_eq!(obstacle, None, "{moving} cannot go to {node}: {:#}", plan.json["evictions"]);
            one_by_one.push((pod, node));
        }
    }

    /// Within budget: no timing that the order allows breaks a budget, or takes down all of a replicated workload.
    pub fn check_budgets(&self, plan: &Plan) {
        let (order, evicted) = (Order::of(plan), plan.evicted());
        let going = |pods: &[&Value], ready: bool| -> Vec<String> {
            let chosen = pods.iter().filter(|pod| is_ready(pod) == ready).map(|pod| name(pod));
            chosen.filter(|pod| evicted.contains(pod)).collect()
        };
        for budget in self.all("PodDisruptionBudget") {
            let covers = |pod: &&Value| {
                pod["metadata"]["namespace"] == budget["metadata"]["namespace"]
                    && has_labels(pod, &budget["spec"]["selector"]["matchLabels"])
            };
            let pods: Vec<_> = self.all("Pod").filter(covers).collect();
            let [allowed, healthy, desired] = ["disruptionsAllowed", "currentHealthy", "desiredHealthy"]
                .map(|field| number(&budget["status"][field]));
            let at_once = order.most_at_once(&going(&pods, true)) as i64;
            assert!(at_once <= allowed, "{} allows {allowed}, not {at_once}: {:#}", name(budget), plan.json);
            let unready_may_go = allowed > 0 || (healthy >= desired && desired > 0);
            assert!(unready_may_go || going(&pods, false).is_empty(), "{} holds its unready pods", name(budget));
        }
        let owned = self.all("Pod").filter(|pod| !pod["metadata"]["ownerReferences"].is_null());
        for (owner, pods) in owned.into_group_map_by(|pod| text(&pod["metadata"]["ownerReferences"][0]["uid"])) {
            let ready = pods.iter().filter(|pod| is_ready(pod)).count();
            let is_safe = pods.len() < 2 || ready == 0 || order.most_at_once(&going(&pods, true)) < ready;
            assert!(is_safe, "all ready replicas of {owner} can be down at once: {:#}", plan.json);
        }
    }

    /// Repeatable: `ask` gives `plan` again, whatever the order of the objects and the number of threads.
    pub fn check_repeatable(&self, plan: &Plan, ask: impl Fn(Snapshot) -> Plan) {
        let reversed: Vec<Value> = self.items.iter().rev().cloned().collect();
        let strided: Vec<Value> = (0..3).flat_map(|start| self.items.iter().skip(start).step_by(3)).cloned().collect();
        for (items, threads) in [(reversed, 1), (strided, 5)] {
            assert_eq!(ask(Snapshot::new(&items).threads(threads)).substance(), plan.substance());
        }
    }
}
