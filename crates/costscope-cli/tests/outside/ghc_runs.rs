//! Fresh output of the real GHC.

use crate::support::json::{by_stack, censuses, list, prof_rows};
use crate::support::{Sandbox, assert_contains, source_path};

fn compiled(source: &str, flags: &[&str]) -> Sandbox {
    let (sandbox, source) = (Sandbox::new(), source_path(&format!("haskell/{source}")));
    let start =
        ["ghc", "-v0", "-rtsopts", "-outputdir", ".", "-o", "app", source.to_str().unwrap()];
    sandbox.output_of(&[&start, flags].concat());
    sandbox
}

#[test]
#[ignore = "needs ghc and ghc-prof"]
fn reports_are_written_again_and_agree_with_json() {
    let sandbox = compiled("Nfib.hs", &["-O", "-prof", "-fprof-auto", "-threaded"]);
    let mut entries = Vec::new();
    for (flag, option) in [("-P", Some("-P")), ("-pa", Some("--all")), ("-pj", None)] {
        sandbox.output_of(&["./app", "+RTS", flag, "-N2", "-RTS", "an \"argument\""]);
        entries.push(by_stack(&sandbox.json(&["report", "app.prof"]), "/entries"));
        let Some(option) = option else { continue };
        let written = sandbox.text(&["export", "app.prof", "--to=ghc-prof", option]);
        assert_eq!(
            prof_rows(&written),
            prof_rows(&std::fs::read_to_string(sandbox.path("app.prof")).unwrap())
        );
    }
    assert!(entries[0].len() > 10 && entries.iter().all(|it| *it == entries[0]), "{entries:?}");
}

#[test]
#[ignore = "needs ghc and ghc-prof"]
fn every_breakdown_agrees_with_its_eventlog_and_with_hp2ps() {
    let sandbox = compiled("Leak.hs", &["-O0", "-prof", "-fprof-auto"]);
    for flag in ["-hc", "-hm", "-hd", "-hy", "-hT", "-hr"] {
        sandbox.output_of(&["./app", "+RTS", flag, "-i0.005", "-L1000", "-l"]);
        let [hp, log] = ["app.hp", "app.eventlog"].map(|it| censuses(&sandbox.json(&["heap", it])));
        assert_eq!(hp, log, "{flag}");
        // To hp2ps, a set is as many bands as it has ids.
        if flag != "-hr" {
            sandbox.output_of(&["hp2ps", "-t0", "-m4", "app.hp"]);
            let theirs = std::fs::read_to_string(sandbox.path("app.aux")).unwrap();
            let theirs =
                theirs.lines().filter_map(|line| line.strip_prefix("ORDER ")?.split(' ').next());
            let svg = sandbox.text(&["export", "app.hp", "--to=svg", "-m4"]);
            let ours: Vec<_> =
                svg.split("<g><title>").skip(1).map(|it| it.replacen(") ", ")", 1)).collect();
            let pairs: Vec<_> = theirs.zip(&ours).skip(1).collect();
            assert_eq!(pairs.len(), 3, "{flag}");
            for (theirs, ours) in pairs {
                assert!(
                    ours.starts_with(&theirs.replace('<', "&lt;").replace('>', "&gt;")),
                    "{flag}: {theirs}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs ghc"]
fn the_summary_agrees_with_the_runtimes_own() {
    let sandbox = compiled("Par.hs", &["-O", "-threaded", "-eventlog"]);
    let own = sandbox.run(&["./app", "sparks", "+RTS", "-N2", "-l", "-s"]).stderr;
    let (ours, log) =
        (sandbox.text(&["report", "app.eventlog"]), sandbox.json(&["report", "app.eventlog"]));
    let line = |part: &str| own.lines().find(|line| line.contains(part)).unwrap().trim();
    assert_contains(&ours, &[line("SPARKS:").trim_start_matches("SPARKS:")]);
    assert_contains(&ours, &[line("maximum residency").split(' ').next().unwrap()]);
    for generation in list(&log["eventlog"]["generations"]) {
        let words: Vec<_> =
            line(&format!("Gen  {}", generation["generation"])).split_whitespace().collect();
        assert_eq!(
            [words[2], words[4]],
            ["collections", "parallel"].map(|it| generation[it].to_string()),
            "{own}"
        );
    }
}
