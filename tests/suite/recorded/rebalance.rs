//! Cases answered by the descheduler.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::json;

use super::{Case, Pods, each_case, evicted, names};
use crate::support::{Cluster, Plan, entries, pod_name};

/// Pods that the descheduler evicts, and that stay for a promise which could apply to them.
fn excused(case: &Case, plan: &Plan, wanted: &Pods) -> Pods {
    let uses = |strategy: &str| entries(&case.0["strategies"]).iter().any(|name| name == strategy);
    let by_affinity = uses("RemovePodsViolatingNodeAffinity");
    let needs_fit = by_affinity || case.0["policy"].to_string().contains(r#""nodeFit":true"#);
    let needs_gain = by_affinity || uses("RemovePodsViolatingNodeTaints");
    let mut spared_owners = BTreeSet::new();
    let is_excused = |name: &String| {
        let (pod, why) = (case.pod(name), plan.why(name));
        let spec = pod["spec"].to_string();
        let pinned =
            ["persistentVolumeClaim", "kubernetes.io/hostname", "matchFields"].iter().any(|tie| spec.contains(tie));
        (why.contains("NO_DESTINATION") && (needs_fit || pinned))
            || (why.contains("NO_GAIN") && needs_gain)
            || (why.contains("LAST_REPLICA") && spared_owners.insert(pod["metadata"]["ownerReferences"].to_string()))
    };
    let staying = plan.skipped().iter().map(|entry| pod_name(&entry["pod"]));
    staying.filter(|name| wanted.contains(name)).filter(is_excused).collect()
}

#[test]
fn rebalance() {
    each_case("rebalance", |case| {
        let (policy, expected) = (&case.0["policy"], case.expected());
        let plan =
            case.snapshot().file("policy.json", policy).plan("rebalance --policy policy.json --placement advisory");
        for (limit, scope) in [
            ("maxNoOfPodsToEvictTotal", "/none"),
            ("maxNoOfPodsToEvictPerNode", "/node"),
            ("maxNoOfPodsToEvictPerNamespace", "/pod/namespace"),
        ] {
            let most = plan.evictions().iter().counts_by(|step| step.pointer(scope)).into_values().max().unwrap_or(0);
            assert!(policy[limit].as_u64().is_none_or(|limit| most as u64 <= limit), "{limit} is exceeded");
        }

        let spared_on_purpose = case.pods_where(|pod| {
            let notes = &pod["metadata"]["annotations"];
            !notes["kubernetes.io/config.mirror"].is_null() || notes["descheduler.alpha.kubernetes.io/evict"] == "false"
        });
        let unjudged = &case.terminating() | &spared_on_purpose;
        let (got, wanted) = (&evicted(&plan) - &unjudged, &names(&expected["runs"][0]) - &unjudged);
        if expected["exact"] == true {
            assert_eq!(&got | &excused(case, &plan, &wanted), wanted);
        } else if !wanted.is_empty() && entries(&expected["runs"]).iter().all(|run| !entries(run).is_empty()) {
            assert!(!got.is_empty() || !plan.skipped().is_empty(), "nothing is evicted or explained");
        }
    });
}

#[test]
fn bad_policies() {
    let sound = json!({"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [{
        "name": "main", "pluginConfig": [{"name": "RemoveDuplicates"}],
        "plugins": {"balance": {"enabled": ["RemoveDuplicates"]}},
    }]});
    Cluster::of(["one", "two"]).snapshot().file("policy.json", sound).plan("rebalance --policy policy.json");
    each_case("bad-policies", |case| {
        let snapshot = Cluster::of(["one", "two"]).snapshot().file("policy.json", &case.0["policy"]);
        snapshot.run("plan rebalance --policy policy.json").complaint();
    });
}
