//! Whose a process's anonymous memory is, by what the runtime has seen of its making.

use super::block_table::{ListedModule, PrivateTables};
use crate::arena::RUNTIME;
use crate::modules::{Context, Module, ModuleView};
use costscope_binary::{Elf, Image, Role};
use costscope_inspect::is_allocator_function;
use costscope_inspect::resident::{Claim, Owner};
use costscope_model::{BinaryId, CallId, FileAddr, Part, PartKind, ProcessAddr};
use costscope_retain::Memory;
use costscope_wire::{IN_RUNTIME, Maker, MappingKind, PAGE};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::ops::Range;

/// The latest thread that has had a stack.
#[derive(Clone, Copy)]
pub struct StackUser {
    pub tid: u32,
    pub started_by: CallId,
}

/// The threads of a process, by their thread pointer, which lies in their stack.
pub type StackUsers = BTreeMap<u64, StackUser>;

pub struct Claimer<'a> {
    modules: ModuleView<'a>,
    runtime_span: Range<u64>,
    allocator_names: FxHashMap<u32, &'static str>,
    /// For each C library, where a thread's descriptor has its flags.
    flag_offsets: FxHashMap<u32, Option<u64>>,
}

/// A process as it is being measured.
pub struct Process<'a> {
    pub memory: &'a dyn Memory,
    pub tables: PrivateTables<'a>,
    pub running: FxHashSet<u32>,
}

fn allocator_name(module: &Module) -> &'static str {
    let has = |names: &[&str]| names.iter().any(|name| module.functions().named(name).is_some());
    match module.analysis.role {
        Role::Libc => Part::GLIBC,
        _ if has(&["mallocx", "je_mallocx", "_rjem_mallocx"]) => Part::JEMALLOC,
        _ if has(&["mi_malloc", "mi_malloc_aligned", "mi_free"]) => Part::MIMALLOC,
        _ => "",
    }
}

impl<'a> Claimer<'a> {
    pub fn new(context: &'a Context) -> Self {
        let (allocator_names, flag_offsets) = Default::default();
        let runtime_span = Elf::parse(RUNTIME.to_vec().leak()).map_or(0..0, |elf| elf.span());
        Self {
            modules: ModuleView::new(&context.modules),
            runtime_span,
            allocator_names,
            flag_offsets,
        }
    }

    /// `users` loses the threads whose stacks are gone.
    pub fn claims(&mut self, process: &Process, users: &mut StackUsers) -> Vec<Claim> {
        self.modules.refresh();
        let listed = process.tables.modules(process.memory);
        let mut claims: Vec<_> = listed.iter().filter_map(|it| self.statics_of(it)).collect();
        // A thread that runs may have a stack that was not mapped for it.
        let mut kept: StackUsers = users
            .iter()
            .filter(|it| process.running.contains(&it.1.tid))
            .map(|(&at, &it)| (at, it))
            .collect();
        for (range, maker) in process.tables.mappings(process.memory) {
            let user =
                users.range(range.clone()).next_back().filter(|_| maker.kind == MappingKind::Stack);
            kept.extend(user.map(|(&pointer, &user)| (pointer, user)));
            claims.extend(
                self.owner(&range, maker, user, &listed, process)
                    .map(|owner| Claim { range, owner }),
            );
        }
        *users = kept;
        claims
    }

    /// A module's statics that start as zeros lie in anonymous memory.
    fn statics_of(&self, &ListedModule { file, bias, .. }: &ListedModule) -> Option<Claim> {
        let (span, owner) = match self.modules.known(BinaryId(file)) {
            _ if file == IN_RUNTIME => (&self.runtime_span, Owner::named(PartKind::Profiler, "")),
            Some(Module { file, analysis }) => (
                &analysis.span,
                Owner::named(PartKind::KeptFile, &file.path.file_name()?.to_string_lossy()),
            ),
            None => return None,
        };
        let [start, end] = [span.start, span.end].map(|it| FileAddr(it).loaded(bias).0);
        Some(Claim { range: start..end.checked_next_multiple_of(PAGE as u64)?, owner })
    }

    fn owner(
        &mut self,
        range: &Range<u64>,
        Maker { kind, caller, site }: Maker,
        user: Option<(&u64, &StackUser)>,
        listed: &[ListedModule],
        process: &Process,
    ) -> Option<Owner> {
        /// glibc's other arenas are made of heaps of this size, which is also their alignment.
        const ARENA_HEAP: u64 = 64 << 20;
        let code = listed.iter().enumerate().find_map(|(index, it)| {
            let (module, own) = (
                self.modules.known(BinaryId(it.file))?,
                ProcessAddr(caller).inside_call().in_file(it.bias),
            );
            module.analysis.span.contains(&own.0).then_some((index, it.file, module, own))
        });
        let is_libcs = code.is_some_and(|it| it.2.analysis.role == Role::Libc);
        // An allocator also maps outside `malloc`, as when a thread's first call is `free`.
        let is_allocators = code.is_some_and(|(index, _, module, own)| {
            let function =
                module.functions().containing(own.0).map(|it| module.functions().all[it].symbol());
            is_libcs
                || index > 0 && module.analysis.has_allocator
                || function.is_some_and(is_allocator_function)
        });
        Some(match (kind, user) {
            (MappingKind::ThreadArgument, _) => return None,
            (_, Some((_, user))) if process.running.contains(&user.tid) => {
                Owner::made_by(PartKind::Stack, Some(user.started_by))
            }
            (MappingKind::Stack, _) if is_libcs => {
                let libc = code?.1;
                match user.filter(|(pointer, _)| self.is_unjoined(libc, **pointer, process.memory))
                {
                    Some((_, user)) => Owner::made_by(PartKind::Unjoined, Some(user.started_by)),
                    None => Owner::made_by(PartKind::SpareStack, None),
                }
            }
            _ if is_libcs
                && range.start.is_multiple_of(ARENA_HEAP)
                && range.end - range.start == ARENA_HEAP =>
            {
                Owner::named(PartKind::Free, Part::GLIBC_ARENAS)
            }
            _ if kind == MappingKind::Allocator || is_allocators => {
                let name = code.map(|(_, file, module, _)| {
                    *self.allocator_names.entry(file).or_insert_with(|| allocator_name(module))
                });
                Owner::named(PartKind::Free, name.unwrap_or_default())
            }
            _ => Owner::made_by(PartKind::Mapping, Some(process.tables.call_of(site))),
        })
    }

    /// Whether a thread that has ended has yet to be joined. glibc sets a flag as it takes the stack back.
    fn is_unjoined(&mut self, libc: u32, descriptor: u64, memory: &dyn Memory) -> bool {
        const TERMINATED: u64 = 1 << 5;
        let read = |image: Image| {
            Some(
                u32::from_le_bytes(
                    *image.constant("_thread_db_pthread_cancelhandling")?.last_chunk()?,
                )
                .into(),
            )
        };
        let offset = self
            .flag_offsets
            .entry(libc)
            .or_insert_with(|| read(self.modules.known(BinaryId(libc))?.file.image()?));
        offset
            .and_then(|offset| memory.word(descriptor.wrapping_add(offset)))
            .is_some_and(|flags| flags & TERMINATED == 0)
    }
}
