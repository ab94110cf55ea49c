//! The events that tell readers which file lies at which address.

use super::metadata::Kind;
use super::stream::{Context, Stream};
use costscope_model::{Load, Profile};
use std::io::{self, Write};
use std::ops::Range;

#[derive(Default)]
struct ProcessModules {
    mapped: Vec<Load>,
    /// Where modules have been since the last statedump.
    vacated: Vec<Range<u64>>,
}

struct Writer<'a, W> {
    profile: &'a Profile,
    stream: &'a mut Stream<W>,
    context: Context,
    time_ns: u64,
}

fn span(profile: &Profile, load: &Load) -> Range<u64> {
    let layout = &profile.trace.layouts[load.binary.index()];
    layout.low.wrapping_add(load.bias)..layout.high.wrapping_add(load.bias)
}

fn string(text: &str) -> Vec<u8> {
    text.bytes().filter(|&byte| byte != 0).chain([0]).collect()
}

impl<W: Write> Writer<'_, W> {
    fn event(&mut self, kind: Kind, fields: &[&[u8]]) -> io::Result<()> {
        self.stream.event(self.time_ns, kind, &self.context, 0, fields)
    }

    fn module(&mut self, load: &Load, in_dump: bool) -> io::Result<()> {
        let (binary, layout) = (
            &self.profile.binaries[load.binary.index()],
            &self.profile.trace.layouts[load.binary.index()],
        );
        let base = &span(self.profile, load).start.to_le_bytes();
        let [main, build_id, debug_link] = if in_dump {
            [Kind::DumpBinary, Kind::DumpBuildId, Kind::DumpDebugLink]
        } else {
            [Kind::Load, Kind::LoadBuildId, Kind::LoadDebugLink]
        };
        let flags = [
            layout.is_position_independent,
            !binary.build_id.is_empty(),
            layout.debug_link.is_some(),
        ];
        // The vDSO is no file. With a size of 0, readers do not look for it.
        if !binary.path.starts_with('/') {
            let name = string(&format!("[{}]", binary.path));
            return self.event(main, &[base, &[0; 8], &name, &[0; 3][usize::from(!in_dump)..]]);
        }
        let len = &layout.high.wrapping_sub(layout.low).to_le_bytes();
        self.event(
            main,
            &[base, len, &string(&binary.path), &flags.map(u8::from)[usize::from(!in_dump)..]],
        )?;
        if !binary.build_id.is_empty() {
            self.event(
                build_id,
                &[base, &(binary.build_id.len() as u64).to_le_bytes(), &binary.build_id],
            )?;
        }
        let mut link = layout.debug_link.iter();
        link.try_for_each(|(name, crc)| {
            self.event(debug_link, &[base, &crc.to_le_bytes(), &string(name)])
        })
    }

    fn statedump(&mut self, image: &mut ProcessModules) -> io::Result<()> {
        image.vacated.clear();
        self.event(Kind::DumpStart, &[])?;
        self.event(Kind::DumpName, &[&{ self.context.name }])?;
        image.mapped.iter().try_for_each(|load| self.module(load, true))?;
        self.event(Kind::DumpEnd, &[])
    }

    fn change(&mut self, image: &mut ProcessModules, loads: &[Load]) -> io::Result<()> {
        if image.mapped.is_empty() {
            image.mapped.extend(loads.iter().filter(|load| !load.is_unload));
            return self.statedump(image);
        }
        let mut is_reused = false;
        for load in loads {
            let span = span(self.profile, load);
            if !load.is_unload {
                is_reused |=
                    image.vacated.iter().any(|old| old.start < span.end && span.start < old.end);
                image.mapped.push(*load);
                self.module(load, false)?;
            } else if let Some(index) =
                image.mapped.iter().position(|it| (it.binary, it.bias) == (load.binary, load.bias))
            {
                image.mapped.remove(index);
                self.event(Kind::Unload, &[&span.start.to_le_bytes()])?;
                image.vacated.push(span);
            }
        }
        // babeltrace2 remembers the name at each address until the next statedump.
        if is_reused { self.statedump(image) } else { Ok(()) }
    }
}

/// Writes the loads and unloads of the chosen processes' modules, up to `until_ns`.
pub fn write(
    profile: &Profile,
    chosen: &[bool],
    until_ns: u64,
    stream: &mut Stream<impl Write>,
) -> io::Result<()> {
    let mut loads = profile.trace.loads.clone();
    loads.retain(|load| chosen[load.process.index()] && load.time_ns <= until_ns);
    loads.sort_by_key(|load| (load.time_ns, load.process));
    let mut names: Vec<_> = profile.processes.iter().map(|process| process.name()).collect();
    for thread in profile.threads.iter().rev() {
        names[thread.process.index()] = &thread.name;
    }
    let mut images: Vec<_> = profile.processes.iter().map(|_| ProcessModules::default()).collect();
    for loads in loads.chunk_by(|a, b| (a.time_ns, a.process) == (b.time_ns, b.process)) {
        let (index, time_ns) = (loads[0].process.index(), loads[0].time_ns);
        let pid = profile.processes[index].pid;
        let context = Context::new(pid, pid, names[index]);
        Writer { profile, stream, context, time_ns }.change(&mut images[index], loads)?;
    }
    stream.end_packet()
}
