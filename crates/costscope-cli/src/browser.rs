//! Opening a page in the user's browser.

use std::env;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

pub fn has_display() -> bool {
    let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    cfg!(target_os = "macos") || ["DISPLAY", "WAYLAND_DISPLAY"].into_iter().any(is_set)
}

/// Opens a page with the first browser that exists, of those in `BROWSER` and the desktop's own.
/// Does not wait for it.
pub fn open(page: &Path) -> io::Result<()> {
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let chosen = env::var("BROWSER").unwrap_or_default();
    let commands = chosen.split(':').chain([usual]).filter_map(shlex::split);
    for words in commands.filter(|words| !words.is_empty()) {
        let mut command = Command::new(&words[0]);
        command.args(words[1..].iter().filter(|word| *word != "%s")).arg(page);
        // A browser that kept our output open would make a pipeline wait for it.
        if command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().is_ok()
        {
            return Ok(());
        }
    }
    Err(io::Error::other(format!("{usual} cannot be started")))
}
