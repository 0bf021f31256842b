//! What the strategies do better than the descheduler's, alone and together.

use serde_json::{Value, json};

use super::{
    DUPLICATES, EVICTOR, LOW, WORDS, cooling, one_day, packing, policy, preferring, rebalance, spreading, with_policy,
};
use crate::support::{Cluster, HOST, Plan, ZONE, app, entries, node, number};

/// `n1` with pinned load and one pod of each size and priority, and two empty nodes.
fn hot_node(pinned: f64, pods: &[(&str, f64, i32)]) -> Cluster {
    let cluster = Cluster::of(["n1", "n2", "n3"]).with(app("load", pinned).pinned("n1"));
    pods.iter()
        .fold(cluster, |cluster, (name, cpus, priority)| cluster.with(app(name, *cpus).on(["n1"]).priority(*priority)))
}

fn measure(plan: &Plan, name: &str) -> [i64; 2] {
    let found = entries(&plan.json["measures"]).iter().find(|measure| measure["name"] == name).unwrap();
    ["before", "after"].map(|field| number(&found[field]))
}

#[test]
fn cooling_takes_the_smallest_pod_that_is_enough() {
    let plan = rebalance(&hot_node(2.0, &[("a", 1.0, 0), ("b", 1.0, 0), ("c", 2.0, 0), ("d", 3.0, 0)]), &[cooling()]);
    assert_eq!(plan.evicted(), ["c-0"]);
    assert_eq!((measure(&plan, "hot nodes"), measure(&plan, "points over target")), ([1, 0], [20, 0]));
}

#[test]
fn cooling_spares_a_higher_priority_while_lower_ones_are_enough() {
    let cluster = hot_node(5.0, &[("a", 1.0, -1), ("b", 1.0, -1), ("vital", 2.0, 9)]);
    assert_eq!(rebalance(&cluster, &[cooling()]).evicted(), ["a-0", "b-0"]);
}

#[test]
fn cooling_evicts_no_pod_that_a_later_one_makes_needless() {
    let protected = app("b", 1.0).on(["n1"]).priority(-1).min_available(1);
    let cluster = hot_node(5.0, &[("a", 1.0, -1), ("vital", 2.0, 9)]).with(protected);
    assert_eq!(rebalance(&cluster, &[cooling()]).evicted(), ["vital-0"]);
}

#[test]
fn cooling_takes_lower_qos_and_then_pods_that_do_not_ask_to_stay() {
    let guaranteed =
        app("a", 1.0).on(["n1"]).container(json!({"resources": {"limits": {"cpu": "1", "memory": "1Gi"}}}));
    let reluctant = app("b", 1.0).on(["n1"]).annotate("descheduler.alpha.kubernetes.io/prefer-no-eviction", "");
    let cluster = |pinned| hot_node(pinned, &[("c", 1.0, 0)]).with(guaranteed.clone()).with(reluctant.clone());
    assert_eq!(rebalance(&cluster(5.0), &[cooling()]).evicted(), ["c-0"]);
    assert_eq!(rebalance(&cluster(6.0), &[cooling()]).evicted(), ["b-0", "c-0"]);
}

#[test]
fn cooling_keeps_to_its_own_arguments() {
    let cluster = hot_node(6.0, &[("a", 1.0, 0), ("b", 1.0, 0), ("c", 1.0, 0)]);
    let evictions = |key: &str, value: Value| {
        let (name, mut args) = cooling();
        args[key] = value;
        rebalance(&cluster, &[(name, args)]).evictions().len()
    };
    assert_eq!(evictions("numberOfNodes", json!(1)), 2);
    assert_eq!(evictions("numberOfNodes", json!(2)), 0);
    assert_eq!(evictions("evictionLimits", json!({"node": 1})), 1);
    assert_eq!(evictions("evictableNamespaces", json!({"exclude": ["default"]})), 0);
    // The mean is 30%, so the target is 80%.
    let deviating = json!({"useDeviationThresholds": true, "thresholds": {"cpu": 10}, "targetThresholds": {"cpu": 50}});
    assert_eq!(rebalance(&cluster, &[(LOW, deviating)]).evictions().len(), 1);
}

#[test]
fn cooling_can_go_by_actual_usage() {
    let metrics = |kind: &str, name: &str, cpu: &str| {
        let (usage, namespace) = (json!({"cpu": cpu, "memory": "1Gi"}), (kind == "PodMetrics").then_some("default"));
        json!({"apiVersion": "metrics.k8s.io/v1beta1", "kind": kind, "metadata": {"name": name, "namespace": namespace},
               "usage": usage, "containers": [{"name": "main", "usage": usage}]})
    };
    let (name, mut args) = cooling();
    args["metricsUtilization"] = json!({"source": "KubernetesMetrics"});
    let plugins = [(name, args)];
    let cluster = hot_node(1.0, &[("busy", 1.0, 0), ("idle", 3.0, 0)]);
    let refused = with_policy(&cluster, policy(&plugins)).run(&format!("plan {WORDS}"));
    assert!(refused.complaint().contains("the input has no NodeMetrics"));

    let cluster = (cluster.with(metrics("NodeMetrics", "n1", "9")).with(metrics("NodeMetrics", "n2", "100m")))
        .with(metrics("PodMetrics", "busy-0", "4"))
        .with(metrics("PodMetrics", "idle-0", "10m"));
    let plan = rebalance(&cluster, &plugins);
    assert_eq!((plan.evicted(), plan.destination("busy-0")), (vec!["busy-0".into()], "n2"));
    assert_eq!(measure(&plan, "points over target"), [20, 0]);
    assert!(plan.warnings().contains("such as n3"));
}

#[test]
fn packing_empties_a_node_whole_or_not_at_all() {
    let cluster = Cluster::of(["n1", "n2", "n3"])
        .with(app("load", 5.0).pinned("n3"))
        .with(app("logs", 0.1).kind("DaemonSet").on(["n1", "n2", "n3"]))
        .with(app("web", 1.0).on(["n1", "n2"]))
        .with(app("bare", 1.0).kind("Pod").on(["n2"]));
    let plan = with_policy(&cluster, policy(&[packing()])).plan(&format!("{WORDS} --steer"));
    assert_eq!(plan.evicted(), ["web-0"]);
    assert!(plan.why("web-1").contains("NODE_BLOCKED: default/bare-0 stays"));
    assert_eq!(measure(&plan, "nodes in use"), [3, 2]);
}

#[test]
fn packing_evicts_nothing_that_a_spreading_scheduler_would_put_on_an_empty_node() {
    let cluster = Cluster::of(["n1", "n2", "n3"]).with(app("load", 5.0).pinned("n3")).with(app("web", 1.0).on(["n1"]));
    let plan = rebalance(&cluster, &[packing()]);
    assert!(plan.evicted().is_empty());
    assert!(plan.why("web-0").contains("would no longer be empty"));
}

#[test]
fn duplicates_and_skew_go_only_as_far_as_needed() {
    let nodes = Cluster::default().with(node("n1").zone("a")).with(node("n2").zone("b"));
    let cluster = nodes.with(app("api", 0.5).on(["n1"; 5]).spread(ZONE, "DoNotSchedule"));
    let plan = rebalance(&cluster, &[(DUPLICATES, json!({})), spreading()]);
    assert_eq!(plan.evicted(), ["api-0", "api-1"]);
    assert_eq!((measure(&plan, "violations"), measure(&plan, "excess skew")), ([2, 0], [4, 0]));
}

#[test]
fn one_of_two_pods_that_shun_each_other_goes() {
    let cluster = Cluster::of(["n1", "n2"])
        .with(app("a", 1.0).on(["n1"]).shuns("b", HOST).priority(5))
        .with(app("b", 1.0).on(["n1"]).shuns("a", HOST));
    assert_eq!(rebalance(&cluster, &[("RemovePodsViolatingInterPodAntiAffinity", json!({}))]).evicted(), ["b-0"]);
}

#[test]
fn cooling_does_not_undo_an_earlier_strategy() {
    let cluster = Cluster::of(["n1", "n2"]).with(app("load", 7.0).pinned("n1"));
    let twins = cluster.clone().with(app("api", 1.0).on(["n1", "n2"]));
    let steered = |cluster, plugins: &[_]| with_policy(cluster, policy(plugins)).plan(&format!("{WORDS} --steer"));
    assert_eq!(steered(&twins, &[cooling()]).evicted(), ["api-0"]);
    assert!(
        steered(&twins, &[(DUPLICATES, json!({})), cooling()]).why("api-0").contains("RemoveDuplicates is against")
    );

    let fond = cluster.with(app("api", 1.0).on(["n1"]).spec(preferring("n1")));
    let affinity = json!({"nodeAffinityType": ["preferredDuringSchedulingIgnoredDuringExecution"]});
    let plan = steered(&fond, &[("RemovePodsViolatingNodeAffinity", affinity), cooling()]);
    assert!(plan.why("api-0").contains("likes that node less"));
}

#[test]
fn a_pod_stays_whose_replacement_would_meet_the_same_taint() {
    let soft = |name| node(name).taint("old", "PreferNoSchedule");
    let cluster = Cluster::default().with(soft("n1")).with(soft("n2")).with(app("api", 1.0).on(["n1"]));
    let plugins = [("RemovePodsViolatingNodeTaints", json!({"includePreferNoSchedule": true}))];
    rebalance(&cluster, &plugins).reason("api-0", "NO_GAIN");
    assert_eq!(rebalance(&cluster.with(node("n3")), &plugins).destination("api-0"), "n3");
}

#[test]
fn node_fit_wants_room_on_one_of_the_evictors_nodes() {
    let cluster =
        Cluster::of(["n1", "n2"]).with(node("n3").cpus(0.5).label("pool", "new")).with(app("api", 1.0).on(["n1"]));
    let plan = rebalance(&cluster, &[(EVICTOR, json!({"nodeFit": true, "nodeSelector": "pool=new"})), one_day()]);
    assert!(plan.why("api-0").contains("NO_DESTINATION: the other nodes that can take its replacement are outside"));
}

#[test]
fn only_a_true_opt_in_lifts_a_protection() {
    let bare =
        |name, value| app(name, 1.0).kind("Pod").on(["n1"]).annotate("descheduler.alpha.kubernetes.io/evict", value);
    let plan = rebalance(&Cluster::of(["n1", "n2"]).with(bare("yes", "true")).with(bare("no", "false")), &[one_day()]);
    assert_eq!(plan.evicted(), ["yes-0"]);
    plan.reason("no-0", "NO_CONTROLLER");
}

#[test]
fn a_pod_gets_the_room_that_a_later_strategy_frees() {
    let term = json!({"matchExpressions": [{"key": HOST, "operator": "In", "values": ["n3"]}]});
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    let cluster = (Cluster::of(["n2"]).with(node("n1").taint("old", "NoSchedule")).with(node("n3").cpus(5.0)))
        .with(app("big", 6.0).on(["n1"]))
        .with(app("stray", 5.0).on(["n2"]).spec(json!({"affinity": {"nodeAffinity": required}})));
    let affinity = json!({"nodeAffinityType": ["requiredDuringSchedulingIgnoredDuringExecution"]});
    let plugins = [("RemovePodsViolatingNodeTaints", json!({})), ("RemovePodsViolatingNodeAffinity", affinity)];
    let plan = rebalance(&cluster, &plugins);
    assert_eq!((plan.destination("big-0"), plan.after("big-0")), ("n2", vec!["stray-0".into()]));
    assert!(plan.skipped().is_empty());
}

#[test]
fn a_second_turn_does_not_renew_the_limit_for_a_node() {
    let (name, mut args) = cooling();
    args["evictionLimits"] = json!({"node": 1});
    let plan = rebalance(&hot_node(7.5, &[("a", 1.0, 0), ("b", 1.0, 0)]), &[(name, args)]);
    plan.reason("load-0", "NO_GAIN");
    assert_eq!(plan.evicted(), ["a-0"]);
}

#[test]
fn revisions_are_spread_each_on_its_own() {
    let rule = json!({"maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": "DoNotSchedule",
                      "labelSelector": {"matchLabels": {"tier": "web"}}, "matchLabelKeys": ["app"]});
    let revision = |name| app(name, 1.0).label("tier", "web").spec(json!({"topologySpreadConstraints": [rule]}));
    let cluster = Cluster::of(["n1", "n2"]).with(revision("a").on(["n1", "n2"])).with(revision("b").on(["n1", "n1"]));
    let plan = rebalance(&cluster, &[spreading()]);
    assert_eq!((plan.evicted(), measure(&plan, "excess skew")), (vec!["b-0".into()], [1, 0]));
}

#[test]
fn the_taints_of_a_running_plan_evict_nothing() {
    let marked = node("n1").taint("rehome.io/making-room", "NoSchedule").taint("rehome.io/rolling", "PreferNoSchedule");
    let cluster = Cluster::of(["n2"]).with(marked).with(app("api", 1.0).on(["n1"]));
    let plugins = [("RemovePodsViolatingNodeTaints", json!({"includePreferNoSchedule": true}))];
    assert!(rebalance(&cluster, &plugins).evicted().is_empty());
}

#[test]
fn an_old_pod_that_would_come_back_goes_last_unless_evictions_are_limited() {
    let cluster = Cluster::of(["n1", "n2", "n3"]).with(app("a", 1.0).pinned("n1")).with(app("b", 1.0).on(["n2"]));
    let order = |plan: Plan| plan.evictions().iter().map(|it| it["pod"]["name"].clone()).collect::<Vec<_>>();
    assert_eq!(order(rebalance(&cluster, &[one_day()])), ["b-0", "a-0"]);
    let mut limited = policy(&[one_day()]);
    limited["maxNoOfPodsToEvictTotal"] = json!(1);
    assert_eq!(order(with_policy(&cluster, limited).plan(WORDS)), ["a-0"]);
}
