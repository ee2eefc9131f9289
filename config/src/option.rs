//! The declaration of an option. The accepted keys, the editor's schema and the manual's tables all follow from it.

/// One key of the app file.
#[derive(Clone, Copy)]
pub struct Opt {
    pub name: &'static str,
    pub kind: Kind,
    /// As an app file would spell it. It is read like a value that the user wrote.
    pub default: Option<&'static str>,
    /// Whole sentences, for the editor. They need not repeat `default`.
    pub help: &'static str,
}

impl Opt {
    pub const fn new(name: &'static str, kind: Kind, help: &'static str) -> Self {
        Self { name, kind, default: None, help }
    }

    pub const fn default(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }
}

impl AsRef<str> for Opt {
    fn as_ref(&self) -> &str {
        self.name
    }
}

/// What may stand after a key. A parameter may stand for any single value.
#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    Number,
    Flag,
    Duration,
    Size,
    Choice(&'static dyn Words),
    List(&'static Kind),
    /// A list, or one value that stands for a list of one.
    OneOrMore(&'static Kind),
    Either(&'static Kind, &'static Kind),
    /// A map whose keys the user chooses.
    Named(&'static Kind),
    Map(&'static [Opt]),
    /// A map whose options are put together from several lists, or from a registry.
    Joined(fn() -> Vec<Opt>),
    /// One of these names, alone or as the only key of a map.
    Variant(fn() -> Vec<Opt>),
    /// A kind that the editor's schema defines once, under this name.
    Defined(&'static str, &'static Kind),
}

impl Kind {
    pub const TEXTS: Self = Self::OneOrMore(&Self::Text);

    /// The keys of a map. Any other kind has none.
    pub fn options(&self) -> Vec<Opt> {
        match self {
            Self::Map(options) => options.to_vec(),
            Self::Joined(options) => options(),
            _ => Vec::new(),
        }
    }
}

/// The words of a choice. The table that [`Node::choice`](crate::Node::choice) takes is one.
pub trait Words: Sync {
    fn words(&self) -> Vec<&'static str>;
}

impl<T: Sync, const N: usize> Words for [(&'static str, T); N] {
    fn words(&self) -> Vec<&'static str> {
        self.iter().map(|(word, _)| *word).collect()
    }
}

impl<const N: usize> Words for [&'static str; N] {
    fn words(&self) -> Vec<&'static str> {
        self.to_vec()
    }
}
