//! What a draft has spent of each budget, workload and limit.

use std::rc::Rc;

use foldhash::HashMap;

use super::{Request, landing::is_kept_up};
use crate::{
    cluster::{Budget, Cohort, Kind, Pod, View, Workload},
    guard::{Reason, Standing},
};

/// Some number of pods may be down at once. Each is a lane: a move takes the one that has been free longest, and hands
/// it on when it has finished, unless it leaves its workload short for good.
#[derive(Default)]
pub(super) struct Lanes {
    taken: usize,
    /// The moves that hand their lane on, by index.
    refills: Vec<usize>,
}

/// When a move can have a lane.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    Now,
    After(usize),
    Never,
}

impl Lanes {
    pub fn next(&self, lanes: usize) -> Turn {
        match self.taken.checked_sub(lanes) {
            None => Turn::Now,
            Some(_) if lanes == 0 => Turn::Never,
            Some(place) => self.refills.get(place).map_or(Turn::Never, |earlier| Turn::After(*earlier)),
        }
    }

    pub fn taken(&self) -> usize {
        self.taken
    }

    fn enter(&mut self, index: usize, refills: bool, present: bool) {
        self.taken = if present { self.taken + 1 } else { self.taken - 1 };
        match (refills, present) {
            (true, true) => self.refills.push(index),
            (true, false) => _ = self.refills.pop(),
            (false, _) => {}
        }
    }
}

pub(super) struct BudgetAccount {
    pub standing: Standing,
    pub lanes: Lanes,
}

pub(super) struct WorkloadAccount<'v> {
    pub workload: Workload,
    pub ready: usize,
    pub is_replicated: bool,
    pub hold: Option<&'v Reason>,
    pub lanes: Lanes,
}

/// What the pods of one cohort have in common.
pub(super) struct Kin<'v> {
    pub workload: Option<usize>,
    pub budgets: Vec<&'v Budget>,
    pub is_kept_up: bool,
    /// Whether their namespace is being deleted.
    pub is_closing: bool,
}

/// What one move has spent.
#[derive(Clone, Copy, Default)]
pub(super) struct Spending {
    pub budget: Option<usize>,
    pub workload: Option<usize>,
    /// Whether it takes one of its workload's lanes.
    pub takes_replica: bool,
    pub refills: bool,
}

/// Something that a count of moves is kept for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Scope<'v> {
    Plan,
    Node(&'v str),
    Namespace(&'v str),
    Workload(Option<usize>),
    Job(&'v str, &'v str),
}

impl<'v> Scope<'v> {
    /// In the order of `Limits::caps`.
    pub fn limited(pod: &'v Pod, workload: Option<usize>) -> [Self; 4] {
        [Self::Plan, Self::Node(&pod.node_name), Self::Namespace(pod.namespace()), Self::Workload(workload)]
    }

    pub fn job(pod: &'v Pod) -> Option<Self> {
        let owner = pod.controller().filter(|owner| owner.kind == Kind::Job.name() && pod.is_active());
        owner.map(|owner| Self::Job(pod.namespace(), &owner.name))
    }
}

#[derive(Default)]
pub(super) struct Accounts<'v> {
    pub budgets: Vec<BudgetAccount>,
    pub workloads: Vec<WorkloadAccount<'v>>,
    budget_places: HashMap<(&'v str, &'v str), usize>,
    workload_places: HashMap<Workload, usize>,
    cohorts: HashMap<Cohort<&'v Pod>, Rc<Kin<'v>>>,
    counts: HashMap<Scope<'v>, usize>,
}

impl<'v> Accounts<'v> {
    pub fn budget(&mut self, view: &View, request: &Request, budget: &'v Budget) -> usize {
        *self.budget_places.entry(budget.metadata.key()).or_insert_with(|| {
            let mut standing = Standing::of(view, budget, request.now);
            let covers = |pod: &Pod| {
                *pod.namespace() == budget.metadata.namespace
                    && budget.spec.selector.as_ref().is_some_and(|selector| selector.matches(pod.labels()))
            };
            // The stored status may not show a move in flight yet.
            if request.in_flight.iter().any(|flight| covers(&flight.pod)) {
                let computed = Standing::computed(view, budget, request.now);
                standing.allowed = standing.allowed.min(computed.allowed);
                standing.healthy = standing.healthy.min(computed.healthy);
            }
            self.budgets.push(BudgetAccount { standing, lanes: Lanes::default() });
            self.budgets.len() - 1
        })
    }

    pub fn kin(&mut self, view: &'v View, request: &'v Request, pod: &'v Pod) -> Rc<Kin<'v>> {
        if let Some(kin) = self.cohorts.get(&Cohort(pod)) {
            return kin.clone();
        }
        let kin = Rc::new(Kin {
            workload: view.workload_of(pod).map(|workload| self.workload(view, request, workload)),
            budgets: view.budgets_of(pod),
            is_kept_up: is_kept_up(view, pod),
            is_closing: view.is_closing(pod.namespace()),
        });
        self.cohorts.insert(Cohort(pod), kin.clone());
        kin
    }

    fn workload(&mut self, view: &View, request: &'v Request, workload: Workload) -> usize {
        *self.workload_places.entry(workload).or_insert_with_key(|workload| {
            let pods = view.headcount(workload);
            let wanted = view.workload_object(workload).filter(|(kind, _)| kind.is_scalable());
            self.workloads.push(WorkloadAccount {
                workload: workload.clone(),
                ready: pods.healthy,
                is_replicated: wanted.is_some_and(|(_, controller)| controller.replicas() > 1) || pods.active > 1,
                hold: request.holds.iter().find(|hold| hold.workload == *workload).map(|hold| &hold.reason),
                lanes: Lanes::default(),
            });
            self.workloads.len() - 1
        })
    }

    pub fn count(&self, scope: Scope<'v>) -> usize {
        self.counts.get(&scope).copied().unwrap_or(0)
    }

    /// Books a move, or takes back the latest.
    pub fn enter(&mut self, index: usize, pod: &'v Pod, spending: Spending, present: bool) {
        if let Some(budget) = spending.budget {
            self.budgets[budget].lanes.enter(index, spending.refills, present);
        }
        if let Some(workload) = spending.workload.filter(|_| spending.takes_replica) {
            self.workloads[workload].lanes.enter(index, spending.refills, present);
        }
        for scope in Scope::limited(pod, spending.workload).into_iter().chain(Scope::job(pod)) {
            let count = self.counts.entry(scope).or_default();
            *count = if present { *count + 1 } else { *count - 1 };
        }
    }
}
