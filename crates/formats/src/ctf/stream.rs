//! The packets of one stream file.

use super::metadata::{Kind, NAME_LEN};
use std::io::{self, Write};

const MAGIC: u32 = 0xc1fc_1fc1;
const HEAD_LEN: usize = 84;
const PACKET_LEN: usize = 1 << 20;

/// The thread and process that an event happens on.
pub struct Context {
    ids: [u8; 8],
    pub name: [u8; NAME_LEN],
}

impl Context {
    pub fn new(pid: u32, tid: u32, name: &str) -> Self {
        let mut padded = [0; NAME_LEN];
        let len = (0..NAME_LEN).rfind(|&len| name.is_char_boundary(len)).unwrap_or(0);
        padded[..len].copy_from_slice(&name.as_bytes()[..len]);
        Self { ids: (u64::from(pid) | u64::from(tid) << 32).to_le_bytes(), name: padded }
    }
}

pub struct Stream<W> {
    out: W,
    uuid: [u8; 16],
    instance: u64,
    /// The offset that is added to a trace's times.
    origin_ns: u64,
    packets: u64,
    discarded: u64,
    span: Option<(u64, u64)>,
    events: Vec<u8>,
}

impl<W: Write> Stream<W> {
    pub fn new(out: W, uuid: [u8; 16], instance: u64, origin_ns: u64) -> Self {
        Self {
            out,
            uuid,
            instance,
            origin_ns,
            packets: 0,
            discarded: 0,
            span: None,
            events: Vec::new(),
        }
    }

    fn reach(&mut self, time_ns: u64) -> u64 {
        let time = self.origin_ns.saturating_add(time_ns);
        self.span = Some((self.span.map_or(time, |(begin, _)| begin), time));
        time
    }

    /// Writes an event. Its time must not be before the last one's.
    pub fn event(
        &mut self,
        time_ns: u64,
        kind: Kind,
        context: &Context,
        ip: u64,
        fields: &[&[u8]],
    ) -> io::Result<()> {
        let time = self.reach(time_ns);
        self.events.push(kind as u8);
        self.events.extend(time.to_le_bytes());
        self.events.extend(context.ids);
        self.events.extend(ip.to_le_bytes());
        self.events.extend(context.name);
        fields.iter().for_each(|field| self.events.extend_from_slice(field));
        if self.events.len() >= PACKET_LEN { self.end_packet() } else { Ok(()) }
    }

    /// Records lost events, in an empty packet of their own, since readers take the difference
    /// between two packets.
    pub fn discard(&mut self, time_ns: u64, events: u64) -> io::Result<()> {
        if self.packets == 0 && self.span.is_none() {
            self.reach(time_ns);
        }
        self.end_packet()?;
        self.discarded = self.discarded.saturating_add(events);
        self.reach(time_ns);
        self.end_packet()
    }

    pub fn end_packet(&mut self) -> io::Result<()> {
        let Some((begin, end)) = self.span.take() else { return Ok(()) };
        let bits = 8 * (HEAD_LEN + self.events.len()) as u64;
        let numbers = [self.instance, begin, end, bits, bits, self.packets, self.discarded];
        let (stream_id, cpu_id) = ([0; 4], [0; 4]);
        let numbers = numbers.map(u64::to_le_bytes);
        let head =
            [&MAGIC.to_le_bytes()[..], &self.uuid, &stream_id, numbers.as_flattened(), &cpu_id];
        self.out.write_all(&head.concat())?;
        self.out.write_all(&self.events)?;
        self.events.clear();
        self.packets += 1;
        Ok(())
    }
}
