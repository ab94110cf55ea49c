//! All that a recording needs to know of one file, worked out from its bytes alone.
//!
//! An [`Analysis`] refers to no process, arena or other file, so it can be tested on plain bytes,
//! stored, and used by any number of recordings.

use crate::hooks::Interest;
use crate::{Elf, Functions, HiddenAllocator, Hooks, Instrumentation, Plan, Reason, Role, Style};
use costscope_wire::plan::{Allocator, Hook, NONE};
use costscope_wire::{HeapMode, INTERFACE};
use serde::{Deserialize, Serialize};
use std::ops::Range;

const TRACE_HOOKS: [&str; 2] = ["__cyg_profile_func_enter", "__cyg_profile_func_exit"];

/// What the recording is of, which decides the functions that the runtime must hear of.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Purpose {
    Count(HeapMode, Style),
    /// As `Count`, in a process that is running already. Its annotations are left alone.
    Attach(HeapMode),
    /// A trace of the functions that have hooks or, if `patches`, of the chosen ones.
    Trace {
        patches: bool,
    },
    Tasks,
}

/// The part of an analysis that comes before the choice of functions.
pub struct Contents {
    pub functions: Functions,
    pub role: Role,
    /// Looked for only in a trace.
    pub instrumentation: Instrumentation,
}

#[derive(Serialize, Deserialize)]
pub struct Analysis {
    pub build_id: Vec<u8>,
    pub role: Role,
    pub packages: Vec<String>,
    /// The addresses that the file's segments span.
    pub span: Range<u64>,
    pub is_position_independent: bool,
    /// The name and CRC of the file's separate debug file.
    pub debug_link: Option<(String, u32)>,
    /// Looked for only in a trace.
    pub instrumentation: Instrumentation,
    pub functions: Functions,
    /// By function, whether it was chosen to be counted or traced.
    pub chosen: Vec<bool>,
    /// By function, whether its time is that of the open scope. Empty if the file has no annotations.
    pub hosts: Vec<bool>,
    /// The functions that only pass a request on to an allocator, or are one.
    pub allocation_shims: Vec<usize>,
    pub has_allocator: bool,
    /// The allocator's functions that are wrapped as [`Allocator::Unknown`], in the order of their numbers.
    pub unknown_allocators: Vec<usize>,
    /// The offsets from the span's start of the sockets that this runtime can serve.
    pub sockets: Vec<u32>,
    pub blind_spots: Vec<BlindSpot>,
    pub plan: Plan,
}

/// Something in a file that the recording will not see.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum BlindSpot {
    /// Annotations that were built for this later version of the interface.
    NewerAnnotations(u64),
    /// Annotations in a process that was attached to.
    RunningAnnotations,
    Allocator(HiddenAllocator),
    /// A function that the runtime should hear of, and cannot.
    Unhooked {
        function: usize,
        reason: Reason,
        is_allocator: bool,
    },
    /// No function of the file can be counted.
    WholeFile(Reason),
}

impl Contents {
    /// `debug` is the file's separate debug file, if it has one.
    pub fn read(elf: &Elf, debug: Option<&Elf>, purpose: Purpose) -> Self {
        let (functions, role) = (Functions::read(elf, debug), Role::of(elf));
        let instrumentation = match purpose {
            Purpose::Trace { .. } => Instrumentation::of(elf, &functions, role),
            _ => Instrumentation::None,
        };
        Self { functions, role, instrumentation }
    }

    fn hooks(&self, elf: &Elf, purpose: Purpose) -> Hooks {
        let Self { functions, role, .. } = self;
        let mut hooks = match purpose {
            Purpose::Count(heap, _) => Hooks::find(elf, functions, *role, heap),
            Purpose::Attach(heap) => Hooks::for_attach(elf, functions, *role, heap),
            Purpose::Trace { .. } => Hooks::for_trace(elf, functions, *role),
            Purpose::Tasks => {
                let mut hooks = Hooks::find(elf, functions, *role, HeapMode::Off);
                hooks.watch_tasks(elf, functions, *role);
                hooks
            }
        };
        if *role == Role::Libc {
            hooks.drop_forwarders(functions);
            if matches!(purpose, Purpose::Count(..) | Purpose::Attach(_)) {
                hooks.watch_wakes(elf, functions);
            } else if purpose == (Purpose::Trace { patches: true }) {
                hooks.watch_blocking(functions);
            }
        }
        hooks
    }
}

impl Analysis {
    /// Plans to count or trace the `chosen` functions, unless their hooks tell of them.
    pub fn new(elf: &Elf, contents: Contents, chosen: Vec<bool>, purpose: Purpose) -> Self {
        let mut hooks = contents.hooks(elf, purpose);
        let Contents { mut functions, role, instrumentation } = contents;
        let is_attached = matches!(purpose, Purpose::Attach(_));
        let (sockets, newer): (Vec<_>, Vec<_>) = elf
            .sockets()
            .into_iter()
            .partition(|it| it.version <= INTERFACE.into() && !is_attached);
        let hosts = if sockets.is_empty() { Vec::new() } else { crate::hosts::find(&functions) };
        let has_hooks = purpose == Purpose::Trace { patches: false };
        let is_counted = |(index, &is_chosen): (usize, &bool)| {
            is_chosen && !has_hooks && hosts.get(index) != Some(&true)
        };
        let counted: Vec<_> = chosen.iter().enumerate().map(is_counted).collect();
        let style = match purpose {
            Purpose::Count(_, style) => style,
            Purpose::Trace { .. } => Style::Traced,
            _ => Style::Fastest,
        };
        // `--exclude` is the remedy for code that must not change.
        let may_patch = |index: usize| {
            chosen[index] || matches!(purpose, Purpose::Trace { .. } | Purpose::Tasks)
        };
        hooks.watch_system_calls(elf, &functions, role, may_patch);
        let mut plan = Plan::new(elf, &mut functions, &counted, &hooks, style);
        let low = plan.header.low;
        let offset = |address: Option<u64>| address.map_or(0, |it| it.wrapping_sub(low) as u32);
        plan.header.team_size_getter = offset(hooks.team_size_getter);
        if role == Role::Libc {
            let getter = functions.named("pthread_attr_getstacksize");
            plan.header.stack_len_getter = offset(getter.map(|it| it.start));
        }
        if style == Style::Traced {
            let own = |name| functions.named(name).filter(|it| it.exported).map(|it| it.start);
            let own = |name| {
                if role == Role::Libc { own(name).map_or(0, |_| NONE) } else { offset(own(name)) }
            };
            plan.header.own_hooks = TRACE_HOOKS.map(own);
            plan.header.hook_imports = TRACE_HOOKS.map(|name| elf.import_of(name).map(offset));
        }

        let newer = newer.iter().map(|socket| match is_attached {
            true => BlindSpot::RunningAnnotations,
            false => BlindSpot::NewerAnnotations(socket.version),
        });
        let is_needed = |it: &&(usize, Reason)| {
            !matches!(
                hooks.by_function[&it.0],
                Interest::Wrap(Allocator::Unknown, _)
                    | Interest::Wait(_, None)
                    | Interest::Notify(Hook::Wake | Hook::AnySystemCall)
            )
        };
        let unhooked = plan.unhooked.iter().filter(is_needed).map(|&(function, reason)| {
            let interest = hooks.by_function[&function];
            let is_allocator =
                matches!(interest, Interest::Wrap(..) | Interest::Notify(Hook::Free));
            BlindSpot::Unhooked { function, reason, is_allocator }
        });
        let whole_file = plan.left_alone.first().map(|it| it.1).filter(|it| it.is_of_whole_file());
        let blind_spots = (newer.chain(hooks.hidden_allocator.clone().map(BlindSpot::Allocator)))
            .chain(unhooked)
            .chain(whole_file.map(BlindSpot::WholeFile))
            .collect();
        let span = elf.span();
        Self {
            build_id: elf.build_id().to_vec(),
            role,
            packages: elf.packages(),
            is_position_independent: elf.is_position_independent(),
            debug_link: elf
                .debug_link()
                .map(|(name, crc)| (String::from_utf8_lossy(name).into(), crc)),
            instrumentation,
            functions,
            chosen,
            hosts,
            allocation_shims: hooks.allocation_shims,
            has_allocator: hooks.has_allocator,
            unknown_allocators: hooks.unknown_allocators,
            sockets: sockets.iter().map(|it| it.address.wrapping_sub(span.start) as u32).collect(),
            span,
            blind_spots,
            plan,
        }
    }
}
