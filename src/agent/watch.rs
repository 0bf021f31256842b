//! Follows one kind: a list, then its changes, and a new list whenever the watch cannot be resumed.

use std::{pin::pin, time::Duration};

use futures::{AsyncBufReadExt, TryStreamExt};
use kube::api::WatchParams;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use super::{
    kubernetes::{Fault, Kubernetes, collection},
    list::{Identity, Listing, can_do_without, is_metric, trim},
};
use crate::{
    api::pb::{self, object_change::Change as Sent},
    cluster::{Change, Kind, ObjectKey},
};

/// The API server ends each watch after this long, so one that stays silent for longer has broken.
const WATCH_SECONDS: u32 = 45;
/// How often to list what cannot be watched: metrics, and a kind that is not served.
const POLL: Duration = Duration::from_secs(60);

pub(super) enum Seen {
    Change(pb::ObjectChange),
    /// Why the kind is not whole and current after the changes so far. `None` when it is.
    Problem(Kind, Option<String>),
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    object: &'a RawValue,
}

pub(super) struct Watcher {
    pub kubernetes: Kubernetes,
    pub kind: Kind,
    pub seen: mpsc::Sender<Seen>,
}

fn name(key: &ObjectKey) -> pb::ObjectName {
    pb::ObjectName { namespace: key.namespace.to_string(), name: key.name.to_string() }
}

impl Watcher {
    pub async fn run(self) {
        let (mut version, mut delays) = (None, super::delays());
        loop {
            let followed = match &mut version {
                Some(version) => self.watch(version).await,
                None => self.list().await.map(|listed| version = Some(listed).filter(|_| !is_metric(self.kind))),
            };
            match followed {
                Ok(()) if version.is_none() => sleep(POLL).await,
                Ok(()) => delays = super::delays(),
                Err(fault) if can_do_without(self.kind, &fault) => {
                    self.send(Sent::Unavailable(true)).await;
                    self.set_problem(None).await;
                    version = None;
                    sleep(POLL).await;
                }
                Err(fault) => {
                    // Its version is too old, or from a store that has since been restored.
                    version = version.filter(|_| !matches!(fault.status, 410 | 504));
                    self.set_problem(Some(format!("the agent cannot follow {}: {fault}", self.kind.plural()))).await;
                    sleep(delays.next().unwrap_or_default()).await;
                }
            }
        }
    }

    async fn set_problem(&self, problem: Option<String>) {
        _ = self.seen.send(Seen::Problem(self.kind, problem)).await;
    }

    async fn send(&self, change: Sent) {
        let (api_version, kind) = (self.kind.api_version().into(), self.kind.name().into());
        _ = self.seen.send(Seen::Change(pb::ObjectChange { api_version, kind, change: Some(change) })).await;
    }

    /// Returns the name of the object, if the change is to one.
    async fn pass_on(&self, change: Change) -> Option<pb::ObjectName> {
        let (name, change) = match change {
            Change::Put(object) => (name(&object.key()), Sent::Put(serde_json::to_vec(&object).ok()?.into())),
            Change::Delete(key) => (name(&key), Sent::Delete(name(&key))),
            Change::Unreadable(key, cause) => {
                (name(&key), Sent::Unreadable(pb::UnreadableObject { name: Some(name(&key)), cause: cause.into() }))
            }
            Change::Listed(_) => return None,
        };
        self.send(change).await;
        Some(name)
    }

    async fn list(&self) -> Result<String, Fault> {
        let (mut listing, mut names) = (Listing::new(self.kind), Vec::new());
        while let Some(page) = listing.next_page(&self.kubernetes).await? {
            for change in page {
                if let Change::Put(object) = &change {
                    self.kubernetes.clean_up(object).await;
                }
                names.extend(self.pass_on(change).await);
            }
        }
        self.send(Sent::Listed(pb::ObjectNames { names })).await;
        self.set_problem(None).await;
        Ok(listing.version)
    }

    /// Returns when the API server ends the watch.
    async fn watch(&self, version: &mut String) -> Result<(), Fault> {
        let request = kube::core::Request::new(collection(self.kind));
        let request =
            request.watch(&WatchParams::default().timeout(WATCH_SECONDS), version).map_err(|it| Fault::new(400, it))?;
        let (patience, silent) =
            (Duration::from_secs((WATCH_SECONDS + 10).into()), |_| Fault::new(0, "its watch fell silent"));
        let mut lines =
            pin!(timeout(patience, self.kubernetes.client.request_stream(request)).await.map_err(silent)??.lines());
        self.set_problem(None).await;
        while let Some(line) =
            timeout(patience, lines.try_next()).await.map_err(silent)?.map_err(|it| Fault::new(0, it))?
        {
            let Event { kind, object } = serde_json::from_str(&line).map_err(Fault::unreadable)?;
            let identity = Identity::of(object);
            match kind {
                "ADDED" | "MODIFIED" => drop(self.pass_on(trim(self.kind, object)).await),
                "DELETED" => drop(self.pass_on(Change::Delete(identity.key(self.kind))).await),
                "ERROR" => {
                    let status: kube::core::Status = serde_json::from_str(object.get()).map_err(Fault::unreadable)?;
                    return Err(status.into());
                }
                _ => {}
            }
            *version = identity.resource_version;
        }
        Ok(())
    }
}
