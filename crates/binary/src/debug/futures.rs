//! What DWARF says of Rust's futures and of C++'s coroutine frames.

use super::index::hash_of;
use super::{DebugInfo, Die};
use costscope_model::Source;
use gimli::constants as dw;

impl DebugInfo {
    /// The function that is the body of a closure or future: `{async_fn#0}` for `{async_fn_env#0}`.
    pub fn body_of(&self, closure: Die) -> Option<Die> {
        let mut segments = self.segments(closure);
        let name = segments.pop()?.replacen("_env#", "#", 1);
        segments.push(name.into());
        self.bodies.get(&hash_of(&segments)).copied()
    }

    /// Where a future stands in the state with this discriminant. Within a macro, that is a line of
    /// the macro's definition.
    pub fn state_source(&self, future: Die, state: u64) -> Option<Source> {
        let (part, _) =
            self.children(future).into_iter().find(|it| it.1.tag() == dw::DW_TAG_variant_part)?;
        let (variant, _) = self.children(part).into_iter().find(|(_, it)| {
            it.attr_value(dw::DW_AT_discr_value).and_then(|it| it.udata_value()) == Some(state)
        })?;
        self.declared_at(self.children(variant).first()?.0)
    }

    /// The lines at which a future's body awaits a value of the named type. For an await within a
    /// macro, that is the line which uses the macro.
    pub fn awaits_of(&self, body: Die, awaited: &str) -> Vec<Source> {
        let mut found = Vec::new();
        self.descend(body, |die, entry| {
            if entry.tag() == dw::DW_TAG_variable
                && self.name(die).is_some_and(|it| it == "__awaitee")
                && self.type_name(self.type_of(die), 0) == awaited
            {
                found.extend(self.declared_at(die));
            }
            entry.tag() == dw::DW_TAG_lexical_block
        });
        found.dedup();
        found
    }

    /// The `poll` method of the named type. DWARF lists no traits, so this is what shows a future.
    pub fn poll_of(&self, name: &str) -> Option<Die> {
        let receiver = |&method: &Die| {
            let mut children = self.children(method).into_iter();
            let (first, _) = children.find(|it| it.1.tag() == dw::DW_TAG_formal_parameter)?;
            let pin = self.type_name(self.type_of(first), 0);
            let own = pin.strip_prefix("core::pin::Pin<&mut ")?.strip_suffix('>')?;
            Some((hash_of(&[own]), method))
        };
        let all = self.futures.get_or_init(|| self.polls.iter().filter_map(receiver).collect());
        all.get(&hash_of(&[name])).copied()
    }

    /// The type of a coroutine's frame, from the function that resumes it. gcc has it as a
    /// parameter, and clang as a local.
    pub fn frame_of(&self, resume: Die) -> Option<Die> {
        let mut locals = self.locals(resume, |_| true).into_iter();
        let local = locals.find(|it| it.name == "__coro_frame" && it.function == resume);
        local.map(|it| it.of_type).or_else(|| self.first_pointee(resume)?)
    }

    /// Where a coroutine begins. gcc declares its frame and its resume function at the closing
    /// brace, but the frame's members at the head.
    pub fn coroutine_head(&self, frame: Die) -> Option<Source> {
        let mut members = self.children(frame).into_iter();
        self.declared_at(members.find(|it| it.1.tag() == dw::DW_TAG_member)?.0)
    }

    /// The offset and number of bits of the member in a coroutine's frame that says where it is
    /// suspended. clang may make it a bit field, which a [`Record`](super::Record) leaves out.
    pub fn resume_index(&self, frame: Die) -> Option<(u64, u64)> {
        const NAMES: [&str; 3] = ["_Coro_resume_index", "__resume_at", "__coro_index"];
        let mut members = self.children(frame).into_iter();
        let (die, entry) =
            members.find(|it| self.name(it.0).is_some_and(|it| NAMES.contains(&&*it)))?;
        let number = |name| entry.attr_value(name)?.udata_value();
        let offset = number(dw::DW_AT_data_member_location)
            .or_else(|| Some(number(dw::DW_AT_data_bit_offset)? / 8))?;
        let size = || Some(self.read_type(self.type_of(die)?)?.size.max(1).saturating_mul(8));
        Some((offset, number(dw::DW_AT_bit_size).or_else(size)?.clamp(1, 32)))
    }
}
