//! Builds the runtime library, with and without the hooks for tracing. The recorder embeds both.
//!
//! Stable Cargo cannot depend on a `cdylib`, and the runtime needs flags of its own whatever the
//! profile. It has no outside dependencies, so plain calls of `rustc` are enough.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}

fn compile(folder: &str, name: &str, arguments: &[&str]) {
    let source = PathBuf::from(variable("CARGO_MANIFEST_DIR")).join("..").join(folder).join("src");
    println!("cargo::rerun-if-changed={}", source.display());
    // `RUSTFLAGS` is left out on purpose: with a newer `target-cpu`, the runtime would use registers
    // that it does not save.
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args([
        "--edition=2024",
        "-Copt-level=3",
        "-Cpanic=abort",
        "-Ccodegen-units=1",
        "-Cforce-unwind-tables=yes",
    ]);
    rustc.args([
        "--target",
        &variable("TARGET"),
        "--out-dir",
        &variable("OUT_DIR"),
        "-L",
        &variable("OUT_DIR"),
    ]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg(format!("--crate-name=costscope_{name}")).args(arguments).arg(source.join("lib.rs"));
    assert!(rustc.status().is_ok_and(|status| status.success()), "this failed: {rustc:?}");
}

fn main() {
    println!("cargo::rustc-check-cfg=cfg(can_record)");
    let target = ["OS", "ARCH", "ENV", "POINTER_WIDTH"]
        .map(|part| variable(&format!("CARGO_CFG_TARGET_{part}")));
    if target == ["linux", "x86_64", "gnu", "64"] {
        println!("cargo::rustc-cfg=can_record");
        compile("wire", "wire", &["--crate-type=rlib"]);
        let library = [
            "--crate-type=cdylib",
            "--extern=costscope_wire",
            "-Clto",
            "-Cstrip=debuginfo",
            "-Clink-args=-nostartfiles -Wl,-z,initfirst,-z,now,-z,defs,-e,costscope_door",
        ];
        std::thread::scope(|scope| {
            scope.spawn(|| {
                compile("runtime", "runtime", &[&library[..], &["-Adead_code"]].concat())
            });
            compile("runtime", "tracer", &[&library[..], &["--cfg=feature=\"tracer\""]].concat());
        });
    }
}
