//! PodDisruptionBudgets, as the disruption controller counts them and the Eviction API applies them.

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use super::{Code, Reason};
use crate::cluster::{Amount, Budget, BudgetStatus, Kind, Phase, Pod, View};

/// How long an eviction that was granted counts against a budget before its pod is seen to go.
const DISRUPTION_TIMEOUT: SignedDuration = SignedDuration::from_mins(2);
/// The Eviction API refuses once a budget lists more pods than this.
const MOST_DISRUPTED: usize = 2000;

/// Where a budget stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// How many more pods may be down at once.
    pub allowed: i64,
    pub healthy: i64,
    pub desired: i64,
    pub expected: i64,
}

/// Which budget, if any, evicting a pod draws on.
#[derive(Clone, Debug)]
pub enum Charge<'v> {
    Free,
    To(&'v Budget),
    /// The Eviction API refuses a pod that several budgets cover, whatever they allow.
    Ambiguous(Vec<&'v Budget>),
}

impl<'v> Charge<'v> {
    pub fn of(view: &'v View, pod: &'v Pod) -> Self {
        Self::under(&view.budgets_of(pod), pod)
    }

    /// Given the budgets that cover the pod.
    pub fn under(budgets: &[&'v Budget], pod: &Pod) -> Self {
        match budgets {
            _ if !pod.is_active() || pod.phase() == Phase::Pending => Self::Free,
            [] => Self::Free,
            [only] => Self::To(only),
            several => Self::Ambiguous(several.to_vec()),
        }
    }

    pub fn ambiguity(budgets: &[&Budget]) -> Reason {
        let names = budgets.iter().map(|budget| &budget.metadata.name).join(" and ");
        let message = format!("the budgets {names} all cover it, so the Eviction API refuses: narrow their selectors");
        Reason::new(Code::SeveralBudgets, budgets.first().map(|first| name(first)).unwrap_or_default(), message)
    }
}

fn name(budget: &Budget) -> String {
    format!("PodDisruptionBudget {}/{}", budget.metadata.namespace, budget.metadata.name)
}

/// The status, if the disruption controller has written one for the present spec.
fn current_status(budget: &Budget) -> Option<&BudgetStatus> {
    let is_current = |status: &&BudgetStatus| status.observed_generation >= budget.metadata.generation;
    budget.status.as_ref().filter(is_current).filter(|status| **status != BudgetStatus::default())
}

fn covered<'v>(view: &'v View, budget: &'v Budget) -> impl Iterator<Item = &'v Pod> {
    budget.spec.selector.iter().flat_map(|selector| view.pods_matching(&budget.metadata.namespace, selector))
}

/// The sum of the wanted counts of the pods' controllers. `None` if one of them has none, which fails the budget.
fn scale(view: &View, budget: &Budget) -> Option<i64> {
    let selector = budget.spec.selector.as_ref()?;
    let mut owners = Vec::new();
    for cohort in view.cohorts_matching(&budget.metadata.namespace, selector) {
        let pod = &cohort.0;
        match (view.controller_of(&pod.metadata), pod.controller_kind()) {
            _ if pod.controller().is_none() => {}
            (_, Some(kind)) if !kind.is_scalable() => return None,
            (None, _) if view.is_orphan(pod) => return None,
            (None, _) => {
                let stated = budget.status.as_ref().map(|status| status.expected_pods).filter(|count| *count > 0);
                let owned = || covered(view, budget).filter(|it| it.is_active() && it.controller().is_some()).count();
                return Some(stated.map_or_else(|| owned() as i64, i64::from));
            }
            (Some((kind, own)), _) => {
                let parent = view.controller_of(&own.metadata).filter(|(above, _)| *above == Kind::Deployment);
                let (kind, owner) = parent.unwrap_or((kind, own));
                owners.push((kind, &owner.metadata.name, owner.replicas()));
            }
        }
    }
    Some(owners.into_iter().unique().map(|(_, _, replicas)| replicas).sum())
}

impl Standing {
    /// From the stored status, or from the spec if that is missing or stale.
    pub fn of(view: &View, budget: &Budget, now: Timestamp) -> Self {
        current_status(budget).map_or_else(|| Self::computed(view, budget, now), Self::stored)
    }

    fn stored(status: &BudgetStatus) -> Self {
        Self {
            allowed: if status.disrupted_pods.len() > MOST_DISRUPTED { 0 } else { status.disruptions_allowed.into() },
            healthy: status.current_healthy.into(),
            desired: status.desired_healthy.into(),
            expected: status.expected_pods.into(),
        }
    }

    /// What the disruption controller would write now.
    pub fn computed(view: &View, budget: &Budget, now: Timestamp) -> Self {
        let is_disrupted = |pod: &Pod| {
            let since = budget.status.as_ref().and_then(|status| status.disrupted_pods.get(pod.name()));
            since.is_some_and(|since| now.duration_since(*since) < DISRUPTION_TIMEOUT)
        };
        let healthy = covered(view, budget).filter(|pod| pod.is_healthy() && !is_disrupted(pod)).count() as i64;
        let scaled = || scale(view, budget).unwrap_or(0);
        let (expected, desired) = match (budget.spec.max_unavailable, budget.spec.min_available) {
            (Some(most), _) => {
                let expected = scaled();
                (expected, (expected - most.of(expected)).max(0))
            }
            (None, Some(Amount::Count(least))) => (covered(view, budget).count() as i64, least.into()),
            (None, Some(least)) => {
                let expected = scaled();
                (expected, least.of(expected))
            }
            (None, None) => (0, 0),
        };
        Self { allowed: if expected > 0 { (healthy - desired).max(0) } else { 0 }, healthy, desired, expected }
    }

    /// Whether the budget would allow a disruption with one more replica wanted and ready.
    pub fn allows_after_surge(&self, budget: &Budget) -> bool {
        let expected = self.expected + 1;
        let desired = match (budget.spec.max_unavailable, budget.spec.min_available) {
            (Some(most), _) => expected - most.of(expected),
            (None, least) => least.map_or(0, |least| least.of(expected)),
        };
        self.expected > 0 && self.healthy + 1 > desired
    }

    /// Whether the pod goes without a charge because it is not ready.
    pub fn excuses(&self, budget: &Budget, pod: &Pod) -> bool {
        let is_met = self.healthy >= self.desired && self.desired > 0;
        !pod.is_ready() && (is_met || budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow")
    }

    /// Why the budget holds this pod, when it has no disruption left.
    pub fn refusal(&self, view: &View, budget: &Budget, pod: &Pod) -> Reason {
        let Self { healthy, desired, allowed, expected } = *self;
        let (object, scale) = (name(budget), scale(view, budget));
        let by_count =
            budget.spec.max_unavailable.is_none() && matches!(budget.spec.min_available, Some(Amount::Count(_)));
        let at_best = if by_count {
            scale.unwrap_or(0).max(covered(view, budget).filter(|it| it.is_active()).count() as i64)
        } else {
            scale.map_or(0, |_| expected)
        };
        let (state, waiting_helps) = match () {
            _ if allowed > 0 => (format!("allows {allowed} at once, and this plan has taken them"), false),
            _ if !pod.is_ready() => {
                let fix = "set its unhealthyPodEvictionPolicy to AlwaysAllow to let unready pods go";
                (format!("has {healthy} healthy of the {desired} that it needs: {fix}"), at_best > desired)
            }
            _ if !by_count && scale.is_none() => (
                "cannot count pods whose controller has no scale: give it a whole number in minAvailable".into(),
                false,
            ),
            _ if at_best > desired => {
                (format!("allows no disruption now: {healthy} pods are healthy and it needs {desired}"), true)
            }
            _ => {
                let fix = "waiting cannot help: add a replica or loosen the budget";
                (format!("needs {desired} healthy pods of {at_best}, so it never allows a disruption; {fix}"), false)
            }
        };
        Reason::new(Code::DisruptionBudget, &object, format!("{object} {state}")).passing(waiting_helps)
    }
}

/// The HTTP status that the Eviction API would answer with now.
pub fn eviction_status(view: &View, pod: &Pod, now: Timestamp) -> u16 {
    let budget = match Charge::of(view, pod) {
        _ if view.is_closing(pod.namespace()) => return 403,
        Charge::Free => return 201,
        Charge::Ambiguous(_) => return 500,
        Charge::To(budget) => budget,
    };
    // A budget with no generation was never stored, so it has no status to read.
    let standing = match budget.metadata.generation {
        0 => Standing::of(view, budget, now),
        _ => budget.status.as_ref().map(Standing::stored).unwrap_or_default(),
    };
    let (observed, listed) =
        budget.status.as_ref().map_or((0, 0), |it| (it.observed_generation, it.disrupted_pods.len()));
    match standing.allowed {
        _ if standing.excuses(budget, pod) => 201,
        _ if observed < budget.metadata.generation => 429,
        allowed if allowed < 0 || listed > MOST_DISRUPTED => 403,
        0 => 429,
        _ => 201,
    }
}
