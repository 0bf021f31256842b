//! One node in numbers: what it needs, who could go, and what each would draw on.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use super::{
    floor::shortages,
    search::Search,
    session::{Session, is_alike},
};
use crate::{
    cluster::{NodeId, Pod},
    guard::{Charge, Gang},
    plan::accounts::Scope,
};

/// The unit in which the needs are added up to one.
const WHOLE: i64 = 1 << 12;

/// One pod, or all of a gang.
pub struct Choice<'v> {
    pub pods: Vec<&'v Pod>,
    pub is_whole_gang: bool,
    pub priority: i32,
    /// By need, and no more than the need.
    pub gives: Vec<i64>,
    /// Each pool that could run out, with the amount drawn. The budget comes first.
    pub charges: Vec<(usize, i64)>,
}

/// A number of pods that may go.
#[derive(Clone, Copy)]
pub struct Pool {
    pub left: i64,
    pub is_violable: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source<'v> {
    Budget((&'v str, &'v str)),
    /// For pods that several budgets cover, which only a violation can remove.
    Ambiguity,
    Gang(Gang<'v>),
    Replicas(usize),
    Limit(Scope<'v>),
}

pub struct Problem<'v> {
    pub node: NodeId,
    /// Resources, then crowds, then the sum of their shares, which bounds the search where no one need does.
    pub needs: Vec<i64>,
    /// The most useful first; among equals, the lowest in priority and the youngest.
    pub choices: Vec<Choice<'v>>,
    pub pools: Vec<Pool>,
}

impl Choice<'_> {
    /// Whether nothing but age tells the two apart.
    pub fn is_twin_of(&self, other: &Self) -> bool {
        let ([own], [theirs]) = (&self.pods[..], &other.pods[..]) else { return false };
        (&self.gives, &self.charges, self.priority) == (&other.gives, &other.charges, other.priority)
            && own.node_name == theirs.node_name
            && is_alike(own, theirs)
    }
}

#[derive(Default)]
pub struct Pools<'v> {
    places: HashMap<Source<'v>, usize>,
    pub pools: Vec<Pool>,
}

impl<'v> Pools<'v> {
    fn draw(&mut self, charges: &mut Vec<(usize, i64)>, source: Source<'v>, pool: Pool, amount: i64) {
        let place = *self.places.entry(source).or_insert(self.pools.len());
        if place == self.pools.len() {
            self.pools.push(Pool { left: pool.left.max(0), ..pool });
        }
        match charges.iter_mut().find(|(held, _)| *held == place) {
            Some((_, drawn)) => *drawn += amount,
            None => charges.push((place, amount)),
        }
    }
}

impl<'v> Problem<'v> {
    /// Leaves out the pods above `ceiling`.
    pub fn new(search: &mut Search<'_, '_, 'v>, node: NodeId, ceiling: i32) -> Self {
        let Search { session, screening, crowds, pod, .. } = search;
        let (view, overlay, asked) = (session.draft.view, &session.draft.overlay, screening.asked());
        let committed = overlay.committed(pod, node).into_owned();
        let short: Vec<_> = shortages(&asked, &committed, view.nodes().allocatable(node)).collect();
        let crowds = overlay.crowds(screening, node, crowds);
        let members: Vec<HashSet<usize>> =
            crowds.iter().map(|it| it.pods.iter().map(|pod| pod.id()).collect()).collect();
        let mut needs: Vec<i64> = short.iter().map(|it| it.1).chain(crowds.iter().map(|it| it.surplus)).collect();
        let gives = |pods: &[&Pod]| {
            let local = || pods.iter().filter(|pod| pod.node_name == view.nodes().name(node));
            let room = short.iter().map(|it| local().map(|pod| pod.requests().get(it.0)).fold(0, i64::saturating_add));
            let seats = members.iter().map(|crowd| pods.iter().filter(|pod| crowd.contains(&pod.id())).count() as i64);
            let mut gives: Vec<i64> = room.chain(seats).zip(&needs).map(|(gives, need)| gives.min(*need)).collect();
            let share = |(gives, need): (&i64, &i64)| (*gives as u128 * WHOLE as u128).div_ceil(*need as u128) as i64;
            gives.push(gives.iter().zip(&needs).map(share).sum());
            gives
        };

        let near = overlay.residents(node).chain(crowds.iter().flat_map(|crowd| crowd.pods.iter().copied()));
        let near: Vec<&Pod> = near.filter(|other| view.priority(other) <= ceiling).unique_by(|it| it.id()).collect();
        let (mut pools, mut choices, mut gangs) = (Pools::default(), Vec::new(), HashSet::default());
        for other in near {
            let gang = Gang::of(other).filter(|gang| gangs.insert(*gang)).map(|gang| session.running(gang));
            let whole = gang.filter(|members| members.iter().all(|member| view.priority(member) <= ceiling));
            for (pods, is_whole_gang) in [(vec![other], false)].into_iter().chain(whole.map(|pods| (pods, true))) {
                let gives = gives(&pods);
                let is_useful = gives.iter().any(|amount| *amount > 0) || !screening.is_linear();
                if is_useful && pods.iter().all(|victim| session.may_take(pod, victim)) {
                    let charges = session.charges(&pods, is_whole_gang, &mut pools);
                    let priority = pods.iter().map(|pod| view.priority(pod)).max().unwrap_or(ceiling);
                    choices.push(Choice { pods, is_whole_gang, priority, gives, charges });
                }
            }
        }
        needs.push(WHOLE * needs.len() as i64);
        Self { node, needs, choices, pools: pools.pools }.tidied()
    }

    fn tidied(mut self) -> Self {
        let mut drawn = vec![0; self.pools.len()];
        self.choices.iter().flat_map(|choice| &choice.charges).for_each(|(pool, amount)| drawn[*pool] += amount);
        for choice in &mut self.choices {
            choice.charges.retain(|(pool, _)| drawn[*pool] > self.pools[*pool].left);
        }
        self.choices.sort_by_key(|choice| {
            let (first, worth) = (choice.pods[0], choice.gives.last().copied());
            let owner = first.controller().map(|owner| &owner.name);
            let youth = first.status.start_time.map(Reverse);
            (choice.pods.len(), Reverse(worth), choice.priority, first.namespace(), owner, youth, first.name())
        });
        self
    }
}

impl<'v> Session<'_, 'v> {
    /// What the funnel would charge for these pods, and what their gang would.
    pub fn charges(&mut self, pods: &[&'v Pod], is_whole_gang: bool, pools: &mut Pools<'v>) -> Vec<(usize, i64)> {
        let (view, request, mut charges) = (self.draft.view, self.draft.request, Vec::new());
        let (rules, is_violable) = (self.rules(is_whole_gang), self.intent.allow_budget_violations);
        let firm = |left: usize| Pool { left: left as i64, is_violable: false };
        for pod in pods {
            match Charge::of(view, pod) {
                Charge::Free => {}
                Charge::Ambiguous(_) => pools.draw(&mut charges, Source::Ambiguity, Pool { left: 0, is_violable }, 1),
                Charge::To(budget) => {
                    let standing = self.draft.standing(budget);
                    if !standing.excuses(budget, pod) {
                        let pool = Pool { left: standing.allowed, is_violable };
                        pools.draw(&mut charges, Source::Budget(budget.metadata.key()), pool, 1);
                    }
                }
            }
        }
        if let Some(gang) = Gang::of(pods[0]) {
            // The whole gang uses up its spare members, so it is never taken together with one of them.
            let spare = self.spare_members(gang);
            pools.draw(&mut charges, Source::Gang(gang), firm(spare), if is_whole_gang { spare as i64 } else { 1 });
        }
        let keeps_replica = rules.keeps_replica && !request.options.allow.last_replica;
        let caps = self.draft.limits.caps().map(|(cap, ..)| cap);
        for pod in pods {
            let workload = self.draft.kin(pod).workload;
            let spare = self.draft.spare_replicas(pod).filter(|_| keeps_replica && pod.is_healthy());
            if let Some((workload, (_, spare))) = workload.zip(spare) {
                pools.draw(&mut charges, Source::Replicas(workload), firm(spare), 1);
            }
            for (cap, scope) in caps.into_iter().zip(Scope::limited(pod, workload)) {
                if let Some(cap) = cap.filter(|_| scope != Scope::Workload(None)) {
                    let left = (cap as usize).saturating_sub(self.draft.accounts.count(scope));
                    pools.draw(&mut charges, Source::Limit(scope), firm(left), 1);
                }
            }
        }
        charges
    }
}
