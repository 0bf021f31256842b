//! Protobuf's times and durations, to and from jiff's.

use jiff::{SignedDuration, Timestamp};

use super::{Invalid, Within};

pub fn timestamp(time: Timestamp) -> pbjson_types::Timestamp {
    // Protobuf's nanoseconds count forward, even before 1970.
    let nanos = time.as_nanosecond();
    pbjson_types::Timestamp {
        seconds: nanos.div_euclid(1_000_000_000) as i64,
        nanos: nanos.rem_euclid(1_000_000_000) as i32,
    }
}

pub fn read_timestamp(field: &str, time: Option<pbjson_types::Timestamp>) -> Result<Option<Timestamp>, Invalid> {
    time.map(|time| Timestamp::new(time.seconds, time.nanos).within(field)).transpose()
}

pub fn duration(span: SignedDuration) -> pbjson_types::Duration {
    pbjson_types::Duration { seconds: span.as_secs(), nanos: span.subsec_nanos() }
}

/// Refuses what Go's durations, and so Kubernetes, cannot hold.
pub fn read_duration(field: &str, span: Option<pbjson_types::Duration>) -> Result<Option<SignedDuration>, Invalid> {
    span.map(|span| {
        let nanos = i64::try_from(i128::from(span.seconds) * 1_000_000_000 + i128::from(span.nanos));
        nanos.map(SignedDuration::from_nanos).map_err(|_| Invalid::field(field, "is longer than 292 years"))
    })
    .transpose()
}
