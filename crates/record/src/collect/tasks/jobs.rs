//! What the command line of a process says of it as a job in a build.

const MAX_NAME_LEN: usize = 160;

fn program(command: &[String]) -> &str {
    command.first().and_then(|it| it.rsplit('/').next()).unwrap_or_default()
}

pub fn name(command: &[String]) -> String {
    let arguments = command.iter().skip(1).map(String::as_str);
    let line = Vec::from_iter([program(command)].into_iter().chain(arguments)).join(" ");
    match line.char_indices().nth(MAX_NAME_LEN) {
        None => line,
        // A compiler's input tends to come last.
        Some(_) => {
            let head = line.char_indices().nth(MAX_NAME_LEN / 2).map_or(0, |it| it.0);
            let tail = line.char_indices().nth_back(MAX_NAME_LEN / 2).map_or(0, |it| it.0);
            format!("{}…{}", &line[..head], &line[tail..])
        }
    }
}

/// Whether the children of a process are parts of its own job.
pub fn is_driver(command: &[String]) -> bool {
    const DRIVERS: [&str; 8] = ["cc", "c++", "gcc", "g++", "clang", "clang++", "gfortran", "rustc"];
    program(command).split('-').any(|it| DRIVERS.contains(&it))
}

/// The build tool of a command, and how many jobs it may run at once, if that is limited.
pub fn job_limit(command: &[String]) -> Option<(&str, u32)> {
    let tool =
        Some(program(command)).filter(|it| ["make", "gmake", "ninja", "cargo"].contains(it))?;
    let mut words = command.iter().skip(1);
    let option = words.find_map(|it| it.strip_prefix("--jobs").or(it.strip_prefix("-j")));
    match option.map(|it| it.trim_start_matches('=')) {
        Some("") => words.next()?.parse().ok(),
        Some(count) => count.parse().ok(),
        None => None,
    }
    .map(|count| (tool, count))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(String::from).collect()
    }

    #[test]
    fn a_limit_on_jobs_is_found_however_it_is_spelt() {
        for line in ["make -j2", "/usr/bin/make all -j 2", "ninja -j2", "cargo build --jobs=2"] {
            assert_eq!(job_limit(&words(line)).map(|it| it.1), Some(2), "{line}");
        }
        for line in ["make -j", "make -j all", "tar -j2"] {
            assert_eq!(job_limit(&words(line)), None, "{line}");
        }
    }

    #[test]
    fn a_long_command_keeps_both_its_ends() {
        let command = words(&format!("/usr/bin/x86_64-linux-gnu-g++-12 {}é.c", "-Ié ".repeat(99)));
        let name = name(&command);
        assert!(name.starts_with("x86_64") && name.ends_with(" é.c") && is_driver(&command));
        assert_eq!(name.chars().count(), MAX_NAME_LEN + 2);
    }
}
