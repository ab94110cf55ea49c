//! Which functions a trace patches, when no pattern says.

use crate::options::{ModeOptions, Options, Patches};
use costscope_binary::{BinaryFile, Elf};
use costscope_inspect::proc::{self, Backing};
use costscope_model::{
    Binary, BinaryId, CodeAddress, CostCentre, FileAddr, OwnRules, Profile, Run, may_have_own_code,
    own_centres,
};

/// Programs that mostly start others, and that no one means when they trace a command.
const LAUNCHERS: [&str; 24] = [
    "sh", "dash", "bash", "zsh", "ksh", "fish", "busybox", "env", "nice", "ionice", "timeout",
    "taskset", "chrt", "stdbuf", "nohup", "setsid", "setarch", "time", "xargs", "make", "ninja",
    "cargo", "rustup", "unshare",
];

/// The functions of a file that are patched for a trace.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Traced {
    None,
    Own,
    /// The user's own or, if the file has none, all.
    OwnOrAll,
}

#[derive(Default)]
pub struct Chooser {
    first_pid: Option<u32>,
    has_seen_hooks: bool,
}

fn has_hooks(file: &BinaryFile) -> bool {
    file.with_elf(|elf| Some(elf.has_hooks_or_annotations())) == Some(true)
}

/// The loader has mapped all libraries by the time that the executable is planned.
fn has_hooks_in_library(pid: u32) -> bool {
    let code = proc::mappings(pid).into_iter().flatten().filter(|it| it.is_code);
    code.into_iter().any(|mapping| {
        let Backing::Path(path) = mapping.backing else { return false };
        let file = std::fs::File::open(costscope_inspect::paths::reach(pid, &path));
        let file = file.and_then(|it| BinaryFile::new(String::new(), path, it, &[]));
        file.is_ok_and(|it| has_hooks(&it))
    })
}

impl Chooser {
    /// Decides on a file that process `pid` is the first to load.
    pub fn choose(
        &mut self,
        options: &Options,
        pid: u32,
        file: &BinaryFile,
        is_executable: bool,
    ) -> Traced {
        let ModeOptions::Trace(trace) = &options.mode else { return Traced::None };
        let is_named =
            *self.first_pid.get_or_insert(pid) == pid && !LAUNCHERS.contains(&&*file.name);
        match trace.patches {
            Patches::Never => Traced::None,
            Patches::Always if is_executable => Traced::OwnOrAll,
            Patches::Always => Traced::Own,
            Patches::WithoutHooks => {
                self.has_seen_hooks = self.has_seen_hooks
                    || has_hooks(file)
                    || is_executable && has_hooks_in_library(pid);
                match () {
                    _ if self.has_seen_hooks => Traced::None,
                    _ if is_executable && is_named => Traced::OwnOrAll,
                    _ => Traced::Own,
                }
            }
        }
    }
}

impl Traced {
    /// For each of a file's functions, given with its start, whether it is patched.
    pub fn among(
        self,
        file: &BinaryFile,
        elf: &Elf,
        functions: impl ExactSizeIterator<Item = (u64, CostCentre)>,
    ) -> Vec<bool> {
        let mut profile = Profile::new(Run::default());
        let (name, path) = (file.name.clone(), file.path.to_string_lossy().into_owned());
        profile.binaries.push(Binary { name, path, packages: elf.packages(), ..Binary::default() });
        let in_file = |(start, centre)| CostCentre {
            code: Some(CodeAddress { binary: BinaryId(0), address: FileAddr(start) }),
            ..centre
        };
        let (first, len) = (profile.centres.len(), functions.len());
        // Naming all functions takes long.
        let found = may_have_own_code(&profile.binaries[0]).then_some(()).and_then(|()| {
            profile.centres.extend(functions.map(in_file));
            own_centres(&profile, &OwnRules::default(), &profile.centres[first..])
        });
        found.unwrap_or_else(|| vec![self == Self::OwnOrAll; len])
    }
}
