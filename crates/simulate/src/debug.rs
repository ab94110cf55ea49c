//! GranSim's traces and consistency checks. None of them changes the simulated time.

use std::str::FromStr;

/// One trace or check of `--debug`. The variants are in the order of GranSim's bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DebugFlag {
    EventTrace,
    EventStats,
    WaitQueues,
    Pack,
    SparkPools,
    ForwardedFetches,
    RandomSteal,
    FindWork,
    Unused,
    Priorities,
    Light,
    SortedQueues,
    BlockOnFetch,
    PackBuffer,
    FetchSanity,
}

const NAMES: [&str; 15] = [
    "event_trace",
    "event_stats",
    "bq",
    "pack",
    "checkSparkQ",
    "thunkStealing",
    "randomSteal",
    "findWork",
    "unused",
    "pri",
    "checkLight",
    "sortedQ",
    "blockOnFetch",
    "packBuffer",
    "blockOnFetch_sanity",
];
const LETTERS: &str = "eEbGqfrFuS:ozPt";

impl DebugFlag {
    pub fn name(self) -> &'static str {
        NAMES[self as usize]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DebugFlags(u16);

impl DebugFlags {
    pub const ALL: Self = Self((1 << NAMES.len()) - 1);

    #[inline]
    pub fn has(self, flag: DebugFlag) -> bool {
        self.0 & 1 << flag as u16 != 0
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

/// Parses a comma-separated list of names, GranSim's letters or sums of bits.
impl FromStr for DebugFlags {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bits = |word: &str| {
            let named = NAMES.iter().position(|name| name.eq_ignore_ascii_case(word));
            let bit = named.or(LETTERS.find(word).filter(|_| word.len() == 1));
            let mask = if word == "all" { Some(Self::ALL.0) } else { word.parse().ok() };
            bit.map(|bit| 1 << bit).or(mask.filter(|&mask| mask <= Self::ALL.0)).ok_or(format!(
                "{word:?} is no debug flag; give all, a sum of bits up to 32767, or some of {}",
                NAMES.join(",")
            ))
        };
        text.split(',').try_fold(Self(0), |sum, word| Ok(Self(sum.0 | bits(word.trim())?)))
    }
}
