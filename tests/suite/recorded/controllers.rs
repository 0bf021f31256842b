//! Cases answered by the Eviction API, the controllers, kubectl and the kubelet's rules.

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{Pods, each_case, evicted, names, short};
use crate::support::{UNBROKEN, entries, number, pod_name, text};

#[test]
fn evict() {
    each_case("evict", |case| {
        let snapshot = case.snapshot();
        for (pod, answer) in case.expected().as_object().unwrap() {
            assert_eq!(snapshot.run(&format!("explain --pod {pod}")).json()["evictionStatus"], answer["code"], "{pod}");
        }
    });
}

#[test]
fn scale_down() {
    each_case("scale-down", |case| {
        let (workload, replicas) = (case.text("workload"), &case.0["replicas"]);
        let plan =
            case.snapshot().plan(&format!("scale-down --workload {workload} --replicas {replicas} --order controller"));
        assert_eq!(evicted(&plan), names(&case.expected()["deleted"]));
    });
}

#[test]
fn taints() {
    each_case("taints", |case| {
        let plan = case.snapshot().plan("taints");
        let now: Timestamp = case.text("now").parse().unwrap();
        for (pod, seconds) in case.expected().as_object().unwrap() {
            let step = plan.evictions().iter().find(|step| pod_name(&step["pod"]) == short(pod));
            let due = step.map(|step| step["notBefore"].as_str().map_or(now, |time| time.parse().unwrap()));
            assert_eq!(due.map(|due| due.duration_since(now).as_secs().max(0)), seconds.as_i64(), "{pod}");
        }
    });
}

#[test]
fn drain() {
    each_case("drain", |case| {
        // With one DaemonSet in the input, a missing one is gone, not left out.
        let unrelated = json!({
            "apiVersion": "apps/v1", "kind": "DaemonSet",
            "metadata": {"name": "idle", "namespace": "other", "uid": "idle"},
            "spec": {"selector": {"matchLabels": {"app": "idle"}}, "template": {}},
        });
        let flags = entries(&case.0["flags"]).iter().map(|flag| text(flag).replace(' ', UNBROKEN)).join(" ");
        let plan = case
            .snapshot_of(&[case.items(), &[unrelated]].concat())
            .plan(&format!("drain --node {} --placement advisory {flags}", case.text("node")));

        let is_daemon_set = |owner: &Value| {
            owner["apiVersion"] == "apps/v1"
                && owner["kind"] == "DaemonSet"
                && case.all("DaemonSet").any(|set| set["metadata"]["name"] == owner["name"])
        };
        let daemons = case.pods_where(|pod| entries(&pod["metadata"]["ownerReferences"]).iter().any(is_daemon_set));
        let (expected, terminating) = (case.expected(), case.terminating());
        let blockers = &(&names(&expected["blockers"]) - &daemons) - &terminating;
        assert_eq!(Pods::from_iter(plan.blockers()), blockers);
        assert_eq!(plan.falls_short, !blockers.is_empty(), "exit status 3 must mean a blocked drain");
        if !blockers.is_empty() || expected["refused"] != true {
            assert_eq!(&evicted(&plan) - &terminating, &names(&expected["evicted"]) - &terminating);
        }
    });
}

#[test]
fn shutdown() {
    each_case("shutdown", |case| {
        let answer = case
            .snapshot()
            .file("kubelet.json", &case.0["config"])
            .run(&format!("shutdown --node {} --kubelet-config kubelet.json", case.text("node")));
        if case.expected()["refused"] == true {
            answer.complaint();
            return;
        }
        let grace = |entry: &Value| {
            let name = format!("{}/{}", text(&entry["pod"]["namespace"]), text(&entry["pod"]["name"]));
            (name, json!(number(&entry["gracePeriodSeconds"])))
        };
        let band = |band: &Value| {
            let pods: Map<_, _> = entries(&band["pods"]).iter().map(grace).collect();
            json!([number(&band["priority"]), number(&band["seconds"]), pods])
        };
        let bands: Value = entries(&answer.json()["plan"]["bands"]).iter().map(band).collect();
        assert_eq!(bands, case.expected()["bands"]);
    });
}
