//! `costscope completions` and `man-pages`, which say what `--help` says.

use anyhow::anyhow;
use clap::CommandFactory;
use std::io::{self, Write};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  costscope completions bash > ~/.local/share/bash-completion/completions/costscope
  costscope completions fish > ~/.config/fish/completions/costscope.fish")]
pub struct CompletionArguments {
    /// The shell that will read it
    shell: clap_complete::Shell,
}

pub fn completions(CompletionArguments { shell }: CompletionArguments) -> anyhow::Result<()> {
    // The generator would offer hidden commands too, and panics if it cannot write.
    let all = crate::Arguments::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command =
        clap::Command::new("costscope").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "costscope", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  costscope man-pages ~/.local/share/man/man1")]
pub struct PageArguments {
    /// It gets costscope.1, and a page for each command
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn man_pages(PageArguments { folder }: PageArguments) -> anyhow::Result<()> {
    std::fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(crate::Arguments::command(), &folder))
        .map_err(|error| anyhow!("cannot write {}: {error}; name another folder", folder.display()))
}
