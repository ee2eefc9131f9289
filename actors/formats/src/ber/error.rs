//! The errors of BER input.

use super::element::MAX_DEPTH;
use crate::value::ValueError;

/// Why an element gives its field no value. Each message follows the element's bytes, as in "the value 1f is not BCD".
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum FieldError {
    #[error(transparent)]
    Value(#[from] ValueError),
    #[error("is a structure of several values; go on to one of them in its `path`")]
    SeveralValues,
    #[error("has parts that are not valid BER")]
    InvalidParts,
    #[error("has parts that are nested past the limit of {MAX_DEPTH} levels")]
    PartsTooDeep,
    #[error("is its second in this record; say which counts with `repeated`")]
    Repeated,
    #[error("is no whole number that can be added")]
    NotSummable,
    #[error("is in more lists within lists than `join` can keep apart")]
    ListsTooDeep,
    #[error("holds a mark that `join` puts between values, so it would be taken for two")]
    HoldsListMark,
}
