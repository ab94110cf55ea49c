//! What a file says of each C++ coroutine: its frame, and the places at which it suspends.

use super::Known;
use super::plans::plain_name;
use crate::Module;
use crate::layout::names::{definer, short_type};
use crate::types::{Ty, TypeRef, Types};
use costscope_binary::Symbol;
use costscope_model::{AwaitPoint, FileAddr, PointId, Source};
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

/// The coroutines of each file, by its number.
pub type Frames = FxHashMap<u32, Rc<[Coroutine]>>;

/// gcc counts its suspensions in twos, from the initial one on.
const GCC_INITIAL: u64 = 2;

pub struct Coroutine {
    /// The symbol of the function as it was written.
    name: &'static str,
    is_gccs: bool,
    pub resume: Symbol,
    pub destroy: Symbol,
    layout: OnceCell<Rc<Layout>>,
}

#[derive(Clone, Copy)]
pub struct Stop {
    pub point: PointId,
    pub awaiter: Option<PointId>,
    pub is_initial: bool,
}

pub struct Layout {
    pub start: PointId,
    /// The point for a suspension whose line is not known.
    pub somewhere: PointId,
    /// The offset and number of bits of the resume index.
    pub index: Option<(u64, u64)>,
    pub stops: BTreeMap<u64, Stop>,
    /// The offsets of the words in the promise that may lead to whoever awaits the coroutine.
    pub continuations: Vec<u64>,
    pub promise: Range<u64>,
}

/// Finds the coroutines by their symbols, which `-g` does not change.
pub fn coroutines(symbols: &[Symbol]) -> Rc<[Coroutine]> {
    let stem = |symbol: &Symbol, suffix: &str| {
        let name = [".llvm.", ".lto_priv."]
            .iter()
            .fold(symbol.name, |name, copy| name.split_once(copy).map_or(name, |it| it.0));
        name.strip_suffix(suffix)
    };
    let all = || symbols.iter().filter(|it| it.name.starts_with("_Z") && it.name.contains('.'));
    let mut destroyers = FxHashMap::<_, Vec<_>>::default();
    for symbol in all() {
        stem(symbol, ".destroy").inspect(|&it| destroyers.entry(it).or_default().push(*symbol));
    }
    let found = all().filter_map(|&resume| {
        let gccs = stem(&resume, ".actor");
        let own = gccs.or_else(|| stem(&resume, ".resume"))?;
        // Several units may each have a local coroutine of this name.
        let destroy =
            *destroyers.get(own)?.iter().min_by_key(|it| it.start.abs_diff(resume.start))?;
        // Before release 15, gcc ends the name with that of the frame's type.
        let name = own.strip_suffix(".Frame").and_then(|it| Some(&it[it.rfind("_Z")?..]));
        let (name, is_gccs) = (name.unwrap_or(own), gccs.is_some());
        Some(Coroutine { name, is_gccs, resume, destroy, layout: OnceCell::new() })
    });
    found.collect()
}

/// The types of the awaiters that gcc keeps in a frame, in order.
fn awaiters(frame: &Ty, types: &mut Types) -> Vec<String> {
    let is_awaiter = |name: &str| {
        name.strip_prefix("Aw").is_some_and(|it| it.starts_with(|it: char| it.is_ascii_digit()))
    };
    let fields = frame.record().into_iter().flat_map(|it| &it.fields);
    let fields = fields.filter(|it| is_awaiter(&it.name));
    fields.map(|it| plain_name(&short_type(&types.inner(frame, it.of_type).name))).collect()
}

impl Coroutine {
    pub fn layout(&self, module: &Module, types: &mut Types, known: &mut Known) -> Rc<Layout> {
        self.layout.get_or_init(|| self.read(module, types, known).into()).clone()
    }

    /// The lines that give the resume index each value.
    fn lines(&self, module: &Module, index: (u64, u64)) -> BTreeMap<u64, Vec<Source>> {
        // clang leaves all before the first suspension in the function itself.
        let ramp = module.image.symbols.iter().find(|it| !self.is_gccs && it.name == self.name);
        let mut lines = BTreeMap::<_, Vec<_>>::new();
        for &code in [&self.resume].into_iter().chain(ramp) {
            for (value, line) in module.image.suspensions(code, index) {
                lines.entry(value).or_default().push(line);
            }
        }
        if self.is_gccs {
            lines.retain(|&value, _| value > GCC_INITIAL && value.is_multiple_of(2));
        }
        lines
    }

    fn read(&self, module: &Module, types: &mut Types, known: &mut Known) -> Layout {
        let function = module.image.function_at(FileAddr(self.resume.start));
        let frame = function.and_then(|(debug, it)| debug.frame_of(it));
        let index = function.zip(frame).and_then(|((debug, _), it)| debug.resume_index(it));
        let frame = frame.map(|die| types.get(TypeRef { file: module.file, die }));
        let begins = function.and_then(|(debug, it)| {
            let head = frame.as_ref().and_then(|frame| debug.coroutine_head(frame.id.die));
            head.or_else(|| debug.declared_at(it))
        });
        let name = plain_name(&definer(self.name));
        let mut point = |source, is_guess| {
            known.point(AwaitPoint { name: name.clone(), is_function: true, source, is_guess })
        };
        let (start, somewhere) = (point(begins.clone(), false), point(begins.clone(), true));

        let (lines, mut stops) = (index.map(|it| self.lines(module, it)), BTreeMap::new());
        for (value, lines) in lines.into_iter().flatten() {
            let is_guess = lines.iter().any(|it| *it != lines[0]);
            let is_initial = !self.is_gccs && value == 0 && lines.first() == begins.as_ref();
            let point = point(lines.into_iter().next(), is_guess);
            stops.insert(value, Stop { point, awaiter: None, is_initial });
        }
        // The last value is the final suspension's. A variable that is awaited has no field, and
        // then nothing says which field goes with which suspension.
        let awaiters = frame.as_ref().map(|it| awaiters(it, types)).unwrap_or_default();
        if self.is_gccs
            && stops.keys().last() == Some(&(GCC_INITIAL + 2 + 2 * awaiters.len() as u64))
        {
            for (value, name) in (GCC_INITIAL + 2..).step_by(2).zip(awaiters) {
                let point = AwaitPoint { name, is_function: false, source: None, is_guess: false };
                stops.entry(value).and_modify(|it| it.awaiter = Some(known.point(point)));
            }
        }
        if self.is_gccs {
            stops.insert(GCC_INITIAL, Stop { point: start, awaiter: None, is_initial: true });
        }
        let (promise, continuations) = frame.and_then(|it| promise(&it, types)).unwrap_or_default();
        Layout { start, somewhere, index, stops, continuations, promise }
    }
}

/// The extent of a frame's promise, and the offsets of its words that may lead upwards.
fn promise(frame: &Ty, types: &mut Types) -> Option<(Range<u64>, Vec<u64>)> {
    const MAX_LEN: u64 = 512;
    let is_promise = |name: &str| ["_Coro_promise", "__promise", "__p"].contains(&name);
    let field = frame.record()?.fields.iter().find(|it| is_promise(&it.name))?;
    let promise = types.inner(frame, field.of_type);
    // Asio's outermost promise points down to the innermost.
    let down = types.field(&promise, &["top_of_stack_"]).map(|it| it.0);
    let words = (0..promise.size.min(MAX_LEN) / 8).map(|it| 8 * it).filter(|&it| Some(it) != down);
    let extent = field.offset..field.offset.saturating_add(promise.size);
    Some((extent, words.map(|it| it.wrapping_add(field.offset)).collect()))
}
