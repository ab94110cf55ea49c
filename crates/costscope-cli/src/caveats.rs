//! What a command says on stderr about how far its figures can be trusted.

use crate::tell;
use costscope_model::Caveats;
use costscope_text::printable;

/// A command calls this once, with all its caveats, so that none is printed twice.
pub fn tell_all(caveats: &Caveats) {
    for caveat in caveats.iter() {
        tell(&format!("note: {}", printable(&caveat.text)));
    }
}
