//! Builds eventlogs byte by byte.

use std::collections::BTreeMap;

const VARIABLE: [u16; 8] = [19, 30, 31, 44, 58, 164, 169, 900];

/// Declares each type with the size of its first payload.
#[derive(Default)]
pub struct Log {
    sizes: BTreeMap<u16, u16>,
    data: Vec<u8>,
}

pub type Event = (u16, u64, Vec<u8>);

impl Log {
    /// Times are in milliseconds.
    pub fn block(mut self, capability: u16, events: &[Event]) -> Self {
        let body: Vec<_> = events.iter().flat_map(|event| self.encode(event)).collect();
        let marker =
            [&(24 + body.len() as u32).to_be_bytes()[..], &[0; 8], &capability.to_be_bytes()];
        let marker = self.encode(&(18, 0, marker.concat()));
        self.data.extend([marker, body].concat());
        self
    }

    fn encode(&mut self, (id, ms, payload): &Event) -> Vec<u8> {
        let (len, is_variable) = (payload.len() as u16, VARIABLE.contains(id));
        self.sizes.entry(*id).or_insert(if is_variable { 0xffff } else { len });
        let len = &len.to_be_bytes()[..if is_variable { 2 } else { 0 }];
        [&id.to_be_bytes(), &(ms * 1_000_000).to_be_bytes()[..], len, payload].concat()
    }

    pub fn bytes(&self) -> Vec<u8> {
        let record = |(id, size): (&u16, &u16)| {
            [&b"etb\0"[..], &id.to_be_bytes(), &size.to_be_bytes(), b"\0\0\0\x01?\0\0\0\x02++ete\0"]
                .concat()
        };
        let types: Vec<_> = self.sizes.iter().flat_map(record).collect();
        [&b"hdrbhetb"[..], &types, b"hetehdredatb", &self.data, b"\xff\xff"].concat()
    }
}

pub fn of_thread(id: u16, ms: u64, thread: u32) -> Event {
    (id, ms, thread.to_be_bytes().into())
}

pub fn stops(ms: u64, thread: u32, status: u16) -> Event {
    (2, ms, [&thread.to_be_bytes()[..], &status.to_be_bytes(), &[0; 4]].concat())
}

/// The figures of a collection by two threads, which copied 4,096 bytes.
pub fn figures(ms: u64, generation: u16) -> Event {
    let fields = [
        &[0; 4][..],
        &generation.to_be_bytes(),
        &4096u64.to_be_bytes(),
        &[0; 16],
        &2u32.to_be_bytes(),
    ];
    (53, ms, fields.concat())
}
