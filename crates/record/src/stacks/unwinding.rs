//! From a sample's registers and stack to its frames.

use super::Mapped;
use costscope_binary::{
    BinaryFile, CALLEE_SAVED, FRAME_POINTER, FrameRule, Identity, Image, Machine, PROGRAM_COUNTER,
    Registers, Role, STACK_POINTER,
};
use costscope_model::FileAddr;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Deeper recursion is cut here.
const MAX_FRAMES: usize = 50_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frame {
    pub pc: u64,
    pub sp: u64,
    /// Whether the frame is the innermost, or a signal has stopped it. Any other is in a call.
    pub is_interrupted: bool,
    /// The file's number, and its own address of the instruction that is running or, in a caller, of the call's last byte.
    pub code: Option<(u32, FileAddr)>,
    /// Whether the frame was found without unwind tables.
    pub is_guess: bool,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Stack {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// Whether the frames reach the thread's start.
    pub is_whole: bool,
}

/// The code of one process: by its start, each mapping's end, and its file's number and offset.
#[derive(Clone, Default)]
pub struct Space(BTreeMap<u64, (u64, Option<(u32, u64)>)>);

#[derive(Default)]
pub struct Unwinder {
    /// Each file that has been mapped, by its number.
    pub files: Vec<Arc<BinaryFile>>,
    numbers: FxHashMap<Identity, u32>,
    images: FxHashMap<u32, Option<Image>>,
    rules: FxHashMap<(u32, FileAddr), Option<FrameRule>>,
}

#[allow(clippy::large_enum_variant, reason = "a step is never stored")]
enum Step {
    /// The caller's registers, and whether it has made a call, as against being interrupted.
    Caller(Registers, bool),
    First,
    /// The frame is found by the frame pointer, which is not known.
    LacksFramePointer,
    /// The tables have nothing for this code.
    Unknown,
    Failed,
}

impl Space {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, address: u64) -> bool {
        self.0.range(..=address).next_back().is_some_and(|it| address < it.1.0)
    }
}

impl Unwinder {
    pub fn number(&mut self, file: Arc<BinaryFile>) -> u32 {
        *self.numbers.entry(file.identity).or_insert_with(|| {
            self.files.push(file);
            self.files.len() as u32 - 1
        })
    }

    pub fn space(&mut self, all: Vec<Mapped>) -> Space {
        let mut space = Space::default();
        all.into_iter().for_each(|mapped| self.map(&mut space, mapped));
        space
    }

    /// The role of a frame's file, and the symbols of its function.
    pub fn symbols(
        &mut self,
        frame: &Frame,
    ) -> Option<(Role, impl Iterator<Item = &'static str> + use<'_>)> {
        let (file, address) = frame.code?;
        self.image(file).map(|it| (it.role, it.symbols_at(address).iter().map(|it| it.name)))
    }

    pub fn map(&mut self, space: &mut Space, Mapped { range, file }: Mapped) {
        let file = file.map(|(file, offset)| (self.number(file), offset));
        let covered = Vec::from_iter(
            space
                .0
                .range(..range.end)
                .rev()
                .take_while(|it| it.1.0 > range.start)
                .map(|(&start, &rest)| (start, rest)),
        );
        for (start, (end, old)) in covered {
            space.0.remove(&start);
            space.0.extend((start < range.start).then_some((start, (range.start, old))));
            space.0.extend(
                (end > range.end)
                    .then(|| (range.end, (end, old.map(|it| (it.0, it.1 + (range.end - start)))))),
            );
        }
        space.0.insert(range.start, (range.end, file));
    }

    pub fn open_all(&mut self) {
        (0..self.files.len() as u32).for_each(|file| _ = self.image(file).map(Image::unwinder));
    }

    fn image(&mut self, file: u32) -> Option<&Image> {
        let open = || Image::open(String::new(), self.files[file as usize].map().ok()?, None);
        self.images.entry(file).or_insert_with(open).as_ref()
    }

    /// Gives nothing for an address that is no code, and `Some(None)` for code in no known file.
    fn locate(&mut self, space: &Space, address: u64) -> Option<Option<(u32, FileAddr)>> {
        let (start, &(_, file)) =
            space.0.range(..=address).next_back().filter(|it| address < it.1.0)?;
        Some(file.and_then(|(file, offset)| {
            Some((file, self.image(file)?.address_of_offset(offset.wrapping_add(address - start))?))
        }))
    }

    /// A quick step keeps only the stack and frame pointers, which is nearly always enough.
    fn step(
        &mut self,
        code: (u32, FileAddr),
        registers: &Registers,
        read: &dyn Fn(u64) -> Option<u64>,
        is_quick: bool,
    ) -> Step {
        if !self.rules.contains_key(&code) {
            let rule = self.image(code.0).and_then(|it| it.unwinder().rule(code.1.0));
            self.rules.insert(code, rule);
        }
        let rule = self.rules[&code].as_ref();
        if registers[FRAME_POINTER].is_none() && rule.is_some_and(|it| it.uses_frame_pointer) {
            return Step::LacksFramePointer;
        } else if let Some(rule) = rule.filter(|_| is_quick) {
            let Some(base) =
                registers[if rule.uses_frame_pointer { FRAME_POINTER } else { STACK_POINTER }]
            else {
                return Step::Failed;
            };
            let (top, mut caller) = (base.wrapping_add_signed(rule.offset), Registers::default());
            (caller[STACK_POINTER], caller[PROGRAM_COUNTER]) =
                (Some(top), read(top.wrapping_sub(8)));
            // In an epilogue, what is said to be saved may be back in its register, and below the copy of the stack.
            caller[FRAME_POINTER] = rule
                .saved_frame_pointer
                .and_then(|it| read(top.wrapping_add_signed(it)))
                .or(registers[FRAME_POINTER]);
            return Step::Caller(caller, true);
        }
        let Some(unwinder) =
            self.image(code.0).map(Image::unwinder).filter(|it| it.covers(code.1.0))
        else {
            return Step::Unknown;
        };
        match unwinder.step(code.1.0, &Machine { registers, read, ..Machine::at_rest(0, None) }) {
            Some(it)
                if it.saved_at[PROGRAM_COUNTER].is_none()
                    && it.caller[PROGRAM_COUNTER].is_none() =>
            {
                Step::First
            }
            Some(mut it) => {
                CALLEE_SAVED
                    .into_iter()
                    .for_each(|number| it.caller[number] = it.caller[number].or(registers[number]));
                Step::Caller(it.caller, !it.is_signal)
            }
            None => Step::Failed,
        }
    }

    /// `/proc` does not show the frame pointer of a waiting thread. The prologue tells where that points, unless
    /// the frame has grown since. Also says whether it has.
    fn find_frame_pointer(
        &mut self,
        space: &Space,
        frame: &Frame,
        read: &dyn Fn(u64) -> Option<u64>,
    ) -> Option<(u64, bool)> {
        const MAX_GROWTH: u64 = 256 << 10;
        const MAX_ALIGNMENT: u64 = 64;
        let (file, address) = frame.code?;
        let least = frame.sp.checked_add(self.image(file)?.frame_len(address))?;
        let words = (least..least.saturating_add(MAX_GROWTH)).step_by(8);
        let found = words
            .map_while(|at| Some((at, read(at + 8)?)))
            .find(|it| self.follows_call(space, it.1))?
            .0;
        Some((found, found - least > MAX_ALIGNMENT))
    }

    fn follows_call(&mut self, space: &Space, word: u64) -> bool {
        let code = self.locate(space, word).flatten();
        code.is_some_and(|(file, own)| self.image(file).is_some_and(|it| it.follows_call(own)))
    }

    /// Finds a caller by the frame pointer of generated code, or else as the nearest word that follows a call.
    fn guess(
        &mut self,
        space: &Space,
        is_generated: bool,
        registers: &Registers,
        read: &dyn Fn(u64) -> Option<u64>,
    ) -> Option<Registers> {
        const MAX_FRAME: u64 = 8 << 10;
        let (sp, mut caller) = (registers[STACK_POINTER]?, *registers);
        let pointer =
            registers[FRAME_POINTER].filter(|it| is_generated && it.wrapping_sub(sp) < MAX_FRAME);
        let slot = match pointer
            .filter(|it| read(it + 8).is_some_and(|it| self.locate(space, it).is_some()))
        {
            Some(pointer) => {
                caller[FRAME_POINTER] = read(pointer);
                pointer + 8
            }
            None => {
                let words = (sp..sp.saturating_add(MAX_FRAME))
                    .step_by(8)
                    .map_while(|at| Some((at, read(at)?)));
                words.into_iter().find(|it| self.follows_call(space, it.1))?.0
            }
        };
        (caller[STACK_POINTER], caller[PROGRAM_COUNTER]) = (Some(slot + 8), read(slot));
        Some(caller)
    }

    fn attempt(
        &mut self,
        space: &Space,
        mut registers: Registers,
        read: &dyn Fn(u64) -> Option<u64>,
        is_quick: bool,
    ) -> Stack {
        let (mut frames, mut follows_call, mut is_guess) = (Vec::new(), false, false);
        while let Some(pc) = registers[PROGRAM_COUNTER].filter(|_| frames.len() < MAX_FRAMES) {
            let code = match self.locate(space, pc.wrapping_sub(follows_call.into())) {
                None if !frames.is_empty() => return Stack { frames, is_whole: pc == 0 },
                code => code.flatten(),
            };
            let sp = registers[STACK_POINTER].unwrap_or(0);
            let frame = Frame { pc, sp, is_interrupted: !follows_call, code, is_guess };
            frames.push(frame);
            let step = |this: &mut Self, registers: &Registers| {
                code.map_or(Step::Unknown, |it| this.step(it, registers, read, is_quick))
            };
            let step = match step(self, &registers) {
                Step::LacksFramePointer => {
                    let Some((pointer, has_grown)) = self.find_frame_pointer(space, &frame, read)
                    else {
                        break;
                    };
                    (registers[FRAME_POINTER], is_guess) = (Some(pointer), has_grown);
                    step(self, &registers)
                }
                step => {
                    is_guess = matches!(step, Step::Unknown);
                    step
                }
            };
            (registers, follows_call) = match step {
                Step::Caller(caller, true) if caller[STACK_POINTER] <= registers[STACK_POINTER] => {
                    break;
                }
                Step::Caller(caller, follows_call) => (caller, follows_call),
                Step::First => return Stack { frames, is_whole: true },
                // The first function of a thread may have no tables, and has no caller.
                Step::Unknown => match self.guess(space, code.is_none(), &registers, read) {
                    Some(caller) => (caller, true),
                    None => return Stack { is_whole: code.is_some() && frames.len() > 1, frames },
                },
                Step::Failed | Step::LacksFramePointer => break,
            };
        }
        Stack { frames, is_whole: false }
    }

    pub fn unwind(
        &mut self,
        space: &Space,
        registers: Registers,
        read: &dyn Fn(u64) -> Option<u64>,
    ) -> Stack {
        Some(self.attempt(space, registers, read, true))
            .filter(|it| it.is_whole || it.frames.len() == MAX_FRAMES)
            .unwrap_or_else(|| self.attempt(space, registers, read, false))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_replaces_only_what_it_covers() {
        let mut space = Space([(100, (200, Some((0, 1000)))), (200, (300, Some((1, 0))))].into());
        Unwinder::default().map(&mut space, Mapped { range: 150..220, file: None });
        assert_eq!(
            Vec::from_iter(space.0),
            [(100, (150, Some((0, 1000)))), (150, (220, None)), (220, (300, Some((1, 20))))]
        );
    }
}
