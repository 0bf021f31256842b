//! Limits on the work in progress. Past one, a call is refused at once: nothing queues.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;

use crate::server::settings::ServerLimits;

/// A request up to this size takes nothing of the shared memory, so large ones cannot shut out small ones.
pub const SMALL_REQUEST: usize = 1 << 20;

tokio::task_local! {
    /// The running call's place. Work that outlives the call holds on to it.
    pub static ADMITTED: Arc<Admitted>;
}

/// Each lane has places of its own, so a full one does not hold up the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Calls,
    Streams,
    Agents,
    HealthWatches,
}

pub struct Capacity {
    limits: ServerLimits,
    places: [Arc<Semaphore>; 4],
    bytes_held: Arc<AtomicUsize>,
    /// By caller. Each may spend a second's worth of calls at once.
    rates: DefaultKeyedRateLimiter<String>,
}

/// A call's place, and its share of the memory for requests.
pub struct Admitted {
    limits: ServerLimits,
    bytes_held: Arc<AtomicUsize>,
    own_bytes: AtomicUsize,
    _place: OwnedSemaphorePermit,
}

fn past(what: &str, limit: impl std::fmt::Display, flag: &str) -> Status {
    Status::resource_exhausted(format!("{what} the limit of {limit} ({flag})"))
}

impl Capacity {
    pub fn new(limits: ServerLimits) -> Self {
        let places = [limits.max_calls, limits.max_streams, limits.max_calls, limits.max_streams];
        let places = places.map(|count| Arc::new(Semaphore::new(count.get() as usize)));
        Self {
            limits,
            places,
            bytes_held: Arc::default(),
            rates: RateLimiter::keyed(Quota::per_second(limits.max_rate)),
        }
    }

    pub fn admit(&self, lane: Lane, caller: &str) -> Result<Arc<Admitted>, Status> {
        let limits = self.limits;
        if matches!(lane, Lane::Calls | Lane::Streams) && self.rates.check_key(&caller.into()).is_err() {
            return Err(past("this caller's calls per second are past", limits.max_rate, "--max-rate"));
        }
        let _place = self.places[lane as usize].clone().try_acquire_owned().map_err(|_| match lane {
            Lane::Streams | Lane::HealthWatches => past("open streams are at", limits.max_streams, "--max-streams"),
            Lane::Calls | Lane::Agents => past("calls in progress are at", limits.max_calls, "--max-calls"),
        })?;
        Ok(Arc::new(Admitted { limits, bytes_held: self.bytes_held.clone(), own_bytes: 0.into(), _place }))
    }

    /// Ends when a call that starts now has run for too long.
    pub async fn overdue(&self) -> Status {
        let limit = self.limits.max_call_time;
        tokio::time::sleep(limit).await;
        Status::deadline_exceeded(format!("the call took longer than the limit of {limit:?} (--max-call-time)"))
    }
}

impl Admitted {
    /// Makes room for the request to be `size` bytes long.
    pub fn grow_to(&self, size: usize) -> Result<(), Status> {
        let ServerLimits { max_message_size, max_request_memory, .. } = self.limits;
        if size > max_message_size {
            return Err(past(
                "the message's size in bytes, decompressed, is past",
                max_message_size,
                "--max-message-size",
            ));
        }
        let more = size.saturating_sub(SMALL_REQUEST).saturating_sub(self.own_bytes.load(Ordering::Relaxed));
        let add = |held: usize| Some(held + more).filter(|total| *total <= max_request_memory);
        self.bytes_held.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).map_err(|_| {
            past("the bytes of the requests in progress would be past", max_request_memory, "--max-request-memory")
        })?;
        self.own_bytes.fetch_add(more, Ordering::Relaxed);
        Ok(())
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        self.bytes_held.fetch_sub(*self.own_bytes.get_mut(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capacity() -> Capacity {
        Capacity::new(ServerLimits {
            max_message_size: 8 << 20,
            max_request_memory: 10 << 20,
            max_calls: 3.try_into().unwrap(),
            max_streams: 1.try_into().unwrap(),
            max_rate: 10.try_into().unwrap(),
            max_call_time: std::time::Duration::from_secs(1),
        })
    }

    #[test]
    fn large_requests_share_the_memory_and_leave_room_for_small_ones() {
        let capacity = capacity();
        let [first, second, small] = [(); 3].map(|()| capacity.admit(Lane::Calls, "a").unwrap());
        first.grow_to(8 << 20).unwrap();
        second.grow_to(4 << 20).unwrap();
        assert!(second.grow_to(5 << 20).unwrap_err().message().contains("--max-request-memory"));
        small.grow_to(1 << 20).unwrap();
        drop(first);
        second.grow_to(8 << 20).unwrap();
    }

    #[test]
    fn agents_get_through_when_every_other_place_is_taken() {
        let capacity = capacity();
        let _taken = [Lane::Calls, Lane::Calls, Lane::Calls, Lane::Streams].map(|lane| capacity.admit(lane, "a"));
        assert!(capacity.admit(Lane::Calls, "b").is_err() && capacity.admit(Lane::Streams, "b").is_err());
        assert!((0..100).all(|_| capacity.admit(Lane::Agents, "a").is_ok()));
    }
}
