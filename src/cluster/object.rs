//! The kinds of object that planning reads, and changes to them.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{
    Autoscaler, Budget, Claim, Controller, CsiNode, Meta, Namespace, Node, NodeMetrics, PersistentVolume, Pod,
    PodGroup, PodMetrics, PriorityClass, Service, StorageClass, Str, VolumeAttachment,
};

fn group(api_version: &str) -> &str {
    api_version.rsplit_once('/').map_or("", |(group, _)| group)
}

macro_rules! kinds {
    ($($kind:ident($body:ty), $api_version:literal, $name:literal, $plural:literal, $namespaced:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::EnumCount)]
        pub enum Kind {
            $($kind,)*
        }

        /// One object, trimmed. It serialises to JSON that [`read`](super::read()) takes back.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Object {
            $($kind(Arc<$body>),)*
        }

        impl Kind {
            pub fn iter() -> impl Iterator<Item = Self> + Clone {
                [$(Self::$kind,)*].into_iter()
            }

            /// As in an object's `kind`. Two groups have a `PodGroup`, so only with the API version is it unique.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }

            pub fn api_version(self) -> &'static str {
                match self {
                    $(Self::$kind => $api_version,)*
                }
            }

            /// As in the API's paths.
            pub fn plural(self) -> &'static str {
                match self {
                    $(Self::$kind => $plural,)*
                }
            }

            pub fn is_namespaced(self) -> bool {
                match self {
                    $(Self::$kind => $namespaced,)*
                }
            }
        }

        impl Object {
            pub fn kind(&self) -> Kind {
                match self {
                    $(Self::$kind(_) => Kind::$kind,)*
                }
            }

            pub fn metadata(&self) -> &Meta {
                match self {
                    $(Self::$kind(body) => &body.metadata,)*
                }
            }

            pub(super) fn parse<'de, D: Deserializer<'de>>(kind: Kind, from: D) -> Result<Self, D::Error> {
                match kind {
                    $(Kind::$kind => {
                        let mut body = <$body>::deserialize(from)?;
                        identify(kind, &mut body.metadata).map_err(serde::de::Error::custom)?;
                        Ok(Self::$kind(Arc::new(body)))
                    })*
                }
            }
        }

        impl Serialize for Object {
            fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                match self {
                    $(Self::$kind(body) => Typed { api_version: $api_version, kind: $name, body }.serialize(to),)*
                }
            }
        }
    };
}

kinds! {
    Namespace(Namespace), "v1", "Namespace", "namespaces", false;
    Node(Node), "v1", "Node", "nodes", false;
    Pod(Pod), "v1", "Pod", "pods", true;
    ReplicaSet(Controller), "apps/v1", "ReplicaSet", "replicasets", true;
    Deployment(Controller), "apps/v1", "Deployment", "deployments", true;
    StatefulSet(Controller), "apps/v1", "StatefulSet", "statefulsets", true;
    DaemonSet(Controller), "apps/v1", "DaemonSet", "daemonsets", true;
    Job(Controller), "batch/v1", "Job", "jobs", true;
    ReplicationController(Controller), "v1", "ReplicationController", "replicationcontrollers", true;
    PodDisruptionBudget(Budget), "policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", true;
    PriorityClass(PriorityClass), "scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", false;
    Service(Service), "v1", "Service", "services", true;
    PersistentVolumeClaim(Claim), "v1", "PersistentVolumeClaim", "persistentvolumeclaims", true;
    PersistentVolume(PersistentVolume), "v1", "PersistentVolume", "persistentvolumes", false;
    StorageClass(StorageClass), "storage.k8s.io/v1", "StorageClass", "storageclasses", false;
    CsiNode(CsiNode), "storage.k8s.io/v1", "CSINode", "csinodes", false;
    VolumeAttachment(VolumeAttachment), "storage.k8s.io/v1", "VolumeAttachment", "volumeattachments", false;
    HorizontalPodAutoscaler(Autoscaler), "autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", true;
    NodeMetrics(NodeMetrics), "metrics.k8s.io/v1beta1", "NodeMetrics", "nodes", false;
    PodMetrics(PodMetrics), "metrics.k8s.io/v1beta1", "PodMetrics", "pods", true;
    PodGroup(PodGroup), "scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups", true;
    VolcanoPodGroup(PodGroup), "scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups", true;
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Typed<'a, T> {
    api_version: &'a str,
    kind: &'a str,
    #[serde(flatten)]
    body: &'a T,
}

/// Gives an object the namespace that `kubectl apply` would.
fn identify(kind: Kind, metadata: &mut Meta) -> Result<(), &'static str> {
    if !kind.is_namespaced() {
        metadata.namespace.clear();
    } else if metadata.namespace.is_empty() {
        metadata.namespace = "default".into();
    }
    if metadata.name.is_empty() { Err("metadata.name is missing") } else { Ok(()) }
}

impl Kind {
    /// Any version of the kind's own group counts, and so does none at all.
    pub fn of(api_version: &str, name: &str) -> Option<Self> {
        let in_group = |kind: &Self| api_version.is_empty() || group(kind.api_version()) == group(api_version);
        Self::iter().find(|kind| kind.name() == name && in_group(kind))
    }

    /// Whether objects of this kind want a number of replicas.
    pub fn is_scalable(self) -> bool {
        matches!(self, Self::ReplicaSet | Self::Deployment | Self::StatefulSet | Self::ReplicationController)
    }
}

impl Object {
    pub fn key(&self) -> ObjectKey {
        let (namespace, name) = self.metadata().key();
        ObjectKey { kind: self.kind(), namespace: namespace.into(), name: name.into() }
    }

    pub fn as_controller(&self) -> Option<&Controller> {
        match self {
            Self::ReplicaSet(controller)
            | Self::Deployment(controller)
            | Self::StatefulSet(controller)
            | Self::DaemonSet(controller)
            | Self::Job(controller)
            | Self::ReplicationController(controller) => Some(controller),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectKey {
    pub kind: Kind,
    /// Empty for a kind that lives in no namespace.
    pub namespace: Str,
    pub name: Str,
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(out, "{} {}{slash}{}", self.kind.name(), self.namespace, self.name)
    }
}

/// The one way in which a [`View`](super::View) is built and kept current.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Put(Object),
    Delete(ObjectKey),
    /// Every object of this kind is given, so having none means that there are none.
    Listed(Kind),
    /// The object exists but could not be read, for this reason. Plans warn of it until it is put or deleted.
    Unreadable(ObjectKey, Str),
}
