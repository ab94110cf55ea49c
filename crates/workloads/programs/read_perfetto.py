"""Decodes a Perfetto trace with Perfetto's own schema, and fails on what its importer would drop.

Prints a line of JSON for each slice's begin or end: [pid, tid, thread name, nanoseconds, name or null].
"""

import json
import sys

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket, TrackEvent


def packets(data):
    trace = Trace.FromString(data)
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "some fields are not in the schema, or have another type there"
    return trace.packet


class Sequence:
    """What the packets of one writer leave for those that follow."""

    def __init__(self, cleared):
        self.cleared = cleared
        self.names = {}
        self.locations = set()
        self.defaults = TracePacket().trace_packet_defaults

    def absorb(self, packet):
        self.names.update((name.iid, name.name) for name in packet.interned_data.event_names)
        self.locations.update(location.iid for location in packet.interned_data.source_locations)
        if packet.HasField("trace_packet_defaults"):
            self.defaults = packet.trace_packet_defaults


def main(path):
    sequences, tracks = {}, {}
    with open(path, "rb") as file:
        data = file.read()
    for packet in packets(data):
        cleared = bool(packet.sequence_flags & TracePacket.SEQ_INCREMENTAL_STATE_CLEARED)
        key = packet.trusted_packet_sequence_id
        if cleared or key not in sequences:
            sequences[key] = Sequence(cleared)
        sequence = sequences[key]
        assert sequence.cleared or not packet.sequence_flags & TracePacket.SEQ_NEEDS_INCREMENTAL_STATE
        sequence.absorb(packet)
        if packet.HasField("track_descriptor"):
            tracks[packet.track_descriptor.uuid] = packet.track_descriptor
        event = packet.track_event
        if event.type not in (TrackEvent.TYPE_SLICE_BEGIN, TrackEvent.TYPE_SLICE_END):
            continue
        assert key != 0 and packet.HasField("timestamp"), packet
        assert not event.HasField("source_location_iid") or event.source_location_iid in sequence.locations
        track = event if event.HasField("track_uuid") else sequence.defaults.track_event_defaults
        thread = tracks[track.track_uuid].thread
        name = None
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            name = sequence.names[event.name_iid] if event.HasField("name_iid") else event.name
        print(json.dumps([thread.pid, thread.tid, thread.thread_name, packet.timestamp, name]))


main(sys.argv[1])
