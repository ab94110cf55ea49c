//! *Detours*: machine code that a stopped thread runs before it goes on.
//!
//! A detour lies in the unused end of a page of code. It restores the thread's registers by itself, so the
//! thread comes to no harm if we are killed meanwhile.

use libc::user_regs_struct as General;

/// The room for a detour and its data.
pub const DETOUR_LEN: u64 = 384;
/// `jmp [rip]`, with which each detour ends.
pub const JUMP_BACK: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
/// Where a detour may keep two words on the thread's stack, which is past the red zone.
pub const SCRATCH: [i32; 2] = [-136, -144];

#[derive(Clone, Copy)]
pub enum Argument {
    Value(u64),
    /// An address relative to the stack pointer.
    Stack(i32),
    /// The result of the call before.
    Result,
    /// The fifth argument of the last call that had one.
    Fifth,
}

/// A system call of a detour, as a seccomp filter would see it.
pub struct Call {
    pub number: i64,
    /// The address after the instruction.
    pub pc: u64,
    pub arguments: [u64; 6],
}

pub struct Detour {
    pub start: u64,
    bytes: Vec<u8>,
    /// The thread's registers at its stop.
    original: General,
    pub entry: u64,
    pub calls: Vec<Call>,
    /// How many of the registers for arguments it changes.
    used: usize,
}

/// The processor's numbers for registers.
const RAX: u8 = 0;
const RCX: u8 = 1;
const R11: u8 = 11;
const ARGUMENTS: [u8; 6] = [7, 6, 2, 10, 8, 9];

/// Where a thread goes on, and with what in `rax`. The kernel would make an interrupted call again.
pub fn continuation(&General { rip, rax, orig_rax, .. }: &General) -> (u64, u64) {
    const WITH_SAVED_STATE: i64 = -516;
    match rax as i64 {
        _ if (orig_rax as i64) < 0 => (rip, rax),
        WITH_SAVED_STATE => (rip - 2, libc::SYS_restart_syscall as u64),
        -514..=-512 => (rip - 2, orig_rax),
        _ => (rip, rax),
    }
}

impl Detour {
    /// A detour that starts with some words of data.
    pub fn new(start: u64, original: General, data: &[u64]) -> Self {
        let bytes = Vec::from_iter(data.iter().flat_map(|it| it.to_le_bytes()));
        Self {
            start,
            entry: start + bytes.len() as u64,
            bytes,
            original,
            calls: Vec::new(),
            used: 4,
        }
    }

    pub fn here(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// `mov`, which leaves the flags alone.
    fn load(&mut self, register: u8, value: u64) {
        let (prefix, low) = (0x48 | register >> 3, register & 7);
        match i32::try_from(value as i64) {
            Ok(short) => {
                self.bytes.extend([prefix, 0xc7, 0xc0 | low].into_iter().chain(short.to_le_bytes()))
            }
            Err(_) => {
                self.bytes.extend([prefix, 0xb8 | low].into_iter().chain(value.to_le_bytes()))
            }
        }
    }

    pub fn call(&mut self, number: i64, arguments: &[Argument]) {
        self.used = self.used.max(arguments.len());
        let mut seen = [0, 0, 0, 0, self.original.r8, self.original.r9];
        for ((&argument, register), seen) in arguments.iter().zip(ARGUMENTS).zip(&mut seen) {
            *seen = match argument {
                Argument::Value(value) => {
                    self.load(register, value);
                    value
                }
                Argument::Stack(offset) => {
                    // lea register, [rsp + offset]
                    self.bytes.extend([
                        0x48 | register >> 3 << 2,
                        0x8d,
                        0x84 | (register & 7) << 3,
                        0x24,
                    ]);
                    self.bytes.extend(offset.to_le_bytes());
                    self.original.rsp.wrapping_add_signed(offset.into())
                }
                Argument::Result => {
                    // mov register, rax
                    self.bytes.extend([0x48 | register >> 3, 0x89, 0xc0 | register & 7]);
                    1
                }
                Argument::Fifth => {
                    // mov register, r8
                    self.bytes.extend([0x4c | register >> 3, 0x89, 0xc0 | register & 7]);
                    1
                }
            };
        }
        // mov eax, number; syscall
        self.bytes
            .extend([0xb8].into_iter().chain((number as u32).to_le_bytes()).chain([0x0f, 0x05]));
        self.calls.push(Call { number, pc: self.here(), arguments: seen });
    }

    /// Adds a call of a routine that keeps every register and flag.
    pub fn call_routine(&mut self, address: u64) {
        const MOVE_RSP: [u8; 4] = [0x48, 0x8d, 0xa4, 0x24];
        self.bytes.extend(MOVE_RSP.into_iter().chain(SCRATCH[1].to_le_bytes()));
        self.load(RAX, address);
        // call rax
        self.bytes
            .extend([0xff, 0xd0].into_iter().chain(MOVE_RSP).chain((-SCRATCH[1]).to_le_bytes()));
    }

    /// Adds code that runs only if the last call gave 0, as `clone` does in the child.
    pub fn in_child(&mut self, add: impl FnOnce(&mut Self)) {
        // mov rcx, rax; jrcxz child; jmp parent
        self.bytes.extend([0x48, 0x89, 0xc1, 0xe3, 5, 0xe9, 0, 0, 0, 0]);
        let child = self.bytes.len();
        add(self);
        let len = (self.bytes.len() - child) as u32;
        self.bytes[child - 4..child].copy_from_slice(&len.to_le_bytes());
    }

    /// Ends the detour with the thread as it was. Gives nothing if that is too long.
    pub fn finish(mut self) -> Option<Self> {
        self.load(RAX, continuation(&self.original).1);
        self.go_back()
    }

    /// As `finish`, but the thread's result is its own and the last call's, unless that has failed.
    pub fn finish_with_sum(mut self) -> Option<Self> {
        // test rax, rax; jns sum; xor eax, eax
        self.bytes.extend([0x48, 0x85, 0xc0, 0x79, 2, 0x31, 0xc0]);
        self.load(RCX, self.original.rax);
        // add rax, rcx
        self.bytes.extend([0x48, 0x01, 0xc8]);
        self.go_back()
    }

    fn go_back(mut self) -> Option<Self> {
        let General { rdi, rsi, rdx, r10, r8, r9, rcx, r11, .. } = self.original;
        let arguments = ARGUMENTS.into_iter().zip([rdi, rsi, rdx, r10, r8, r9]).take(self.used);
        arguments.chain([(RCX, rcx), (R11, r11)]).for_each(|it| self.load(it.0, it.1));
        self.bytes
            .extend(JUMP_BACK.into_iter().chain(continuation(&self.original).0.to_le_bytes()));
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0xcc);
        (self.bytes.len() as u64 <= DETOUR_LEN).then_some(self)
    }

    /// Puts the detour in place, and has the thread take it once it goes on.
    pub fn divert(&self, stop: &mut super::Stop) -> Option<()> {
        stop.write_bytes(self.start, &self.bytes)?;
        stop.set_registers(General { rip: self.entry, orig_rax: u64::MAX, ..self.original })
    }
}
