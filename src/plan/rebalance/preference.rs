//! The descheduler's order among pods that would serve equally well.

use crate::cluster::{Container, Pod, View};

pub const PREFERS_TO_STAY: &str = "descheduler.alpha.kubernetes.io/prefer-no-eviction";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::EnumString)]
enum Qos {
    BestEffort,
    Burstable,
    Guaranteed,
}

/// Pods of a lower tier go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tier {
    priority: i32,
    qos: Qos,
    prefers_to_stay: bool,
}

impl Tier {
    pub fn of(view: &View, pod: &Pod) -> Self {
        let qos = pod.status.qos_class.parse().unwrap_or_else(|_| implied_qos(pod));
        Self { priority: view.priority(pod), qos, prefers_to_stay: pod.annotation(PREFERS_TO_STAY).is_some() }
    }
}

/// The class that the API server would give a hand-written pod.
fn implied_qos(pod: &Pod) -> Qos {
    let amounts = |container: &Container| {
        let stated = &container.resources;
        ["cpu", "memory"]
            .map(|name| [&stated.requests, &stated.limits].map(|list| list.get(name).map_or(0, |it| it.millis())))
    };
    let pairs = || pod.spec.containers.iter().chain(&pod.spec.init_containers).flat_map(amounts);
    if pairs().all(|pair| pair == [0, 0]) {
        Qos::BestEffort
    } else if pairs().all(|[request, limit]| limit > 0 && request == limit) {
        Qos::Guaranteed
    } else {
        Qos::Burstable
    }
}
