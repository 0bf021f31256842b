//! Where a pod would go, and what that depends on.

use std::cmp::Reverse;

use super::{Filter, Misfit, Overlay, Scores, Screening, demands::Bond, volumes::claim_of};
use crate::cluster::{Effect, HOSTNAME, NodeId, NodeSelector, NodeSet, Operator, Pod, Requirement, Resources};

/// The scheduler's view of one node for one pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub node: NodeId,
    /// Empty if the pod fits.
    pub misfits: Vec<Misfit>,
    pub scores: Scores,
}

impl<'v> Overlay<'v> {
    /// The node that the scheduler would pick for a new pod like this one, or why there is none.
    pub fn place(&mut self, pod: &'v Pod) -> Result<NodeId, Screening<'v>> {
        self.place_among(pod, None)
    }

    /// As [`Self::place`], if only these nodes were on offer.
    pub fn place_among(&mut self, pod: &'v Pod, among: Option<&NodeSet>) -> Result<NodeId, Screening<'v>> {
        let mut screening = self.screen_as_is(pod);
        if let Some(among) = among {
            screening.feasible.intersect_with(among);
        }
        let mut nominated = self.nodes.id(&pod.status.nominated_node_name).filter(|_| !pod.is_bound());
        // Few nodes hold room for nominees, so only a winner is checked against them.
        while let Some(node) = nominated.take().or_else(|| self.favourite(&screening)) {
            if self.screen_nominees(&mut screening, node) {
                return Ok(node);
            }
        }
        Err(screening)
    }

    /// The feasible node with the top score, the first by name among equals.
    pub fn favourite(&mut self, screening: &Screening<'v>) -> Option<NodeId> {
        if screening.feasible.ones().nth(1).is_none() {
            return screening.feasible.minimum();
        }
        let terrain = self.terrain(screening);
        let nodes = self.shortlist(screening, &terrain);
        let scores = self.scores(screening, &terrain, &nodes);
        nodes
            .into_iter()
            .zip(scores)
            .max_by_key(|(node, scores)| (scores.total(), Reverse(*node)))
            .map(|(node, _)| node)
    }

    /// Every feasible node with its scores, in order of name.
    pub fn score_all(&self, screening: &Screening<'v>) -> Vec<(NodeId, Scores)> {
        let nodes: Vec<NodeId> = screening.feasible.ones().collect();
        let scores = self.scores(screening, &self.terrain(screening), &nodes);
        nodes.into_iter().zip(scores).collect()
    }

    /// Every node's verdict for a new pod like this one, in order of name.
    pub fn evaluate(&mut self, pod: &'v Pod) -> Vec<Verdict> {
        let screening = self.screen(pod);
        let verdict = |node| Verdict { node, misfits: self.misfits(&screening, node), scores: Scores::default() };
        let mut verdicts: Vec<Verdict> = (0..self.nodes.len()).map(verdict).collect();
        self.score_all(&screening).into_iter().for_each(|(node, scores)| verdicts[node].scores = scores);
        verdicts
    }

    /// The nodes that the pod's selector, node affinity and tolerations allow, whatever runs on them.
    pub fn allowed_nodes(&mut self, pod: &'v Pod) -> NodeSet {
        let demands = self.demands(pod);
        let mut allowed = self.tainted(pod, &demands);
        allowed.union_with(&demands.unselected);
        allowed.toggle_range(..);
        allowed
    }

    /// Whether the pod can run only on nodes that it or its volumes name, so that no new node would help.
    pub fn is_pinned(&self, pod: &Pod) -> bool {
        let names_nodes = |test: &Requirement| {
            test.operator == Operator::In
                && (test.key == HOSTNAME || test.values.iter().all(|value| self.nodes.id(value).is_some()))
        };
        let pins = |selector: &NodeSelector| {
            let mut terms = selector.node_selector_terms.iter();
            terms.all(|term| term.match_expressions.iter().chain(&term.match_fields).any(names_nodes))
        };
        let kept_claims = pod.volumes.iter().filter_map(|volume| claim_of(self.view, pod, volume)).filter(|it| it.1);
        let mut volumes = kept_claims.filter_map(|(claim, _)| self.view.volume(&claim.spec.volume_name));
        pod.spec.node_selector.contains(HOSTNAME)
            || pod.spec.affinity.node_affinity.required.as_ref().is_some_and(pins)
            || volumes.any(|volume| {
                volume.spec.local.is_some() || volume.spec.node_affinity.required.as_ref().is_some_and(pins)
            })
    }

    /// The nodes of which a fresh copy, running only its DaemonSets' pods, could take the pod.
    pub fn new_node_models(&self, screening: &Screening<'v>) -> impl Iterator<Item = NodeId> {
        self.new_node_models_among(screening, self.nodes.all())
    }

    pub fn new_node_models_among(&self, screening: &Screening<'v>, among: NodeSet) -> impl Iterator<Item = NodeId> {
        let pod = screening.pod;
        let mut models = if self.is_pinned(pod) { self.nodes.none() } else { among };
        for rejection in &screening.rejections {
            let cured = match rejection.filter {
                Filter::Cordoned | Filter::Taint | Filter::HostPort | Filter::VolumeLimit | Filter::Resources => true,
                Filter::VolumeConflict => !rejection.nodes.is_full(),
                Filter::PodAntiAffinity | Filter::ExistingAntiAffinity | Filter::TopologySpread => {
                    rejection.subject == HOSTNAME
                }
                _ => false,
            };
            if !cured {
                models.difference_with(&rejection.nodes);
            }
        }
        for (taint, holders) in &self.nodes.taints {
            // Kubernetes' own taints tell of one node's state, which a copy does not share.
            let is_inherited = taint.effect != Effect::PreferNoSchedule && !taint.is_transient();
            if is_inherited && !taint.is_tolerated_by(&pod.spec.tolerations) {
                models.difference_with(holders);
            }
        }
        let (asked, nothing) = (&pod.spec.load.requests, Resources::default());
        models.into_ones().filter(move |node| {
            let (allocatable, mut daemons) = (self.nodes.allocatable(*node), Resources::default());
            asked.fits(&nothing, allocatable) && {
                let resident = self.view.pods_on(self.nodes.name(*node)).filter(|it| it.is_active() && it.is_daemon());
                resident.for_each(|daemon| daemons.add(daemon.requests(), 1));
                asked.fits(&daemons, allocatable)
            }
        })
    }

    /// The pods whose earlier moves this pod relies on to pass the filters on `node`. Ask before adding it there.
    pub fn enablers(&mut self, pod: &'v Pod, node: NodeId) -> Vec<&'v Pod> {
        let demands = self.demands(pod);
        // Arrivals wait for departures in the order of both, so any of them can bind first and still fit.
        let (mut used, departures) = (self.requested(node).clone(), self.departures(node));
        let spare = departures.iter().rev().take_while(|departed| {
            used.add(departed.requests(), 1);
            pod.spec.load.requests.fits(&used, self.nodes.allocatable(node))
        });
        let mut enablers = departures[..departures.len() - spare.count()].to_vec();

        let shifts = |tally| self.tallies.get(tally).shifts.iter().map(|(_, shift)| shift);
        let nearby = |bond: &Bond<'v>| {
            let (topology, domain) = (bond.topology, bond.topology.domain(node));
            shifts(bond.tally).filter(move |shift| domain.is_some() && topology.domain(shift.node) == domain)
        };
        let ports = demands.port_holders.into_iter().flat_map(shifts).filter(|shift| shift.node == node);
        let rivals = demands.apart.iter().chain(&demands.shunned_by).flat_map(nearby).chain(ports);
        enablers.extend(rivals.filter(|shift| shift.change.present < 0).map(|shift| shift.pod));
        let companions = demands.near.iter().filter_map(|bond| nearby(bond).find(|shift| shift.change.present > 0));
        enablers.extend(companions.map(|shift| shift.pod));
        for spread in demands.spreads.iter().filter(|spread| spread.constraint.is_hard()) {
            // Replicas of one controller can bind in any order. Those of another wait in turn, run by run.
            let mut others =
                shifts(spread.bond.tally).rev().skip_while(|it| it.pod.controller() == pod.controller()).peekable();
            let controller = others.peek().map(|shift| shift.pod.controller());
            enablers.extend(others.take_while(|it| Some(it.pod.controller()) == controller).map(|shift| shift.pod));
        }
        enablers
    }
}
