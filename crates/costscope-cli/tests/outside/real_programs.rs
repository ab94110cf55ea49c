//! Real programs give the same output, and a profile with something in it.

use crate::support::{RECORDING, Recording, Sandbox, binary, source_path};
use costscope_model::Measure;

#[track_caller]
fn profile(sandbox: &Sandbox, command: &[&str]) -> Recording {
    let recording = sandbox.profile(&[], command);
    assert!(recording.run.status == 0 && !recording.run.stdout.is_empty(), "{:?}", recording.run);
    let centres = recording.tree.by_centre();
    let entered = centres.iter().filter(|(entries, _)| *entries > 0).count();
    let entries: u64 = centres.iter().map(|(entries, _)| entries).sum();
    let bytes = recording.tree.total[Measure::Bytes];
    assert!(entered > 100 && entries > 10_000 && bytes > 100_000, "{}", recording.run.stderr);
    recording
}

#[track_caller]
fn assert_ran(recording: &Recording, names: &[&str]) {
    let ran: Vec<_> = recording.profile.processes.iter().map(|process| process.name()).collect();
    assert!(names.iter().all(|name| ran.contains(name)), "{ran:?}");
}

#[test]
#[ignore = "needs python3"]
fn python() {
    let script = "
import hashlib, json, multiprocessing, subprocess, zlib
from concurrent.futures import ThreadPoolExecutor
def digest(n): return hashlib.sha256(zlib.compress(json.dumps(list(range(n))).encode())).hexdigest()
print(list(ThreadPoolExecutor(3).map(digest, range(20000, 20006))))
with multiprocessing.get_context('fork').Pool(2) as pool: print(pool.map(digest, [1, 2]))
print(subprocess.check_output(['echo', 'child']))
";
    let recording = profile(&Sandbox::new(), &["python3", "-c", script]);
    assert!(recording.entries("_PyEval_EvalFrameDefault") > 0);
    assert!(recording.entries("deflate") >= 8);
    assert_ran(&recording, &["echo"]);
}

#[test]
#[ignore = "needs perl"]
fn perl() {
    let script = r#"my %seen; for my $n (1..20000) { eval { die "x$n\n" }; $seen{$1}++ if $@ =~ /(\d)$/ }
        print map "$_=$seen{$_}\n", sort keys %seen"#;
    assert_eq!(profile(&Sandbox::new(), &["perl", "-e", script]).entries("Perl_pp_die"), 20_000);
}

#[test]
#[ignore = "needs node"]
fn node() {
    let script = "
const fib = n => n < 2 ? n : fib(n - 1) + fib(n - 2);
const rows = Array.from({length: 200000}, (_, n) => ({n, text: 'row' + n}));
require('zlib').gzip(JSON.stringify(rows), (_, packed) => console.log(fib(32), packed.length));
try { (function endless() { endless(); })(); } catch (error) { console.log(error.name); }
";
    let recording = profile(&Sandbox::new(), &["node", "-e", script]);
    assert!(recording.profile.threads.len() > 1);
    assert!(recording.entries("uv_run") > 0);
}

#[test]
#[ignore = "needs git"]
fn git() {
    let script = "set -e; rm -rf repository; git init -q repository; cd repository
        export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
        for n in 1 2 3; do
            seq $n $n 9000 >numbers; git add numbers
            git -c user.name=A -c user.email=a@example.invalid commit -qm \"Step $n\"
        done
        git gc -q; git log --format='%s %T' --stat";
    assert_ran(&profile(&Sandbox::new(), &["sh", "-c", script]), &["git", "seq"]);
}

#[test]
#[ignore = "needs g++"]
fn gxx() {
    let source = source_path("exceptions.cpp");
    let command = ["g++", "-O2", "-S", "-o", "-", source.to_str().unwrap()];
    let recording = profile(&Sandbox::new(), &command);
    assert_ran(&recording, &["g++", "cc1plus"]);
    assert!(recording.tree.nodes.len() > 10_000);
}

#[test]
#[ignore = "needs cargo, and takes a while"]
fn cargo() {
    let sandbox = Sandbox::new();
    sandbox.output_of(&[env!("CARGO"), "init", "--vcs=none", "--name=hello"]);
    let script = r#"rm -rf built; "$0" run --offline --quiet --target-dir built"#;
    let recording = profile(&sandbox, &["sh", "-c", script, env!("CARGO")]);
    assert_ran(&recording, &["cargo", "rustc", "hello"]);
    assert_eq!(recording.entries("hello::main"), 1);
}

#[test]
#[ignore = "needs bash, awk and xz"]
fn shell_pipeline() {
    let script =
        "seq 100000 | awk '{ print $1 % 977 }' | sort -n | uniq -c | xz -T2 | xz -d | cksum
        yes | head -n 1; echo ${PIPESTATUS[0]}";
    let recording = profile(&Sandbox::new(), &["bash", "-c", script]);
    assert_ran(&recording, &["seq", "awk", "sort", "uniq", "xz", "cksum", "yes"]);
    assert!(recording.entries("lzma_code") > 0);
}

#[test]
#[ignore = "needs script, from util-linux"]
fn a_report_fits_a_real_terminal() {
    let sandbox = Sandbox::new();
    sandbox.profile(&[], &[&sandbox.build("sprawl.cpp", &[])]);
    let line = format!("stty cols 90 rows 24; '{}' report {RECORDING}", binary());
    let shown = sandbox.output_of(&["script", "--quiet", "--command", &line, "/dev/null"]);
    assert_eq!(shown.replace('\r', ""), sandbox.report(&["--width", "90"]));
}
