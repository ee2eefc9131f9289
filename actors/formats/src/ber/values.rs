//! The values that a grammar states: defaults, and the bounds of ranges.

use super::element::MAX_DEPTH;
use super::grammar::{Grammar, Ty};

/// The highest named bit that a default may set.
const MAX_NAMED_BIT: usize = 4095;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    Number(i128),
    /// A keyword, a named number, or a value that the module at this position defines or imports.
    Name {
        module: usize,
        name: String,
    },
    Text(String),
    Bits(Vec<bool>),
    /// An alternative of a choice, and its value.
    Chosen(String, Box<Value>),
    /// The entries of a list, or the members of a structure with their names.
    Braces(Vec<(Option<String>, Value)>),
    Unknown,
}

/// The lowest and highest value of each part of a constraint.
pub(super) type Ranges = Vec<(Value, Value)>;

fn packed(bits: &[bool]) -> Vec<u8> {
    let byte = |bits: &[bool]| (0..).zip(bits).fold(0, |byte, (at, bit)| byte | u8::from(*bit) << (7 - at));
    bits.chunks(8).map(byte).collect()
}

fn bit_string(bits: &[bool]) -> Vec<u8> {
    let unused = bits.len().next_multiple_of(8) - bits.len();
    [vec![unused as u8], packed(bits)].concat()
}

fn shortest_integer(number: i128) -> Vec<u8> {
    let sign_bits = if number < 0 { number.leading_ones() } else { number.leading_zeros() };
    number.to_be_bytes()[(sign_bits as usize - 1) / 8..].to_vec()
}

impl Grammar {
    /// Resolves a value that is a name. The named numbers of the value's own type, `names`, are searched first.
    pub(super) fn value(&self, value: &Value, names: &[(i128, String)]) -> Value {
        let mut value = value;
        for _ in 0..MAX_DEPTH {
            let Value::Name { module, name } = value else { break };
            if let Some((number, _)) = names.iter().find(|(_, known)| known == name) {
                return Value::Number(*number);
            }
            let Some(defined) = self.visible_from(*module, name).find_map(|module| module.values.get(name)) else {
                break;
            };
            value = defined;
        }
        value.clone()
    }

    /// The highest value of an integer type that has no negative ones. `None` for any other type.
    pub(super) fn unsigned_max<'a>(&'a self, mut ty: &'a Ty) -> Option<i128> {
        let mut constraints = Vec::new();
        for _ in 0..MAX_DEPTH {
            match ty {
                Ty::Tagged { inner, .. } => ty = inner,
                Ty::Reference { module, name, ranges } => {
                    constraints.push(ranges);
                    ty = self.definition(*module, name);
                }
                Ty::Leaf { number: 10, names, .. } => {
                    return names.iter().all(|(number, _)| *number >= 0).then_some(i128::MAX);
                }
                Ty::Leaf { number: 2, names, ranges } => {
                    constraints.push(ranges);
                    return constraints.into_iter().filter_map(|ranges| self.max_of(ranges, names)).min();
                }
                _ => break,
            }
        }
        None
    }

    fn max_of(&self, ranges: &Ranges, names: &[(i128, String)]) -> Option<i128> {
        let highest = |(low, high): &(Value, Value)| match (self.value(low, names), self.value(high, names)) {
            (Value::Number(0..), Value::Number(high)) => Some(high),
            (Value::Number(0..), _) => Some(i128::MAX),
            _ => None,
        };
        ranges.iter().map(highest).collect::<Option<Vec<_>>>()?.into_iter().max()
    }

    /// The BER content of this value, for the universal type `number`.
    pub(super) fn content_of(&self, value: &Value, number: u32, names: &[(i128, String)]) -> Option<Vec<u8>> {
        match (number, self.value(value, names)) {
            (1, Value::Name { name, .. }) if name == "TRUE" => Some(vec![0xff]),
            (1, Value::Name { name, .. }) if name == "FALSE" => Some(vec![0]),
            (2 | 10, Value::Number(number)) => Some(shortest_integer(number)),
            (3, Value::Bits(bits)) => Some(bit_string(&bits)),
            (3, Value::Braces(named_bits)) => {
                let mut bits = Vec::new();
                for (_, bit) in &named_bits {
                    let Value::Number(at) = self.value(bit, names) else { return None };
                    let at = usize::try_from(at).ok().filter(|at| *at <= MAX_NAMED_BIT)?;
                    bits.resize(bits.len().max(at + 1), false);
                    bits[at] = true;
                }
                Some(bit_string(&bits))
            }
            (4, Value::Bits(bits)) => Some(packed(&bits)),
            (30, Value::Text(text)) => Some(text.encode_utf16().flat_map(u16::to_be_bytes).collect()),
            (4 | 7 | 12 | 18..=27, Value::Text(text)) => Some(text.into_bytes()),
            _ => None,
        }
    }
}
