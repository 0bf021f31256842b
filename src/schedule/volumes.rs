//! The scheduler's volume filters.

use foldhash::HashSet;
use itertools::Itertools;

use super::{Filter, Overlay, Screening};
use crate::cluster::{
    Claim, Disk, Kind, NodeId, NodeSelector, NodeSet, Object, Operator, PersistentVolume, Pod, Requirement, Str, View,
    Volume, ZONE,
};

const REGION: &str = "topology.kubernetes.io/region";
/// Each label that can tie a volume to a place, and the node label that stands in where a node lacks it.
const PLACE_LABELS: [(&str, &str); 4] = [
    ("failure-domain.beta.kubernetes.io/zone", ZONE),
    ("failure-domain.beta.kubernetes.io/region", REGION),
    (ZONE, ZONE),
    (REGION, REGION),
];

/// A CSI driver, and what tells one of its volumes from another.
type Attachment<'v> = (&'v str, (&'v str, &'v str));

/// The claim behind a volume, and whether a new pod would get this very claim.
/// A running pod's generic ephemeral claim goes with it; its replacement gets a fresh one like it.
pub(super) fn claim_of<'v>(view: &'v View, pod: &Pod, volume: &Volume) -> Option<(&'v Claim, bool)> {
    let claim = view.claim(pod.namespace(), &volume.claim_name(pod.name())?)?;
    Some((claim, volume.ephemeral.is_none() || !pod.is_bound()))
}

fn attachment<'v>(view: &'v View, claim: &'v Claim) -> Option<Attachment<'v>> {
    match view.volume(&claim.spec.volume_name) {
        Some(volume) => volume.spec.csi.as_ref().map(|csi| (csi.driver.as_str(), ("", csi.volume_handle.as_str()))),
        None => view.storage_class(claim.class_name()).map(|class| (class.provisioner.as_str(), claim.metadata.key())),
    }
}

fn attachments<'v>(view: &'v View, pod: &'v Pod) -> impl Iterator<Item = Attachment<'v>> {
    pod.volumes.iter().filter_map(move |volume| attachment(view, claim_of(view, pod, volume)?.0))
}

fn disks_clash((kind, own): (&str, &Disk), (other_kind, other): (&str, &Disk)) -> bool {
    let shareable = kind != "ebs" && own.read_only && other.read_only;
    kind == other_kind && own.id == other.id && own.pool == other.pool && !shareable
}

/// Whether a volume that exists could be bound to a claim that waits for its first pod.
fn can_serve(volume: &PersistentVolume, claim: &Claim) -> bool {
    let is_block = |mode: &Str| mode == "Block";
    let suits = volume.spec.capacity.get("storage") >= claim.spec.resources.requests.get("storage")
        && is_block(&volume.spec.volume_mode) == is_block(&claim.spec.volume_mode)
        && volume.metadata.deletion_timestamp.is_none();
    suits
        && match &volume.spec.claim_ref {
            Some(reserved) => (reserved.namespace.as_str(), reserved.name.as_str()) == claim.metadata.key(),
            None => {
                matches!(volume.status.phase.as_str(), "" | "Available")
                    && volume.spec.storage_class_name == claim.class_name()
                    && claim.spec.access_modes.iter().all(|mode| volume.spec.access_modes.contains(mode))
                    && claim.spec.selector.as_ref().is_none_or(|selector| selector.matches(&volume.metadata.labels))
            }
        }
}

impl<'v> Overlay<'v> {
    pub(super) fn screen_volumes(&self, screening: &mut Screening<'v>) {
        let (pod, view) = (screening.pod, self.view);
        for volume in &pod.volumes {
            if let Some(own) = volume.disk() {
                let clashes =
                    |other: &&Pod| other.volumes.iter().filter_map(Volume::disk).any(|it| disks_clash(own, it));
                let holders = view.volume_users(pod, volume).filter(clashes).flat_map(|other| self.locations(other));
                screening.reject(Filter::VolumeConflict, self.set_of(holders), &format!("disk {}", own.1.id));
            }
            let Some(name) = volume.claim_name(pod.name()) else { continue };
            let subject = format!("claim {}/{name}", pod.namespace());
            match claim_of(view, pod, volume) {
                Some((claim, true)) => self.screen_claim(screening, volume, claim, &subject),
                Some((claim, false)) => screening.keep_only(Filter::VolumeBinding, self.provisionable(claim), &subject),
                None if view.knows(Kind::PersistentVolumeClaim) && (volume.ephemeral.is_none() || !pod.is_bound()) => {
                    screening.reject(
                        Filter::VolumeBinding,
                        self.nodes.all(),
                        &format!("{subject}, which does not exist"),
                    );
                }
                None => {}
            }
        }
        if !pod.volumes.is_empty() {
            self.screen_attach_limits(screening);
        }
    }

    /// Every node that holds this pod or one added in its likeness.
    fn locations(&self, pod: &Pod) -> impl Iterator<Item = NodeId> + use<'_> {
        self.home(pod).filter(|_| !self.has_left(pod)).into_iter().chain(self.copies(pod).iter().copied())
    }

    fn screen_claim(&self, screening: &mut Screening<'v>, volume: &Volume, claim: &Claim, subject: &str) {
        let (pod, view) = (screening.pod, self.view);
        let in_use = || view.volume_users(pod, volume).any(|user| self.locations(user).next().is_some());
        if claim.has_mode("ReadWriteOncePod") && in_use() {
            screening.reject(Filter::VolumeConflict, self.nodes.all(), subject);
        }
        let unfinished = claim.status.phase == "Pending" && !claim.spec.volume_name.is_empty();
        let unfinished = unfinished && !claim.metadata.annotations.contains("pv.kubernetes.io/bind-completed");
        if claim.status.phase == "Lost" || claim.metadata.deletion_timestamp.is_some() || unfinished {
            let subject = format!("{subject}, which is lost, being deleted or not yet bound");
            screening.reject(Filter::VolumeBinding, self.nodes.all(), &subject);
        } else if claim.spec.volume_name.is_empty() {
            screening.keep_only(Filter::VolumeBinding, self.bindable(claim), &format!("{subject}, which is unbound"));
        } else if let Some(bound) = view.volume(&claim.spec.volume_name) {
            let subject = format!("volume {} of {subject}", bound.metadata.name);
            screening.keep_only(
                Filter::VolumeBinding,
                self.reachable(bound.spec.node_affinity.required.as_ref()),
                &subject,
            );
            screening.reject(Filter::VolumeZone, self.out_of_zone(bound), &subject);
        } else if view.knows(Kind::PersistentVolume) {
            screening.reject(
                Filter::VolumeBinding,
                self.nodes.all(),
                &format!("{subject}, whose volume does not exist"),
            );
        }
    }

    /// A volume's node affinity sees only labels.
    fn reachable(&self, affinity: Option<&NodeSelector>) -> NodeSet {
        let Some(affinity) = affinity else { return self.nodes.all() };
        let mut reachable = self.nodes.none();
        let terms = affinity.node_selector_terms.iter().filter(|term| **term != Default::default());
        terms.for_each(|term| reachable.union_with(&self.nodes.passing_all(&term.match_expressions)));
        reachable
    }

    fn out_of_zone(&self, volume: &PersistentVolume) -> NodeSet {
        let mut outside = self.nodes.none();
        for (key, stand_in) in PLACE_LABELS {
            let Some(places) = volume.metadata.labels.get(key) else { continue };
            let places: Vec<&str> = places.split("__").map(str::trim).collect();
            let mut inside = self.nodes.passing(&Requirement::new(stand_in, Operator::In, &places));
            inside.difference_with(&self.nodes.topology(key).labelled);
            inside.union_with(&self.nodes.passing(&Requirement::new(key, Operator::In, &places)));
            for (placing, _) in PLACE_LABELS {
                outside.extend(self.nodes.topology(placing).labelled.difference(&inside));
            }
        }
        outside
    }

    /// Where the claim's class could make a volume.
    fn provisionable(&self, claim: &Claim) -> NodeSet {
        let Some(class) = self.view.storage_class(claim.class_name()) else { return self.nodes.all() };
        let mut allowed = if class.allowed_topologies.is_empty() { self.nodes.all() } else { self.nodes.none() };
        class
            .allowed_topologies
            .iter()
            .for_each(|term| allowed.union_with(&self.nodes.passing_all(&term.match_label_expressions)));
        if matches!(class.provisioner.as_str(), "" | "kubernetes.io/no-provisioner") {
            allowed.clear();
        }
        allowed
    }

    /// Where an unbound claim could get a volume once a pod is placed.
    fn bindable(&self, claim: &Claim) -> NodeSet {
        let class = self.view.storage_class(claim.class_name());
        if class.is_none_or(|class| class.volume_binding_mode != "WaitForFirstConsumer") {
            return if self.view.knows(Kind::StorageClass) { self.nodes.none() } else { self.nodes.all() };
        }
        let mut bindable = self.provisionable(claim);
        if let Some(selected) = claim.metadata.annotations.get("volume.kubernetes.io/selected-node") {
            bindable.intersect_with(&self.set_of(self.nodes.id(selected)));
            return bindable;
        }
        for volume in self.view.volumes().filter(|volume| can_serve(volume, claim)) {
            bindable.union_with(&self.reachable(volume.spec.node_affinity.required.as_ref()));
        }
        bindable
    }

    fn screen_attach_limits(&self, screening: &mut Screening<'v>) {
        let wanted: Vec<Attachment> = attachments(self.view, screening.pod).sorted_unstable().dedup().collect();
        for own in wanted.chunk_by(|left, right| left.0 == right.0) {
            let (driver, limits) = (own[0].0, self.nodes.attach_limits(own[0].0));
            if limits.is_empty() {
                continue;
            }
            let recorded = self.attachments.get_or_init(|| self.count_attachments());
            let could_be_full =
                |(node, limit): &&(NodeId, usize)| self.claims[*node] + recorded[*node] + own.len() > *limit;
            let full = limits.iter().filter(could_be_full).filter(|(node, limit)| self.exceeds(*node, own, *limit));
            screening.reject(Filter::VolumeLimit, self.set_of(full.map(|(node, _)| *node)), driver);
        }
    }

    fn count_attachments(&self) -> Vec<usize> {
        let mut counts = vec![0; self.nodes.len()];
        for object in self.view.all(Kind::VolumeAttachment) {
            if let Object::VolumeAttachment(attachment) = object
                && let Some(node) = self.nodes.id(&attachment.spec.node_name)
            {
                counts[node] += 1;
            }
        }
        counts
    }

    /// Whether attaching `own`, all of one driver, would take a node past its limit.
    fn exceeds(&self, node: NodeId, own: &[Attachment<'v>], limit: usize) -> bool {
        let (view, driver) = (self.view, own[0].0);
        let mounted = self.pods_on(node).flat_map(|pod| attachments(view, pod));
        let mut attached: HashSet<Attachment> = mounted.filter(|each| each.0 == driver).collect();
        let new = own.iter().filter(|each| !attached.contains(each)).count();
        for recorded in view.attachments_on(self.nodes.name(node)).filter(|each| each.spec.attacher == driver) {
            let csi = view.volume(&recorded.spec.source.persistent_volume_name).and_then(|it| it.spec.csi.as_ref());
            attached.extend(csi.map(|csi| (driver, ("", csi.volume_handle.as_str()))));
        }
        new > 0 && attached.len() + new > limit
    }
}
