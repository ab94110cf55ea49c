//! A simulated machine as a TOML file.

use crate::reading::{Error, read_text};
use costscope_model::simulation::{MACHINE_NAMES, Machine};
use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use toml::{Spanned, Value};

const MAX_BYTES: u64 = 1 << 20;
const BASE: &str = "base";

/// Reads a machine file over `default`, or over the `base` that it names. The order of its lines
/// does not matter.
pub fn read(reader: impl Read, default: Machine) -> Result<Machine, Error> {
    let text = read_text(reader, MAX_BYTES)?;
    let at = |offset: usize, message: &str| {
        let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        Error::Invalid(format!("line {line}: {message}"))
    };
    let fields: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|error| {
        let message = format!("{}; write FIELD = VALUE, as in latency = 400", error.message());
        at(error.span().map_or(0, |span| span.start), &message)
    })?;
    let mut fields: Vec<_> = fields.into_iter().collect();
    fields.sort_by_key(|(field, _)| {
        let field = field.get_ref().as_str();
        (field != BASE, !Machine::LEADING_FIELDS.contains(&field))
    });
    let mut machine = default;
    for (field, value) in fields {
        let (offset, field) = (field.span().start, field.get_ref());
        let value = match value {
            Value::String(text) => text,
            Value::Integer(number) => number.to_string(),
            Value::Float(_) if field != "clock_ghz" => {
                let line = text[offset..].split(['\r', '\n', '#']).next().unwrap_or_default();
                line.rsplit('=').next().unwrap_or_default().trim().into()
            }
            Value::Float(number) => number.to_string(),
            Value::Boolean(is_on) => is_on.to_string(),
            other => {
                let kind = other.type_str();
                let message =
                    format!("{field:?} is of type {kind}; write plain FIELD = VALUE lines");
                return Err(at(offset, &message));
            }
        };
        if field == BASE {
            let names = MACHINE_NAMES.join(", ");
            let unknown =
                || at(offset, &format!("no machine is named {value:?}; give one of {names}"));
            machine = Machine::named(&value).ok_or_else(unknown)?;
        } else {
            machine.set(field, &value).map_err(|error| at(offset, &error.to_string()))?;
        }
    }
    Ok(machine)
}

pub fn write(machine: &Machine, out: &mut impl Write) -> io::Result<()> {
    machine.settings().iter().try_for_each(|(field, value)| writeln!(out, "{field} = {value}"))
}
