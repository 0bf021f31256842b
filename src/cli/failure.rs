//! How a command ends.

use std::io::{self, Write};

use tonic::{Code, Status};

use crate::{
    api::{Invalid, pb, words::printable},
    plan::PlanError,
    store::StoreError,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    BadInput = 2,
    FallsShort = 3,
}

impl Exit {
    pub fn of(summary: Option<&pb::Summary>) -> Self {
        if summary.is_some_and(|summary| summary.verdict() == pb::Verdict::GoalMet) {
            Self::Done
        } else {
            Self::FallsShort
        }
    }
}

/// Any error converts to one, so commands use `?`. Its type decides the exit status.
#[derive(Debug)]
pub struct Failure(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

fn explain(status: &Status) -> (Exit, String) {
    match status.code() {
        Code::InvalidArgument | Code::NotFound | Code::AlreadyExists => (Exit::BadInput, status.message().into()),
        // A source means that the status was made here, of a fault in the transport.
        _ => match anyhow::Chain::new(status).skip(1).last() {
            Some(cause) => (
                Exit::Failed,
                format!(
                    "no answer from the server: {cause}\nCheck --server. If it serves TLS, use https:// or --server-ca."
                ),
            ),
            None => (Exit::Failed, status.message().into()),
        },
    }
}

impl Failure {
    /// Prints the failure on standard error.
    pub fn report(self) -> Exit {
        let (exit, message) = match self.0.downcast_ref::<Status>() {
            Some(status) => explain(status),
            None if self.0.is::<Invalid>() || self.0.is::<PlanError>() => (Exit::BadInput, format!("{:#}", self.0)),
            None if self.0.is::<StoreError>() => (Exit::Failed, format!("--database: {:#}", self.0)),
            None => (Exit::Failed, format!("{:#}", self.0)),
        };
        let lines: Vec<_> = message.lines().map(printable).collect();
        let _ = writeln!(io::stderr(), "error: {}", lines.join("\n  "));
        exit
    }
}
