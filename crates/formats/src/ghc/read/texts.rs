//! Markers and messages, in bounded space.

use super::builder::Builder;
use super::text;
use costscope_model::{CaveatKind, Mark, ThreadId};
use costscope_text::with_commas;

pub type Markers = Texts<10_000>;
pub type Messages = Texts<1000>;

const MAX_TEXT_BYTES: usize = 1000;

pub fn short_text(bytes: &[u8]) -> String {
    text(&bytes[..bytes.len().min(MAX_TEXT_BYTES)])
}

pub struct Text {
    pub time_ns: u64,
    capability: u32,
    pub text: String,
    is_cut: bool,
}

impl From<Text> for Mark {
    fn from(Text { time_ns, capability, text, .. }: Text) -> Self {
        Self { thread: ThreadId(capability), time_ns, text }
    }
}

/// Keeps the earliest `MOST` texts, in whatever order they come.
#[derive(Default)]
pub struct Texts<const MOST: usize> {
    kept: Vec<Text>,
    /// A time from which texts are known not to be among the earliest.
    too_late_ns: Option<u64>,
    pub count: u64,
}

impl<const MOST: usize> Texts<MOST> {
    pub fn add(&mut self, time_ns: u64, capability: u32, bytes: &[u8]) {
        self.count += 1;
        if self.too_late_ns.is_some_and(|it| time_ns >= it) {
            return;
        }
        let is_cut = bytes.len() > MAX_TEXT_BYTES;
        self.kept.push(Text { time_ns, capability, text: short_text(bytes), is_cut });
        if self.kept.len() == 2 * MOST {
            self.trim();
            self.too_late_ns = self.kept.last().map(|it| it.time_ns);
        }
    }

    fn trim(&mut self) {
        self.kept.sort_by_key(|it| it.time_ns);
        self.kept.truncate(MOST);
    }

    /// Gives the texts in order of time, and adds a caveat for what was left out of these `nouns`.
    pub fn finish(
        mut self,
        builder: &mut Builder,
        nouns: &str,
    ) -> impl Iterator<Item = Text> + use<MOST> {
        self.trim();
        if self.count > MOST as u64 {
            let [kept, all] = [MOST as u64, self.count].map(with_commas);
            let text = format!("Only the first {kept} of the file's {all} {nouns} are kept.");
            builder.caveat(CaveatKind::Omitted, text);
        }
        if self.kept.iter().any(|it| it.is_cut) {
            let most = with_commas(MAX_TEXT_BYTES as u64);
            builder.caveat(CaveatKind::Omitted, format!("Some {nouns} are cut at {most} bytes."));
        }
        self.kept.into_iter()
    }
}
