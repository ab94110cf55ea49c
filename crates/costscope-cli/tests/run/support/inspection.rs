//! Inspecting programs that the tests have started.

use super::{Finished, Job, RECORDING, Sandbox, binary};
use serde_json::Value;
use std::collections::BTreeMap;

/// The bytes and the blocks.
pub type Amount = [u64; 2];

impl Sandbox {
    #[track_caller]
    pub fn build_inspected(&self, name: &str, flags: &[&str]) -> String {
        self.build_as(name, &format!("inspected/{name}.c"), flags)
    }

    /// Starts a program, and waits for it to print `ready`.
    #[track_caller]
    pub fn start_ready(&self, words: &[&str]) -> Job {
        let job = Job::start(self.command(words));
        job.expect_line("ready");
        job
    }

    #[track_caller]
    pub fn inspect(&self, target: impl ToString, options: &[&str]) -> Finished {
        let finished =
            self.costscope(&[&["inspect", &target.to_string(), "-o", RECORDING], options].concat());
        assert_eq!(finished.status, 0, "{finished:?}");
        finished
    }

    /// Runs a shell command as a program exits, with the program in `$PPID`.
    #[track_caller]
    pub fn at_exit(&self, action: &str, preloaded: &str, command: &[&str]) {
        let shim = self.build_inspected("at_exit", &["-shared", "-fPIC"]);
        self.output_of(
            &[
                &["env", &format!("AT_EXIT={action}"), &format!("LD_PRELOAD={shim} {preloaded}")],
                command,
            ]
            .concat(),
        );
    }

    #[track_caller]
    pub fn holdings_of(&self, file: &str) -> Vec<Value> {
        let json: Value =
            serde_json::from_str(&self.output_of(&[binary(), "why", file, "--json"])).unwrap();
        json["holdings"].as_array().unwrap().clone()
    }

    /// What lies under each root, or in UNREACHABLE or UNKNOWN.
    #[track_caller]
    pub fn roots_of(&self, file: &str) -> BTreeMap<String, Amount> {
        let mut roots = BTreeMap::<_, Amount>::new();
        for row in self.holdings_of(file) {
            let path = row["path"].as_str().or(row["retainer_set"].as_str()).unwrap();
            let words: Vec<_> = path.split([' ', '[']).take(2).collect();
            let sum = roots.entry(words.join(" ")).or_default();
            sum.iter_mut()
                .zip(["bytes", "blocks"])
                .for_each(|(sum, key)| *sum += row[key].as_u64().unwrap());
        }
        roots
    }

    /// Starts `churn.c`. Gives what it says that it has kept and lost.
    #[track_caller]
    pub fn start_churn(&self, command: &[&str]) -> (Job, [Amount; 2]) {
        let job = self.start_ready(command);
        let numbers = std::fs::read_to_string(self.path("amounts")).unwrap();
        let numbers: Vec<u64> = numbers.split(' ').map(|it| it.parse().unwrap()).collect();
        (job, [[numbers[0], numbers[1]], [numbers[2], numbers[3]]])
    }

    /// Checks that an inspection of `churn.c` has just its blocks. An aligned block may start inside the allocator's.
    #[track_caller]
    pub fn assert_churn(&self, [kept, lost]: [Amount; 2], answer: &Finished) {
        let roots = self.roots_of(RECORDING);
        assert!(
            !answer.stderr.contains("metadata") && !answer.stderr.contains("UNKNOWN"),
            "{answer:?}"
        );
        let [found, leaked] =
            ["static kept", "UNREACHABLE"].map(|it| roots.get(it).copied().unwrap_or_default());
        assert_eq!((found[1], leaked), (kept[1], lost), "{answer:?}");
        assert!((kept[0]..kept[0] + kept[0] / 200).contains(&found[0]), "{kept:?}: {roots:?}");
    }

    #[track_caller]
    pub fn assert_no_leak_while_busy(&self, preloaded: &str) {
        let job = self.start_ready(&[
            "env",
            &format!("LD_PRELOAD={preloaded}"),
            &self.build_inspected("odd_heaps", &[]),
            "busy",
        ]);
        let answers = Vec::from_iter((0..10).map(|_| self.inspect(job.id(), &[])));
        assert!(
            answers.iter().all(|it| !it.stdout.contains("\nUNREACHABLE")),
            "{preloaded}: {answers:#?}"
        );
    }

    /// Checks that an inspection in `RECORDING` has the blocks and the roots that `run --retainers` finds.
    #[track_caller]
    pub fn assert_like_a_run(&self, preloaded: &str, program: &str) {
        let preload = format!("LD_PRELOAD={preloaded}");
        self.output_of(&[
            "env",
            &preload,
            binary(),
            "run",
            "--retainers",
            "-i",
            "off",
            "-o",
            "tracked",
            "--",
            program,
        ]);
        let [tracked, found] = ["tracked", RECORDING].map(|it| self.roots_of(it));
        let count = |roots: &BTreeMap<String, Amount>| roots.values().map(|it| it[1]).sum::<u64>();
        assert_eq!(count(&found), count(&tracked), "{found:?} for {tracked:?}");
        // Only a run knows who made a mapping.
        for (root, &[bytes, blocks]) in
            tracked.iter().filter(|it| it.1[0] >= 1024 && !it.0.starts_with("mapping"))
        {
            let [rounded, count] = found.get(root).copied().unwrap_or_default();
            assert!(
                count == blocks
                    && (bytes..=bytes + bytes / 4 + 48 * blocks + 4096).contains(&rounded),
                "{root}: {found:?} for {tracked:?}"
            );
        }
    }
}
