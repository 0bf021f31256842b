//! What would have to go for a pod to pass the filters on a node.

use std::{borrow::Cow, rc::Rc};

use foldhash::HashMap;
use itertools::Itertools;

use super::{Filter, Overlay, Screening, demands::Bond, tally::TallyId, volumes::claim_of};
use crate::cluster::{NodeId, NodeSet, Pod, Resources};

/// Pods that one rule counts against a newcomer. They can be on other nodes.
pub struct Crowd<'v> {
    pub pods: Rc<[&'v Pod]>,
    /// At least so many must go. It can be more than there are, as pods that the overlay added cannot.
    pub surplus: i64,
}

/// The pods of each rule and domain, as all nodes of a zone ask for the same. It holds for one screening.
#[derive(Default)]
pub struct Crowds<'v>(HashMap<(TallyId, &'v str, usize), Rc<[&'v Pod]>>);

impl<'v> Screening<'v> {
    /// The requests that the pod's scheduler checks.
    pub fn asked(&self) -> Cow<'v, Resources> {
        let profile = self.demands.profile;
        if profile.disabled_filters.contains(&Filter::Resources.plugin()) {
            return Cow::Owned(Resources::default());
        }
        profile.checked(&self.pod.spec.load.requests)
    }

    /// Whether resources and [crowds](Overlay::crowds) tell exactly when the pod passes.
    pub fn is_linear(&self) -> bool {
        let is_spread = self.demands.spreads.iter().any(|spread| spread.constraint.is_hard());
        let attaches = self.pod.claim_names().next().is_some() || self.pod.volumes.iter().any(|it| it.disk().is_some());
        !is_spread && self.demands.near.is_empty() && !attaches
    }

    /// Whether other pods bear on this one only through what they request.
    pub fn needs_only_room(&self) -> bool {
        let demands = &self.demands;
        self.is_linear() && demands.apart.is_empty() && demands.shunned_by.is_empty() && demands.port_holders.is_none()
    }
}

impl<'v> Overlay<'v> {
    /// Takes every terminating pod off its node, and returns those nodes.
    pub fn remove_terminating(&mut self) -> NodeSet {
        let (view, mut clearing) = (self.view, self.nodes.none());
        let hosts = view.hosts().filter(|(_, host)| host.briefs.first().is_some_and(|it| !it.is_lasting));
        for node in self.clearing.get_or_init(|| hosts.map(|(node, _)| node).sorted_unstable().collect()).clone() {
            view.pods_on(view.nodes().name(node)).filter(|pod| pod.is_deleted()).for_each(|pod| self.remove(pod));
            clearing.insert(node);
        }
        clearing
    }

    /// For each of a pod's required affinities, the pod of highest priority that satisfies it on the node.
    pub fn companions(&mut self, pod: &'v Pod, node: NodeId) -> Vec<&'v Pod> {
        let demands = self.demands(pod);
        let companion = |bond: &Bond<'v>| {
            let nodes = bond.topology.members[bond.topology.domain(node)?].iter();
            let holders = nodes.filter(|node| self.tallies.get(bond.tally).on(**node).present > 0);
            let pods = holders.flat_map(|node| self.residents(*node)).filter(|it| self.tallies.counts(bond.tally, it));
            pods.max_by_key(|other| self.view.priority(other))
        };
        demands.near.iter().filter_map(companion).collect()
    }

    /// What a node has no room for: the requests of its pods, and of the nominees that `pod` must yield to.
    pub fn committed(&self, pod: &Pod, node: NodeId) -> Cow<'_, Resources> {
        let mut committed = Cow::Borrowed(self.requested(node));
        self.waiting(pod, node).for_each(|nominee| committed.to_mut().add(&nominee.spec.load.requests, 1));
        committed
    }

    /// One crowd for each rule, other than resources, that the pod fails on the node.
    pub fn crowds(&self, screening: &Screening<'v>, node: NodeId, known: &mut Crowds<'v>) -> Vec<Crowd<'v>> {
        let (pod, demands, view) = (screening.pod, &screening.demands, self.view);
        let fails = |filter| screening.failures(node).any(|failed| failed == filter);
        let mut among = |id: TallyId, key: &'v str, domain: usize, nodes: &[NodeId]| {
            let holders = nodes.iter().copied().filter(|node| self.tallies.get(id).on(*node).present > 0);
            let pods = holders.flat_map(|node| self.residents(node)).filter(|other| self.tallies.counts(id, other));
            known.0.entry((id, key, domain)).or_insert_with(|| pods.collect()).clone()
        };
        let present =
            |id, nodes: &[NodeId]| nodes.iter().map(|node| self.tallies.get(id).on(*node).present).sum::<i32>();
        let mut crowds = Vec::new();

        let shunning = [(Filter::PodAntiAffinity, &demands.apart), (Filter::ExistingAntiAffinity, &demands.shunned_by)];
        for bond in shunning.into_iter().filter(|(filter, _)| fails(*filter)).flat_map(|(_, bonds)| bonds) {
            let Some(domain) = bond.topology.domain(node) else { continue };
            let nodes = &bond.topology.members[domain];
            let surplus = present(bond.tally, nodes).into();
            crowds.push(Crowd { pods: among(bond.tally, bond.key, domain, nodes), surplus });
        }
        if let Some(holders) = demands.port_holders.filter(|_| fails(Filter::HostPort)) {
            crowds.push(Crowd { pods: among(holders, "", node, &[node]), surplus: present(holders, &[node]).into() });
        }
        for spread in demands.spreads.iter().filter(|it| it.constraint.is_hard() && fails(Filter::TopologySpread)) {
            let (bond, counted) = (spread.bond, self.counted_nodes(pod, demands, spread));
            let Some(domain) = bond.topology.domain(node) else { continue };
            let (counts, most) = self.spread_ceiling(spread, &counted);
            let pods = among(bond.tally, bond.key, domain, &bond.topology.members[domain]);
            let is_counted = |other: &&Pod| self.home(other).is_some_and(|home| counted.contains(home));
            let pods = pods.iter().copied().filter(is_counted).collect();
            crowds.push(Crowd { pods, surplus: counts.of_domain(domain) - most });
        }
        if fails(Filter::VolumeConflict) {
            let mut pods = Vec::new();
            for volume in &pod.volumes {
                let is_sole = claim_of(view, pod, volume).is_some_and(|(claim, _)| claim.has_mode("ReadWriteOncePod"));
                let clashes = |home| is_sole || (home == node && volume.disk().is_some());
                let users = view.volume_users(pod, volume).filter(|user| !self.has_left(user));
                pods.extend(users.filter(|user| self.home(user).is_some_and(clashes)));
            }
            crowds.push(Crowd { pods: pods.into(), surplus: 1 });
        }
        if fails(Filter::VolumeLimit) {
            let pods = self.residents(node).filter(|other| other.claim_names().next().is_some()).collect();
            crowds.push(Crowd { pods, surplus: 1 });
        }
        crowds.retain(|crowd| crowd.surplus > 0);
        crowds
    }
}
