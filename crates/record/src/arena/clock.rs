//! From the runtime's times to nanoseconds since the recording began.
//!
//! The cycle counter is read beside `CLOCK_MONOTONIC` as events come in, and times between two
//! readings are interpolated. So no rate has to be measured first, and none can drift.

#![allow(unsafe_code)]

use rustix::time::{ClockId, clock_getres, clock_gettime};
use std::collections::VecDeque;
use std::time::Duration;

const MAX_READINGS: usize = 4096;
const SCALE_BITS: u32 = 32;

pub fn monotonic_ns() -> u64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).map_or(0, |now| now.as_nanos() as u64)
}

pub fn thread_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

/// The kernel's own tick, on which it looks at CPU timers. The coarse clocks move by as much.
pub fn kernel_tick() -> Duration {
    Duration::try_from(clock_getres(ClockId::MonotonicCoarse)).unwrap_or_default()
}

/// The kernel takes the counter off its list of clock sources if it differs between cores or changes its rate.
pub fn has_steady_cycles() -> bool {
    const SOURCES: &str = "/sys/devices/system/clocksource/clocksource0/available_clocksource";
    std::fs::read_to_string(SOURCES)
        .is_ok_and(|text| text.split_whitespace().any(|name| name == "tsc"))
}

fn cycles() -> u64 {
    // SAFETY: every x86-64 processor has these instructions. The fence keeps the read in its place.
    unsafe {
        std::arch::x86_64::_mm_lfence();
        std::arch::x86_64::_rdtsc()
    }
}

/// The time now by the clock of the blocks' births.
pub fn birth_time_us(cycle_ns: u64) -> u64 {
    if cycle_ns == 0 {
        monotonic_ns() / 1000
    } else {
        costscope_wire::microseconds(cycles(), cycle_ns)
    }
}

/// Nanoseconds a cycle, times 2^32, to about one part in a thousand.
pub fn measure_cycle() -> Option<u64> {
    let clock = has_steady_cycles().then(|| Clock::new(0, true))?;
    std::thread::sleep(Duration::from_micros(200));
    let ((from, from_ns), (to, to_ns)) = (*clock.readings.front()?, clock.read());
    ((to_ns - from_ns) << SCALE_BITS).checked_div(to.checked_sub(from)?)
}

/// A range of the runtime's times that one straight line converts.
#[derive(Clone, Copy, Default)]
pub struct Span {
    from: u64,
    len: u64,
    from_ns: u64,
    scale: u64,
}

impl Span {
    #[inline(always)]
    pub fn convert(&self, time: u64) -> Option<u64> {
        let offset = time.wrapping_sub(self.from);
        (offset < self.len).then(|| self.from_ns + ((offset * self.scale) >> SCALE_BITS))
    }
}

pub struct Clock {
    start_ns: u64,
    counts_cycles: bool,
    /// Pairs of the runtime's time and nanoseconds since the start, both rising.
    readings: VecDeque<(u64, u64)>,
}

impl Clock {
    pub fn new(start_ns: u64, counts_cycles: bool) -> Self {
        let mut clock = Self { start_ns, counts_cycles, readings: VecDeque::new() };
        clock.readings.push_back(clock.read());
        clock
    }

    pub fn since_start(&self, monotonic_ns: u64) -> u64 {
        monotonic_ns.min(self::monotonic_ns()).saturating_sub(self.start_ns)
    }

    pub fn now_ns(&self) -> u64 {
        self.since_start(u64::MAX)
    }

    fn read(&self) -> (u64, u64) {
        if !self.counts_cycles {
            let now_ns = self.now_ns();
            return (self.start_ns + now_ns, now_ns);
        }
        // The narrowest of a few tries was not interrupted.
        let tries = [(); 3].map(|()| (cycles(), monotonic_ns(), cycles()));
        let (before, ns, after) =
            tries.into_iter().min_by_key(|it| it.2.wrapping_sub(it.0)).unwrap_or_default();
        (before.midpoint(after), ns.saturating_sub(self.start_ns))
    }

    /// A span that starts at `time`. A time that cannot be true becomes the nearest that can.
    pub fn span(&mut self, time: u64) -> Span {
        if let Some(&last) = self.readings.back().filter(|last| last.0 <= time) {
            let new = self.read();
            // The counter may start over when the machine wakes from sleep.
            if new.0 <= last.0 {
                self.readings.clear();
            } else if self.readings.len() == MAX_READINGS {
                self.readings.remove(1);
            }
            self.readings.push_back(new);
        }
        let next = self.readings.partition_point(|reading| reading.0 <= time);
        let (from, from_ns) = self.readings[next.saturating_sub(1)];
        match self.readings.get(next).filter(|_| next > 0) {
            Some(&(to, to_ns)) => {
                let scale = (u128::from(to_ns - from_ns) << SCALE_BITS) / u128::from(to - from);
                let from_ns = from_ns + ((u128::from(time - from) * scale) >> SCALE_BITS) as u64;
                let scale = scale.try_into().unwrap_or(u64::MAX);
                Span { from: time, len: (to - time).min(u64::MAX / scale.max(1)), from_ns, scale }
            }
            None => Span { from: time, len: 1, from_ns, scale: 0 },
        }
    }

    pub fn convert(&mut self, time: u64) -> u64 {
        self.span(time).from_ns
    }
}
