//! The walk of a heap that holds anything at all, by the types of real programs.

use costscope_binary::{
    DebugFile, DebugInfo, Image, Machine, PROGRAM_COUNTER, STACK_POINTER, Storage,
};
use costscope_model::{Bias, CallId, Census, FileAddr, HeapNames, Occasion, ProcessId};
use costscope_retain::{
    AllocationStacks, Blocks, Level, Memory, Module, Snapshot, Surveyor, Thread,
};
use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;

const BIAS: u64 = 0x5555_0000_0000;
const HEAP: u64 = 0x6000_0000_0000;
const BLOCKS: usize = 32;
/// The distance from the start of one block to the start of the next.
const STRIDE: u64 = 4096;
const STACK: Range<u64> = 0x7000_0000_0000..0x7000_0000_0800;

pub struct Program {
    module: Module,
    /// The addresses of the program's vtables and of its own functions.
    landmarks: Vec<u64>,
    /// The surveyor is kept between inputs, since it takes long to compile the types.
    surveyor: Surveyor,
    names: HeapNames,
}

thread_local! {
    static PROGRAMS: RefCell<[Program; 2]> = RefCell::new([
        Program::build("rustc", "holders.rs", &["-Copt-level=2", "--edition=2021"]),
        Program::build("c++", "holders.cpp", &["-O2", "-std=c++20", "-pthread"]),
    ]);
}

pub fn debug_file(path: &Path) -> DebugFile {
    DebugFile::of(path.into(), &File::open(path).unwrap()).unwrap()
}

/// Compiles the programs ahead of the first input, for which the compilers would look like a hang.
pub fn build_programs() {
    PROGRAMS.with(|_| ());
}

impl Program {
    fn build(compiler: &str, source: &str, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("holders");
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/costscope-cli/tests");
        let mut compile = Command::new(compiler);
        compile
            .arg(sources.join("programs").join(source))
            .args(flags)
            .args(["-g", "-o"])
            .arg(&path);
        assert!(compile.status().unwrap().success(), "this failed: {compile:?}");

        Self::open(&path).unwrap()
    }

    pub fn open(path: &Path) -> Option<Self> {
        let mut image = Image::open("holders".into(), debug_file(path).data, None)?;
        image.debug = DebugInfo::open(debug_file(path), path, &[]);
        let debug = image.debug.as_ref()?;
        let symbols = image.symbols.iter().filter_map(|symbol| match symbol.name {
            // An object points past the two words that start its class's table.
            name if name.starts_with("_ZTV") => symbol.start.checked_add(16),
            name if name.contains("holders") || !name.starts_with("_R") => Some(symbol.start),
            _ => None,
        });
        let variables = debug.statics.iter().filter_map(|it| {
            match debug.locate(&it.location, &Machine::at_rest(0, None))?.first()?.place {
                Storage::Memory(address) => Some(address),
                _ => None,
            }
        });
        let addresses = symbols.chain(variables).chain([0]);
        let landmarks = addresses.map(|address| BIAS + address % (1 << 32)).collect();
        let module = Module { file: 0, image: Rc::new(image), bias: Bias(BIAS), is_ours: false };
        Some(Self {
            module,
            landmarks,
            surveyor: Surveyor::new(Vec::new(), 4, Default::default()),
            names: HeapNames::default(),
        })
    }
}

/// A memory in which every address holds one of the input's words, which repeat.
struct Words(Vec<u8>);

impl Memory for Words {
    fn read(&self, address: u64, bytes: &mut [u8]) -> usize {
        if !(BIAS..STACK.end).contains(&address) {
            return 0;
        }
        let (mut from, mut rest) = (address as usize % self.0.len(), &mut *bytes);
        while !rest.is_empty() {
            io::Write::write(&mut rest, &self.0[std::mem::take(&mut from)..]).unwrap();
        }
        bytes.len()
    }

    /// Only a range's start: a damaged file may claim terabytes of data, which no process would
    /// have written to.
    fn touched(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let start = range.start..range.end.min(range.start.saturating_add(1 << 16));
        vec![start]
    }
}

/// Makes a word from two bytes, which choose among the words that matter. Random bytes would hardly
/// ever be a pointer.
fn word([kind, value]: [u8; 2], landmarks: &[u64]) -> u64 {
    let (detail, value) = (u64::from(kind / 8), u64::from(value));
    let block = HEAP + value % BLOCKS as u64 * STRIDE;
    match kind % 8 {
        0 => value,
        1 | 2 => block,
        3 => block + detail * 8,
        4 => landmarks[(detail << 8 | value) as usize % landmarks.len()] + value % 2 * detail,
        5 => STACK.start + value * 8,
        6 => (value << (detail * 2)).wrapping_neg(),
        _ => value << (detail * 2),
    }
}

/// Allocation stacks by which each block is allocated by the function at one of the landmarks.
struct Allocators<'a>(&'a [u64]);

impl AllocationStacks for Allocators<'_> {
    fn levels(&self, call: CallId) -> Vec<Level> {
        let function = self.0[call.index() * 7 % self.0.len()] - BIAS;
        let site = Some(FileAddr(function + call.index() as u64 % 64));
        vec![Level { file: 0, function: FileAddr(function), site }]
    }

    fn allocator(&self, call: CallId, _: usize) -> String {
        format!("allocator_{}", call.index())
    }
}

/// Walks a heap made from the input, whose first byte picks the program.
pub fn heap_walk(bytes: &[u8]) {
    let program = bytes.first().map_or(0, |byte| usize::from(byte % 2));
    PROGRAMS.with_borrow_mut(|programs| walk(&mut programs[program], bytes));
}

/// Walks a heap by a user's descriptions. The input is their text, a zero byte, and then the heap's.
pub fn descriptions(bytes: &[u8]) {
    let mut parts = bytes.splitn(2, |&byte| byte == 0);
    let Ok(given) = String::from_utf8_lossy(parts.next().unwrap_or_default()).parse() else {
        return;
    };
    PROGRAMS.with_borrow_mut(|[_, cpp]| {
        (cpp.surveyor, cpp.names) = (Surveyor::new(Vec::new(), 4, given), HeapNames::default());
        walk(cpp, parts.next().unwrap_or(bytes));
    });
}

/// Walks a heap by one program's types. The input is a byte for the program counter, a size and a
/// stack for each block, and then memory.
pub fn walk(Program { module, landmarks, surveyor, names }: &mut Program, bytes: &[u8]) {
    let Some((&counter, rest)) = bytes.split_first() else { return };
    let Some((sizes, words @ [_, ..])) = rest.as_chunks().0.split_at_checked(BLOCKS) else {
        return;
    };
    let values = Vec::from_iter(words.iter().map(|&it| word(it, landmarks)));
    let memory = &Words(values.iter().flat_map(|it| it.to_le_bytes()).collect());
    let (mut blocks, mut live_bytes) = (Blocks::default(), 0);
    for (index, &[size, call]) in (0..).zip(sizes) {
        let size = if size < 192 { u64::from(size) } else { u64::from(size - 191) * 64 };
        blocks.push(HEAP + index * STRIDE, size, CallId(call.into()));
        live_bytes += size;
    }
    let mut registers = std::array::from_fn(|index| values.get(index).copied());
    registers[STACK_POINTER] = Some(STACK.start + 256);
    registers[PROGRAM_COUNTER] = Some(word([4 | counter & !7, words[0][1]], landmarks));
    let storage = vec![Some(STACK.start)];
    let thread =
        Thread { registers, stack: STACK, running_on: STACK, storage, ..Thread::default() };
    let snapshot = Snapshot {
        memory,
        modules: vec![module.clone()],
        threads: vec![thread],
        regions: Vec::new(),
        mappings: Vec::new(),
        kernel_words: &[],
        stacks: &Allocators(landmarks),
        threads_not_stopped: 0,
    };
    let survey = surveyor.survey(&snapshot, blocks);
    names.append(survey.names);
    let census = Census {
        number: 0,
        process: ProcessId(0),
        time_ms: 0,
        occasion: Occasion::Exit,
        resident: None,
        parts: Vec::new(),
        rows: survey.rows,
        walk: Some(survey.walk),
    };
    let total = census.total();
    assert_eq!((total.bytes, total.blocks), (live_bytes, BLOCKS as u64), "bands must add up");
    assert_eq!(census.contradiction(names), None);
}
