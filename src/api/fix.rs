//! What would clear each kind of blocker.

use super::pb::{self, ReasonCode as Code};

impl pb::Reason {
    /// The message, less the advice that [`Self::fix`] gives once for many pods.
    pub fn fact(&self) -> &str {
        let ends_in_advice = matches!(self.code(), Code::LocalData | Code::NoController);
        self.message.rsplit_once(": ").filter(|_| ends_in_advice).map_or(&self.message, |(fact, _)| fact)
    }

    /// What a person can do about this reason, in a sentence or two.
    pub fn fix(&self) -> &'static str {
        match self.code() {
            Code::NoDestination => {
                "Add or free a node that suits the pod, or relax its constraints. \
                 If an autoscaler adds nodes, pass --placement advisory."
            }
            Code::UnknownScheduler => "Say which profile the scheduler behaves like, with --scheduler NAME=PROFILE.",
            Code::UnknownVolume => "Add the claims, volumes and storage classes to the input.",
            Code::UnknownResourceClaim => {
                "Check yourself that the device is free elsewhere, then pass --placement advisory."
            }
            Code::LastReplica => "Get another replica ready, or accept the downtime with --allow-last-replica.",
            Code::DisruptionBudget if self.waiting_helps => "Wait for the budget's unready pods, or repair them.",
            Code::DisruptionBudget => {
                "Add a replica or loosen the budget, so that it allows one disruption. For a Deployment, --surge adds one for the move."
            }
            Code::SeveralBudgets => "Narrow the budgets' selectors, so that only one covers each pod.",
            Code::TotalLimit | Code::NodeLimit | Code::NamespaceLimit | Code::WorkloadLimit => {
                "Raise the limit, or run this plan and then plan again."
            }
            Code::Cooldown | Code::Backoff => "Wait, or have an administrator clear the hold with `rehome budgets`.",
            Code::NoController => "Put the pod under a controller, or accept its loss with --force.",
            Code::LocalData => {
                "If the data may be lost, name the volume with --disposable-volume, or pass --delete-emptydir-data."
            }
            Code::JobWouldFail => {
                "Wait for the Job, have its podFailurePolicy ignore DisruptionTarget, or pass --allow-failing-jobs."
            }
            Code::RunningJob => "Wait for the Job, or pass --allow-running-jobs.",
            Code::GangMember => "Wait for the gang to finish, or pass --allow-gangs.",
            Code::OptedOut | Code::NodeOptedOut => "Have its owner remove the opt-out, or pass --ignore-opt-outs.",
            Code::SurgeUnsafe => "Add the replica yourself, where its count is set, or loosen the budget.",
            Code::PriorityNotLower => {
                "Raise the pending pod's priority, or pass --relocate to move pods of any priority."
            }
            Code::RoomHeld => "Wait for the pod that the room is held for, or cancel the plan that made it.",
            Code::Protected => "Change the policy's DefaultEvictor settings.",
            _ if self.waiting_helps => "Wait, then plan again.",
            _ => "Remove the cause that is named, then plan again.",
        }
    }
}
