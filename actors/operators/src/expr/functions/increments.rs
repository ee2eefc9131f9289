//! Billing increments, such as 60/1 and 30/6.

use millrace_formats::Type::{self, Int, Text};
use millrace_formats::value::excerpt;

use super::{Arguments, number};
use crate::expr::cast::cast;
use crate::expr::kernel::{Built, Failure, OVERFLOW, call, mistake};
use crate::expr::types::convert;

#[derive(Clone, Copy)]
struct Increments {
    first: i64,
    next: i64,
}

impl Increments {
    fn new(first: i64, next: i64) -> Result<Self, Failure> {
        if first < 0 || next < 1 {
            let rule = "the first increment must be 0 or more, and the next 1 or more";
            return Err(format!("{first}/{next} cannot be billed: {rule}").into());
        }
        Ok(Self { first, next })
    }

    fn parse(text: &str) -> Result<Self, Failure> {
        let seconds = |part: &str| {
            let digits = Some(part.trim()).filter(|part| part.bytes().all(|byte| byte.is_ascii_digit()));
            digits?.parse().ok()
        };
        match text.split_once(['/', '+']).and_then(|(first, next)| seconds(first).zip(seconds(next))) {
            Some((first, next)) => Self::new(first, next),
            None => Err(format!("`{}` is not a pair of increments such as 60/1", excerpt(text)).into()),
        }
    }

    fn bill(self, seconds: i64) -> Result<i64, Failure> {
        match seconds {
            ..0 => Err(format!("a call cannot last {seconds} seconds").into()),
            0 => Ok(0),
            _ if seconds <= self.first => Ok(self.first),
            _ => seconds.checked_add((self.first - seconds).rem_euclid(self.next)).ok_or(OVERFLOW),
        }
    }
}

pub(super) fn billed_seconds(Arguments { mut values, zone }: Arguments) -> Built {
    let seconds = match values.remove(0) {
        whole if !matches!(whole.ty, Type::Decimal { .. }) => convert(whole, Int, zone)?,
        // Away from zero, so that -0.5 is refused like any other negative duration.
        decimal => cast(number::round_up(Arguments { values: vec![decimal], zone })?, Int, zone)?,
    };
    match &values[..] {
        [first, next] => {
            let operands = [seconds, convert(first.clone(), Int, zone)?, convert(next.clone(), Int, zone)?];
            call(Int, operands, |call| {
                let [seconds, first, next] = [0, 1, 2].map(|argument| call.ints(argument));
                call.int(|row| Increments::new(first[row], next[row])?.bill(seconds[row]))
            })
        }
        [text] if text.ty == Text => {
            if let Some(Err(why)) = text.constant_text().map(Increments::parse) {
                return mistake(why.to_string(), "");
            }
            call(Int, [seconds, text.clone()], |call| {
                let seconds = call.ints(0);
                let texts = call.texts(1);
                call.int(|row| Increments::parse(texts.value(row))?.bill(seconds[row]))
            })
        }
        _ => mistake("expected both increments", "write them as text, '60/1', or as two numbers, 60, 1"),
    }
}
