//! A machine's fields by name, for files and the command line.

use super::{Machine, SparkOrder, SparkPriorities};
use std::ops::RangeInclusive;

const MAX_CYCLES: u64 = 1_000_000_000;
const CLOCK_RATES: RangeInclusive<f64> = 0.001..=1000.0;

const ORDERS: [(&str, SparkOrder); 3] = [
    ("oldest", SparkOrder::Oldest),
    ("newest", SparkOrder::Newest),
    ("shared", SparkOrder::Shared),
];
const PRIORITIES: [(&str, SparkPriorities); 5] = [
    ("off", SparkPriorities::Off),
    ("highest", SparkPriorities::Highest),
    ("inverted", SparkPriorities::Inverted),
    ("random", SparkPriorities::Random),
    ("ignored", SparkPriorities::Ignored),
];
const SWITCHES: [(&str, bool); 4] =
    [("true", true), ("false", false), ("on", true), ("off", false)];

#[derive(Debug, thiserror::Error, PartialEq)]
pub enum BadSetting {
    #[error("a machine has no field {field:?}; its fields are {known}")]
    UnknownField { field: String, known: String },
    #[error("{field} cannot be {value:?}; give {wanted}")]
    BadValue { field: String, value: String, wanted: String },
}

enum Field<'a> {
    Number(&'a mut u64, RangeInclusive<u64>),
    Rate(&'a mut f64),
    Switch(&'a mut bool),
    Order(&'a mut SparkOrder),
    Priorities(&'a mut SparkPriorities),
}

fn choose<T: Copy>(words: &[(&str, T)], text: &str) -> Result<T, String> {
    let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
    let listed = || words.iter().map(|&(word, _)| word).collect::<Vec<_>>().join(", ");
    found.map(|&(_, value)| value).ok_or_else(|| format!("one of {}", listed()))
}

fn quoted_word<T: PartialEq>(words: &[(&str, T)], value: &T) -> String {
    words.iter().filter(|it| it.1 == *value).map(|(word, _)| format!("{word:?}")).collect()
}

impl Field<'_> {
    /// Sets the field from text. The error says what kind of value is wanted.
    fn set(self, text: &str) -> Result<(), String> {
        let number = text.replace('_', "").parse::<f64>().ok();
        match self {
            Self::Number(field, range) => {
                let whole = number.filter(|it| it.fract() == 0.0 && *it >= 0.0);
                // In much of the world 1.000 is a thousand.
                let is_ambiguous = text.ends_with(".000");
                let whole =
                    whole.map(|it| it as u64).filter(|it| range.contains(it) && !is_ambiguous);
                let (least, most) = range.into_inner();
                *field = whole.ok_or(format!(
                    "a whole number from {least} to {most}, with no unit, comma or point"
                ))?;
            }
            Self::Rate(field) => {
                *field = number.filter(|it| CLOCK_RATES.contains(it)).ok_or(
                    "a number from 0.001 to 1000, with a decimal point and no unit, such as 2.6",
                )?;
            }
            Self::Switch(field) => *field = choose(&SWITCHES, text)?,
            Self::Order(field) => *field = choose(&ORDERS, text)?,
            Self::Priorities(field) => *field = choose(&PRIORITIES, text)?,
        }
        Ok(())
    }

    fn text(&self) -> String {
        match self {
            Self::Number(value, _) => value.to_string(),
            Self::Rate(value) => format!("{value:?}"),
            Self::Switch(value) => value.to_string(),
            Self::Order(value) => quoted_word(&ORDERS, value),
            Self::Priorities(value) => quoted_word(&PRIORITIES, value),
        }
    }
}

impl Machine {
    /// The fields that set other fields too.
    pub const LEADING_FIELDS: [&str; 3] = ["latency", "threaddescheduletime", "threadscheduletime"];

    fn fields(&mut self) -> Vec<(&'static str, Field<'_>)> {
        let cycles = |field| Field::Number(field, 0..=MAX_CYCLES);
        let priority = |field| Field::Number(field, 0..=u32::MAX.into());
        let costs = &mut self.costs;
        vec![
            ("clock_ghz", Field::Rate(&mut self.clock_ghz)),
            ("latency", cycles(&mut costs.latency)),
            ("additional_latency", cycles(&mut costs.additional_latency)),
            ("fetchtime", Field::Number(&mut costs.fetchtime, 0..=2 * MAX_CYCLES)),
            ("lunblocktime", cycles(&mut costs.lunblocktime)),
            ("gunblocktime", cycles(&mut costs.gunblocktime)),
            ("mpacktime", cycles(&mut costs.mpacktime)),
            ("munpacktime", cycles(&mut costs.munpacktime)),
            ("mtidytime", cycles(&mut costs.mtidytime)),
            ("threadcreatetime", cycles(&mut costs.threadcreatetime)),
            ("threadqueuetime", cycles(&mut costs.threadqueuetime)),
            ("threaddescheduletime", cycles(&mut costs.threaddescheduletime)),
            ("threadscheduletime", cycles(&mut costs.threadscheduletime)),
            (
                "threadcontextswitchtime",
                Field::Number(&mut costs.threadcontextswitchtime, 0..=2 * MAX_CYCLES),
            ),
            ("arith_cost", cycles(&mut costs.arith_cost)),
            ("branch_cost", cycles(&mut costs.branch_cost)),
            ("load_cost", cycles(&mut costs.load_cost)),
            ("store_cost", cycles(&mut costs.store_cost)),
            ("float_cost", cycles(&mut costs.float_cost)),
            ("heapalloc_cost", cycles(&mut costs.heapalloc_cost)),
            ("pri_spark_overhead", cycles(&mut costs.pri_spark_overhead)),
            ("pri_sched_overhead", cycles(&mut costs.pri_sched_overhead)),
            ("spark_order", Field::Order(&mut self.spark_order)),
            ("eager_threads", Field::Switch(&mut self.eager_threads)),
            ("os_threads", Field::Switch(&mut self.os_threads)),
            ("fair", Field::Switch(&mut self.fair)),
            ("time_slice", Field::Number(&mut self.time_slice, 1..=1000 * MAX_CYCLES)),
            ("migration", Field::Switch(&mut self.migration)),
            ("threads_first", Field::Switch(&mut self.threads_first)),
            ("outstanding_steals", Field::Number(&mut self.outstanding_steals, 0..=1000)),
            ("earliest_victim", Field::Switch(&mut self.earliest_victim)),
            ("steal_requests", Field::Switch(&mut self.steal_requests)),
            ("asynchronous_fetch", Field::Switch(&mut self.asynchronous_fetch)),
            ("fetch_strategy", Field::Number(&mut self.fetch_strategy, 0..=4)),
            ("object_bytes", Field::Number(&mut self.object_bytes, 1..=1 << 30)),
            ("bulk_fetch", Field::Switch(&mut self.bulk_fetch)),
            ("packet_size", Field::Number(&mut self.packet_size, 1..=1 << 20)),
            ("packet_thunks", Field::Number(&mut self.packet_thunks, 0..=1 << 20)),
            ("spark_priorities", Field::Priorities(&mut self.spark_priorities)),
            ("priority_scheduling", Field::Switch(&mut self.priority_scheduling)),
            ("priority_cutoff", priority(&mut self.priority_cutoff)),
            ("priority_last_resort", priority(&mut self.priority_last_resort)),
            ("prefer_local_data", Field::Switch(&mut self.prefer_local_data)),
        ]
    }

    /// Each field, with its value as TOML writes it.
    pub fn settings(&self) -> Vec<(&'static str, String)> {
        self.clone().fields().iter().map(|(name, field)| (*name, field.text())).collect()
    }

    /// Sets a field, and those that GranSim derived from it, so order matters.
    pub fn set(&mut self, field: &str, value: &str) -> Result<(), BadSetting> {
        let Some((_, found)) = self.fields().into_iter().find(|(name, _)| *name == field) else {
            let known: Vec<_> = self.fields().iter().map(|&(name, _)| name).collect();
            return Err(BadSetting::UnknownField { field: field.into(), known: known.join(", ") });
        };
        found.set(value.trim()).map_err(|wanted| BadSetting::BadValue {
            field: field.into(),
            value: value.into(),
            wanted,
        })?;
        let costs = &mut self.costs;
        match field {
            "latency" => (costs.gunblocktime, costs.fetchtime) = (costs.latency, 2 * costs.latency),
            "threaddescheduletime" | "threadscheduletime" => {
                costs.threadcontextswitchtime =
                    costs.threaddescheduletime + costs.threadscheduletime
            }
            _ => {}
        }
        Ok(())
    }
}
