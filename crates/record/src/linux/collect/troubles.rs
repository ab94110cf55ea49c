//! What to tell the user of each thing that the runtime has met.

use costscope_wire::Trouble;

pub const TROUBLES: [(Trouble, &str); 13] = [
    (
        Trouble::TooManySites,
        "A process reached the limit of 8 million allocating stacks. The live blocks of later ones are charged to MAIN.",
    ),
    (
        Trouble::TooManyMappings,
        "A process has more than 65,536 mappings of its own. What only the later ones hold may be called UNREACHABLE.",
    ),
    (
        Trouble::SharedThreadStorage,
        "The program starts tasks with `clone` that share a thread's storage. Where they run at the same time, counts are estimates.",
    ),
    (
        Trouble::OutOfMemory,
        "The profiler could not map memory inside the program, so some counts are lower bounds. Raise `ulimit -v`, `ulimit -f` or vm.max_map_count.",
    ),
    (Trouble::NoTimer, "Some threads got no timer, so their time is UNSAMPLED. Raise `ulimit -i`."),
    (
        Trouble::Fibers,
        "The program runs code on stacks of its own (fibers or coroutines). Entries and bytes are exact, but their place in the tree is an estimate.",
    ),
    (
        Trouble::PatchRefused,
        "Some code could not be patched, so its calls are not counted. It differs from its file, or the system forbids writing to code.",
    ),
    (
        Trouble::TooManyStacks,
        "A thread reached the limit of 16 million stacks. Its later ones hang directly under its root.",
    ),
    (
        Trouble::ChildOutOfReach,
        "Some child programs are not in the profile: they were started under another user, root directory or PID namespace.",
    ),
    (
        Trouble::TooManyMarks,
        "The program reached the limit of 100,000 marks. Its later ones were dropped.",
    ),
    (
        Trouble::TooManyDeferredStacks,
        "A process reached the limit of a million stacks that create deferred work. Later ones are cut short.",
    ),
    (
        Trouble::UnalignedBlock,
        "Some blocks do not start at a multiple of 8 bytes. They count as allocation, but are in no census.",
    ),
    (
        Trouble::CensusWithoutHeap,
        "The program asked for a census, and got none. Record with `run --heap` or `run --retainers`.",
    ),
];

pub const DAMAGE: &str = "The program wrote over memory that it shares with the profiler, so any figure may be wrong. AddressSanitizer or Valgrind can find the stray write.";
