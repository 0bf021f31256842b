//! Changes laid over a view, which stays as it is.

use std::cell::OnceCell;

use foldhash::HashMap;

use super::{
    Profiles,
    demands::DemandsCache,
    sizes::Sizes,
    tally::{Count, Shift, Tallies},
};
use crate::cluster::{Load, NodeId, NodeIndex, NodeSet, Pod, Resources, Taint, View};

/// A point to [roll back](Overlay::rollback) to.
#[derive(Clone, Copy, Debug)]
pub struct Mark(usize);

/// Which list of its node a pod is entered in.
#[derive(Clone, Copy)]
enum Origin {
    /// The pod itself, on the node that the view has it on.
    Resident,
    /// A pod like it, which the overlay put there.
    Arrival,
}

enum Undo<'v> {
    Shift(Shift<'v>, Origin),
    Flag(Flag, NodeId),
}

#[derive(Clone, Copy)]
enum Flag {
    Cordoned,
    Taint(usize),
}

/// What the overlay has done to one node.
#[derive(Default)]
struct Traffic<'v> {
    arrivals: Vec<&'v Pod>,
    /// In the order in which they left.
    departures: Vec<&'v Pod>,
}

/// What the overlay has done to one pod.
#[derive(Default)]
struct Whereabouts {
    /// What has been taken from the pod's count on its own node.
    taken: Count,
    copies: Vec<NodeId>,
}

/// A view with pods moved and nodes cordoned or tainted. It answers where the scheduler would put a pod.
///
/// Every pod given to it must come from its view.
pub struct Overlay<'v> {
    pub(super) view: &'v View,
    pub(super) nodes: &'v NodeIndex,
    pub(super) profiles: &'v Profiles,
    pub(super) loads: Vec<Load>,
    /// At least as many as the claims that each node's pods mount.
    pub(super) claims: Vec<usize>,
    pub(super) attachments: OnceCell<Vec<usize>>,
    /// The nodes on which the view has a terminating pod.
    pub(super) clearing: OnceCell<Vec<NodeId>>,
    /// Cordoned here, beyond the view's own cordons.
    pub(super) cordoned: NodeSet,
    pub(super) taints: Vec<(Taint, NodeSet)>,
    pub(super) nominees: HashMap<NodeId, Vec<&'v Pod>>,
    pub(super) tallies: Tallies<'v>,
    pub(super) demands: DemandsCache<'v>,
    pub(super) sizes: Sizes<'v>,
    traffic: HashMap<NodeId, Traffic<'v>>,
    pods: HashMap<usize, Whereabouts>,
    journal: Vec<Undo<'v>>,
}

impl<'v> Overlay<'v> {
    pub fn new(view: &'v View, profiles: &'v Profiles) -> Self {
        let nodes = view.nodes();
        let (mut loads, mut claims) = (vec![Load::default(); nodes.len()], vec![0; nodes.len()]);
        for (node, host) in view.hosts() {
            (loads[node], claims[node]) = (host.load.clone(), host.claims);
        }
        let mut nominees: HashMap<NodeId, Vec<&Pod>> = HashMap::default();
        for pod in view.nominated() {
            if let Some(node) = nodes.id(&pod.status.nominated_node_name) {
                nominees.entry(node).or_default().push(pod);
            }
        }
        Self {
            view,
            nodes,
            profiles,
            loads,
            claims,
            attachments: OnceCell::new(),
            clearing: OnceCell::new(),
            cordoned: nodes.none(),
            taints: Vec::new(),
            nominees,
            tallies: Tallies::default(),
            demands: DemandsCache::default(),
            sizes: Sizes::default(),
            traffic: HashMap::default(),
            pods: HashMap::default(),
            journal: Vec::new(),
        }
    }

    pub fn view(&self) -> &'v View {
        self.view
    }

    pub fn nodes(&self) -> &'v NodeIndex {
        self.nodes
    }

    /// What the pods on a node request now.
    pub fn requested(&self, node: NodeId) -> &Resources {
        &self.loads[node].requests
    }

    /// The node on which the view has the pod taking room.
    pub fn home(&self, pod: &Pod) -> Option<NodeId> {
        self.nodes.id(&pod.node_name).filter(|_| pod.is_placed())
    }

    /// Whether the pod has been removed from its own node.
    pub fn has_left(&self, pod: &Pod) -> bool {
        self.taken(pod).present != 0
    }

    /// The nodes on which a pod like this one has been added.
    pub fn copies(&self, pod: &Pod) -> &[NodeId] {
        self.pods.get(&pod.id()).map_or(&[], |whereabouts| &whereabouts.copies)
    }

    /// The pods that were added to a node, in the order of their arrival.
    pub fn arrivals(&self, node: NodeId) -> &[&'v Pod] {
        self.traffic.get(&node).map_or(&[], |traffic| &traffic.arrivals)
    }

    /// The pods that were taken off a node, in the order in which they left.
    pub fn departures(&self, node: NodeId) -> &[&'v Pod] {
        self.traffic.get(&node).map_or(&[], |traffic| &traffic.departures)
    }

    /// The pods that take room on a node now: those that stayed, by name, and then the arrivals.
    pub fn pods_on(&self, node: NodeId) -> impl Iterator<Item = &'v Pod> {
        self.residents(node).chain(self.arrivals(node).iter().copied())
    }

    /// Only those that stayed.
    pub fn residents(&self, node: NodeId) -> impl Iterator<Item = &'v Pod> {
        self.view.pods_on(self.nodes.name(node)).filter(|pod| pod.is_placed() && !self.has_left(pod))
    }

    pub fn is_cordoned(&self, node: NodeId) -> bool {
        self.cordoned.contains(node) || self.nodes.cordoned.contains(node)
    }

    fn taken(&self, pod: &Pod) -> Count {
        self.pods.get(&pod.id()).map(|whereabouts| whereabouts.taken).unwrap_or_default()
    }

    /// Starts a pod's deletion. It keeps its room and its ports, and counts for affinity, but no longer for spread.
    pub fn terminate(&mut self, pod: &'v Pod) {
        self.take(pod, 0);
    }

    /// Takes a pod off its own node.
    pub fn remove(&mut self, pod: &'v Pod) {
        self.take(pod, 1);
    }

    fn take(&mut self, pod: &'v Pod, present: i32) {
        let taken = self.taken(pod);
        let change =
            Count { present: (taken.present - present).min(0), lasting: taken.lasting - i32::from(!pod.is_deleted()) };
        if let Some(node) = self.home(pod).filter(|_| change != Count::default()) {
            self.shift(Shift { pod, node, change }, Origin::Resident);
        }
    }

    /// Puts a pod like this one on a node: its replacement, or the pod itself if it is pending.
    pub fn add(&mut self, pod: &'v Pod, node: NodeId) {
        self.shift(Shift { pod, node, change: Count { present: 1, lasting: 1 } }, Origin::Arrival);
    }

    /// Takes off a node what [`Self::add`] put there.
    pub fn withdraw(&mut self, pod: &'v Pod, node: NodeId) {
        if self.copies(pod).contains(&node) {
            self.shift(Shift { pod, node, change: Count { present: -1, lasting: -1 } }, Origin::Arrival);
        }
    }

    fn shift(&mut self, shift: Shift<'v>, origin: Origin) {
        self.tallies.apply(shift);
        self.book(shift, origin, 1);
        self.journal.push(Undo::Shift(shift, origin));
    }

    /// Enters a shift, or with `times` of −1 takes it back.
    fn book(&mut self, Shift { pod, node, change }: Shift<'v>, origin: Origin, times: i32) {
        let (whereabouts, traffic) = (self.pods.entry(pod.id()).or_default(), self.traffic.entry(node).or_default());
        let gained = change.present * times;
        match origin {
            Origin::Resident => {
                whereabouts.taken.present -= gained;
                whereabouts.taken.lasting -= change.lasting * times;
                self.loads[node].add(pod.load(), gained.into());
            }
            Origin::Arrival => {
                if gained > 0 {
                    whereabouts.copies.push(node);
                    traffic.arrivals.push(pod);
                } else {
                    remove_last(&mut whereabouts.copies, |copy| *copy == node);
                    remove_last(&mut traffic.arrivals, |arrival| arrival.id() == pod.id());
                }
                self.loads[node].add(&pod.spec.load, gained.into());
            }
        }
        match (change.present < 0, times > 0) {
            (true, true) => traffic.departures.push(pod),
            (true, false) => _ = traffic.departures.pop(),
            (false, _) => {}
        }
        if gained != 0 {
            self.claims[node] =
                self.claims[node].saturating_add_signed(gained as isize * pod.claim_names().count() as isize);
            self.sizes.touch(node);
        }
    }

    /// Cordons a node, or lifts a cordon that was set here.
    pub fn set_cordon(&mut self, node: NodeId, cordoned: bool) {
        self.set(Flag::Cordoned, node, cordoned);
    }

    /// Taints a node, or lifts a taint that was set here.
    pub fn set_taint(&mut self, node: NodeId, taint: &Taint, tainted: bool) {
        let place = self.taints.iter().position(|(held, _)| held == taint).unwrap_or_else(|| {
            self.taints.push((taint.clone(), self.nodes.none()));
            self.taints.len() - 1
        });
        self.set(Flag::Taint(place), node, tainted);
    }

    fn flagged(&mut self, flag: Flag) -> &mut NodeSet {
        match flag {
            Flag::Cordoned => &mut self.cordoned,
            Flag::Taint(place) => &mut self.taints[place].1,
        }
    }

    fn set(&mut self, flag: Flag, node: NodeId, on: bool) {
        if self.flagged(flag).contains(node) != on {
            self.flagged(flag).toggle(node);
            self.journal.push(Undo::Flag(flag, node));
        }
    }

    pub fn mark(&self) -> Mark {
        Mark(self.journal.len())
    }

    /// Undoes everything since the mark.
    pub fn rollback(&mut self, Mark(length): Mark) {
        while self.journal.len() > length {
            match self.journal.pop() {
                Some(Undo::Shift(shift, origin)) => {
                    self.tallies.undo(shift);
                    self.book(shift, origin, -1);
                }
                Some(Undo::Flag(flag, node)) => self.flagged(flag).toggle(node),
                None => {}
            }
        }
    }

    /// Runs a what-if, and undoes it.
    pub fn trying<T>(&mut self, what_if: impl FnOnce(&mut Self) -> T) -> T {
        let mark = self.mark();
        let answer = what_if(self);
        self.rollback(mark);
        answer
    }
}

fn remove_last<T>(list: &mut Vec<T>, wanted: impl Fn(&T) -> bool) {
    if let Some(place) = list.iter().rposition(wanted) {
        list.remove(place);
    }
}
