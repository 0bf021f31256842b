//! Bad requests.

use std::fmt::Display;

use tonic::Status;

use crate::plan::PlanError;

/// A request that cannot be answered as it stands. The message names the field, the object and the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

impl Invalid {
    pub fn field(field: impl Display, cause: impl Display) -> Self {
        Self(format!("{field}: {cause}"))
    }
}

impl From<Invalid> for Status {
    fn from(Invalid(mut message): Invalid) -> Self {
        // The message may quote input, and travels in a header, of which clients take 8 KiB once it is escaped.
        if message.len() > 2000 {
            message.truncate(message.floor_char_boundary(2000));
            message.push('…');
        }
        Self::invalid_argument(message)
    }
}

impl From<Invalid> for PlanError {
    fn from(Invalid(message): Invalid) -> Self {
        Self::Invalid(message)
    }
}

impl From<PlanError> for Status {
    fn from(error: PlanError) -> Self {
        match error {
            PlanError::Invalid(message) => Invalid(message).into(),
            PlanError::Cancelled => Self::cancelled(error.to_string()),
        }
    }
}

/// Blames an error on a field of the request.
pub trait Within<T> {
    fn within(self, field: impl Display) -> Result<T, Invalid>;
}

impl<T, E: Display> Within<T> for Result<T, E> {
    fn within(self, field: impl Display) -> Result<T, Invalid> {
        self.map_err(|cause| Invalid::field(field, cause))
    }
}

/// Checks text that is used as a key in the database.
pub fn check_name(field: &str, name: &str) -> Result<(), Invalid> {
    if name.len() > 128 {
        return Err(Invalid::field(field, "is longer than 128 bytes"));
    }
    if name.contains(char::is_control) {
        return Err(Invalid::field(field, "holds a control character"));
    }
    Ok(())
}
