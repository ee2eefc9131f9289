//! Why a FIX message cannot be read or written.

use super::Tag;

#[derive(Debug, thiserror::Error)]
pub(super) enum MessageError {
    #[error("the message does not start with `8=FIX`; for a log with text before each message, set `logged: true`")]
    NoBeginString,
    #[error("`{0}` is not tag=value; the message may be cut short, or need a `delimiter` such as '|'")]
    NotAPair(String),
    #[error("tag {tag} is not as long as tag {length_tag} says")]
    WrongDataLength { tag: Tag, length_tag: Tag },
    #[error("the message must start with the tags 8 and 9 (the body's length), and end with tag 10 (the checksum)")]
    NoHeaderOrChecksum,
    #[error("tag 9 says that its body has {stated} bytes, but it has {actual}")]
    WrongBodyLength { stated: usize, actual: usize },
    #[error("tag 10 says that its checksum is {stated}, but it is {actual:03}")]
    WrongChecksum { stated: String, actual: u8 },
    #[error("tag {0} is not UTF-8")]
    NotUtf8(Tag),
    #[error("an entry of the group {group} does not start with tag {first}")]
    WrongEntryStart { group: Tag, first: Tag },
    #[error("the group {group} should have {stated} entries, but has {found} up to tag {next}")]
    WrongEntryCount { group: Tag, stated: String, found: usize, next: Tag },
    #[error("tag {end} ends the group {group} before its tag {member}; should the group list tag {end} too?")]
    MemberAfterGroup { group: Tag, end: Tag, member: Tag },
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Unwritable {
    #[error("the row has no message type")]
    NoMessageType,
    #[error("tag {0} would hold the delimiter")]
    HoldsDelimiter(Tag),
    #[error("FIX has no way to write {0}")]
    NotFinite(f64),
    #[error("the group {0} is not a JSON list of objects")]
    NotAList(Tag),
    #[error("`{name}` is not a member of the group {group}")]
    UnknownMember { group: Tag, name: String },
    #[error("an entry of the group {group} lacks tag {first}, with which each entry must start")]
    NoEntryStart { group: Tag, first: Tag },
}
