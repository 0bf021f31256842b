//! Claims, volumes, and what limits where they attach.

use super::{Meta, NodeSelector, Present, Requirements, ResourceList, Selector, Str};

slim! {
    /// A PersistentVolumeClaim.
    pub struct Claim {
        pub metadata: Meta,
        pub spec: ClaimSpec,
        pub status: StoragePhase,
    }

    pub struct ClaimSpec {
        pub access_modes: Vec<Str>,
        pub volume_name: Str,
        pub volume_mode: Str,
        pub storage_class_name: Str,
        pub resources: Requirements,
        pub selector: Option<Selector>,
    }

    pub struct StoragePhase {
        pub phase: Str,
    }

    pub struct PersistentVolume {
        pub metadata: Meta,
        pub spec: PersistentVolumeSpec,
        pub status: StoragePhase,
    }

    pub struct PersistentVolumeSpec {
        pub access_modes: Vec<Str>,
        pub capacity: ResourceList,
        pub volume_mode: Str,
        pub storage_class_name: Str,
        pub claim_ref: Option<super::PodRef>,
        pub node_affinity: VolumeNodeAffinity,
        pub csi: Option<CsiSource>,
        pub local: Option<Present>,
        pub host_path: Option<Present>,
    }

    pub struct VolumeNodeAffinity {
        pub required: Option<NodeSelector>,
    }

    pub struct CsiSource {
        pub driver: Str,
        pub volume_handle: Str,
    }

    pub struct StorageClass {
        pub metadata: Meta,
        pub provisioner: Str,
        pub volume_binding_mode: Str,
        pub allowed_topologies: Vec<TopologyTerm>,
    }

    pub struct TopologyTerm {
        /// These have no operator: each means `In`.
        pub match_label_expressions: Vec<super::Requirement>,
    }

    pub struct CsiNode {
        pub metadata: Meta,
        pub spec: CsiNodeSpec,
    }

    pub struct CsiNodeSpec {
        pub drivers: Vec<CsiDriver>,
    }

    pub struct CsiDriver {
        pub name: Str,
        pub allocatable: AttachLimit,
    }

    pub struct AttachLimit {
        pub count: Option<i32>,
    }

    pub struct VolumeAttachment {
        pub metadata: Meta,
        pub spec: AttachmentSpec,
    }

    pub struct AttachmentSpec {
        pub attacher: Str,
        pub node_name: Str,
        pub source: AttachmentSource,
    }

    pub struct AttachmentSource {
        pub persistent_volume_name: Str,
    }
}

impl Claim {
    pub fn class_name(&self) -> &str {
        let annotated = self.metadata.annotations.get("volume.beta.kubernetes.io/storage-class");
        annotated.unwrap_or(&self.spec.storage_class_name)
    }

    pub fn has_mode(&self, access_mode: &str) -> bool {
        self.spec.access_modes.iter().any(|mode| mode == access_mode)
    }
}
