//! An operator's request to edit or write off held rejects.

use std::collections::BTreeMap;

use base64::Engine;
use millrace_formats::MAX_RECORD_BYTES;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Query, Selection};
use crate::errors::RequestError;
use crate::plan::AppPlan;

const MAX_NOTE_BYTES: usize = 4096;

/// Give exactly one of `fields`, `raw` and `raw_base64`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EditRequest {
    /// New values by field, each written as the input would have it. An empty text is NULL.
    pub fields: BTreeMap<String, String>,
    /// The whole new record, for one reject.
    pub raw: Option<String>,
    /// The same for a record that is not text.
    pub raw_base64: Option<String>,
    /// Why it is edited. The ledger keeps it.
    pub note: String,
    /// Edit it even if some sinks or steps have taken the record already. They keep the old values.
    pub force: bool,
    /// Only show the edits.
    pub dry_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteOffRequest {
    /// Why they are written off. The ledger keeps it.
    #[schemars(length(min = 1))]
    pub note: String,
}

#[derive(Clone, Debug)]
pub enum AmendRequest {
    Edit(EditRequest),
    WriteOff(WriteOffRequest),
}

#[derive(Clone)]
pub(crate) enum NewContent {
    Fields(BTreeMap<String, String>),
    Whole(Vec<u8>),
}

#[derive(Clone)]
pub(crate) struct EditOrder {
    pub(crate) content: NewContent,
    pub(crate) is_forced: bool,
}

/// A request that has been checked.
#[derive(Clone)]
pub(crate) struct Amendment {
    pub(crate) selection: Selection,
    pub(crate) note: String,
    /// `None` for a write-off.
    pub(crate) edit: Option<EditOrder>,
}

impl EditRequest {
    fn content(&self) -> Result<NewContent, RequestError> {
        let wrong = |why: &str| RequestError::BadQuery(why.to_owned());
        let content = match (self.fields.is_empty(), &self.raw, &self.raw_base64) {
            (false, None, None) => return Ok(NewContent::Fields(self.fields.clone())),
            (true, Some(text), None) => NewContent::Whole(text.clone().into_bytes()),
            (true, None, Some(encoded)) => {
                let bytes = base64::engine::general_purpose::STANDARD.decode(encoded);
                NewContent::Whole(bytes.map_err(|error| wrong(&format!("`raw_base64` is not Base64: {error}")))?)
            }
            _ => return Err(wrong("give exactly one of `fields`, `raw` and `raw_base64`")),
        };
        Ok(content)
    }

    /// For a record that may not be text.
    pub fn set_raw_bytes(&mut self, bytes: &[u8]) {
        self.raw_base64 = Some(base64::engine::general_purpose::STANDARD.encode(bytes));
    }
}

impl AmendRequest {
    /// The query parameters that it accepts.
    pub const PARAMETERS: &[&str] = &["id", "file", "source", "since", "until", "unit", "reason", "text"];
    /// The most that its JSON may take: a whole record with every byte escaped, and a note.
    pub const MAX_BYTES: usize = 8 * MAX_RECORD_BYTES;

    pub fn is_dry_run(&self) -> bool {
        matches!(self, Self::Edit(edit) if edit.dry_run)
    }

    pub(crate) fn check(&self, query: &Query, app: &AppPlan) -> Result<Amendment, RequestError> {
        super::require_single_server(app, "an edit or a write-off of rejects")?;
        let wrong = |why: String| Err(RequestError::BadQuery(why));
        let (note, edit) = match self {
            Self::Edit(edit) => (&edit.note, Some(EditOrder { content: edit.content()?, is_forced: edit.force })),
            Self::WriteOff(WriteOffRequest { note }) => (note, None),
        };
        if query.is_empty() {
            return wrong(format!("select the rejects, by any of: {}", Self::PARAMETERS.join(", ")));
        } else if edit.is_none() && note.trim().is_empty() {
            return wrong("a write-off needs a note that says why".to_owned());
        } else if note.len() > MAX_NOTE_BYTES || note.contains('\0') {
            return wrong(format!("a note may have {MAX_NOTE_BYTES} bytes at most, and no NUL"));
        }
        Ok(Amendment { selection: Selection::parse(query, Self::PARAMETERS, app)?, note: note.clone(), edit })
    }
}
