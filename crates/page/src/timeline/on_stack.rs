//! When each function of a trace was on the stack. The tree cannot tell for mutual recursion, where
//! the recursion rule takes a function off a stack that it is still on.

use crate::stacks::TickRow;

#[derive(Clone, Default)]
struct Function {
    open_calls: u64,
    since_ns: u64,
    rows: Vec<TickRow>,
}

pub struct OnStack {
    start_ns: u64,
    bucket_ns: u64,
    functions: Vec<Function>,
}

impl OnStack {
    pub fn new(centres: usize, start_ns: u64, bucket_ns: u64) -> Self {
        Self { start_ns, bucket_ns, functions: vec![Function::default(); centres] }
    }

    pub fn enter(&mut self, centre: u32, time_ns: u64) {
        let function = &mut self.functions[centre as usize];
        if function.open_calls == 0 {
            function.since_ns = time_ns;
        }
        function.open_calls += 1;
    }

    pub fn leave(&mut self, lane: u32, centre: u32, time_ns: u64) {
        let Function { open_calls, since_ns, rows } = &mut self.functions[centre as usize];
        *open_calls -= 1;
        let [mut from_ns, to_ns] = [*since_ns, time_ns].map(|it| it.saturating_sub(self.start_ns));
        while *open_calls == 0 && from_ns < to_ns {
            let bucket = from_ns / self.bucket_ns;
            let ticks = to_ns.min((bucket + 1).saturating_mul(self.bucket_ns)) - from_ns;
            let bucket = bucket as u32;
            match rows.last_mut().filter(|it| (it.lane, it.bucket) == (lane, bucket)) {
                Some(last) => last.ticks += ticks,
                None => rows.push(TickRow { lane, node: centre, bucket, place: 0, ticks }),
            }
            from_ns += ticks;
        }
    }

    /// The rows of the centres that are wanted.
    pub fn into_rows(self, wanted: &[bool]) -> Vec<TickRow> {
        self.functions.into_iter().zip(wanted).filter(|it| *it.1).flat_map(|it| it.0.rows).collect()
    }
}
