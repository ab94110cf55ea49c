//! A trace in Perfetto's protobuf format: a track for each thread, and a slice for each call.

use crate::recording::Player;
use costscope_model::{CentreId, Event, Mark, Marks, Profile, ThreadId};
use schema::*;
use std::io::{self, Write};

/// The fields that we use, with the numbers of `perfetto_trace.proto`.
mod schema {
    use prost::Message;

    pub const PACKET_IN_TRACE: u32 = 1;
    pub const STATE_CLEARED: u32 = 1;
    pub const NEEDS_STATE: u32 = 2;
    pub const SLICE_BEGIN: i32 = 1;
    pub const SLICE_END: i32 = 2;
    pub const INSTANT: i32 = 3;

    #[derive(Message)]
    pub struct TracePacket {
        #[prost(uint64, optional, tag = "8")]
        pub timestamp: Option<u64>,
        #[prost(uint32, tag = "10")]
        pub trusted_packet_sequence_id: u32,
        #[prost(message, optional, tag = "11")]
        pub track_event: Option<TrackEvent>,
        #[prost(message, optional, boxed, tag = "12")]
        pub interned_data: Option<Box<InternedData>>,
        #[prost(uint32, tag = "13")]
        pub sequence_flags: u32,
        #[prost(message, optional, tag = "59")]
        pub trace_packet_defaults: Option<TracePacketDefaults>,
        #[prost(message, optional, boxed, tag = "60")]
        pub track_descriptor: Option<Box<TrackDescriptor>>,
    }

    #[derive(Message)]
    pub struct TrackEvent {
        #[prost(int32, tag = "9")]
        pub kind: i32,
        #[prost(uint64, tag = "10")]
        pub name_iid: u64,
        #[prost(string, tag = "23")]
        pub name: String,
        #[prost(uint64, tag = "34")]
        pub source_location_iid: u64,
        #[prost(message, optional, tag = "4")]
        pub debug_annotations: Option<DebugAnnotation>,
    }

    impl TrackEvent {
        pub fn note(&mut self, name: &str, string_value: String) {
            self.debug_annotations = Some(DebugAnnotation { name: name.into(), string_value });
        }
    }

    #[derive(Message)]
    pub struct DebugAnnotation {
        #[prost(string, tag = "6")]
        pub string_value: String,
        #[prost(string, tag = "10")]
        pub name: String,
    }

    #[derive(Message)]
    pub struct InternedData {
        #[prost(message, optional, tag = "2")]
        pub event_names: Option<EventName>,
        #[prost(message, optional, tag = "4")]
        pub source_locations: Option<SourceLocation>,
    }

    #[derive(Message)]
    pub struct EventName {
        #[prost(uint64, tag = "1")]
        pub iid: u64,
        #[prost(string, tag = "2")]
        pub name: String,
    }

    #[derive(Message)]
    pub struct SourceLocation {
        #[prost(uint64, tag = "1")]
        pub iid: u64,
        #[prost(string, tag = "2")]
        pub file_name: String,
        #[prost(uint32, tag = "4")]
        pub line_number: u32,
    }

    #[derive(Message)]
    pub struct TracePacketDefaults {
        #[prost(message, required, tag = "11")]
        pub track_event_defaults: TrackEventDefaults,
    }

    #[derive(Message)]
    pub struct TrackEventDefaults {
        #[prost(uint64, tag = "11")]
        pub track_uuid: u64,
    }

    #[derive(Message)]
    pub struct TrackDescriptor {
        #[prost(uint64, tag = "1")]
        pub uuid: u64,
        #[prost(message, optional, tag = "3")]
        pub process: Option<ProcessDescriptor>,
        #[prost(message, optional, tag = "4")]
        pub thread: Option<ThreadDescriptor>,
    }

    #[derive(Message)]
    pub struct ProcessDescriptor {
        #[prost(int32, required, tag = "1")]
        pub pid: i32,
        #[prost(string, repeated, tag = "2")]
        pub cmdline: Vec<String>,
        #[prost(string, tag = "6")]
        pub process_name: String,
    }

    #[derive(Message)]
    pub struct ThreadDescriptor {
        #[prost(int32, required, tag = "1")]
        pub pid: i32,
        #[prost(int64, required, tag = "2")]
        pub tid: i64,
        #[prost(string, tag = "5")]
        pub thread_name: String,
    }
}

/// One thread's sequence of packets, which has interned names of its own.
struct Sequence<'a, W> {
    id: u32,
    origin_ns: u64,
    buffer: Vec<u8>,
    out: &'a mut W,
}

impl<W: Write> Sequence<'_, W> {
    fn put(&mut self, packet: TracePacket) -> io::Result<()> {
        self.buffer.clear();
        let packet = TracePacket { trusted_packet_sequence_id: self.id, ..packet };
        prost::encoding::message::encode(PACKET_IN_TRACE, &packet, &mut self.buffer);
        self.out.write_all(&self.buffer)
    }

    fn put_event(
        &mut self,
        time_ns: u64,
        event: TrackEvent,
        interned_data: Option<Box<InternedData>>,
    ) -> io::Result<()> {
        self.put(TracePacket {
            timestamp: Some(self.origin_ns.saturating_add(time_ns)),
            sequence_flags: NEEDS_STATE,
            track_event: Some(event),
            interned_data,
            ..TracePacket::default()
        })
    }

    fn put_marks(&mut self, marks: &[&Mark]) -> io::Result<()> {
        marks.iter().try_for_each(|mark| {
            let event = TrackEvent { kind: INSTANT, name: mark.text.clone(), ..Default::default() };
            self.put_event(mark.time_ns, event, None)
        })
    }

    /// Describes a thread's track. Tracks go by the kernel's ids, as Perfetto's threads do, so one
    /// goes on through an `exec`.
    fn describe(&mut self, profile: &Profile, thread: ThreadId) -> io::Result<()> {
        let thread = &profile.threads[thread.index()];
        let process = &profile.processes[thread.process.index()];
        let (pid, process_uuid) = (process.pid as i32, (u64::from(process.pid) + 1) << 32);
        let track_uuid = process_uuid + u64::from(thread.tid) + 1;
        let process = Some(ProcessDescriptor {
            pid,
            cmdline: process.command.clone(),
            process_name: process.name().into(),
        });
        let thread = Some(ThreadDescriptor {
            pid,
            tid: thread.tid.into(),
            thread_name: thread.name.clone(),
        });
        self.put(TracePacket {
            sequence_flags: STATE_CLEARED,
            trace_packet_defaults: Some(TracePacketDefaults {
                track_event_defaults: TrackEventDefaults { track_uuid },
            }),
            track_descriptor: Some(
                TrackDescriptor { uuid: process_uuid, process, thread: None }.into(),
            ),
            ..TracePacket::default()
        })?;
        let track = TrackDescriptor { uuid: track_uuid, process: None, thread };
        self.put(TracePacket { track_descriptor: Some(track.into()), ..TracePacket::default() })
    }
}

fn names(profile: &Profile, centre: CentreId, iid: u64) -> Box<InternedData> {
    let centre = &profile.centres[centre.index()];
    let source = centre.source.as_ref();
    Box::new(InternedData {
        event_names: Some(EventName { iid, name: centre.label.clone() }),
        source_locations: source.map(|it| SourceLocation {
            iid,
            file_name: it.file.clone(),
            line_number: it.line,
        }),
    })
}

pub fn write(
    profile: &Profile,
    player: &mut Player,
    threads: &[ThreadId],
    out: &mut impl Write,
) -> io::Result<()> {
    let origin_ns = profile.trace.setting.as_ref().map_or(0, |setting| setting.monotonic_ns);
    // The sequence that last named each centre. Number 1 is the tracing service's.
    let mut named_in = vec![0; profile.centres.len()];
    let marks = Marks::new(profile, player.window());
    let has_events = |thread| !player.chunks(thread).is_empty() || !marks.of(thread).is_empty();
    let threads: Vec<_> = threads.iter().filter(|&&thread| has_events(thread)).collect();
    for (id, &thread) in (2..).zip(threads) {
        let mut sequence = Sequence { id, origin_ns, buffer: Vec::new(), out };
        sequence.describe(profile, thread)?;
        let mut marks = marks.of(thread);
        player.play(thread, |time_ns, event| {
            sequence.put_marks(Marks::take_before(&mut marks, time_ns))?;
            let (mut slice, mut interned_data) =
                (TrackEvent { kind: SLICE_END, ..Default::default() }, None);
            match event {
                Event::Enter(site) | Event::Resume(site) => {
                    let centre = profile.trace.sites[site.index()].centre;
                    (slice.kind, slice.name_iid) = (SLICE_BEGIN, u64::from(centre.0) + 1);
                    if profile.centres[centre.index()].source.is_some() {
                        slice.source_location_iid = slice.name_iid;
                    }
                    if std::mem::replace(&mut named_in[centre.index()], id) != id {
                        interned_data = Some(names(profile, centre, slice.name_iid));
                    }
                }
                Event::Lost(events) => {
                    (slice.kind, slice.name) = (INSTANT, format!("{events} events dropped"))
                }
                Event::Inferred => slice.note("end", "not seen: at this time or earlier".into()),
                Event::Suspend(future) => slice.note("suspends future", future.to_string()),
                Event::Finish(future) => slice.note("finishes future", future.to_string()),
                Event::Return | Event::Unwind | Event::Cut => {}
            }
            sequence.put_event(time_ns, slice, interned_data)
        })?;
        sequence.put_marks(marks)?;
    }
    Ok(())
}
