//! The ids of the events that are read, and why a thread stops.
//!
//! Event 31 holds the program's environment, and with it perhaps secrets. It is never looked at.

pub const THREAD_CREATED: u16 = 0;
pub const THREAD_RUNS: u16 = 1;
pub const THREAD_STOPS: u16 = 2;
pub const OLD_SPARK_RUN: u16 = 5;
pub const OLD_SPARK_STOLEN: u16 = 6;
pub const THREAD_WOKEN: u16 = 8;
pub const GC_STARTS: u16 = 9;
pub const GC_ENDS: u16 = 10;
pub const SEQUENTIAL_GC_ASKED: u16 = 11;
pub const PARALLEL_GC_ASKED: u16 = 12;
pub const SPARK_THREAD_CREATED: u16 = 15;
pub const STARTUP: u16 = 17;
pub const BLOCK: u16 = 18;
pub const MESSAGE: u16 = 19;
pub const GC_DONE: u16 = 22;
pub const RUNTIME_NAME: u16 = 29;
pub const ARGUMENTS: u16 = 30;
pub const PID: u16 = 32;
pub const PARENT_PID: u16 = 33;
pub const SPARK_TOTALS: u16 = 34;
pub const SPARK_CREATED: u16 = 35;
pub const SPARK_DUD: u16 = 36;
pub const SPARK_OVERFLOWED: u16 = 37;
pub const SPARK_RUN: u16 = 38;
pub const SPARK_STOLEN: u16 = 39;
pub const SPARK_FIZZLED: u16 = 40;
pub const SPARK_COLLECTED: u16 = 41;
pub const WALL_CLOCK: u16 = 43;
pub const THREAD_LABEL: u16 = 44;
pub const CAPABILITY_CREATED: u16 = 45;
pub const ALLOCATED: u16 = 49;
pub const HEAP_SIZE: u16 = 50;
pub const LIVE: u16 = 51;
pub const GC_FIGURES: u16 = 53;
pub const MARKER: u16 = 58;
pub const HEAP_PROFILE_BEGINS: u16 = 160;
pub const COST_CENTRE: u16 = 161;
pub const CENSUS_BEGINS: u16 = 162;
pub const BAND_BY_STACK: u16 = 163;
pub const BAND_BY_NAME: u16 = 164;
pub const CENSUS_ENDS: u16 = 165;
pub const BIOGRAPHY_BEGINS: u16 = 166;
pub const TIME_SAMPLE: u16 = 167;
pub const TIME_PROFILE_BEGINS: u16 = 168;
pub const INFO_TABLE: u16 = 169;
pub const BINARY_MESSAGE: u16 = 181;
pub const NONMOVING_SYNC_BEGINS: u16 = 202;
pub const NONMOVING_SYNC_ENDS: u16 = 203;
pub const NONMOVING_CENSUS: u16 = 207;
pub const TICKY_COUNTER: u16 = 210;

/// What a thread of [`SPARK_THREAD_CREATED`] is called.
pub const SPARK_THREAD_LABEL: &str = "spark evaluator";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    HeapFull,
    StackFull,
    Yield,
    Finished,
    ForeignCall,
    MVar,
    BlackHole,
    InputOutput,
    Delay,
    Stm,
    Migrating,
    Other,
}

impl Stop {
    pub const ALL: [Self; 12] = [
        Self::HeapFull,
        Self::StackFull,
        Self::Yield,
        Self::Finished,
        Self::ForeignCall,
        Self::MVar,
        Self::BlackHole,
        Self::InputOutput,
        Self::Delay,
        Self::Stm,
        Self::Migrating,
        Self::Other,
    ];

    /// Decodes a thread's status. GHC 7.8.2 alone has `readMVar` at 8, and the next six shifted.
    pub fn new(status: u16, is_shifted: bool) -> Self {
        match if is_shifted && (8..=14).contains(&status) { status - 1 } else { status } {
            1 => Self::HeapFull,
            2 => Self::StackFull,
            3 => Self::Yield,
            5 => Self::Finished,
            6 => Self::ForeignCall,
            7 | 20 => Self::MVar,
            8 => Self::BlackHole,
            9 | 10 | 21 => Self::InputOutput,
            11 => Self::Delay,
            12 => Self::Stm,
            19 => Self::Migrating,
            _ => Self::Other,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::HeapFull => "heap full",
            Self::StackFull => "stack full",
            Self::Yield => "yield",
            Self::Finished => "finished",
            Self::ForeignCall => "foreign call",
            Self::MVar => "MVar",
            Self::BlackHole => "black hole",
            Self::InputOutput => "input or output",
            Self::Delay => "delay",
            Self::Stm => "STM",
            Self::Migrating => "migration",
            Self::Other => "other",
        }
    }
}
