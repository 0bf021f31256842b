//! Evicts and deletes pods, and lowers replica counts.

use http::Method;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::Instant;

use super::kubernetes::{Fault, Kubernetes, path, segment};
use crate::{
    api::pb::{self, Outcome, Removal, StepReport},
    cluster::Kind,
};

/// What a refused eviction or deletion means, for a pod that is still there.
fn outcome(fault: &Fault, removal: Removal) -> Outcome {
    let says = |words: &str| fault.message.contains(words);
    match fault.status {
        // However its operator words the refusal, it has been asked.
        400.. if removal == Removal::HandOff && (says("admission webhook") || says("PodDisruptionBudget")) => {
            Outcome::Retry
        }
        // An expired token, a write that lost a race, a budget with nothing left, or a busy API server.
        401 | 409 | 429 => Outcome::Retry,
        // A budget whose status is off, or a namespace whose pods are about to go.
        403 if says("pod disruption budget is negative") || says("DisruptedPods map too big") => Outcome::Retry,
        403 if says("is being terminated") => Outcome::Retry,
        500 if says("more than one PodDisruptionBudget") || says("denied the request") => Outcome::Refused,
        500 if says("failed calling webhook") => Outcome::Retry,
        400..500 => Outcome::Refused,
        _ => Outcome::Unknown,
    }
}

impl Kubernetes {
    async fn is_there(&self, pod: &pb::PodRef) -> Result<bool, Fault> {
        let found = self.read(&path(Kind::Pod, &pod.namespace, &pod.name), &pod.uid).await?;
        Ok(found.is_some_and(|pod| pod["metadata"]["deletionTimestamp"].is_null()))
    }

    pub(super) async fn look_for(&self, pod: &pb::PodRef) -> Result<StepReport, Fault> {
        Ok(if self.is_there(pod).await? { StepReport::new(Outcome::Done, 200, "") } else { StepReport::gone() })
    }

    /// An error means that nothing was changed.
    pub(super) async fn remove(&self, remove: &pb::RemovePod, deadline: Instant) -> Result<StepReport, Fault> {
        let pod = remove.pod.clone().unwrap_or_default();
        // The API server checks the UID only after it has charged the budget, and refunds nothing.
        if !self.is_there(&pod).await? {
            return Ok(StepReport::gone());
        }
        let options = json!({
            "apiVersion": "v1",
            "kind": "DeleteOptions",
            "gracePeriodSeconds": remove.grace_period_seconds,
            "preconditions": {"uid": pod.uid},
        });
        let place = path(Kind::Pod, &pod.namespace, &pod.name);
        let limit = format!("timeout={}ms", deadline.saturating_duration_since(Instant::now()).as_millis().max(1));
        let answer = if remove.removal() == Removal::Delete {
            self.call(Method::DELETE, &format!("{place}?{limit}"), Some(&options)).await.map(|_| 200)
        } else {
            let metadata = json!({"namespace": pod.namespace, "name": pod.name});
            let eviction =
                json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options});
            self.call(Method::POST, &format!("{place}/eviction?{limit}"), Some(&eviction)).await.map(|_| 201)
        };
        Ok(match answer {
            Ok(status) => StepReport::new(Outcome::Done, status, ""),
            Err(fault) if matches!(fault.status, 404 | 409) && !self.is_there(&pod).await? => {
                fault.report(Outcome::Gone)
            }
            Err(fault) => fault.report(outcome(&fault, remove.removal())),
        })
    }

    /// Tells whoever describes the pod why it went, or why it could not.
    pub(super) async fn post_event(
        &self,
        remove: &pb::RemovePod,
        report: &StepReport,
        plan: &str,
    ) -> Result<(), Fault> {
        let (kind, reason, answer) = match report.outcome() {
            Outcome::Done => ("Normal", "Rehomed", String::new()),
            Outcome::Refused => ("Warning", "RehomeFailed", format!(": {}", report.message)),
            Outcome::Retry if remove.last_try => ("Warning", "RehomeFailed", format!(": {}", report.message)),
            _ => return Ok(()),
        };
        let (pod, now) = (remove.pod.clone().unwrap_or_default(), format!("{:.0}", Timestamp::now()));
        let event = json!({
            "metadata": {"generateName": "rehome-"},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid},
            "type": kind,
            "reason": reason,
            "message": format!("{:.900} (plan {plan})", format!("{}{answer}", remove.cause)),
            "source": {"component": "rehome"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        self.call(Method::POST, &format!("/api/v1/namespaces/{}/events", segment(&pod.namespace)), Some(&event))
            .await
            .map(drop)
    }

    /// Compare and set: a count that someone else has changed stays as they set it.
    pub(super) async fn scale(&self, rescale: &pb::Rescale) -> Result<StepReport, Fault> {
        let target = rescale.target.clone().unwrap_or_default();
        let place = format!("{}/scale", target.path()?);
        let Some(scale) = self.read(&place, &target.uid).await? else { return Ok(StepReport::gone()) };
        let count = scale["spec"]["replicas"].as_i64().unwrap_or(0);
        if count == i64::from(rescale.replicas) {
            return Ok(StepReport::new(Outcome::Done, 0, "it had that count already"));
        }
        if count != i64::from(rescale.expected) {
            return Ok(StepReport::new(Outcome::Refused, 0, &format!("its count has been changed to {count}")));
        }
        let metadata = json!({"resourceVersion": scale["metadata"]["resourceVersion"]});
        self.call(Method::PATCH, &place, Some(&json!({"metadata": metadata, "spec": {"replicas": rescale.replicas}})))
            .await?;
        Ok(StepReport::new(Outcome::Done, 200, ""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_answer_of_the_eviction_api_has_its_handling() {
        for (status, message, expected) in [
            (400, "name in URL does not match name in Eviction object", Outcome::Refused),
            (403, "pods \"a\" is forbidden: User cannot create resource \"pods/eviction\"", Outcome::Refused),
            (403, "poddisruptionbudget.policy \"a\" is forbidden: pod disruption budget is negative", Outcome::Retry),
            (403, "DisruptedPods map too big - too many evictions not confirmed by PDB controller", Outcome::Retry),
            (403, "unable to create new content in namespace a because it is being terminated", Outcome::Retry),
            (409, "the object has been modified", Outcome::Retry),
            (429, "Cannot evict pod as it would violate the pod's disruption budget.", Outcome::Retry),
            (500, "This pod has more than one PodDisruptionBudget", Outcome::Refused),
            (500, "Internal error occurred: failed calling webhook \"a\"", Outcome::Retry),
            (504, "Timeout: request did not complete within requested timeout", Outcome::Unknown),
            (0, "connection reset", Outcome::Unknown),
        ] {
            assert_eq!(outcome(&Fault::new(status, message), Removal::Evict), expected, "{message}");
        }
    }
}
