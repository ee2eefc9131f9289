//! The names and types of attributes, from files in the format of FreeRADIUS 3.

use std::collections::HashMap;
use std::io;
use std::path::Path;

const STANDARD: &str = include_str!("standard.dictionary");
const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_FILES: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ValueType {
    Text,
    Octets,
    Unsigned,
    Signed,
    Date,
    Address,
    Ipv4Prefix,
    Ipv6Prefix,
    /// It holds further attributes.
    Group,
    /// Its first byte is the number of the attribute that it holds.
    Extended,
}

pub(super) struct Attribute {
    /// In lower case, with `_` for each other character than a letter or a digit.
    pub(super) name: String,
    pub(super) ty: ValueType,
    pub(super) has_tag: bool,
    pub(super) is_secret: bool,
    is_standard: bool,
}

/// How many bytes a vendor's attributes have for their type and their length, and whether a flag byte follows.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) type_bytes: usize,
    pub(super) length_bytes: usize,
    pub(super) has_flag: bool,
}

#[derive(Default)]
pub(super) struct Dictionary {
    /// By the vendor's number, or 0, and then the number at each level.
    attributes: HashMap<Vec<u32>, Attribute>,
    /// By the attribute's name and the number. The flag marks a standard name.
    values: HashMap<String, HashMap<u64, (String, bool)>>,
    vendors: HashMap<String, u32>,
    layouts: HashMap<u32, Layout>,
    files: usize,
}

pub(super) type ReadFile<'a> = &'a dyn Fn(&Path) -> io::Result<String>;

/// What the lines so far have set up.
struct Reading<'a> {
    /// `None` for the standard dictionary.
    file: Option<(&'a Path, ReadFile<'a>)>,
    depth: usize,
    /// The vendor and the groups that have been begun.
    scope: Vec<u32>,
    /// The attributes of this file, for `BEGIN-TLV`.
    keys: HashMap<String, Vec<u32>>,
}

fn field_name(name: &str) -> String {
    name.chars().map(|c| if c.is_alphanumeric() { c.to_ascii_lowercase() } else { '_' }).collect()
}

fn number<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let hex = text.strip_prefix("0x").or(text.strip_prefix("0X"));
    let parsed = hex.map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16));
    parsed.ok().and_then(|number| number.try_into().ok()).ok_or_else(|| format!("`{text}` is no number that fits here"))
}

fn value_type(name: &str) -> ValueType {
    match &*name.to_lowercase() {
        "string" => ValueType::Text,
        "byte" | "short" | "integer" | "integer64" | "uint8" | "uint16" | "uint32" | "uint64" => ValueType::Unsigned,
        "signed" | "int32" => ValueType::Signed,
        "date" => ValueType::Date,
        "ipaddr" | "ipv4addr" | "ipv6addr" | "combo-ip" => ValueType::Address,
        "ipv4prefix" => ValueType::Ipv4Prefix,
        "ipv6prefix" => ValueType::Ipv6Prefix,
        "tlv" => ValueType::Group,
        "extended" => ValueType::Extended,
        _ => ValueType::Octets,
    }
}

fn layout(format: &str) -> Result<Layout, String> {
    match format.strip_prefix("format=").unwrap_or_default().as_bytes() {
        [kind @ (b'1' | b'2' | b'4'), b',', length @ b'0'..=b'2', flag @ ..] if matches!(flag, [] | b",c") => {
            Ok(Layout {
                type_bytes: (kind - b'0').into(),
                length_bytes: (length - b'0').into(),
                has_flag: !flag.is_empty(),
            })
        }
        _ => Err(format!("`{format}` is no format of a vendor, such as format=2,1")),
    }
}

impl Dictionary {
    pub(super) fn standard() -> Self {
        let mut dictionary = Self::default();
        dictionary.add_text(STANDARD, None, 0).expect("it is valid");
        dictionary
    }

    /// Standard names stay as they are. Otherwise a later line replaces an earlier one. The error names the line.
    pub(super) fn add_file(&mut self, path: &Path, read: ReadFile) -> Result<(), String> {
        self.include(path, read, 0)
    }

    fn include(&mut self, path: &Path, read: ReadFile, depth: usize) -> Result<(), String> {
        self.files += 1;
        if depth > MAX_INCLUDE_DEPTH || self.files > MAX_FILES {
            return Err(format!("$INCLUDE is past the limit of {MAX_INCLUDE_DEPTH} levels or {MAX_FILES} files"));
        }
        let text = read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        self.add_text(text.trim_start_matches('\u{feff}'), Some((path, read)), depth)
    }

    fn add_text(&mut self, text: &str, file: Option<(&Path, ReadFile)>, depth: usize) -> Result<(), String> {
        let mut reading = Reading { file, depth, scope: vec![0], keys: HashMap::new() };
        let name = file.and_then(|(path, _)| path.file_name()).unwrap_or_default().display();
        for (at, line) in text.replace("\r\n", "\n").split(['\n', '\r']).enumerate() {
            let words = Vec::from_iter(line.split('#').next().unwrap_or_default().split_whitespace());
            let located = |why: String| {
                if words[0].starts_with('$') && why.contains(", line ") {
                    why
                } else {
                    format!("{name}, line {}: {why}", at + 1)
                }
            };
            self.add_line(&words, &mut reading).map_err(located)?;
        }
        Ok(())
    }

    fn vendor(&self, name: &str) -> Result<u32, String> {
        self.vendors.get(&name.to_lowercase()).copied().ok_or_else(|| format!("no VENDOR line has `{name}`"))
    }

    fn add_line(&mut self, words: &[&str], reading: &mut Reading) -> Result<(), String> {
        let Some((keyword, rest)) = words.split_first() else { return Ok(()) };
        let is_standard = reading.file.is_none();
        match (&*keyword.to_uppercase(), rest, reading.file) {
            (keyword @ ("$INCLUDE" | "$INCLUDE-"), [name], Some((own, read))) => {
                let path = own.parent().unwrap_or(own).join(name);
                if keyword == "$INCLUDE" || path.exists() {
                    self.include(&path, read, reading.depth + 1)?;
                }
            }
            ("VENDOR", [name, id, format @ ..], _) => {
                self.vendors.insert(name.to_lowercase(), number(id)?);
                self.layouts
                    .extend(format.first().map(|format| Ok::<_, String>((number(id)?, layout(format)?))).transpose()?);
            }
            ("BEGIN-VENDOR", [name], _) => reading.scope = vec![self.vendor(name)?],
            // These stand inside an extended attribute, which is given as it is.
            ("BEGIN-VENDOR", [name, _], _) => reading.scope = vec![self.vendor(name)?, u32::MAX],
            ("END-VENDOR", [_], _) => reading.scope = vec![0],
            ("BEGIN-TLV", [name], _) => {
                reading.scope = reading
                    .keys
                    .get(&field_name(name))
                    .ok_or_else(|| format!("no ATTRIBUTE line has `{name}`"))?
                    .clone();
            }
            ("END-TLV", [_], _) => reading.scope.truncate((reading.scope.len() - 1).max(1)),
            ("ATTRIBUTE", [name, numbers, ty, flags @ ..], _) => {
                let flags = Vec::from_iter(flags.iter().flat_map(|flags| flags.split(',')));
                // Older files name the vendor in place of flags.
                let mut key =
                    flags.first().and_then(|name| self.vendor(name).ok()).map_or(reading.scope.clone(), |id| vec![id]);
                key.extend(numbers.split('.').map(number::<u32>).collect::<Result<Vec<_>, _>>()?);
                let attribute = Attribute {
                    name: field_name(name),
                    ty: if flags.contains(&"array") { ValueType::Octets } else { value_type(ty) },
                    has_tag: flags.contains(&"has_tag"),
                    is_secret: flags.iter().any(|flag| flag.starts_with("encrypt=") || *flag == "secret"),
                    is_standard,
                };
                reading.keys.insert(attribute.name.clone(), key.clone());
                if self.attributes.get(&key).is_none_or(|known| !known.is_standard) {
                    self.attributes.insert(key, attribute);
                }
            }
            ("VALUE", [attribute, name, value, ..], _) => {
                let names = self.values.entry(field_name(attribute)).or_default();
                // A negative value gets no name.
                if !value.starts_with('-') && names.get(&number(value)?).is_none_or(|(_, is_standard)| !is_standard) {
                    names.insert(number(value)?, (name.to_string(), is_standard));
                }
            }
            _ => {
                return Err(
                    "expected ATTRIBUTE, VALUE, VENDOR, BEGIN-VENDOR, BEGIN-TLV or $INCLUDE, as FreeRADIUS 3 has them"
                        .into(),
                );
            }
        }
        Ok(())
    }

    pub(super) fn attribute(&self, key: &[u32]) -> Option<&Attribute> {
        self.attributes.get(key)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.attributes.values().filter(|attribute| !attribute.is_secret).map(|attribute| &*attribute.name)
    }

    pub(super) fn value_name(&self, attribute: &str, value: u64) -> Option<&str> {
        Some(&self.values.get(attribute)?.get(&value)?.0)
    }

    pub(super) fn layout(&self, vendor: u32) -> Layout {
        self.layouts.get(&vendor).copied().unwrap_or(Layout { type_bytes: 1, length_bytes: 1, has_flag: false })
    }
}
