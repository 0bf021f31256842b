//! Seeded, small clusters that use every rule that the checker knows.

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::{App, Cluster, HOST, ZONE, app, node};

/// The same cases on every run. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` draw others, and more.
pub fn seeded(cases: u32) -> Config {
    let mut config = Config { failure_persistence: None, max_shrink_iters: 400, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        (config.rng_seed, config.cases) = (RngSeed::Fixed(1), cases);
    }
    config
}

/// A rule of scheduling. The numbers name other apps.
#[derive(Clone, Debug)]
pub enum Rule {
    HostPort,
    Shuns(usize, &'static str),
    Joins(usize, &'static str),
    Spread(&'static str),
    OnlyZone(&'static str),
    Tolerates,
}

#[derive(Clone, Debug)]
pub struct AppSketch {
    pub cpus: u32,
    pub kind: &'static str,
    pub priority: i32,
    pub rules: Vec<Rule>,
    pub max_unavailable: Option<u32>,
    pub unready: usize,
    /// Where each replica would like to be. One that finds no room anywhere is left out.
    pub homes: Vec<Index>,
}

#[derive(Clone, Debug)]
pub struct NodeSketch {
    pub cpus: u32,
    pub zone: &'static str,
    pub tainted: bool,
}

/// A cluster in brief, which is what a failing test prints. Nodes are `n0`, `n1`, …, and apps `a0`, `a1`, ….
#[derive(Clone, Debug)]
pub struct Sketch {
    pub nodes: Vec<NodeSketch>,
    pub apps: Vec<AppSketch>,
}

pub fn rules() -> impl Strategy<Value = Vec<Rule>> {
    let topology = || prop_oneof![2 => Just(HOST), 1 => Just(ZONE)];
    let rule = prop_oneof![
        1 => Just(Rule::HostPort),
        2 => (0..4usize, topology()).prop_map(|(other, topology)| Rule::Shuns(other, topology)),
        1 => (0..4usize, topology()).prop_map(|(other, topology)| Rule::Joins(other, topology)),
        2 => topology().prop_map(Rule::Spread),
        1 => select(&["a", "b"][..]).prop_map(Rule::OnlyZone),
        1 => Just(Rule::Tolerates),
    ];
    prop_oneof![4 => vec(rule.clone(), 0..2), 1 => vec(rule, 2)]
}

/// Clusters of up to `nodes` nodes and `apps` workloads. Pods fit their nodes, but may break other rules, as running
/// pods do.
pub fn sketches(nodes: usize, apps: usize) -> impl Strategy<Value = Sketch> {
    let node = (select(&[6, 10, 16][..]), select(&["a", "b", "c"][..]), proptest::bool::weighted(0.1))
        .prop_map(|(cpus, zone, tainted)| NodeSketch { cpus, zone, tainted });
    let app = (
        1..5u32,
        prop_oneof![4 => Just("Deployment"), 1 => Just("StatefulSet")],
        select(&[0, 0, 5, 10, 1000][..]),
        rules(),
        weighted(0.5, prop_oneof![1 => Just(0u32), 6 => 1..3u32]),
        prop_oneof![9 => Just(0usize), 1 => 1..3usize],
        vec(any::<Index>(), 1..6),
    )
        .prop_map(|(cpus, kind, priority, rules, max_unavailable, unready, homes)| AppSketch {
            cpus,
            kind,
            priority,
            rules,
            max_unavailable,
            unready,
            homes,
        });
    (vec(node, 2..=nodes), vec(app, 2..=apps)).prop_map(|(nodes, apps)| Sketch { nodes, apps })
}

impl Rule {
    pub fn apply(app: App, rule: &Self) -> App {
        match *rule {
            Self::HostPort => app.host_port(443),
            Self::Shuns(other, topology) => app.shuns(&format!("a{other}"), topology),
            Self::Joins(other, topology) => app.joins(&format!("a{other}"), topology),
            Self::Spread(topology) => app.spread(topology, "DoNotSchedule"),
            Self::OnlyZone(zone) => app.spec(json!({"nodeSelector": {ZONE: zone}})),
            Self::Tolerates => app.tolerates("special"),
        }
    }
}

impl Sketch {
    pub fn build(&self) -> Cluster {
        let mut cluster = Cluster::default();
        for (index, sketch) in self.nodes.iter().enumerate() {
            let plain = node(&format!("n{index}")).cpus(sketch.cpus.into()).zone(sketch.zone);
            cluster = cluster.with(if sketch.tainted { plain.taint("special", "NoSchedule") } else { plain });
        }
        let mut free: Vec<u32> = self.nodes.iter().map(|node| node.cpus).collect();
        for (index, sketch) in self.apps.iter().enumerate() {
            let plain = app(&format!("a{index}"), sketch.cpus.into()).kind(sketch.kind).priority(sketch.priority);
            let mut built = sketch.rules.iter().fold(plain.unready(sketch.unready), Rule::apply);
            for wish in &sketch.homes {
                let mut from_wish = (0..free.len()).map(|step| (wish.index(free.len()) + step) % free.len());
                if let Some(home) = from_wish.find(|&home| free[home] >= sketch.cpus) {
                    free[home] -= sketch.cpus;
                    built = built.on([format!("n{home}")]);
                }
            }
            cluster = cluster.with(sketch.max_unavailable.into_iter().fold(built, App::max_unavailable));
        }
        cluster
    }
}
