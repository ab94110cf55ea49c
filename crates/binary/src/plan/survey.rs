//! One pass over all of a file's code, to learn how each function can be reached.

use super::Reason;
use crate::arch::{self, Body, Branch, BranchKind, JUMP_LEN};
use crate::{Elf, Functions};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// A branch from the function at index `from` to the one at `to`.
#[derive(Clone, Copy)]
pub struct Link {
    pub from: usize,
    pub to: usize,
    pub branch: Branch,
}

pub struct Survey {
    pub bodies: Vec<Body>,
    /// All that land in a function's first bytes, but for plain calls. In order of `to`.
    links: Vec<Link>,
    /// The functions whose middle other code branches to.
    entered_midway: FxHashSet<usize>,
    /// The addresses inside functions that other code or data leads to, in order.
    inner_targets: Vec<u64>,
    /// The functions whose bytes some code reads.
    read: FxHashSet<usize>,
    whole_file: Option<Reason>,
    mostly_unwindable: bool,
}

/// What a thread finds in its share of the functions.
#[derive(Default)]
struct Findings {
    bodies: Vec<Body>,
    called: Vec<u64>,
    links: Vec<Link>,
}

impl Survey {
    /// Functions that are not `relevant` are taken to be opaque, and to branch to none of the others.
    pub fn new(elf: &Elf, functions: &mut Functions, relevant: &[bool]) -> Self {
        let Findings { bodies, mut called, mut links } = scan_in_parallel(elf, functions, relevant);
        called.sort_unstable();
        let read = links.extract_if(.., |link| link.branch.kind == BranchKind::Read);
        // Data in the code makes for nonsense, which reads anything.
        let read = read.filter(|link| !bodies[link.from].undecodable).map(|link| link.to).collect();
        find_more_parts(functions, &bodies, &called, &links);
        links.extend(labels_in_data(elf, functions));
        let midway = links.iter().filter(|link| {
            link.from != link.to && link.branch.target != functions.all[link.to].start
        });
        let entered_midway = midway.map(|link| link.to).collect();
        let mut inner_targets = Vec::from_iter(links.iter().map(|link| link.branch.target));
        inner_targets.sort_unstable();
        links.retain(|link| link.branch.target - functions.all[link.to].start < JUMP_LEN);
        links.sort_by_key(|link| link.to);
        let unwindable = functions.all.iter().filter(|function| function.unwind.is_some()).count();
        // Even a program built without unwind tables has them for its start-up code.
        let mostly_unwindable = 2 * unwindable.saturating_sub(4) > functions.all.len();
        Self {
            bodies,
            links,
            entered_midway,
            inner_targets,
            read,
            whole_file: whole_file_reason(elf, functions),
            mostly_unwindable,
        }
    }

    pub fn links_to(&self, index: usize) -> &[Link] {
        let first = self.links.partition_point(|link| link.to < index);
        &self.links
            [first..first + self.links[first..].iter().take_while(|link| link.to == index).count()]
    }

    pub fn targets_in(&self, range: &Range<u64>) -> &[u64] {
        let [start, end] =
            [range.start, range.end].map(|end| self.inner_targets.partition_point(|&it| it < end));
        &self.inner_targets[start..end]
    }

    /// Whether instructions may be moved out of this function's middle.
    pub fn can_donate(&self, functions: &Functions, index: usize) -> bool {
        functions.all[index].part_of.is_none()
            && !self.entered_midway.contains(&index)
            && self.objection(functions, index).is_none()
    }

    /// Whether the function's instructions are known, and its file may be changed.
    pub fn is_readable(&self, index: usize) -> bool {
        self.whole_file.is_none() && !self.bodies[index].undecodable && !self.read.contains(&index)
    }

    /// Why no way of patching this function would be safe.
    pub fn objection(&self, functions: &Functions, index: usize) -> Option<Reason> {
        // Compilers' helpers that are reached in ways of their own.
        const SPECIAL: [&str; 5] =
            ["__x86_", "__llvm_retpoline", "__morestack", "OUTLINED_FUNCTION_", "__restore_rt"];
        let (function, body) = (&functions.all[index], self.bodies[index]);
        let symbol = function.symbol();
        let special = SPECIAL.iter().any(|name| symbol.starts_with(name));
        let fallen_into = index.checked_sub(1).is_some_and(|before| {
            const ALIGNMENT: u64 = 64;
            // Compiled code can end in mid-air, where the compiler thinks that control never comes.
            let hand_written = functions.all[before].unwind.is_none() || function.unwind.is_none();
            let gap = function.start - functions.all[before].end();
            self.bodies[before].falls_through
                && gap < ALIGNMENT
                && (hand_written || gap == 0 && !function.start.is_multiple_of(16))
        });
        let objections = [
            (
                special || function.unwind.is_some_and(|unwind| !unwind.begins_at_entry),
                Reason::NotCalled,
            ),
            (function.unwind.is_none() && self.mostly_unwindable, Reason::NoUnwindInformation),
            (body.undecodable, Reason::Undecodable),
            // Nothing that is called can find input below the stack pointer, but a nameless part can.
            (
                body.reads_flags_first || body.reads_red_zone_first && symbol.is_empty(),
                Reason::HiddenInput,
            ),
            (fallen_into, Reason::FallenInto),
            (self.read.contains(&index), Reason::Read),
        ];
        self.whole_file.or_else(|| {
            objections.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
        })
    }
}

fn whole_file_reason(elf: &Elf, functions: &Functions) -> Option<Reason> {
    let segments = elf.plain_code();
    let is_plain = functions
        .all
        .iter()
        .all(|function| segments.iter().any(|code| code.contains(&function.start)));
    // A FIPS build of BoringSSL or AWS-LC hashes its own code, and aborts if that has changed.
    let checksummed = functions
        .all
        .iter()
        .any(|function| function.symbol().ends_with("BORINGSSL_integrity_test"));
    if elf.is_go() {
        Some(Reason::Go)
    } else if elf.span().end - elf.span().start > 1 << 30 {
        Some(Reason::HugeFile)
    } else {
        (checksummed || elf.has_text_relocations() || !is_plain).then_some(Reason::SensitiveFile)
    }
}

fn scan_in_parallel(elf: &Elf, functions: &Functions, relevant: &[bool]) -> Findings {
    const MIN_SHARE: u64 = 64 << 10;
    let slots = (elf.local_got_entries(), elf.reader_slots());
    let len = |index: usize| if relevant[index] { u64::from(functions.all[index].len) } else { 0 };
    let bytes: u64 = (0..relevant.len()).map(len).sum();
    if bytes < MIN_SHARE {
        return scan_share(elf, functions, relevant, &slots, 0..relevant.len());
    }
    let threads = std::thread::available_parallelism()
        .map_or(1, |count| count.get() as u64)
        .min(bytes / MIN_SHARE);
    let mut shares: Vec<Range<usize>> = Vec::new();
    let mut done = 0;
    for index in 0..relevant.len() {
        match shares.last_mut() {
            Some(share) if done < bytes / threads => share.end += 1,
            _ => {
                shares.push(index..index + 1);
                done = 0;
            }
        }
        done += len(index);
    }
    std::thread::scope(|scope| {
        let slots = &slots;
        let workers: Vec<_> = shares
            .into_iter()
            .map(|share| scope.spawn(move || scan_share(elf, functions, relevant, slots, share)))
            .collect();
        let mut all = Findings::default();
        for worker in workers {
            let found = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            all.bodies.extend(found.bodies);
            all.called.extend(found.called);
            all.links.extend(found.links);
        }
        all
    })
}

fn scan_share(
    elf: &Elf,
    functions: &Functions,
    relevant: &[bool],
    (slots, readers): &(FxHashMap<u64, u64>, Vec<u64>),
    share: Range<usize>,
) -> Findings {
    let mut found = Findings::default();
    // Most branches are calls of the same few functions, which need looking up only once.
    let mut known_starts = FxHashSet::default();
    let code = functions.all[0].start..functions.all[functions.all.len() - 1].end();
    for from in share {
        if !relevant[from] {
            found.bodies.push(Body { undecodable: true, ..Body::default() });
            continue;
        }
        let function = &functions.all[from];
        let body =
            arch::scan(elf, readers, function.start..function.end(), JUMP_LEN, |mut branch| {
                if branch.kind == BranchKind::ThroughSlot {
                    branch.target = slots.get(&branch.target).copied().unwrap_or(0);
                }
                let is_call = matches!(branch.kind, BranchKind::Call | BranchKind::Reference);
                if !code.contains(&branch.target)
                    || is_call && known_starts.contains(&branch.target)
                {
                    return;
                }
                let Some(to) = functions.containing(branch.target) else { return };
                if is_call && functions.all[to].start == branch.target {
                    known_starts.insert(branch.target);
                } else {
                    found.links.push(Link { from, to, branch });
                }
            });
        found.bodies.push(body);
    }
    found.called.extend(known_starts);
    found
}

/// The targets of computed `goto`s, whose tables may hold only zeros until they are relocated.
fn labels_in_data(elf: &Elf, functions: &Functions) -> Vec<Link> {
    let label = |(at, target)| {
        let to = functions.containing(target).filter(|&to| functions.all[to].start != target)?;
        Some(Link { from: to, to, branch: Branch { kind: BranchKind::Fixed, at, len: 0, target } })
    };
    elf.local_pointers().filter_map(label).collect()
}

/// The cold part of a function that needs no frame begins just like a function. In a stripped file
/// it is told by its place: listed right after its function, but lying elsewhere, and never called.
fn find_more_parts(functions: &mut Functions, bodies: &[Body], called: &[u64], links: &[Link]) {
    // LLVM also gives the name of a part to functions that it has outlined.
    for function in functions.all.iter_mut().filter(|function| function.part_of.is_some()) {
        if function.unwind.is_some_and(|unwind| unwind.begins_at_entry)
            && called.binary_search(&function.start).is_ok()
        {
            function.part_of = None;
        }
    }
    let jumps = links
        .iter()
        .filter(|link| matches!(link.branch.kind, BranchKind::Jump | BranchKind::Conditional));
    let mut entangled = FxHashSet::default();
    for link in jumps.filter(|link| link.from != link.to) {
        if link.branch.kind == BranchKind::Conditional
            || link.branch.target != functions.all[link.to].start
        {
            entangled.extend([(link.from, link.to), (link.to, link.from)]);
        }
        // Where the order of the unwind table did not tell whose part it is, a jump does.
        if functions.all[link.to].part_of == Some(link.to)
            && functions.all[link.from].part_of.is_none()
        {
            functions.all[link.to].part_of = Some(link.from);
        }
    }
    for index in 0..functions.all.len() {
        let function = &functions.all[index];
        if function.symbols.is_empty()
            && function.part_of.is_none()
            && let Some(owner) = functions.listed_before(index)
            && owner + 1 != index
            && called.binary_search(&function.start).is_err()
            && (bodies[owner].jumps_indirectly || entangled.contains(&(owner, index)))
        {
            functions.all[index].part_of = Some(owner);
        }
    }
}
