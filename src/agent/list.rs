//! Lists the objects of a kind, trimming each as it is read.

use std::time::Duration;

use anyhow::Context;
use futures::future::try_join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::api::ListParams;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::kubernetes::{Fault, Kubernetes, collection};
use crate::cluster::{Change, Kind, Object, ObjectKey, Str};

const PAGE_SIZE: u32 = 1000;

#[derive(Deserialize)]
struct Page<'a> {
    #[serde(default)]
    metadata: ListMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

/// What can be read of any object.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Identity {
    namespace: Str,
    name: Str,
    pub resource_version: String,
}

impl Identity {
    pub fn of(object: &RawValue) -> Self {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: Identity,
        }
        serde_json::from_str::<Envelope>(object.get()).map(|it| it.metadata).unwrap_or_default()
    }

    pub fn key(&self, kind: Kind) -> ObjectKey {
        ObjectKey { kind, namespace: self.namespace.clone(), name: self.name.clone() }
    }
}

pub(super) fn trim(kind: Kind, object: &RawValue) -> Change {
    match Object::from_json(kind, object.get().as_bytes()) {
        Ok(object) => Change::Put(object),
        Err(error) => Change::Unreadable(Identity::of(object).key(kind), error.to_string().into()),
    }
}

pub(super) fn is_metric(kind: Kind) -> bool {
    matches!(kind, Kind::NodeMetrics | Kind::PodMetrics)
}

/// Whether planning can go on without this kind. It is then unknown, which a plan's warnings say.
pub(super) fn can_do_without(kind: Kind, fault: &Fault) -> bool {
    is_metric(kind) || (!matches!(kind, Kind::Node | Kind::Pod) && matches!(fault.status, 403 | 404))
}

pub(super) struct Listing {
    kind: Kind,
    next: Option<ListParams>,
    /// Where a watch takes over.
    pub version: String,
}

impl Listing {
    pub fn new(kind: Kind) -> Self {
        Self { kind, next: Some(ListParams::default().limit(PAGE_SIZE)), version: String::new() }
    }

    pub async fn next_page(&mut self, kubernetes: &Kubernetes) -> Result<Option<Vec<Change>>, Fault> {
        let Some(params) = self.next.take() else { return Ok(None) };
        let request =
            kube::core::Request::new(collection(self.kind)).list(&params).map_err(|it| Fault::new(400, it))?;
        let patience = Duration::from_secs(if is_metric(self.kind) { 10 } else { 90 });
        let text = tokio::time::timeout(patience, kubernetes.client.request_text(request)).await;
        let text = text.map_err(|_| Fault::new(0, format!("no answer in {patience:?}")))??;
        let Page { metadata, items } = serde_json::from_str(&text).map_err(Fault::unreadable)?;
        self.version = metadata.resource_version.unwrap_or_default();
        self.next = metadata.continue_.filter(|token| !token.is_empty()).map(|token| params.continue_token(&token));
        Ok(Some(items.into_iter().flatten().map(|object| trim(self.kind, object)).collect()))
    }
}

impl Kubernetes {
    async fn list(&self, kind: Kind) -> Result<Vec<Change>, Fault> {
        let (mut listing, mut changes) = (Listing::new(kind), vec![Change::Listed(kind)]);
        while let Some(page) = listing.next_page(self).await? {
            changes.extend(page);
        }
        Ok(changes)
    }

    fn listing_failed(&self, kind: Kind) -> String {
        format!("listing {} at {}", kind.plural(), self.address)
    }

    /// Every object that planning reads.
    pub async fn read_cluster(&self) -> anyhow::Result<Vec<Change>> {
        let kinds = Kind::iter().map(async |kind| match self.list(kind).await {
            Err(fault) if can_do_without(kind, &fault) => Ok(Vec::new()),
            listed => listed.with_context(|| self.listing_failed(kind)),
        });
        Ok(try_join_all(kinds).await?.into_iter().flatten().collect())
    }

    /// Fails at once where a mirror would try for ever.
    pub async fn check_access(&self) -> anyhow::Result<()> {
        for kind in [Kind::Node, Kind::Pod] {
            let mut listing = Listing { next: Some(ListParams::default().limit(1)), ..Listing::new(kind) };
            listing.next_page(self).await.with_context(|| self.listing_failed(kind))?;
        }
        Ok(())
    }
}
