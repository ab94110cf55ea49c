//! The reader of core files, and the readers of allocators' metadata behind it.

use costscope_inspect::stop::NoFork;
use costscope_inspect::{Options, Step, User, inspect_core};
use std::io::Write;
use std::time::Duration;

struct Nobody;

impl User for Nobody {
    fn progress(&self, _: Step) {}

    fn allows(&self, _: Duration, _: NoFork) -> bool {
        false
    }
}

/// The files that the core names are looked for on this machine, as they would be for a user.
pub fn core_file(bytes: &[u8]) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    if let Ok(profile) =
        inspect_core(file.path(), &Options { max_members: 4, ..Options::default() }, &Nobody)
    {
        costscope_model::Profile::new(profile.run.clone()).check(&profile.as_update()).unwrap();
    }
}
