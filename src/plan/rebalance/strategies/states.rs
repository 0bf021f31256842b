//! What a pod's status and owners say, for the strategies that choose by those.

use itertools::Itertools;

use crate::cluster::{ContainerStatus, Pod, Str};

pub fn containers(pod: &Pod, including_init: bool) -> impl Iterator<Item = &ContainerStatus> {
    let init = if including_init { &*pod.status.init_container_statuses } else { &[] };
    pod.status.container_statuses.iter().chain(init)
}

/// Why a container is waiting or has stopped.
pub fn reasons(container: &ContainerStatus) -> impl Iterator<Item = &Str> {
    container.state.waiting.iter().chain(&container.state.terminated).map(|stopped| &stopped.reason)
}

pub fn exit_code(container: &ContainerStatus) -> Option<i32> {
    container.state.terminated.as_ref().map(|stopped| stopped.exit_code)
}

pub fn owner_kinds(pod: &Pod) -> impl Iterator<Item = &Str> {
    pod.metadata.owner_references.iter().map(|owner| &owner.kind)
}

pub fn check_states(states: &[Str], known: &[&str]) -> Result<(), String> {
    match states.iter().find(|state| !known.contains(&state.as_str())) {
        Some(state) => Err(format!("args.states: {state:?} is not one of {}", known.iter().format(", "))),
        None => Ok(()),
    }
}
