//! Whose code a function is: the user's, a package's, or a standard library's.

use crate::{Binary, CentreKind, CostCentre, Profile, naming};
use rustc_hash::FxHashSet;

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Own,
    Standard,
    /// A package, a library or a program of the system's, by name.
    Package(String),
}

const STANDARD_FOLDERS: [&str; 6] = [
    "/include/c++/",
    "/c++/v1/",
    "/lib/gcc/",
    "/lib/clang/",
    "/libstdc++-v3/",
    "/usr/include/x86_64-linux-gnu/bits/",
];

/// The length of the start of a path that is the folder of Rust's own sources, if it has one. rustup's is
/// `/rustc/HASH/`, and a distribution's is wherever it built `rustc-1.97.1` or the like.
pub fn rust_sources_len(path: &str) -> Option<usize> {
    let mut end = 0;
    path.split_inclusive('/').enumerate().find_map(|(index, folder)| {
        end += folder.len();
        let is_root = match folder.strip_prefix("rustc-") {
            Some(version) => version.starts_with("1.") || version.starts_with("nightly-src"),
            None => index == 2 && path.starts_with("/rustc/"),
        };
        let is_above = ["library/", "vendor/", "src/"].iter().any(|it| path[end..].starts_with(it));
        (is_root && is_above
            || ["/rust/deps/", "/lib/rustlib/"].iter().any(|it| path[..end].ends_with(it)))
        .then_some(end)
    })
}

/// Whether a source file comes with a compiler.
pub fn is_of_toolchain(path: &str) -> bool {
    rust_sources_len(path).is_some() || STANDARD_FOLDERS.iter().any(|folder| path.contains(folder))
}

/// Folders that hold packages, each with the number of levels between it and a package.
const PACKAGE_FOLDERS: [(&str, usize); 18] = [
    ("/registry/src/", 1),
    ("/git/checkouts/", 0),
    ("/usr/share/cargo/registry/", 0),
    ("/usr/include/x86_64-linux-gnu/", 0),
    ("/usr/include/", 0),
    ("/usr/local/include/", 0),
    ("/nix/store/", 0),
    ("/.conan2/p/b/", 0),
    ("/.conan2/p/", 0),
    ("/vcpkg_installed/", 2),
    ("/_deps/", 0),
    ("/deps/", 0),
    ("/vendor/", 0),
    ("/third_party/", 0),
    ("/third-party/", 0),
    ("/3rdparty/", 0),
    ("/external/", 0),
    ("/subprojects/", 0),
];

const STANDARD_LIBRARIES: [&str; 11] = [
    "libc",
    "libm",
    "libmvec",
    "libpthread",
    "libdl",
    "librt",
    "ld-linux-x86-64",
    "linux-vdso",
    "libgcc_s",
    "libstdc++",
    "libc++",
];

/// Whether a file's name is that of a C or C++ library, or Rust's. Before glibc 2.34, its files had versions.
pub fn is_standard_library(name: &str) -> bool {
    let stem = name.split(".so").next().unwrap_or(name);
    STANDARD_LIBRARIES.contains(&stem.split("-2.").next().unwrap_or(stem))
        || stem.starts_with("libstd-")
}

const STANDARD_NAMESPACES: [&str; 9] = [
    "std",
    "core",
    "alloc",
    "hashbrown",
    "test",
    "compiler_builtins",
    "__rustc",
    "__gnu_cxx",
    "__cxxabiv1",
];

/// The first six come with Rust's standard library, for its backtraces.
const PACKAGE_NAMESPACES: [&str; 20] = [
    "addr2line",
    "adler2",
    "gimli",
    "miniz_oxide",
    "object",
    "rustc_demangle",
    "absl",
    "asio",
    "benchmark",
    "boost",
    "Catch",
    "Eigen",
    "fmt",
    "folly",
    "google",
    "grpc",
    "nlohmann",
    "rapidjson",
    "spdlog",
    "testing",
];

/// Common crates that may have no panic message to name them.
const QUIET_CRATES: [&str; 8] =
    ["serde", "zmij", "ryu", "itoa", "log", "libc", "foldhash", "either"];

/// Whether a crate is one of the packages that a program's panic messages name, or a part that one has split off.
fn is_among(packages: &[String], name: &str) -> bool {
    const PARTS: [&str; 6] = ["core", "util", "utils", "sys", "task", "traits"];
    let family = name.rsplit_once('_').filter(|it| PARTS.contains(&it.1)).map(|it| it.0);
    let is_quiet = QUIET_CRATES.contains(&family.unwrap_or(name));
    packages.iter().any(|it| is_quiet || it == name || it.split('_').next() == family)
}

/// What the linker adds to every program.
const START_UP: [&str; 9] = [
    "_start",
    "_init",
    "_fini",
    "__libc_csu_init",
    "frame_dummy",
    "register_tm_clones",
    "deregister_tm_clones",
    "__do_global_dtors_aux",
    "__cpu_indicator_init",
];

/// `serde_json` for `serde_json-1.0.140`, and `fmt` for `fmt-src` or `fmt.h`.
fn package_name(folder: &str) -> &str {
    let is_version = |at: &usize| {
        let rest = &folder[at + 1..];
        rest == "src"
            || rest.starts_with(|it: char| it.is_ascii_digit())
            || rest.len() == 16 && rest.bytes().all(|it| it.is_ascii_hexdigit())
    };
    let end = folder.match_indices('-').map(|it| it.0).find(is_version);
    &folder[..end.or(folder.find('.')).unwrap_or(folder.len())]
}

/// The package that a file lies in, and the length of the path to that package's folder.
pub fn package_of(path: &str) -> Option<(&str, usize)> {
    let found = PACKAGE_FOLDERS
        .iter()
        .filter_map(|&(folder, levels)| Some((path.find(folder)?, folder, levels)));
    let (at, folder, levels) = found.min_by_key(|it| it.0)?;
    let mut parts = path[at + folder.len()..].split_inclusive('/');
    let skipped: usize = parts.by_ref().take(levels).map(str::len).sum();
    let name = parts.next()?.trim_end_matches('/');
    Some((package_name(name), at + folder.len() + skipped + name.len()))
}

/// A source file's path, with no `..` in it.
fn path_of(centre: &CostCentre) -> Option<String> {
    let (path, mut parts) = (centre.source.as_ref()?.path(), Vec::new());
    for part in path.to_str()?.split('/').filter(|&part| !["", "."].contains(&part)) {
        if part == ".." { _ = parts.pop() } else { parts.push(part) }
    }
    Some(format!("/{}", parts.join("/")))
}

/// The crate or outermost namespace of a path.
fn namespace(path: &str) -> Option<&str> {
    let path = path.trim_start_matches(['<', '&', '*', '[', '(']);
    let path = ["mut ", "const ", "dyn "].iter().fold(path, |path, it| path.trim_start_matches(it));
    let (name, rest) = path.split_at(path.find(|it: char| !it.is_alphanumeric() && it != '_')?);
    rest.starts_with("::").then_some(name)
}

fn is_installed(binary: &Binary) -> bool {
    let path = &binary.path;
    [
        "/usr/lib",
        "/lib/",
        "/lib64/",
        "/usr/bin/",
        "/usr/sbin/",
        "/bin/",
        "/sbin/",
        "/nix/store/",
        "/snap/",
    ]
    .iter()
    .any(|folder| path.starts_with(folder))
        || ["/toolchains/", "/site-packages/"].iter().any(|folder| path.contains(folder))
        || !path.contains('/')
}

/// Whether a file may have any own code. An installed library has none, whatever its functions are called.
pub fn may_have_own_code(binary: &Binary) -> bool {
    let is_installed_library = is_installed(binary) && binary.name.contains(".so");
    !is_installed_library && !is_standard_library(&binary.name)
}

pub struct Classifier<'a> {
    binaries: &'a [Binary],
    /// The packages that hold a `main`. They are the user's wherever they lie.
    own_folders: Vec<String>,
    own_crates: FxHashSet<&'a str>,
    /// For each binary, whether it is a Rust program.
    is_rust: Vec<bool>,
}

impl<'a> Classifier<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let (mut own_folders, mut own_crates) = (Vec::new(), FxHashSet::default());
        let mut is_rust = vec![false; profile.binaries.len()];
        for centre in &profile.centres {
            let main_crate = centre.label.strip_suffix("::main").filter(|it| !it.contains(':'));
            if main_crate.is_some() || centre.label == "main" {
                own_crates.extend(main_crate);
                let path = path_of(centre).unwrap_or_default();
                let mut end = 0;
                while let Some((_, len)) = package_of(&path[end..]) {
                    end += len;
                }
                own_folders.extend((end > 0).then(|| path[..end].to_owned()));
            }
            if let Some(code) =
                centre.code.filter(|_| centre.label.starts_with("std::rt::lang_start"))
            {
                is_rust[code.binary.index()] = true;
            }
        }
        Self { binaries: &profile.binaries, own_folders, own_crates, is_rust }
    }

    pub fn origin(&self, centre: &CostCentre) -> Origin {
        let binary = match centre.code {
            Some(code) => Some(&self.binaries[code.binary.index()]),
            None if centre.kind == CentreKind::Function => None,
            None => self.binaries.iter().find(|it| it.name == centre.module),
        };
        let (path, name) = (path_of(centre), binary.map_or("", |it| &it.name));
        let stem = name.split(".so").next().unwrap_or(name);
        if is_standard_library(name) {
            return Origin::Standard;
        } else if binary
            .is_some_and(|it| !may_have_own_code(it) || is_installed(it) && path.is_none())
        {
            // Whoever has the debug info of an installed program is taken to work on it.
            return Origin::Package(stem.into());
        }
        match (path, centre.code) {
            (Some(path), _) => self.by_path(&path),
            (None, Some(code)) => self.by_name(&centre.label, code.binary.index()),
            (None, None) if centre.kind == CentreKind::Function => Origin::Own,
            (None, None) => Origin::Standard,
        }
    }

    fn by_path(&self, path: &str) -> Origin {
        let inside = self.own_folders.iter().filter_map(|folder| path.strip_prefix(folder));
        let path =
            inside.filter(|rest| rest.starts_with('/')).min_by_key(|it| it.len()).unwrap_or(path);
        match package_of(path) {
            _ if is_of_toolchain(path) => Origin::Standard,
            _ if path.ends_with("/costscope.h") => Origin::Package("costscope".into()),
            Some((name, _)) => Origin::Package(name.into()),
            None => Origin::Own,
        }
    }

    fn by_name(&self, label: &str, binary: usize) -> Origin {
        let packages = &self.binaries[binary].packages;
        let of_namespace = |name: &str| match name {
            _ if self.own_crates.contains(name) => Origin::Own,
            _ if STANDARD_NAMESPACES.contains(&name) => Origin::Standard,
            _ if PACKAGE_NAMESPACES.contains(&name) || is_among(packages, name) => {
                Origin::Package(name.into())
            }
            _ => Origin::Own,
        };
        // A method of a trait is the user's if either the type or the trait is.
        let paths = naming::type_and_trait(label).map_or([label, ""], |it| [it.0, it.1]);
        let origins = paths.into_iter().filter_map(namespace).map(of_namespace);
        let nearest = origins.min_by_key(|origin| match origin {
            Origin::Own => 0,
            Origin::Package(_) => 1,
            Origin::Standard => 2,
        });
        let is_linked_in =
            || self.is_rust[binary] || START_UP.contains(&label) || naming::is_allocator(label);
        nearest.unwrap_or_else(|| if is_linked_in() { Origin::Standard } else { Origin::Own })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{BinaryId, CodeAddress, FileAddr, Run, Source};

    /// The origins of functions in one binary, each given by its label and its file, if it has one.
    fn origins<const N: usize>(binary: &str, functions: [(&str, &str); N]) -> [String; N] {
        let mut profile = Profile::new(Run::default());
        let (name, packages) = (binary.rsplit('/').next().unwrap().into(), vec!["regex".into()]);
        profile.binaries.push(Binary { name, path: binary.into(), packages, ..Binary::default() });
        let centres = functions.map(|(label, file)| CostCentre {
            code: Some(CodeAddress { binary: BinaryId(0), address: FileAddr(0) }),
            source: (!file.is_empty()).then(|| Source {
                directory: "/home/me/app/src".into(),
                file: file.into(),
                line: 1,
            }),
            ..CostCentre::new(CentreKind::Function, label, "")
        });
        profile.centres.extend(centres.clone());
        centres.map(|centre| match Classifier::new(&profile).origin(&centre) {
            Origin::Package(name) => name,
            other => format!("{other:?}"),
        })
    }

    #[test]
    fn a_function_with_a_source_file_goes_by_where_that_lies() {
        let files = [
            "server.c",
            "../deps/lua/src/lvm.c",
            "/rustc/59807616e/library/alloc/src/vec/mod.rs",
            "/home/me/.cargo/registry/src/index-1949cf/serde_json-1.0.140/src/ser.rs",
            "/home/me/.cargo/git/checkouts/tower-http-0a1b2c3d4e5f6a7b/1234567/src/lib.rs",
            "/usr/bin/../lib/gcc/x86_64-linux-gnu/12/../../../../include/c++/12/bits/vector.tcc",
            "/usr/include/boost/regex.hpp",
            "../build/_deps/fmt-src/src/format.cc",
        ];
        assert_eq!(
            origins("/home/me/app/app", files.map(|file| ("f", file))),
            ["Own", "lua", "Standard", "serde_json", "tower-http", "Standard", "boost", "fmt"]
        );
    }

    #[test]
    fn rusts_own_sources_are_known_wherever_a_distribution_built_them() {
        for path in [
            "/usr/src/rustc-1.97.1/library/alloc/src/vec/mod.rs",
            "/builddir/build/BUILD/rust-1.90.0-build/rustc-1.90.0-src/library/core/src/ptr/mod.rs",
            "/build/rustc-1.86.0-src/vendor/hashbrown-0.15.2/src/raw/mod.rs",
            "/rust/deps/hashbrown-0.15.2/src/raw/mod.rs",
        ] {
            assert!(is_of_toolchain(path), "{path}");
        }
        for path in ["/home/me/rustc/x/library/a.rs", "/home/me/rustc-demangle/src/lib.rs"] {
            assert!(!is_of_toolchain(path), "{path}");
        }
    }

    #[test]
    fn the_package_with_main_is_own_wherever_it_lies() {
        let functions = [
            ("rg::main", "/c/registry/src/x/ripgrep-14.1.1/crates/core/main.rs"),
            ("rg::search", "/c/registry/src/x/ripgrep-14.1.1/crates/core/search.rs"),
            ("zip", "/c/registry/src/x/ripgrep-14.1.1/vendor/zlib/zip.c"),
            ("memchr::find", "/c/registry/src/x/memchr-2.7.4/src/lib.rs"),
        ];
        assert_eq!(origins("/c/bin/rg", functions), ["Own", "Own", "zlib", "memchr"]);
    }

    #[test]
    fn a_function_without_debug_info_goes_by_its_crate_or_namespace() {
        let labels = [
            "std::rt::lang_start_internal",
            "<alloc::vec::Vec<app::Row> as app::Table>::sum",
            "<&regex::Regex as core::fmt::Debug>::fmt",
            "core::ptr::drop_in_place<app::Row>",
            "<str as core::fmt::Debug>::fmt",
            "_rjem_malloc",
        ];
        assert_eq!(
            origins("/tmp/app", labels.map(|label| (label, ""))),
            ["Standard", "Own", "regex", "Standard", "Standard", "Standard"]
        );
        let labels = ["<regex::Set as serde_core::Serialize>::f", "regex_util::f", "app_core::f"];
        assert_eq!(origins("/tmp/app", labels.map(|it| (it, ""))), ["regex", "regex_util", "Own"]);
        let labels = ["_start", "solve<std::string>", "boost::asio::run", "app+0x1200"];
        assert_eq!(
            origins("/tmp/app", labels.map(|it| (it, ""))),
            ["Standard", "Own", "boost", "Own"]
        );
    }

    #[test]
    fn what_is_installed_is_own_only_as_a_program_with_debug_info() {
        assert_eq!(origins("/usr/bin/redis", [("f", ""), ("g", "db.c")]), ["redis", "Own"]);
        assert_eq!(origins("/usr/lib/libz.so.1", [("deflate", "deflate.c")]), ["libz"]);
        assert_eq!(origins("/opt/lib/libc.so.6", [("qsort", "msort.c")]), ["Standard"]);
    }
}
