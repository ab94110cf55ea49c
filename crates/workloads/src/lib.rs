//! Builds the programs that the benchmark and the comparisons with other tools run.

#![cfg(feature = "tools")]

pub mod holders;
pub mod lttng;
pub mod resident;
pub mod servers;

use anyhow::{Context, anyhow, ensure};
use std::path::{Path, PathBuf};
use std::process::Command;

const TARGET: &str = "x86_64-unknown-linux-gnu";

pub const RECORDING_MODES: [&[&str]; 6] = [
    &["run"],
    &["run", "--light"],
    &["run", "--heap"],
    &["run", "--retainers"],
    &["tasks"],
    &["trace"],
];

/// A program and its arguments.
pub type Words = Vec<String>;

pub fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

pub fn source(name: &str) -> String {
    text(&Path::new(env!("CARGO_MANIFEST_DIR")).join("programs").join(name))
}

/// Runs a command to its end, and returns its output.
pub fn output_of(command: &mut Command) -> anyhow::Result<String> {
    let output =
        command.output().with_context(|| format!("cannot run {command:?}; is it installed?"))?;
    ensure!(
        output.status.success(),
        "{command:?} failed:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Lua 5.4, running a script that makes 44 million calls and 50,000 `longjmp`s.
pub fn lua(directory: &Path) -> anyhow::Result<Words> {
    let mut build = lua_src::Build::new();
    build.out_dir(directory).target(TARGET).opt_level("2").debug(false);
    let library =
        build.try_build(lua_src::Lua54).map_err(|error| anyhow!("cannot build Lua: {error}"))?;
    let program = directory.join("lua");
    let mut compile = Command::new("cc");
    compile
        .args(["-O2", &source("lua_main.c"), "-I"])
        .arg(library.include_dir())
        .arg("-L")
        .arg(library.lib_dir());
    output_of(
        compile
            .args(library.libs().iter().map(|name| format!("-l{name}")))
            .args(["-lm", "-ldl", "-o"])
            .arg(&program),
    )?;
    Ok(vec![text(&program), source("work.lua")])
}

/// The sources of one of this workspace's dependencies.
pub fn package(name: &str) -> anyhow::Result<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR")).args(["metadata", "--format-version=1"]);
    let metadata: serde_json::Value =
        serde_json::from_str(&output_of(cargo.args(["--filter-platform", TARGET]))?)?;
    let manifest = (metadata["packages"].as_array().into_iter().flatten())
        .find(|package| package["name"] == name)
        .and_then(|package| package["manifest_path"].as_str())
        .with_context(|| format!("Cargo does not know {name}"))?;
    Ok(Path::new(manifest).with_file_name(""))
}

/// Builds Lua 5.4 with compiler flags. `lua_src` takes none, so this finds its sources and compiles
/// them.
pub fn lua_with_flags(flags: &[&str], directory: &Path) -> anyhow::Result<String> {
    let sources = (package("lua-src")?.read_dir()?.flatten())
        .find(|entry| entry.file_name().to_string_lossy().starts_with("lua-5.4"))
        .context("lua-src has no Lua 5.4")?
        .path();
    let files = sources.read_dir()?.flatten().map(|entry| entry.path());
    let program = directory.join("lua");
    let mut compile = Command::new("cc");
    compile.args(flags).args(["-DLUA_USE_LINUX", &source("lua_main.c"), "-I"]).arg(&sources);
    compile.args(files.filter(|file| file.extension() == Some("c".as_ref())));
    output_of(compile.args(["-lm", "-ldl", "-o"]).arg(&program))?;
    Ok(text(&program))
}

/// SQLite, from its amalgamation, with a driver that fills and queries a database in memory.
pub fn sqlite(directory: &Path) -> anyhow::Result<Words> {
    let (sources, program) = (package("libsqlite3-sys")?.join("sqlite3"), directory.join("sqlite"));
    let mut compile = Command::new("cc");
    compile.args(["-O2", "-pthread", &source("sqlite_main.c"), "-I"]).arg(&sources);
    output_of(compile.arg(sources.join("sqlite3.c")).args(["-lm", "-ldl", "-o"]).arg(&program))?;
    Ok(vec![text(&program)])
}

pub fn cpp(directory: &Path) -> anyhow::Result<Words> {
    let program = directory.join("ledger");
    output_of(
        Command::new("c++").args(["-O2", "-std=c++17", &source("ledger.cpp"), "-o"]).arg(&program),
    )?;
    Ok(vec![text(&program)])
}

/// Builds one of `programs`, optimised and with debug info.
pub fn compile(name: &str, directory: &Path) -> anyhow::Result<String> {
    compile_as(&text(&Path::new(name).with_extension("")), name, &[], directory)
}

pub fn compile_as(
    output: &str,
    name: &str,
    flags: &[&str],
    directory: &Path,
) -> anyhow::Result<String> {
    let (compiler, output) =
        (if name.ends_with(".c") { "cc" } else { "c++" }, directory.join(output));
    let mut compile = Command::new(compiler);
    output_of(
        compile.args(["-O2", "-g", "-pthread", &source(name), "-o"]).arg(&output).args(flags),
    )?;
    Ok(text(&output))
}

/// The real Cargo, which has some 40,000 functions.
pub fn cargo() -> anyhow::Result<String> {
    rust_tool("cargo")
}

/// A program of the Rust toolchain, not rustup's proxy for it.
pub fn rust_tool(name: &str) -> anyhow::Result<String> {
    let toolchain = output_of(Command::new("rustc").args(["--print", "sysroot"]))?;
    Ok(text(&Path::new(toolchain.trim()).join("bin").join(name)))
}

/// Builds one of this workspace's programs, in the profile that the running one was built in.
pub fn workspace_program(name: &str) -> anyhow::Result<PathBuf> {
    // With `--examples`, Cargo picks the features that it does for tests, and so reuses their build.
    let profile = if cfg!(debug_assertions) { "--examples" } else { "--release" };
    cargo_build(name, &["--workspace", profile])
}

/// The binary that `COSTSCOPE` names, such as an installed one, or else this workspace's.
pub fn chosen_costscope() -> anyhow::Result<PathBuf> {
    std::env::var_os("COSTSCOPE").map_or_else(|| workspace_program("costscope"), |it| Ok(it.into()))
}

/// The tutorial's service, in the tutorial's profile.
pub fn cache_service() -> anyhow::Result<PathBuf> {
    cargo_build("cache-service", &["--profile=profiling", "--no-default-features"])
}

fn cargo_build(name: &str, options: &[&str]) -> anyhow::Result<PathBuf> {
    let mut build = Command::new(env!("CARGO"));
    build.current_dir(env!("CARGO_MANIFEST_DIR")).args(["build", "--message-format=json"]);
    // Cargo sets these for a test. ring's build script watches them, and would be run again.
    for (variable, _) in std::env::vars_os() {
        let text = variable.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            build.env_remove(&variable);
        }
    }
    let messages = output_of(build.args(["--bin", name]).args(options))?;
    let executable = |line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        message["executable"]
            .as_str()
            .filter(|_| message["target"]["name"] == name)
            .map(PathBuf::from)
    };
    messages.lines().find_map(executable).with_context(|| format!("Cargo built no {name}"))
}
