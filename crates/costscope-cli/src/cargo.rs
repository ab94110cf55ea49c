//! `costscope cargo`: Cargo builds as usual, and has costscope run each binary that it would run.

use crate::{run, usage_error};
use anyhow::Context;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::{Duration, UNIX_EPOCH};

pub const RUNNER_COMMAND: &str = "cargo-runner";

#[derive(clap::Args)]
#[group(skip)]
#[command(
    mut_arg("output", |it| it.value_name("DIR").help("The folder for the recordings, which are named after their binaries [default: this one]")),
    mut_arg("command", |it| it.value_name("COMMAND").help("test, run or bench, and Cargo's arguments for it")),
    after_help = "\
Unless a profile is given, the build is optimised, has debug info, and goes to target/costscope.

Examples:
  costscope cargo test parser
  costscope cargo run --bin server -- --port 8080
  costscope cargo --retainers -o profiles bench"
)]
pub struct Arguments {
    #[command(flatten)]
    run: run::Arguments,
}

#[derive(clap::Args)]
pub struct RunnerArguments {
    /// The folder for the recordings.
    folder: PathBuf,
    /// When Cargo started, in nanoseconds since the epoch. Newer recordings are of its other binaries.
    started_ns: u64,
    /// The options of `run`, and then the binary and its arguments.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    run: Vec<OsString>,
}

/// The arguments that choose and shape the build's profile. `given` are the user's own for Cargo.
fn profile_arguments(verb: &str, given: &[&str], needs_types: bool) -> Vec<String> {
    let named = given.iter().enumerate().find_map(|(at, &word)| match word {
        "--release" | "-r" => Some("release"),
        "--profile" => given.get(at + 1).copied(),
        _ => word.strip_prefix("--profile="),
    });
    let profile = named.unwrap_or("costscope");
    let inherits = named
        .is_none()
        .then(|| format!("inherits=\"{}\"", if verb == "bench" { verb } else { "release" }));
    // Line tables alone would give inlined functions no paths.
    let settings = [format!("debug={}", if needs_types { 2 } else { 1 }), "strip=false".into()];
    let settings =
        settings.into_iter().chain(inherits).map(|it| format!("--config=profile.{profile}.{it}"));
    settings.chain(named.is_none().then(|| format!("--profile={profile}"))).collect()
}

pub fn cargo(Arguments { run }: Arguments) -> anyhow::Result<ExitCode> {
    run.counting.heap()?;
    let command = &run.launch.command;
    let Some(verb) = command[0].to_str().filter(|it| run::CARGO_VERBS.contains(it)) else {
        return Err(usage_error("give test, run or bench, as in `costscope cargo test`"));
    };
    let folder = std::path::absolute(run.launch.output.as_deref().unwrap_or(Path::new(".")))?;
    std::fs::create_dir_all(&folder).with_context(|| {
        format!("cannot make the folder {}; choose another with -o", folder.display())
    })?;
    let (words, started_ns): (Vec<_>, _) =
        (std::env::args_os().collect(), UNIX_EPOCH.elapsed()?.as_nanos());
    let options = words[2..words.len() - command.len()].iter().filter(|&it| it != "--").cloned();
    let runner =
        [std::env::current_exe()?, RUNNER_COMMAND.into(), folder, started_ns.to_string().into()]
            .map(OsString::from);
    let runner = runner.into_iter().chain(options).chain(["--".into()]).map(OsString::into_string);
    let runner: Vec<_> = runner
        .collect::<Result<_, _>>()
        .ok()
        .context("Cargo takes only UTF-8; use another folder or pattern")?;

    let given: Vec<_> =
        command[1..].iter().filter_map(|it| it.to_str()).take_while(|&it| it != "--").collect();
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.arg(verb).args(profile_arguments(verb, &given, run.counting.finds_retainers()));
    // A JSON array of strings is a TOML one too.
    cargo.arg(format!(
        "--config=target.x86_64-unknown-linux-gnu.runner={}",
        serde_json::to_string(&runner)?
    ));
    // Cargo takes this process's place, so that signals reach the program as they would without us.
    let error = cargo.args(&command[1..]).exec();
    Err(error).context("cannot start cargo; install Rust, or put cargo on the PATH")
}

/// A binary's name without the hash that Cargo gives a test's.
fn plain_name(binary: &Path) -> String {
    let name = binary.file_name().unwrap_or_default().to_string_lossy();
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|it| it.is_ascii_hexdigit());
    name.rsplit_once('-').filter(|it| is_hash(it.1)).map_or(&*name, |it| it.0).into()
}

/// Runs one binary for Cargo.
pub fn runner(
    RunnerArguments { folder, started_ns, run: words }: RunnerArguments,
) -> anyhow::Result<ExitCode> {
    #[derive(clap::Parser)]
    #[group(skip)]
    #[command(no_binary_name = true)]
    struct Run {
        #[command(flatten)]
        run: run::Arguments,
    }
    let Run { mut run } = clap::Parser::try_parse_from(words)?;
    let command = &run.launch.command;
    let name = plain_name(Path::new(&command[0]));
    // Each doctest is a binary of its own, built without the profile.
    if name == "rust_out" {
        return Err(Command::new(&command[0]).args(&command[1..]).exec().into());
    }
    let started = UNIX_EPOCH + Duration::from_nanos(started_ns);
    let is_taken =
        |path: &PathBuf| path.metadata().and_then(|it| it.modified()).is_ok_and(|it| it >= started);
    let names = [name.clone()].into_iter().chain((2..).map(|number| format!("{name}.{number}")));
    run.launch.output = names.map(|it| folder.join(it + ".costscope")).find(|it| !is_taken(it));
    run::run(run)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_that_the_user_names_only_gains_debug_info() {
        let usual = profile_arguments("bench", &["parser"], false).join(" ");
        assert!(usual.ends_with("costscope.inherits=\"bench\" --profile=costscope"), "{usual}");
        assert_eq!(
            profile_arguments("run", &["--profile", "dist"], true),
            ["--config=profile.dist.debug=2", "--config=profile.dist.strip=false"]
        );
    }
}
