//! Each intent, from its message to the core.

use super::{
    Invalid, Within, fleet, forecast,
    pb::{self, plan_evictions_request::Intent as Asked},
};
use crate::{
    cluster::{Selector, Str, Workload},
    plan::{
        Drain, Intent, Order, Preempt, Rebalance, ScaleDown,
        rebalance::{Plugins, Policy},
    },
};

pub(super) fn read(intent: Option<&Asked>, approve: bool, plugins: &Plugins) -> Result<Intent, Invalid> {
    let names = <Asked as strum::VariantNames>::VARIANTS;
    match intent.ok_or_else(|| Invalid(format!("the request needs an intent: one of {}", names.join(", "))))? {
        Asked::Drain(asked) => drain(asked).map(Intent::Drain),
        Asked::Consolidate(asked) => fleet::consolidate(asked).map(Intent::Consolidate),
        Asked::Rebalance(asked) => rebalance(asked, approve, plugins).map(Intent::Rebalance),
        Asked::ScaleDown(asked) => scale_down(asked).map(Intent::ScaleDown),
        Asked::Preempt(asked) => preempt(asked).map(Intent::Preempt),
        Asked::Taints(asked) => forecast::taints(asked).map(Intent::Taints),
        Asked::Pressure(asked) => forecast::pressure(asked).map(Intent::Pressure),
    }
}

/// A blank one is none, so that it cannot come to mean "all".
pub(super) fn selector(field: &str, text: &str) -> Result<Option<Selector>, Invalid> {
    (!text.trim().is_empty()).then(|| text.parse().within(field)).transpose()
}

/// Splits "namespace/name".
pub(super) fn pod_name<'t>(field: &str, text: &'t str) -> Result<(&'t str, &'t str), Invalid> {
    let parts = text.split_once('/').filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
    parts.ok_or_else(|| Invalid::field(field, format!("expected NAMESPACE/NAME but found {text:?}")))
}

fn node_label(asked: &pb::Drain) -> Result<Option<(Str, Str)>, Invalid> {
    let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    match asked.node_label.split_once('=') {
        _ if asked.node_label.is_empty() => Ok(None),
        Some((key, value)) if !key.is_empty() && is_plain(key) && is_plain(value) => {
            Ok(Some((key.into(), value.into())))
        }
        _ => Err(Invalid::field("drain.node_label", format!("expected KEY=VALUE but found {:?}", asked.node_label))),
    }
}

fn drain(asked: &pb::Drain) -> Result<Drain, Invalid> {
    Ok(Drain {
        nodes: asked.nodes.iter().map(Str::new).collect(),
        selector: selector("drain.selector", &asked.selector)?,
        pod_selector: selector("drain.pod_selector", &asked.pod_selector)?,
        partial: asked.partial,
        disable_eviction: asked.disable_eviction,
        grace_seconds: asked.grace_period_seconds.map(i64::from),
        skip_wait_for_delete_seconds: asked.skip_wait_for_delete_timeout_seconds.into(),
        wait_for_jobs: asked.wait_for_jobs,
        surge: asked.surge,
        rolling: asked.rolling.as_ref().map(fleet::rolling).transpose()?,
        deadline: asked.deadline.as_ref().map(fleet::deadline).transpose()?,
        node_label: node_label(asked)?,
    })
}

fn rebalance(asked: &pb::Rebalance, approve: bool, plugins: &Plugins) -> Result<Rebalance, Invalid> {
    let policy = Policy::read_with(asked.policy.as_bytes(), plugins).within("rebalance.policy")?;
    Ok(Rebalance { policy, steer: asked.steer.unwrap_or(approve) })
}

fn preempt(asked: &pb::Preempt) -> Result<Preempt, Invalid> {
    let pod = |text: &String| pod_name("preempt.pods", text).map(|(namespace, name)| (namespace.into(), name.into()));
    Ok(Preempt {
        pods: asked.pods.iter().map(pod).collect::<Result<_, _>>()?,
        nodes: asked.nodes.iter().map(Str::new).collect(),
        gang: asked.gang,
        allow_budget_violations: asked.allow_budget_violations,
        relocate: asked.relocate,
        max_steps: asked.max_steps,
    })
}

fn scale_down(asked: &pb::ScaleDown) -> Result<ScaleDown, Invalid> {
    let [kind, namespace, name] = asked.workload.split('/').collect::<Vec<_>>()[..] else {
        let cause = format!("expected KIND/NAMESPACE/NAME but found {:?}", asked.workload);
        return Err(Invalid::field("scale_down.workload", cause));
    };
    Ok(ScaleDown {
        order: match pb::ScaleDownOrder::try_from(asked.order).within("scale_down.order")? {
            pb::ScaleDownOrder::Unspecified | pb::ScaleDownOrder::Controller => Order::Controller,
            pb::ScaleDownOrder::Spread => Order::Spread,
            pb::ScaleDownOrder::Pack => Order::Pack,
        },
        workload: Workload::new(kind, namespace, name),
        replicas: asked.replicas.ok_or_else(|| Invalid::field("scale_down.replicas", "is required"))?,
    })
}
