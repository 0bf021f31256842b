//! Nothing is lost unless it is allowed by name.

use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Code, Gang, Reason, job, operator_of, opt_out};
use crate::cluster::{Kind, Pod, Str, View, Volume};

/// The voluntary reasons to evict a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Situation {
    Drain,
    Rebalance,
    Consolidate,
    Relocate,
}

/// What a caller waives, each by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Allowances {
    /// Pods that no controller would bring back. This is kubectl's `--force`.
    pub bare_pods: bool,
    /// This is kubectl's `--delete-emptydir-data`.
    pub local_data: bool,
    /// Names of volumes whose data may be lost.
    pub disposable_volumes: Vec<Str>,
    pub failing_jobs: bool,
    pub running_jobs: bool,
    pub gangs: bool,
    pub opt_outs: bool,
    /// Taking down the last ready replica of a replicated workload.
    pub last_replica: bool,
}

/// What an intent keeps from harm, before the caller's [`Allowances`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protections {
    pub situation: Situation,
    pub bare_pods: bool,
    pub local_data: bool,
    /// Whether the pod is deleted outright. No operator is asked then, and no disruption is noted on the pod.
    #[serde(skip)]
    pub deletes: bool,
}

impl Protections {
    pub fn of(situation: Situation) -> Self {
        Self { situation, bare_pods: true, local_data: true, deletes: false }
    }

    /// Every protection that holds the pod. `planned` counts the pods of its controller that the plan already evicts.
    pub fn check(self, view: &View, pod: &Pod, allow: &Allowances, now: Timestamp, planned: usize) -> Vec<Reason> {
        let mut reasons = Vec::new();
        if !pod.is_active() {
            return reasons;
        }
        if !allow.opt_outs {
            reasons.extend(opt_out::of_pod(pod, self.situation, now));
            reasons.extend(view.node(&pod.node_name).and_then(|node| self.situation.node_opt_out(node)));
        }
        let opted_in = pod.annotation(opt_out::SAFE_TO_EVICT) == Some("true");
        if self.bare_pods && !allow.bare_pods && !opted_in {
            reasons.extend(self.no_controller(view, pod));
        }
        // An operator that moves a pod sees to its data.
        if self.local_data && !allow.local_data && !opted_in && (self.deletes || operator_of(pod).is_none()) {
            reasons.extend(self.local_data(pod, &allow.disposable_volumes));
        }
        if let Some(owner) = pod.controller().filter(|_| pod.controller_kind() == Some(Kind::Job)) {
            if matches!(self.situation, Situation::Consolidate | Situation::Relocate) && !allow.running_jobs {
                let object = format!("Job {}/{}", pod.namespace(), owner.name);
                let message = format!("{object} would lose this pod's work: wait for it, or allow running Jobs");
                reasons.push(Reason::new(Code::RunningJob, object, message).passing(true));
            }
            let job = view.controller_of(&pod.metadata).filter(|_| !allow.failing_jobs);
            reasons.extend(job.and_then(|(_, job)| job::failure(pod, job, planned, self.deletes)));
        }
        if let Some(gang) = Gang::of(pod).filter(|_| !allow.gangs) {
            let message = format!("it runs in the gang {}, which could stop with it: wait, or allow gangs", gang.name);
            reasons.push(Reason::new(Code::GangMember, gang, message).passing(true));
        }
        reasons
    }

    fn no_controller(self, view: &View, pod: &Pod) -> Option<Reason> {
        let lack = match pod.controller() {
            None => "it has no controller".into(),
            // As in kubectl, a drain trusts every owner but a DaemonSet. The garbage collector takes such pods anyway.
            Some(_) if self.situation == Situation::Drain && !pod.is_daemon() => return None,
            Some(owner) if view.is_orphan(pod) => format!("its {} {} is gone", owner.kind, owner.name),
            Some(_) => return None,
        };
        let message = format!("{lack}, so nothing would bring it back: allow bare pods (--force) to evict it");
        Some(Reason::of_pod(Code::NoController, pod, message))
    }

    fn local_data(self, pod: &Pod, disposable: &[Str]) -> Option<Reason> {
        let listed = || pod.annotation("cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes").unwrap_or("");
        let is_lost = |volume: &&Volume| {
            // A drain leaves a host path's data where it is, and its caller knows that the node is going.
            (volume.empty_dir.is_some() || (volume.host_path.is_some() && self.situation != Situation::Drain))
                && !disposable.contains(&volume.name)
                && !listed().split(',').any(|name| name.trim() == volume.name)
        };
        let names = pod.volumes.iter().filter(is_lost).map(|volume| &volume.name).join(", ");
        (!names.is_empty()).then(|| {
            let fix = "name it as disposable, or allow local data (--delete-emptydir-data)";
            Reason::of_pod(Code::LocalData, pod, format!("it would lose the local data in volume {names}: {fix}"))
        })
    }
}
