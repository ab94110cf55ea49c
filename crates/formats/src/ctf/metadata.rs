//! The description of a CTF trace, with the names and types that LTTng-UST 2.13 uses.

use costscope_model::{Profile, Setting};
use std::io::{self, Write};

/// The kinds of CTF event. A kind's id is its place in this list.
#[derive(Clone, Copy)]
pub enum Kind {
    Entry,
    Exit,
    DumpStart,
    DumpName,
    DumpBinary,
    DumpBuildId,
    DumpDebugLink,
    DumpEnd,
    Load,
    LoadBuildId,
    LoadDebugLink,
    Unload,
}

/// Room for a thread's name, with its NUL.
pub const NAME_LEN: usize = 17;

const DEBUG_FUNCTION: u8 = 12;
const DEBUG_LINE: u8 = 13;

const MODULE_EVENTS: [(&str, &str); 10] = {
    const BUILD_ID: &str =
        "hex64_t _baddr; uint64_t __build_id_length; hex8_t _build_id[ __build_id_length ];";
    const DEBUG_LINK: &str = "hex64_t _baddr; uint32_t _crc; string _filename;";
    [
        ("statedump:start", ""),
        ("statedump:procname", "text_t _procname[17];"),
        (
            "statedump:bin_info",
            "hex64_t _baddr; uint64_t _memsz; string _path; uint8_t _is_pic; uint8_t _has_build_id; uint8_t _has_debug_link;",
        ),
        ("statedump:build_id", BUILD_ID),
        ("statedump:debug_link", DEBUG_LINK),
        ("statedump:end", ""),
        (
            "lib:load",
            "hex64_t _baddr; uint64_t _memsz; string _path; uint8_t _has_build_id; uint8_t _has_debug_link;",
        ),
        ("lib:build_id", BUILD_ID),
        ("lib:debug_link", DEBUG_LINK),
        ("lib:unload", "hex64_t _baddr;"),
    ]
};

/// A string literal. Readers differ in the escapes that they know, so control characters become `?`.
fn literal(text: &str) -> String {
    format!(
        "\"{}\"",
        text.replace('\\', "\\\\").replace('"', "\\\"").replace(char::is_control, "?")
    )
}

pub fn write(
    profile: &Profile,
    setting: &Setting,
    uuid: &[u8; 16],
    out: &mut impl Write,
) -> io::Result<()> {
    writeln!(out, "/* CTF 1.8 */\n")?;
    for (name, bits, signed, encoding, base) in [
        ("uint8_t", 8, 0, "none", 10),
        ("uint32_t", 32, 0, "none", 10),
        ("uint64_t", 64, 0, "none", 10),
        ("int32_t", 32, 1, "none", 10),
        ("hex8_t", 8, 0, "none", 16),
        ("hex64_t", 64, 0, "none", 16),
        ("text_t", 8, 1, "UTF8", 10),
    ] {
        let traits = format!("signed = {signed}; encoding = {encoding}; base = {base};");
        writeln!(out, "typealias integer {{ size = {bits}; align = 8; {traits} }} := {name};")?;
    }
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let uuid = [&uuid[..4], &uuid[4..6], &uuid[6..8], &uuid[8..10], &uuid[10..]].map(hex).join("-");
    let (hostname, name) = (literal(&setting.hostname), literal(profile.run.program_name()));
    let (version, offset) =
        (env!("CARGO_PKG_VERSION"), setting.unix_ns.saturating_sub(setting.monotonic_ns));
    write!(
        out,
        r#"
trace {{
	major = 1;
	minor = 8;
	uuid = "{uuid}";
	byte_order = le;
	packet.header := struct {{
		uint32_t magic;
		uint8_t uuid[16];
		uint32_t stream_id;
		uint64_t stream_instance_id;
	}};
}};

env {{
	domain = "ust";
	tracer_name = "lttng-ust";
	tracer_major = 2;
	tracer_minor = 13;
	architecture_bit_width = 64;
	hostname = {hostname};
	costscope_program = {name};
	costscope_version = "{version}";
}};

clock {{
	name = "monotonic";
	description = "Monotonic Clock";
	freq = 1000000000;
	offset = {offset};
}};

typealias integer {{ size = 64; align = 8; signed = 0; map = clock.monotonic.value; }} := clock64_t;

stream {{
	id = 0;
	packet.context := struct {{
		clock64_t timestamp_begin;
		clock64_t timestamp_end;
		uint64_t content_size;
		uint64_t packet_size;
		uint64_t packet_seq_num;
		uint64_t events_discarded;
		uint32_t cpu_id;
	}};
	event.header := struct {{
		uint8_t id;
		clock64_t timestamp;
	}};
	event.context := struct {{
		int32_t _vpid;
		int32_t _vtid;
		uint64_t _ip;
		text_t _procname[{NAME_LEN}];
	}};
}};
"#
    )?;
    const BOTH: &str = "hex64_t _addr; hex64_t _call_site;";
    let functions = if setting.has_call_sites {
        [("cyg_profile:func_entry", BOTH), ("cyg_profile:func_exit", BOTH)]
    } else {
        [("cyg_profile_fast:func_entry", "hex64_t _addr;"), ("cyg_profile_fast:func_exit", "")]
    };
    let events = functions.map(|event| (event, DEBUG_FUNCTION)).into_iter();
    let events = events.chain(MODULE_EVENTS.map(|event| (event, DEBUG_LINE)));
    events.enumerate().try_for_each(|(id, ((name, fields), level))| {
        writeln!(
            out,
            "\nevent {{\n\tname = \"lttng_ust_{name}\";\n\tid = {id};\n\tstream_id = 0;"
        )?;
        writeln!(out, "\tloglevel = {level};\n\tfields := struct {{ {fields} }};\n}};")
    })
}
