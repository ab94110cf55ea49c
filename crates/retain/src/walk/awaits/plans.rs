//! Rust's types, compiled into plans that find the futures in a value.

use super::Known;
use crate::layout::Number;
use crate::layout::names::{arguments, definer, is_plumbing, last_segment};
use crate::memory::mask;
use crate::types::{DEEPEST, Ty, TypeRef, Types};
use costscope_binary::{Field, Form};
use costscope_model::{AwaitPoint, PointId, naming};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// The futures of libraries that only pass a poll on, and so are no link in a chain.
const TRANSPARENT: [&str; 10] = [
    "Pin",
    "Option",
    "AssertUnwindSafe",
    "MaybeDone",
    "TryMaybeDone",
    "Fuse",
    "OrderWrapper",
    "Coop",
    "Instrumented",
    "WithDispatch",
];

#[derive(Default)]
pub struct Plans {
    all: FxHashMap<TypeRef, Rc<Plan>>,
    /// The point of each type that is no async function: if it is surely awaited, and if not.
    named: FxHashMap<TypeRef, [PointId; 2]>,
}

/// A value within another.
#[derive(Clone, Copy)]
pub struct Part {
    pub at: u64,
    pub ty: TypeRef,
    /// Whether the place shows that the value is a future. Its `poll` may have no debug info.
    pub is_future: bool,
}

pub enum State {
    Unresumed,
    Suspended { point: PointId, awaited: Option<Part> },
    Ended,
}

/// The fields of a struct, or of each variant of an enum.
#[derive(Default)]
pub struct Fields {
    pub tag: Option<Number>,
    pub cases: Vec<(u64, Vec<Part>)>,
    pub otherwise: Vec<Part>,
    pub has_poll: bool,
    pub is_transparent: bool,
    /// Whether the one part is a future if the whole is, as in a `Pin`.
    pub passes_on: bool,
    /// Whether the type is known to poll each future in it.
    pub polls_all: bool,
}

/// A value that lies behind some pointers, of which the first is at `at`.
#[derive(Clone, Copy)]
pub struct Captured {
    pub at: u64,
    pub pointers: usize,
}

pub enum Plan {
    Nothing,
    /// The state of an async function, which begins at `start`.
    Async {
        tag: Number,
        start: PointId,
        is_runtimes: bool,
        /// Whether this is an async block within the function that it is named after.
        is_block: bool,
        states: Vec<(u64, State)>,
    },
    Fields(Fields),
    /// A `Box` or `&mut`. Nothing is polled through a shared pointer.
    Pointer {
        to: TypeRef,
    },
    Dynamic {
        at: u64,
        vtable: u64,
        is_future: bool,
    },
    /// A vector or slice, by the offsets of its pointer and its length.
    Items {
        at: u64,
        len: u64,
        item: TypeRef,
        stride: u64,
    },
    /// A `FuturesUnordered`, whose nodes each have a future.
    List {
        head: u64,
        next: u64,
        future: Part,
    },
    /// One of tokio's macros. `select!` has a bit for each branch that it no longer polls.
    Macro {
        point: PointId,
        tuple: Captured,
        branches: Vec<Part>,
        disabled: Option<(Captured, u64)>,
    },
}

impl Fields {
    fn parts(&self) -> impl Iterator<Item = &Part> {
        self.cases.iter().flat_map(|it| &it.1).chain(&self.otherwise)
    }
}

/// A path without generic arguments or a trait, so that all instances count as one.
pub fn plain_name(name: &str) -> String {
    let bare = naming::without_arguments(name, 0).replace("::<…>", "").replace("<…>", "");
    match naming::type_and_trait(&bare) {
        // A blanket implementation has only a parameter for its type.
        Some((own, path, rest)) if !own.contains("::") && !path.is_empty() => {
            format!("{path}{rest}")
        }
        _ => naming::without_trait(&bare),
    }
}

pub fn is_async(ty: &Ty) -> bool {
    ty.record().is_some_and(|it| it.closure_of.is_some() && it.variants.is_some())
}

fn field<'a>(ty: &'a Ty, name: &str) -> Option<&'a Field> {
    ty.record()?.fields.iter().find(|it| it.name == name)
}

pub struct Planner<'a> {
    pub types: &'a mut Types,
    pub known: &'a mut Known,
}

impl Planner<'_> {
    pub fn plan(&mut self, ty: TypeRef) -> Rc<Plan> {
        self.plan_within(ty, DEEPEST)
    }

    fn plan_within(&mut self, id: TypeRef, depth: usize) -> Rc<Plan> {
        if let Some(known) = self.known.plans.all.get(&id) {
            return known.clone();
        }
        // A type that holds itself finds this.
        self.known.plans.all.insert(id, Rc::new(Plan::Nothing));
        let ty = self.types.get(id);
        let plan = depth.checked_sub(1).and_then(|depth| self.compile(&ty, depth));
        let plan = Rc::new(plan.unwrap_or(Plan::Nothing));
        self.known.plans.all.insert(id, plan.clone());
        plan
    }

    /// The point that stands for a future which is written by hand.
    pub fn named(&mut self, id: TypeRef, is_guess: bool) -> PointId {
        if !self.known.plans.named.contains_key(&id) {
            let ty = self.types.get(id);
            let debug = self.types.debug(id.file);
            let source = debug.and_then(|it| it.declared_at(it.poll_of(&ty.name)?));
            let points = [false, true].map(|is_guess| {
                let (name, source) = (plain_name(&ty.name), source.clone());
                self.known.point(AwaitPoint { name, is_function: false, source, is_guess })
            });
            self.known.plans.named.insert(id, points);
        }
        self.known.plans.named[&id][usize::from(is_guess)]
    }

    /// The point at which a closure or an async function begins.
    pub fn start_of(&mut self, ty: &Ty) -> Option<AwaitPoint> {
        let (debug, symbol) = (self.types.debug(ty.id.file)?, ty.record()?.closure_of.clone()?);
        let body = debug.body_of(ty.id.die);
        let name = plain_name(&definer(&body.map_or(symbol, |it| debug.symbol(it))));
        let source = debug.state_source(ty.id.die, 0).or_else(|| debug.declared_at(body?));
        Some(AwaitPoint { name, is_function: true, source, is_guess: false })
    }

    fn compile(&mut self, ty: &Ty, depth: usize) -> Option<Plan> {
        if ty.name.starts_with("&mut ") || ty.name.starts_with("alloc::boxed::Box<") {
            return self.pointer(ty, depth);
        } else if ty.name.starts_with(['&', '*']) || ty.record()?.is_union {
            return None;
        } else if is_async(ty) {
            return self.asynchronous(ty);
        }
        let special = match ty.path() {
            "alloc::vec::Vec" => return self.vector(ty, depth),
            "tokio::signal::reusable_box::ReusableBoxFuture" => {
                let (_, boxed) = self.types.search(ty, |_, it| it.name.starts_with('*'))?;
                self.pointer(&boxed, depth)
            }
            "futures_util::stream::futures_unordered::FuturesUnordered" => self.list(ty),
            "core::future::poll_fn::PollFn" | "tokio::future::poll_fn::PollFn" => self.of_macro(ty),
            _ => None,
        };
        special.or_else(|| self.fields(ty, depth).map(Plan::Fields))
    }

    fn pointer(&mut self, ty: &Ty, depth: usize) -> Option<Plan> {
        if let Form::Pointer { to, .. } = ty.form {
            let to = TypeRef { die: to?, ..ty.id };
            return Some(Plan::Pointer { to });
        }
        let address = field(ty, "data_ptr").or_else(|| field(ty, "pointer"))?;
        let thin = self.types.inner(ty, address.of_type);
        let (at, to) = (address.offset, self.types.pointee(&thin)?);
        if let Some(vtable) = field(ty, "vtable") {
            let name = to.name.split(['<', '+']).next()?.trim_end().rsplit("::").next()?;
            let is_future = name.ends_with("Future");
            return (is_future || ["Stream", "Body"].contains(&name)).then_some(Plan::Dynamic {
                at,
                vtable: vtable.offset,
                is_future,
            });
        }
        let len = field(ty, "length")?.offset;
        self.holds_futures(to.id, depth).then(|| Plan::Items {
            at,
            len,
            item: to.id,
            stride: to.size,
        })
    }

    fn holds_futures(&mut self, ty: TypeRef, depth: usize) -> bool {
        let Some(depth) = depth.checked_sub(1) else { return false };
        match &*self.plan_within(ty, depth) {
            Plan::Nothing => false,
            &Plan::Pointer { to } => self.holds_futures(to, depth),
            Plan::Fields(fields) if fields.passes_on => {
                fields.parts().next().is_some_and(|it| self.holds_futures(it.ty, depth))
            }
            Plan::Fields(fields) => fields.has_poll || fields.parts().next().is_some(),
            _ => true,
        }
    }

    fn vector(&mut self, ty: &Ty, depth: usize) -> Option<Plan> {
        let item = self.types.argument(ty, "T").filter(|it| self.holds_futures(it.id, depth))?;
        let (at, _) = self.types.field(ty, &["buf", "ptr"])?;
        Some(Plan::Items { at, len: field(ty, "len")?.offset, item: item.id, stride: item.size })
    }

    fn list(&mut self, ty: &Ty) -> Option<Plan> {
        let name = format!("Task<{}>", arguments(&ty.name).first()?);
        let path = ["futures_util", "stream", "futures_unordered", "task", &name];
        let node = self.types.definition(ty.id.file, &path)?;
        let (at, future) = self.types.field(&node, &["future", "value"])?;
        Some(Plan::List {
            head: field(ty, "head_all")?.offset,
            next: field(&node, "next_all")?.offset,
            future: Part { at, ty: future.id, is_future: true },
        })
    }

    /// A closure's capture of a variable, with the type that lies behind its references.
    fn captured(&mut self, (at, closure): &(u64, Ty), name: &str) -> Option<(Captured, Ty)> {
        let capture = field(closure, name).or_else(|| field(closure, &format!("_ref__{name}")))?;
        let (mut ty, mut pointers) = (self.types.inner(closure, capture.of_type), 0);
        while let Some(to) = self.types.pointee(&ty).filter(|_| pointers < 3) {
            (ty, pointers) = (to, pointers + 1);
        }
        Some((Captured { at: at.wrapping_add(capture.offset), pointers }, ty))
    }

    fn of_macro(&mut self, ty: &Ty) -> Option<Plan> {
        let closure = self.types.field(ty, &["f"])?;
        let (tuple, futures) = self.captured(&closure, "futures")?;
        let file = self.start_of(&closure.1)?.source?.path();
        let name = file.to_str()?.rsplit_once("/src/macros/")?.1.strip_suffix(".rs")?;
        let part = |it: &Field| Part {
            at: it.offset,
            ty: TypeRef { die: it.of_type, ..futures.id },
            is_future: true,
        };
        let name = format!("{name}!");
        let point = AwaitPoint { name, is_function: false, source: None, is_guess: false };
        Some(Plan::Macro {
            point: self.known.point(point),
            tuple,
            branches: futures.record()?.fields.iter().map(part).collect(),
            disabled: self.captured(&closure, "disabled").map(|(at, ty)| (at, ty.size)),
        })
    }

    fn tag(&mut self, ty: &Ty) -> Option<Number> {
        let field = ty.record()?.variants.as_ref()?.discriminant.as_ref()?;
        Some(Number { at: field.offset, len: self.types.inner(ty, field.of_type).size })
    }

    fn asynchronous(&mut self, ty: &Ty) -> Option<Plan> {
        let (tag, start) = (self.tag(ty)?, self.start_of(ty)?);
        let mut states = Vec::new();
        for (value, case) in &ty.record()?.variants.as_ref()?.cases {
            let (value, fields) = ((*value)?, self.types.inner(ty, case.of_type));
            let state = match last_segment(&fields.name) {
                "Unresumed" => State::Unresumed,
                "Returned" | "Panicked" => State::Ended,
                _ => self.suspended(ty, (value, &fields), &start),
            };
            states.push((value, state));
        }
        let is_runtimes = is_plumbing(&start.name);
        let is_block = last_segment(&ty.name).starts_with("{async_block");
        Some(Plan::Async { tag, start: self.known.point(start), is_runtimes, is_block, states })
    }

    fn suspended(&mut self, ty: &Ty, (value, fields): (u64, &Ty), start: &AwaitPoint) -> State {
        let awaited =
            fields.record().and_then(|it| it.fields.iter().rfind(|it| it.name == "__awaitee"));
        let awaited = awaited.map(|it| (it.offset, self.types.inner(fields, it.of_type)));
        let mut point = start.clone();
        if let Some(debug) = self.types.debug(ty.id.file) {
            point.source = debug.state_source(ty.id.die, value);
            let [own, found] = [start, &point].map(|it| it.source.as_ref().map(|it| &it.file));
            if own != found {
                let lines = debug.body_of(ty.id.die).zip(awaited.as_ref());
                let lines = lines.map(|(body, it)| debug.awaits_of(body, &it.1.name));
                let lines = lines.unwrap_or_default();
                point.is_guess = lines.len() != 1;
                point.source = lines.into_iter().next().or(start.source.clone());
            }
        }
        let awaited = awaited.map(|(at, ty)| Part { at, ty: ty.id, is_future: true });
        State::Suspended { point: self.known.point(point), awaited }
    }

    fn parts(&mut self, ty: &Ty, passes_on: bool, depth: usize) -> Vec<Part> {
        let mut parts = Vec::new();
        for field in ty.record().into_iter().flat_map(|it| &it.fields) {
            let ty = TypeRef { die: field.of_type, ..ty.id };
            let is_future = ["future", "fut"].contains(&&*field.name);
            // A future that has ended may have left another as its result.
            if is_future || passes_on || field.name != "output" && self.holds_futures(ty, depth) {
                parts.push(Part { at: field.offset, ty, is_future });
            }
        }
        parts
    }

    fn fields(&mut self, ty: &Ty, depth: usize) -> Option<Fields> {
        let (name, is_librarys) = (last_segment(&ty.name), is_plumbing(&ty.name));
        let is_transparent = is_librarys && TRANSPARENT.contains(&name);
        let passes_on = is_transparent && ["Pin", "Option"].contains(&name);
        let mut fields = Fields {
            tag: self.tag(ty),
            otherwise: self.parts(ty, passes_on, depth),
            has_poll: !is_transparent && self.types.debug(ty.id.file)?.poll_of(&ty.name).is_some(),
            is_transparent,
            passes_on,
            polls_all: is_librarys && name != "PollFn",
            ..Fields::default()
        };
        for (value, case) in ty.record()?.variants.iter().flat_map(|it| &it.cases) {
            let case = self.types.inner(ty, case.of_type);
            let is_done = is_transparent && last_segment(&case.name) == "Done";
            let parts = if is_done { Vec::new() } else { self.parts(&case, passes_on, depth) };
            match value.zip(fields.tag) {
                Some((value, tag)) => fields.cases.push((value & mask(tag.len), parts)),
                None => fields.otherwise.extend(parts),
            }
        }
        Some(fields)
    }
}
