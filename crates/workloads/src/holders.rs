//! Real programs with debug info, filled with known data, and what `why` and valgrind say of them.

use crate::{Words, lua_with_flags, output_of, package, source, text};
use anyhow::Context;
use serde::Deserialize;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Known {
    pub name: &'static str,
    pub build: fn(&Path) -> anyhow::Result<Subject>,
    /// Parts of the paths where the data was put.
    paths: &'static [&'static str],
}

pub const PROGRAMS: [Known; 5] = [
    Known { name: "SQLite", build: sqlite, paths: &[".pCache .apHash[*]", ".list.pList"] },
    Known {
        name: "Redis",
        build: redis,
        paths: &["static server .db[*] .dict", "static server .db[*] .expires"],
    },
    Known { name: "Lua", build: lua, paths: &[".l_registry", ".stack[*]"] },
    Known {
        name: "tokio service",
        build: shop,
        paths: &["{main} .app", "{main} .drafts", "{serve} .request", "TEMPLATES"],
    },
    Known { name: "CPython", build: python, paths: &[".ma_keys", ".ob_item"] },
];

impl Known {
    pub fn is_expected(&self, row: &Row) -> bool {
        self.paths.iter().any(|part| row.path().contains(part))
    }
}

/// A program that exits with its data in place.
pub struct Subject {
    directory: PathBuf,
    /// What starts the profiler, if anything.
    launcher: Words,
    command: Words,
}

#[derive(Debug, Deserialize)]
pub struct Row {
    pub retainer_set: String,
    pub path: Option<String>,
    pub r#type: String,
    pub type_guessed: bool,
    pub certain: bool,
    pub bytes: u64,
    pub spare_bytes: Option<u64>,
    pub blocks: u64,
}

pub struct Holdings {
    pub rows: Vec<Row>,
    /// What the program printed, and what `why` did.
    pub output: String,
    pub text: String,
}

impl Row {
    pub fn path(&self) -> &str {
        self.path.as_deref().unwrap_or_default()
    }
}

/// Builds the library that runs the command in `AT_EXIT` as a program exits.
pub fn at_exit(directory: &Path) -> anyhow::Result<String> {
    let (path, library) = (
        source("../../costscope-cli/tests/programs/inspected/at_exit.c"),
        text(&directory.join("at_exit.so")),
    );
    output_of(Command::new("cc").args(["-O2", "-shared", "-fPIC", &path, "-o", &library]))?;
    Ok(library)
}

impl Holdings {
    fn of(costscope: &Path, file: &str, output: String) -> anyhow::Result<Self> {
        let why =
            |options: &[&str]| output_of(Command::new(costscope).args(["why", file]).args(options));
        let mut json: serde_json::Value = serde_json::from_str(&why(&["--json"])?)?;
        Ok(Self { rows: serde_json::from_value(json["holdings"].take())?, output, text: why(&[])? })
    }

    pub fn bytes(&self, is_wanted: impl Fn(&Row) -> bool) -> u64 {
        self.rows.iter().filter(|row| is_wanted(row)).map(|row| row.bytes).sum()
    }

    pub fn share(&self, is_wanted: impl Fn(&Row) -> bool) -> f64 {
        self.bytes(is_wanted) as f64 / self.bytes(|_| true) as f64
    }
}

impl Subject {
    pub(crate) fn new(directory: &Path, command: Words) -> Self {
        Self { directory: directory.into(), launcher: Vec::new(), command }
    }

    /// A server, and the `load` of `redis/fill.py`.
    pub(crate) fn redis(directory: &Path, server: &str, load: &str) -> Self {
        let command = [server, "--port", "0", "--unixsocket", "redis.sock", "--save", ""];
        let launcher = vec!["python3".into(), source("redis/fill.py"), load.into()];
        Self { launcher, ..Self::new(directory, command.map(String::from).into()) }
    }

    pub(crate) fn run_under(&self, tool: &[&str]) -> anyhow::Result<String> {
        let launcher = self.launcher.iter().map(String::as_str);
        let words: Vec<_> = launcher.chain(tool.iter().copied()).collect();
        let mut command = Command::new(words[0]);
        output_of(command.current_dir(&self.directory).args(&words[1..]).args(&self.command))
    }

    pub fn holdings(&self, costscope: &Path) -> anyhow::Result<Holdings> {
        let file = text(&self.directory.join("holders.costscope"));
        let output = self.run_under(&[
            &text(costscope),
            "run",
            "--retainers",
            "-i",
            "off",
            "-o",
            &file,
            "--",
        ])?;
        Holdings::of(costscope, &file, output)
    }

    /// What `inspect` finds as the program exits: in the process, and in a core of it.
    pub fn inspections(&self, costscope: &Path) -> anyhow::Result<[Holdings; 2]> {
        let action = format!(
            "{} inspect $PPID -o live && gdb -batch -nx -p $PPID -ex 'gcore core' >gdb.log",
            text(costscope)
        );
        let output = self.run_under(&[
            "env",
            &format!("AT_EXIT={action}"),
            &format!("LD_PRELOAD={}", at_exit(&self.directory)?),
        ])?;
        let of = |file| Holdings::of(costscope, &text(&self.directory.join(file)), output.clone());
        Ok([of("live")?, of("core")?])
    }

    /// The bytes that valgrind calls definitely or indirectly lost.
    pub fn lost_by_valgrind(&self) -> anyhow::Result<u64> {
        self.run_under(&["valgrind", "--undef-value-errors=no", "--log-file=valgrind.log"])?;
        let log = std::fs::read_to_string(self.directory.join("valgrind.log"))?;
        let lost = |grade: &str| -> anyhow::Result<u64> {
            let (_, rest) =
                log.split_once(grade).with_context(|| format!("no leak summary in:\n{log}"))?;
            Ok(rest.split(' ').next().unwrap_or_default().replace(',', "").parse()?)
        };
        Ok(lost("definitely lost: ")? + lost("indirectly lost: ")?)
    }
}

fn sqlite(directory: &Path) -> anyhow::Result<Subject> {
    let (sources, program) = (package("libsqlite3-sys")?.join("sqlite3"), directory.join("sqlite"));
    let mut compile = Command::new("cc");
    compile.args(["-O2", "-g", "-pthread", &source("sqlite_holders.c"), "-I"]).arg(&sources);
    output_of(compile.arg(sources.join("sqlite3.c")).args(["-lm", "-ldl", "-o"]).arg(&program))?;
    Ok(Subject::new(directory, vec![text(&program)]))
}

fn lua(directory: &Path) -> anyhow::Result<Subject> {
    Ok(Subject::new(
        directory,
        vec![lua_with_flags(&["-O2", "-g"], directory)?, source("holders.lua")],
    ))
}

fn redis(directory: &Path) -> anyhow::Result<Subject> {
    output_of(Command::new("sh").arg(source("redis/build.sh")).current_dir(directory))?;
    Ok(Subject::redis(directory, "redis/src/redis-server", "keep"))
}

fn shop(directory: &Path) -> anyhow::Result<Subject> {
    tokio_service(directory, "shop")
}

pub(crate) fn tokio_service(directory: &Path, name: &str) -> anyhow::Result<Subject> {
    // Beside the workspace's own build, so that a later run finds it made.
    let target =
        std::env::current_exe()?.ancestors().nth(2).context("no build folder")?.join("shop");
    let mut build = Command::new(env!("CARGO"));
    build.args(["build", "--locked", "--release", "--manifest-path", &source("shop/Cargo.toml")]);
    output_of(build.arg("--target-dir").arg(&target))?;
    Ok(Subject::new(directory, vec![text(&target.join("release").join(name))]))
}

/// Debian's debug build, with each object in a block of its own.
fn python(directory: &Path) -> anyhow::Result<Subject> {
    let subject =
        Subject::new(directory, vec!["/usr/bin/python3-dbg".into(), source("holders.py")]);
    Ok(Subject { launcher: vec!["env".into(), "PYTHONMALLOC=malloc".into()], ..subject })
}
