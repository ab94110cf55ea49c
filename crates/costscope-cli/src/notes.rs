//! What a command says on stderr about how far its figures can be trusted.

use crate::tell;
use costscope_model::{HeapFilter, Profile, Tree};
use costscope_report::{heap_notes, notes};
use costscope_text::printable;

pub fn tell_all(notes: impl IntoIterator<Item: AsRef<str>>) {
    for note in notes {
        tell(&format!("note: {}", printable(note.as_ref())));
    }
}

/// The file's own notes, and those on its heap.
pub fn tell_of_heap(profile: &Profile, filter: &HeapFilter) {
    tell_all(&profile.notes);
    tell_all(heap_notes(profile, filter));
}

/// The file's own notes, and those on its stacks and its heap.
pub fn tell_of_tree(profile: &Profile, tree: &Tree) {
    tell_all(notes(profile, tree));
    tell_all(heap_notes(profile, &HeapFilter::default()));
}
