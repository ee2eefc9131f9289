//! Rejected rows, and the reasons for them.

use std::sync::Arc;

use bincode::{Decode, Encode};

use crate::expr::RowErrors;

/// A row that a step rejects, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub(crate) row: usize,
    pub(crate) reason: Reason,
    pub(crate) detail: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(crate) enum Reason {
    Malformed,
    Expression,
    Duplicate,
    TooOld,
    /// A reason that the app file names.
    Rule(Arc<str>),
}

impl Reason {
    pub(crate) const BUILT_IN: &[Self] = &[Self::Malformed, Self::Expression, Self::Duplicate, Self::TooOld];

    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Malformed => "malformed",
            Self::Expression => "expression",
            Self::Duplicate => Reject::DUPLICATE,
            Self::TooOld => "too_old",
            Self::Rule(name) => name,
        }
    }
}

impl Refusal {
    pub(crate) fn of_errors(errors: RowErrors) -> Vec<Self> {
        errors.into_iter().map(|(row, detail)| Self { row, reason: Reason::Expression, detail }).collect()
    }
}

/// A refusal, with its row traced back to the pass's first batch.
#[derive(Clone, Debug, Encode, Decode)]
pub struct Reject {
    pub row: usize,
    pub step: Arc<str>,
    pub(crate) reason: Reason,
    pub detail: String,
}

impl Reject {
    /// The reason for a record that `dedup` has seen before.
    pub const DUPLICATE: &str = "duplicate";

    pub fn reason(&self) -> &str {
        self.reason.name()
    }

    pub fn is_duplicate(&self) -> bool {
        self.reason == Reason::Duplicate
    }
}
