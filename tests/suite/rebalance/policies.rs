//! How a policy is read: in which wrapping, and what is refused or warned of.

use serde_json::{Value, json};

use super::{EVICTOR, LOW, WORDS, cooling, one_day, policy, with_policy};
use crate::support::{Cluster, app};

fn cluster() -> Cluster {
    Cluster::of(["n1", "n2"]).with(app("api", 1.0).on(["n1"]))
}

fn complaint(policy: Value) -> String {
    with_policy(&cluster(), policy).run(&format!("plan {WORDS}")).complaint().into()
}

#[test]
fn a_policy_may_come_in_its_config_map() {
    let data = json!({"policy.yaml": policy(&[one_day()]).to_string(), "notes": "none"});
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "descheduler"}, "data": data});
    assert_eq!(with_policy(&cluster(), map).plan(WORDS).evicted(), ["api-0"]);
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let (_, mut args) = cooling();
    args["metricsUtilization"] = json!({"source": "Prometheus", "prometheus": {"query": "up"}});
    assert!(complaint(policy(&[(LOW, args)])).contains("metricsUtilization: Rehome cannot read usage from Prometheus"));

    let mut provided = policy(&[one_day()]);
    provided["metricsProviders"] = json!([{"source": "Prometheus"}]);
    assert!(complaint(provided).contains("metricsProviders[0]: Rehome cannot read usage from Prometheus"));

    let by_class = (EVICTOR, json!({"priorityThreshold": {"name": "gold"}}));
    assert!(complaint(policy(&[by_class, one_day()])).contains("PriorityClass \"gold\""));
}

#[test]
fn a_slip_is_named_with_its_place() {
    let slip = complaint(policy(&[("PodLifeTime", json!({"maxPodLifeTimeSeconds": "soon"}))]));
    assert!(slip.contains("profiles[0].pluginConfig[0] (PodLifeTime): args.maxPodLifeTimeSeconds"), "{slip}");
    assert!(complaint(policy(&[("PodLifetime", json!({}))])).contains("the nearest name is PodLifeTime"));
}

#[test]
fn what_the_descheduler_ignores_silently_gets_a_warning() {
    let mut policy = policy(&[(EVICTOR, json!({"minReplicas": 1})), one_day()]);
    policy["maxNoOfPodsToEvictPerZone"] = json!(1);
    policy["profiles"][0]["plugins"]["deschedule"]["disabled"] = json!(["PodLifeTime"]);
    let plan = with_policy(&cluster(), policy).plan(WORDS);
    assert_eq!(plan.evicted(), ["api-0"]);
    for setting in ["maxNoOfPodsToEvictPerZone", "plugins.deschedule.disabled", "minReplicas"] {
        assert!(plan.warnings().contains(&format!("{setting} has no effect")), "{}", plan.warnings());
    }
}
