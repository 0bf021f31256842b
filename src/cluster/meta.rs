//! What all objects have in common.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Annotations, Labels, Str};

slim! {
    pub struct Meta {
        pub name: Str,
        /// Empty for an object that lives in no namespace.
        pub namespace: Str,
        /// Empty in a hand-written manifest.
        pub uid: Str,
        pub generation: i64,
        pub labels: Labels,
        pub annotations: Annotations,
        pub owner_references: Arc<[OwnerRef]>,
        pub creation_timestamp: Option<Timestamp>,
        pub deletion_timestamp: Option<Timestamp>,
        pub deletion_grace_period_seconds: Option<i64>,
    }

    pub struct OwnerRef {
        pub api_version: Str,
        pub kind: Str,
        pub name: Str,
        pub uid: Str,
        pub controller: bool,
    }

    pub struct Condition {
        #[serde(rename = "type")]
        pub kind: Str,
        pub status: Str,
        pub reason: Str,
        pub last_transition_time: Option<Timestamp>,
    }

    /// An entry of which only the name matters.
    pub struct Named {
        pub name: Str,
    }

    /// A field of which only the presence matters.
    pub struct Present {}

    pub struct Namespace {
        pub metadata: Meta,
    }

    pub struct PriorityClass {
        pub metadata: Meta,
        pub value: i32,
        pub global_default: bool,
        pub preemption_policy: Str,
    }

    pub struct Service {
        pub metadata: Meta,
        pub spec: ServiceSpec,
    }

    pub struct ServiceSpec {
        pub selector: Labels,
    }
}

impl Meta {
    /// The owner that manages the object.
    pub fn controller(&self) -> Option<&OwnerRef> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    /// Namespace and name: the order in which ties are broken.
    pub fn key(&self) -> (&str, &str) {
        (&self.namespace, &self.name)
    }
}

impl OwnerRef {
    /// Whether this can be the object with that UID. Hand-written manifests have none to compare.
    pub fn has_uid(&self, uid: &str) -> bool {
        self.uid.is_empty() || uid.is_empty() || self.uid == uid
    }
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}
