//! Programs from other compilers and linkers.

use crate::support::Sandbox;

#[track_caller]
fn assert_app_is_exact(compiler: &str, flags: &[&str]) {
    let sandbox = Sandbox::new();
    let shared = [flags, &["-shared", "-fPIC"]].concat();
    let library = sandbox.build_with(compiler, "libwork.so", "library.c", &shared);
    let program = sandbox.build_with(compiler, "app", "app.c", &[&[&*library], flags].concat());
    sandbox.profile(&[], &[&program]).assert_app_counts_and_positions();
}

#[test]
#[ignore = "needs clang"]
fn clang() {
    for flags in [&[][..], &["-O0"], &["-Os"], &["-gz"], &["-fcf-protection"]] {
        assert_app_is_exact("clang", flags);
    }
}

#[test]
#[ignore = "needs clang"]
fn clang_with_split_debug_information() {
    let sandbox = Sandbox::new();
    let object = sandbox.build_with("clang", "app.o", "app.c", &["-c", "-gsplit-dwarf"]);
    let library = sandbox.build_with("clang", "libwork.so", "library.c", &["-shared", "-fPIC"]);
    sandbox.output_of(&["clang", &object, &library, "-o", "app"]);
    assert!(sandbox.path("app.dwo").exists());
    sandbox.profile(&[], &["./app"]).assert_app_counts_and_positions();
}

#[test]
#[ignore = "needs clang and lld"]
fn lld() {
    for flag in ["-pie", "-no-pie", "-flto", "-Wl,--no-rosegment", "-Wl,--gc-sections"] {
        let sandbox = Sandbox::new();
        let flags = ["-fuse-ld=lld", "-shared", "-fPIC"];
        let library = sandbox.build_with("clang", "libwork.so", "library.c", &flags);
        let flags = [&*library, "-fuse-ld=lld", "-ffunction-sections", flag];
        let program = sandbox.build_with("clang", "app", "app.c", &flags);
        sandbox.profile(&[], &[&program]).assert_app_counts_and_positions();
    }
}

#[test]
#[ignore = "needs clang and lld"]
fn clang_exceptions_and_new() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_with("clang++", "throws", "exceptions.cpp", &["-fuse-ld=lld"]);
    let recording = sandbox.profile(&[], &[&program, "exceptions"]);
    assert_eq!(recording.entries("exceptions;catcher;thrower;release"), 400);
    assert_eq!(recording.entries("exceptions;catcher;leaf"), 100);
    let program = sandbox.build_with("clang++", "news", "new_and_delete.cpp", &["-fuse-ld=lld"]);
    sandbox.profile(&[], &[&program, "every_form"]).assert_every_form_of_new();
}

#[test]
#[ignore = "needs the static libstdc++"]
fn a_cpp_runtime_that_is_linked_in() {
    let sandbox = Sandbox::new();
    let flags = ["-static-libstdc++", "-static-libgcc"];
    let program = sandbox.build("new_and_delete.cpp", &flags);
    sandbox.profile(&[], &[&program, "every_form"]).assert_every_form_of_new();
    let recording = sandbox.profile(&[], &[&sandbox.build("exceptions.cpp", &flags), "exceptions"]);
    assert_eq!(recording.entries("exceptions;catcher;thrower;release"), 400);
}

#[test]
#[ignore = "needs clang"]
fn clang_with_no_arguments_in_the_names_of_templates() {
    let sandbox = Sandbox::new();
    let holdings = |flags: &[&str]| {
        let program = sandbox.build_with("clang++", "holders", "holders.cpp", flags);
        let recording = sandbox.profile(&["--retainers", "-i", "off"], &[&program]);
        crate::support::bands::assert_as_printed(&recording);
        sandbox
            .why(&["--all", "--width", "0"])
            .stdout
            .lines()
            .skip(1)
            .map(String::from)
            .collect::<Vec<_>>()
    };
    assert_eq!(holdings(&["-gsimple-template-names"]), holdings(&[]));
}
