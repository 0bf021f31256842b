//! The gRPC API: its generated types, their conversion to and from the core, and the client's connection.

mod admit;
mod check;
mod client;
mod explain;
mod fix;
mod fleet;
mod forecast;
mod intent;
mod invalid;
mod load;
mod outcome;
mod page;
mod question;
mod raw_struct;
mod request;
mod shutdown;
pub mod time;
pub mod trace;
pub mod words;

pub use client::{ConnectOptions, Connection, is_loopback};
pub use invalid::{Invalid, Within, check_name};
pub use outcome::counted;
pub use question::{Input, Question, Steps, World};
pub use raw_struct::RawStruct;

/// The messages, clients and services of `rehome.v1`.
#[allow(clippy::all, missing_docs)]
pub mod pb {
    include!(concat!(env!("OUT_DIR"), "/rehome.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/rehome.v1.serde.rs"));
}

/// The API's `FileDescriptorSet`, with its comments.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
