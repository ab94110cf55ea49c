//! `costscope.h` under other compilers and standards.

use crate::support::Sandbox;
use crate::support::annotated::CRATE;

#[test]
#[ignore = "needs clang"]
fn clang_gives_the_same_tree() {
    let (sandbox, include) = (Sandbox::new(), format!("-I{CRATE}/include"));
    for (compiler, source) in [("clang", "annotated/header.c"), ("clang++", "annotated/header.cpp")]
    {
        let program = sandbox.build_with(compiler, "header", source, &[&include]);
        let expected = [("round", 3, 0), ("round;inlined", 3, 3), ("round;explicit", 3, 30)];
        sandbox.assert_centres(&[&program, "mixed"], &expected);
    }
}

#[test]
#[ignore = "needs clang"]
fn strict_builds_get_no_warning() {
    let (sandbox, include) = (Sandbox::new(), format!("-I{CRATE}/include"));
    let source = "#include <costscope.h>
        int main(void) { COSTSCOPE_SCOPE(\"a\"); { COSTSCOPE_SCOPE(\"b\"); costscope_mark(\"c\"); } return 0; }\n";
    std::fs::write(sandbox.path("strict"), source).unwrap();
    let warnings = ["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-pedantic", "-Werror"];
    for compiler in ["gcc", "clang"] {
        for standard in ["c99", "c17", "c++11", "c++20"] {
            for switch in ["-DCOSTSCOPE_OFF", "-O2"] {
                let language = standard.trim_end_matches(|it: char| it.is_ascii_digit());
                let standard = format!("-std={standard}");
                let start = [compiler, "-c", "-x", language, "strict", &standard, switch, &include];
                sandbox.output_of(&[&start[..], &warnings].concat());
            }
        }
    }
}
