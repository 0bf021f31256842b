//! Counts, by node, of the pods that some rule is about, kept current as an overlay changes.

use foldhash::HashMap;

use crate::cluster::{Cohort, NodeId, NodeSet, Pod, Topology, View};

/// A change to what one node holds.
#[derive(Clone, Copy)]
pub struct Shift<'v> {
    pub pod: &'v Pod,
    pub node: NodeId,
    pub change: Count,
}

/// Affinity and host ports count a terminating pod; topology spread does not.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Count {
    pub present: i32,
    pub lasting: i32,
}

#[derive(Default)]
pub struct Tally<'v> {
    by_node: HashMap<NodeId, Count>,
    /// The keys of `by_node`.
    pub holders: NodeSet,
    /// The overlay's changes to these pods, each with its place in the order of all changes.
    pub shifts: Vec<(usize, Shift<'v>)>,
}

impl Tally<'_> {
    fn add(&mut self, node: NodeId, change: Count, times: i32) {
        let count = self.by_node.entry(node).or_default();
        count.present += change.present * times;
        count.lasting += change.lasting * times;
        self.holders.set(node, *count != Count::default());
        if *count == Count::default() {
            self.by_node.remove(&node);
        }
    }

    pub fn on(&self, node: NodeId) -> Count {
        self.by_node.get(&node).copied().unwrap_or_default()
    }

    /// The nodes that hold one of the pods, in no order.
    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, Count)> {
        self.by_node.iter().map(|(node, count)| (*node, *count))
    }
}

/// A number for each domain of a topology. Most are zero.
pub struct Field<'v> {
    pub topology: &'v Topology,
    values: Vec<i32>,
    /// The domains that were added to. One whose sum came back to zero can be listed again.
    pub touched: Vec<usize>,
}

impl<'v> Field<'v> {
    pub fn new(topology: &'v Topology, amounts: impl Iterator<Item = (NodeId, i32)>) -> Self {
        let mut field = Self { topology, values: vec![0; topology.values.len()], touched: Vec::new() };
        field.add(amounts);
        field
    }

    pub fn add(&mut self, amounts: impl Iterator<Item = (NodeId, i32)>) {
        for (node, amount) in amounts.filter(|(_, amount)| *amount != 0) {
            if let Some(domain) = self.topology.domain(node) {
                if self.values[domain] == 0 {
                    self.touched.push(domain);
                }
                self.values[domain] = self.values[domain].saturating_add(amount);
            }
        }
    }

    pub fn of_domain(&self, domain: usize) -> i64 {
        self.values[domain].into()
    }

    /// `None` for a node that lacks the label.
    pub fn at(&self, node: NodeId) -> Option<i64> {
        self.topology.domain(node).map(|domain| self.of_domain(domain))
    }
}

pub type TallyId = usize;

#[derive(Default)]
struct Followed<'v> {
    shifts: Vec<(usize, Shift<'v>)>,
    tallies: Vec<TallyId>,
}

#[derive(Default)]
pub struct Tallies<'v> {
    tallies: Vec<Tally<'v>>,
    by_cohorts: HashMap<Vec<usize>, TallyId>,
    cohorts: HashMap<Cohort<&'v Pod>, Followed<'v>>,
    shifts: usize,
}

impl<'v> Tallies<'v> {
    pub fn get(&self, id: TallyId) -> &Tally<'v> {
        &self.tallies[id]
    }

    /// Whether a tally is about this pod.
    pub fn counts(&self, id: TallyId, pod: &'v Pod) -> bool {
        self.cohorts.get(&Cohort(pod)).is_some_and(|followed| followed.tallies.contains(&id))
    }

    /// The tally of these cohorts' pods. Rules that come to the same cohorts share one.
    pub fn of(&mut self, view: &'v View, mut cohorts: Vec<&'v Cohort>) -> TallyId {
        cohorts.sort_unstable_by_key(|cohort| cohort.0.id());
        cohorts.dedup_by_key(|cohort| cohort.0.id());
        let fresh = self.tallies.len();
        let id = *self.by_cohorts.entry(cohorts.iter().map(|cohort| cohort.0.id()).collect()).or_insert(fresh);
        if id != fresh {
            return id;
        }
        let nodes = view.nodes();
        let mut tally = Tally { holders: nodes.none(), ..Tally::default() };
        for cohort in cohorts {
            let places = view.places(cohort);
            tally.by_node.reserve(places.len().min(nodes.len()));
            for place in places {
                if let Some(node) = nodes.id(&place.node) {
                    tally.add(node, Count { present: 1, lasting: (!place.is_deleted).into() }, 1);
                }
            }
            let followed = self.cohorts.entry(Cohort(&cohort.0)).or_default();
            followed.tallies.push(id);
            followed.shifts.iter().for_each(|(_, shift)| tally.add(shift.node, shift.change, 1));
            tally.shifts.extend(&followed.shifts);
        }
        tally.shifts.sort_unstable_by_key(|(order, _)| *order);
        self.tallies.push(tally);
        id
    }

    pub fn apply(&mut self, shift: Shift<'v>) {
        self.shifts += 1;
        let followed = self.cohorts.entry(Cohort(shift.pod)).or_default();
        followed.shifts.push((self.shifts, shift));
        for id in &followed.tallies {
            self.tallies[*id].add(shift.node, shift.change, 1);
            self.tallies[*id].shifts.push((self.shifts, shift));
        }
    }

    /// Takes back the latest shift.
    pub fn undo(&mut self, shift: Shift<'v>) {
        let followed = self.cohorts.entry(Cohort(shift.pod)).or_default();
        followed.shifts.pop();
        for id in &followed.tallies {
            self.tallies[*id].add(shift.node, shift.change, -1);
            self.tallies[*id].shifts.pop();
        }
    }
}
