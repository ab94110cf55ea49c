//! The first page of `--help`, which has the commands under the questions that they answer.

use clap::Command;

const GROUPS: [(&str, &[&str]); 7] = [
    ("Why is it slow?", &["run", "cargo", "report", "view"]),
    ("Why does it wait?", &["trace", "replay", "awaits", "save"]),
    ("Where is the memory?", &["why", "heap", "census"]),
    ("It is already running.", &["attach", "top", "inspect"]),
    ("Did my change make it worse?", &["diff", "merge"]),
    ("Would more cores help?", &["tasks", "sim"]),
    ("For other tools:", &["export", "preload-path", "completions", "man-pages"]),
];

pub fn grouped(command: Command) -> Command {
    let style = *command.get_styles().get_header();
    let mut list = String::new();
    for (question, names) in GROUPS {
        list += &format!("{style}{question}{style:#}\n");
        for it in names.iter().filter_map(|name| command.find_subcommand(name)) {
            list += &format!("  {:14}{}\n", it.get_name(), it.get_about().unwrap_or_default());
        }
        list += "\n";
    }
    command.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}{style}Options:{style:#}\n{{options}}{{after-help}}"
    ))
}

#[test]
fn every_command_is_in_one_group() {
    let all = <crate::Arguments as clap::CommandFactory>::command();
    let shown = all.get_subcommands().filter(|it| !it.is_hide_set());
    let mut names = [Vec::from_iter(shown.map(Command::get_name)), GROUPS.map(|it| it.1).concat()];
    names.iter_mut().for_each(|it| it.sort_unstable());
    assert_eq!(names[0], names[1]);
}
