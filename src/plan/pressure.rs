//! A forecast of the order in which a kubelet evicts pods when its node runs short.

use std::cmp::Reverse;

use foldhash::HashMap;
use itertools::Itertools;

use super::{Action, Draft, PlanError, Rules, Terms, find_node};
use crate::{
    cluster::{CRITICAL_PRIORITY, Effect, Kind, Object, Pod, PodStats, StatsSummary, Str, Taint, View},
    guard::{Code, Reason},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Memory,
    Disk,
    Inodes,
    Pid,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pressure {
    pub node: Str,
    pub signal: Signal,
    /// In bytes, inodes or processes. Without it, every pod is ranked.
    pub reclaim: Option<i64>,
    /// Its figures win over the view's pod metrics.
    pub stats: Option<StatsSummary>,
}

/// A pod with what it uses, if that is known, and what it has asked for.
struct Tenant<'v> {
    pod: &'v Pod,
    usage: Option<i64>,
    request: i64,
}

impl Signal {
    fn taint(self) -> Taint {
        let key = match self {
            Self::Memory => "node.kubernetes.io/memory-pressure",
            Self::Disk | Self::Inodes => "node.kubernetes.io/disk-pressure",
            Self::Pid => "node.kubernetes.io/pid-pressure",
        };
        Taint::new(key, "", Effect::NoSchedule)
    }

    fn spell(self, amount: i64) -> String {
        match self {
            Self::Memory | Self::Disk => format!("{}Mi", (amount as f64 / f64::from(1 << 20)).round()),
            Self::Inodes => format!("{amount} inodes"),
            Self::Pid => format!("{amount} processes"),
        }
    }

    fn weigh<'v>(self, view: &View, pod: &'v Pod, stats: Option<&PodStats>) -> Tenant<'v> {
        let measured = || match view.get(Kind::PodMetrics, pod.namespace(), pod.name())? {
            Object::PodMetrics(metrics) => Some(metrics.usage().memory),
            _ => None,
        };
        let (usage, request) = match self {
            Self::Memory => (stats.and_then(|it| it.memory.working_set_bytes).or_else(measured), pod.requests().memory),
            Self::Disk => (stats.and_then(|it| it.ephemeral_storage.used_bytes), pod.requests().storage),
            Self::Inodes => (stats.and_then(|it| it.ephemeral_storage.inodes_used), 0),
            Self::Pid => (stats.and_then(|it| it.process_stats.process_count), 0),
        };
        Tenant { pod, usage: usage.map(|usage| usage.max(0)), request }
    }
}

impl Pressure {
    pub(super) fn plan(&self, draft: &mut Draft<'_>) -> Result<bool, PlanError> {
        let (view, signal) = (draft.view, self.signal);
        draft.overlay.set_taint(find_node(view, &self.node)?, &signal.taint(), true);
        let mut tenants = self.tenants(draft)?;
        tenants.sort_by_key(|Tenant { pod, usage, request }| {
            let excess = usage.map(|usage| usage - request);
            // No figures come first, then use beyond the request. Processes have no request, and priority leads there.
            let standing = excess.filter(|_| signal != Signal::Pid).map(|excess| excess <= 0);
            (standing, view.priority(pod), excess.map(Reverse))
        });
        let unmeasured = tenants.iter().filter(|tenant| tenant.usage.is_none()).count();
        if unmeasured > 0 {
            let message = format!(
                "{unmeasured} of the {} pods on {} have no usage figures, so the kubelet's order may differ; each is \
                 taken to free what it requests",
                tenants.len(),
                self.node
            );
            draft.warn(Reason::new(Code::NoUsage, format_args!("Node {}", self.node), message));
        }

        let (mut left, mut last) = (self.reclaim, None);
        for Tenant { pod, usage, request } in tenants {
            if left.is_some_and(|left| left <= 0) {
                break;
            }
            let detail = match usage {
                None => "its usage is not known".into(),
                Some(usage) if request == 0 => format!("it uses {}", signal.spell(usage)),
                Some(usage) => format!("it uses {} and requests {}", signal.spell(usage), signal.spell(request)),
            };
            // The kubelet evicts one pod at a time.
            let terms = Terms { after: last.as_slice(), detail: &detail, ..Terms::new("NodePressure", Rules::FORCED) };
            last = draft.evict(pod, &Terms { action: Action::ByKubernetes, ..terms }).ok();
            left = left.map(|left| left - usage.unwrap_or(request));
        }
        let short = left.filter(|left| *left > 0);
        if let Some(short) = short {
            let message = format!("evicting every pod that the kubelet may leaves {} to reclaim", signal.spell(short));
            draft.warn(Reason::new(Code::InsufficientResources, format_args!("Node {}", self.node), message));
        }
        Ok(short.is_none())
    }

    /// The node's pods that the kubelet may evict. The others are skipped.
    fn tenants<'v>(&self, draft: &mut Draft<'v>) -> Result<Vec<Tenant<'v>>, PlanError> {
        let (view, node) = (draft.view, &self.node);
        if let Some(other) = self.stats.iter().map(|it| &it.node.node_name).find(|it| *it != node) {
            return Err(PlanError::Invalid(format!("the stats summary is of {other}, not of {node}")));
        }
        let stats = self.stats.iter().flat_map(|summary| &summary.pods);
        let stats: HashMap<_, _> =
            stats.map(|it| ((it.pod_ref.namespace.as_str(), it.pod_ref.name.as_str()), it)).collect();
        let is_exempt = |pod: &&Pod| pod.is_static() || view.priority(pod) >= CRITICAL_PRIORITY;
        let (exempt, others): (Vec<_>, Vec<_>) =
            view.pods_on(node).filter(|pod| pod.is_active() && !pod.is_expected).partition(is_exempt);
        for pod in exempt {
            draft.skip(
                pod,
                false,
                [Reason::of_pod(Code::Protected, pod, "the kubelet spares static and critical pods")],
            );
        }
        let weigh = |pod: &'v Pod| {
            let is_own = |it: &&PodStats| it.pod_ref.uid.is_empty() || it.pod_ref.uid == pod.metadata.uid;
            self.signal.weigh(view, pod, stats.get(&pod.key()).copied().filter(is_own))
        };
        Ok(others.into_iter().map(weigh).collect_vec())
    }
}
