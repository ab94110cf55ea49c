//! Whose hooks a library's calls reach.

use crate::support::Sandbox;

#[test]
fn a_library_is_traced_however_it_is_opened_and_linked() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_as("opens", "traced/opens.c", &["-finstrument-functions"]);
    for flags in [&[][..], &["-Wl,-z,now"], &["-fno-plt"], &["-Wl,-z,noseparate-code"]] {
        let flags = [flags, &["-shared", "-fPIC", "-finstrument-functions"]].concat();
        let library = sandbox.build_as("libwork.so", "library.c", &flags);
        for way in ["plain", "deep", "namespace"] {
            let command = [&*program, way, &library, "mappings"];
            let traced = sandbox.trace(&[], &command);
            assert_eq!(traced.run.stdout, sandbox.output_of(&command), "{way}, {flags:?}");
            assert_eq!(
                ["library_setup", "library_helper"].map(|it| traced.entries(it)),
                [1, 2],
                "{way}"
            );
        }
    }
}

#[test]
fn hooks_in_a_library_are_called_as_without_us() {
    let sandbox = Sandbox::new();
    let hooks = sandbox.build_as("libhooks.so", "traced/hook_library.c", &["-shared", "-fPIC"]);
    let flags = ["-shared", "-fPIC", "-finstrument-functions"];
    let library = sandbox.build_as("libwork.so", "library.c", &flags);
    let program = sandbox.build_as("opens", "traced/opens.c", &["-finstrument-functions", &hooks]);
    let traced = sandbox.trace(&[], &[&program, "plain", &library]);
    assert_eq!((&*traced.run.stdout, traced.entries("library_helper")), ("6 in, 6 out, 0\n", 2));
    let traced = sandbox.trace(&[], &[&program, "deep", &library]);
    assert_eq!(traced.run.stdout, "1 in, 1 out, 0\n");
    assert!(traced.run.stderr.contains("RTLD_DEEPBIND"));
}
