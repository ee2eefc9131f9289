//! A Millrace binary with a custom decoder and a custom step. `app.yaml` uses both.

use std::process::ExitCode;

use millrace::{CustomDecoder, CustomStep, Type, Value};

/// Reads records such as `11:sim=1 day=2,`: a length, a colon, that many bytes of name-value pairs, and a comma.
struct Netstrings;

const MAX_LENGTH_DIGITS: usize = 6;

impl CustomDecoder for Netstrings {
    fn record_length(&self, input: &[u8], _is_last: bool) -> Result<Option<usize>, String> {
        let digits = input.iter().take(MAX_LENGTH_DIGITS).take_while(|byte| byte.is_ascii_digit()).count();
        match (input.get(digits), String::from_utf8_lossy(&input[..digits]).parse::<usize>()) {
            (None, _) => Ok(None),
            (Some(b':'), Ok(length)) => Ok(Some(digits + 1 + length + 1)),
            _ => Err("expected a length and a colon".into()),
        }
    }

    fn values(&self, record: &[u8], found: &mut dyn FnMut(&str, &str)) -> Result<(), String> {
        let record = str::from_utf8(record).map_err(|error| error.to_string())?;
        let pairs = record
            .split_once(':')
            .and_then(|(_, rest)| rest.strip_suffix(','))
            .ok_or("it does not end with a comma")?;
        for pair in pairs.split(' ') {
            let (name, value) = pair.split_once('=').ok_or_else(|| format!("`{pair}` is no pair"))?;
            found(name, value);
        }
        Ok(())
    }
}

/// Tells whether a device is new for a key, such as a SIM. The state holds the key's most recently used devices.
struct RecentDevices;

const REMEMBERED: usize = 3;

impl CustomStep for RecentDevices {
    fn inputs(&self) -> Vec<Type> {
        vec![Type::Int]
    }

    fn outputs(&self) -> Vec<(&'static str, Type)> {
        vec![("is_new_device", Type::Bool)]
    }

    fn apply(&self, inputs: &[Value], state: &mut Vec<u8>) -> Result<Vec<Value>, String> {
        let [Value::Int(device)] = inputs else { return Err("the device is missing".into()) };
        let device = device.to_le_bytes();
        let known = state.as_chunks().0;
        let is_new = !known.contains(&device);
        let others = known.iter().copied().filter(|other| *other != device);
        *state = [device].into_iter().chain(others).take(REMEMBERED).flatten().collect();
        Ok(vec![Value::Bool(is_new)])
    }
}

fn main() -> ExitCode {
    millrace::register_decoder("netstrings", Netstrings);
    millrace::register_step("recent_devices", RecentDevices);
    millrace::main()
}
