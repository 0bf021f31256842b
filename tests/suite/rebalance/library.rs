//! Rebalancing through the library: plugins of one's own, and the check at a claim.

use rehome::{
    cluster::View,
    guard::Code,
    plan::{self, Intent, Rebalance, Recheck, Rechecked, Request, rebalance::Policy},
};

use super::{cooling, policy};
use crate::{
    library::view,
    support::{Cluster, NOW, app, node},
};

#[path = "../../../examples/custom_plugins.rs"]
#[expect(dead_code, reason = "its main reads standard input")]
mod example;

#[test]
fn the_example_adds_a_strategy_and_a_filter() {
    let retiring = |name, zone| node(name).zone(zone).label("example.com/retiring", "");
    let cluster = (Cluster::default().with(retiring("n1", "a")).with(retiring("n2", "b")))
        .with(node("n3").zone("a").cpus(100.0))
        .with(app("near", 1.0).on(["n1"]))
        .with(app("far", 1.0).on(["n2"]));
    let plan = example::retire(cluster.list().to_string().as_bytes(), NOW.parse().unwrap()).unwrap();
    let ([moved], [kept]) = (&plan.evictions[..], &plan.skipped[..]) else { panic!("{plan:#?}") };
    assert_eq!((&*moved.pod.as_ref().unwrap().name, &*moved.destination), ("near-0", "n3"));
    assert_eq!(
        (&*kept.pod.as_ref().unwrap().name, kept.reasons[0].message.as_str()),
        ("far-0", "n3 is in another zone")
    );
}

#[test]
fn a_claim_is_refused_once_the_gain_is_gone() {
    let view = |here: f64, there: f64| {
        let cluster = Cluster::of(["n1", "n2"]).with(app("api", 2.0).on(["n1"]));
        view(&cluster.with(app("here", here).pinned("n1")).with(app("there", there).pinned("n2")))
    };
    let policy = Policy::read(policy(&[cooling()]).to_string().as_bytes()).unwrap();
    let request = Request::new(NOW.parse().unwrap(), Intent::Rebalance(Rebalance { policy, steer: true }));
    let plan = plan::plan(&view(6.0, 1.0), &request).unwrap();
    let claim = |view: View| match Recheck::new(&view, &request, &plan.node_steps).check(&plan.evictions[0]) {
        Rechecked::Refused(refusal) => Some(refusal.reasons[0].code),
        Rechecked::Go(_) | Rechecked::Gone => None,
    };
    assert_eq!(claim(view(6.0, 4.0)), None);
    assert_eq!(claim(view(4.0, 1.0)), Some(Code::NoGain), "the node has cooled by itself");
    assert_eq!(claim(view(6.0, 6.0)), Some(Code::NoGain), "the destination has filled up");
}
