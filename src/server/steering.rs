//! Gives each replacement one of its workload's planned destinations.
//!
//! A scheduler asks about the next replica before the mirror shows where the last one went. So a replica of the server
//! remembers its answers for a moment. They are only hints: losing them costs a prediction, and nothing else.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use tonic::Status;

use super::{App, mirrors::Live};
use crate::{
    cluster::{Kind, OwnerRef, Pod, PodRef, Str},
    ledger::State,
};

/// By then the mirror shows the pod on a node, or its binding has failed.
const REMEMBERED_FOR: Duration = Duration::from_secs(10);

struct Hint {
    pod: PodRef,
    owner: Option<OwnerRef>,
    node: Str,
    given: Instant,
}

/// Pods and owners have UIDs, so the hints of several clusters do not mix.
#[derive(Clone, Default)]
pub struct Hints(Arc<Mutex<Vec<Hint>>>);

impl Hints {
    fn give(&self, state: &State, pod: &Pod, offered: &HashSet<&Str>) -> Option<Str> {
        let mut open = state.ledger.destinations(pod);
        open.retain(|node| offered.contains(node));
        if open.is_empty() {
            return None;
        }
        let (own, mut hints) = (pod.reference(), self.0.lock().unwrap_or_else(PoisonError::into_inner));
        hints.retain(|hint| hint.pod != own && hint.given.elapsed() < REMEMBERED_FOR);
        // The ledger has struck off a destination for each pod that the view shows on a node.
        let is_unseen = |hint: &&Hint| state.view.same_pod(&hint.pod).is_none_or(|pod| !pod.is_bound());
        let is_rival =
            |hint: &&Hint| hint.owner.as_ref() == pod.controller() && pod.controller_kind() != Some(Kind::StatefulSet);
        for hint in hints.iter().filter(is_rival).filter(is_unseen) {
            _ = open.iter().position(|node| **node == hint.node).map(|place| open.remove(place));
        }
        let node = Str::clone(open.first()?);
        hints.push(Hint { pod: own, owner: pod.controller().cloned(), node: node.clone(), given: Instant::now() });
        Some(node)
    }
}

impl App {
    /// The one of the offered nodes that a plan wants the pod on.
    pub(super) async fn steer(&self, cluster: &str, pod: &Pod, offered: &HashSet<&Str>) -> Result<Option<Str>, Status> {
        let choose = |live: &Live| {
            let room = live.state.ledger.room_for(pod, live.now()).filter(|node| offered.contains(node));
            room.cloned().or_else(|| self.hints.give(&live.state, pod, offered))
        };
        let live = self.recent(cluster).await?;
        Ok(match choose(&live) {
            // Another replica may have handed out the eviction a moment ago.
            None if live.state.may_replace(pod) => choose(&*self.latest(cluster).await?),
            chosen => chosen,
        })
    }

    /// Tells the claims that replacements go where they are sent.
    pub(super) async fn note_steering(&self, cluster: &str) -> Result<(), Status> {
        let mirror = self.mirror(cluster).await?;
        let live = mirror.live();
        if live.state.ledger.doubts_steering(live.now()) {
            let noted = self.write(&mirror, None, |writing| {
                writing.turn.note_steering();
                Ok(())
            });
            noted.await?;
        }
        Ok(())
    }
}
