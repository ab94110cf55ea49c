//! Rows of spans, in space that does not grow with their number.
//!
//! Time is cut into cells, and a row's spans that lie within one cell become one. The cells double
//! whenever there are too many spans. So a span that is longer than a cell is always kept as it is.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flag {
    /// The span began before the part of the trace that was recorded or chosen.
    Resumed = 1,
    /// The span went on after the part of the trace that was recorded or chosen.
    Cut = 2,
    Unwound = 4,
    /// The span merges spans with several names.
    Mixed = 8,
    /// The span's end was not seen, and may have come earlier.
    Inferred = 16,
    /// The span is a poll of a future that then waits.
    Suspended = 32,
    /// The span is the wait for capabilities to stop, which comes before a pause for GC.
    Wait = 64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    start_ns: u64,
    end_ns: u64,
    /// The span's name. A merged span has that of the longest span in it.
    name: u32,
    flags: u8,
    count: u64,
    busy_ns: u64,
    longest_ns: u64,
}

impl Span {
    pub fn new(start_ns: u64, end_ns: u64, name: u32, flags: u8) -> Self {
        let ns = end_ns - start_ns;
        Self { start_ns, end_ns, name, flags, count: 1, busy_ns: ns, longest_ns: ns }
    }

    /// Takes in the next span of its row, if both lie in one cell.
    fn absorb(&mut self, next: &Self, grain_ns: u64) -> bool {
        // The grain is a power of two.
        let fits = self.start_ns ^ next.end_ns < grain_ns;
        if fits {
            self.flags |= next.flags | if self.name == next.name { 0 } else { Flag::Mixed as u8 };
            if next.longest_ns > self.longest_ns {
                (self.name, self.longest_ns) = (next.name, next.longest_ns);
            }
            self.end_ns = next.end_ns;
            self.count += next.count;
            self.busy_ns += next.busy_ns;
        }
        fits
    }
}

pub struct Spans {
    /// The spans, by track and depth.
    tracks: Vec<Vec<Vec<Span>>>,
    pub grain_ns: u64,
    len: usize,
    most: usize,
    end_ns: u64,
}

#[derive(Default, Serialize)]
pub struct RowColumns {
    /// The time from the end of the previous span to the start of each.
    gap: Vec<u64>,
    length: Vec<u64>,
    name: Vec<u32>,
    flags: Vec<u8>,
    count: Vec<u64>,
    /// The part of each merged span that lies between the spans in it.
    idle: Vec<u64>,
}

impl Spans {
    pub fn new(tracks: usize, most: usize) -> Self {
        Self { tracks: vec![Vec::new(); tracks], grain_ns: 0, len: 0, most, end_ns: 0 }
    }

    /// Appends a span to its row, whose spans must come in order. A span that overlaps the last
    /// loses its start.
    pub fn add(&mut self, track: usize, depth: usize, mut span: Span) {
        let rows = &mut self.tracks[track];
        if rows.len() <= depth {
            rows.resize(depth + 1, Vec::new());
        }
        let row = &mut rows[depth];
        if let Some(last) = row.last().filter(|last| last.end_ns > span.start_ns) {
            span = Span::new(last.end_ns, span.end_ns.max(last.end_ns), span.name, span.flags);
        }
        if !row.last_mut().is_some_and(|last| last.absorb(&span, self.grain_ns)) {
            row.push(span);
            self.len += 1;
            self.end_ns = self.end_ns.max(span.end_ns);
            while self.len > self.most && self.grain_ns <= self.end_ns / 2 {
                self.coarsen();
            }
        }
    }

    fn coarsen(&mut self) {
        (self.grain_ns, self.len) = ((2 * self.grain_ns).max(1), 0);
        for row in self.tracks.iter_mut().flatten() {
            row.dedup_by(|next, kept| kept.absorb(next, self.grain_ns));
            self.len += row.len();
        }
    }

    pub fn columns(&self, track: usize) -> Vec<RowColumns> {
        let columns = |row: &Vec<Span>| {
            let (mut columns, mut last_ns) = (RowColumns::default(), 0);
            for span in row {
                let length = span.end_ns - span.start_ns;
                columns.gap.push(span.start_ns - std::mem::replace(&mut last_ns, span.end_ns));
                columns.length.push(length);
                columns.name.push(span.name);
                columns.flags.push(span.flags);
                columns.count.push(span.count);
                columns.idle.push(length - span.busy_ns);
            }
            columns
        };
        self.tracks[track].iter().map(columns).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_that_fit_are_kept_as_they_are() {
        let mut spans = Spans::new(1, 3);
        let given = [(0, 0), (0, 1), (5, 9)].map(|(start, end)| Span::new(start, end, 7, 0));
        given.into_iter().for_each(|span| spans.add(0, 0, span));
        assert_eq!((spans.grain_ns, &*spans.tracks[0][0]), (0, &given[..]));
    }

    #[test]
    fn merging_keeps_every_count_and_nanosecond_and_each_long_span() {
        let (mut spans, long) = (Spans::new(1, 100), Span::new(500_000, 600_000, 2, 0));
        for start in (0..1_000_000).step_by(10) {
            match start {
                500_000 => spans.add(0, 0, long),
                500_001..600_000 => {}
                700_010 => spans.add(0, 0, Span::new(start, start + 8, 3, 0)),
                _ => spans.add(0, 0, Span::new(start, start + 4, 1, 0)),
            }
        }
        let row = &spans.tracks[0][0];
        assert!((40..=100).contains(&row.len()), "{}", row.len());
        assert!(row.contains(&long));
        assert_eq!(row.iter().map(|it| it.count).sum::<u64>(), 90_001);
        assert_eq!(row.iter().map(|it| it.busy_ns).sum::<u64>(), 460_004);
        let mixed = row.iter().filter(|it| it.flags == Flag::Mixed as u8);
        assert_eq!(Vec::from_iter(mixed.map(|it| it.name)), [3]);
    }

    #[test]
    fn more_rows_than_the_limit_allows_still_get_a_span_each() {
        let mut spans = Spans::new(1, 2);
        (0..10).for_each(|depth| spans.add(0, depth, Span::new(0, u64::MAX, 0, 0)));
        assert_eq!(spans.len, 10);
    }
}
