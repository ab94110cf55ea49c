//! The places in the source that tasks start, lock and wait at.

use super::table::Module;
use crate::arena::text_of;
use costscope_binary::{Role, SourceFrame, Symboliser, Unwinder};
use costscope_model::tasks::TaskSite;
use costscope_model::{FileAddr, Source, naming};
use costscope_wire::{CodeFacts, IN_RUNTIME, MAX_TASK_SITES, Request};
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The sites in order of number, and the number of each. Number 0 is `MAIN`, and is left out.
#[derive(Default)]
pub struct TaskSiteTable(Mutex<(Vec<TaskSite>, FxHashMap<TaskSite, u32>)>);

impl TaskSiteTable {
    fn contents(&self) -> MutexGuard<'_, (Vec<TaskSite>, FxHashMap<TaskSite, u32>)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn number(&self, site: TaskSite) -> u32 {
        let (all, numbers) = &mut *self.contents();
        if all.len() as u32 == MAX_TASK_SITES {
            return numbers.get(&site).copied().unwrap_or(0);
        }
        *numbers.entry(site).or_insert_with_key(|site| {
            all.push(site.clone());
            all.len() as u32
        })
    }

    pub fn after(&self, known: usize) -> Vec<TaskSite> {
        self.contents().0[known..].to_vec()
    }
}

/// What has been read of a file so far.
type Readers = (OnceCell<Option<Symboliser>>, OnceCell<Option<Unwinder>>);

#[derive(Default)]
pub struct SiteFinder(FxHashMap<u32, Readers>);

/// Whether a function only locks, waits or starts threads on behalf of its caller.
fn is_go_between(label: &str) -> bool {
    // The program's own closures get inlined into these functions.
    const HOSTS: [&str; 5] = [
        "__rust_begin_short_backtrace",
        "_State_impl",
        "_Function_handler",
        "ops::function",
        "_Sp_counted",
    ];
    const CRATES: [&str; 7] =
        ["__gthread_", "rayon", "crossbeam", "parking_lot", "lock_api", "costscope", "tbb::"];
    let bare = label.trim_start_matches('<');
    (naming::is_library_code(label)
        || CRATES.iter().any(|start| bare.starts_with(start))
        || is_lock_wrapper(label))
        && !HOSTS.iter().any(|host| label.contains(host))
}

/// Whether a function's name says that it wraps a mutex or a condition, as `port::Mutex::Lock` does.
fn is_lock_wrapper(label: &str) -> bool {
    const ENDS: [(&str, &[&str]); 3] = [
        ("mutex", &["lock", "trylock", "unlock"]),
        ("cond", &["wait", "timedwait", "signal", "broadcast"]),
        ("condvar", &["wait", "timedwait", "signal", "signalall", "broadcast"]),
    ];
    let name = naming::brief(label).to_ascii_lowercase().replace([':', '_', '~'], "");
    ENDS.iter().any(|(object, verbs)| {
        verbs.iter().any(|verb| name.strip_suffix(verb).is_some_and(|it| it.ends_with(object)))
    })
}

fn is_standard(frame: &SourceFrame) -> bool {
    let path = frame.source().path().to_string_lossy().into_owned();
    path.contains("/usr/include/") || costscope_model::is_of_toolchain(&path)
}

fn is_slow_path_of_lock(label: &str) -> bool {
    let ends = [
        "_contended",
        "Mutex>::wake",
        "Mutex::wake",
        "::wake_writer_or_readers",
        "lock_slow",
        "_exclusive_slow",
        "_shared_slow",
    ];
    ends.iter().any(|end| label.ends_with(end))
}

impl SiteFinder {
    pub fn answer(
        &mut self,
        request: &Request,
        module: Option<Arc<Module>>,
        sites: &TaskSiteTable,
    ) -> CodeFacts {
        let texts = text_of(&request.path);
        if let Some((label, file)) = texts.trim_end_matches('\0').split_once('\0') {
            let source = Source {
                directory: String::new(),
                file: file.into(),
                line: request.line.load(Relaxed),
            };
            let site = sites.number(TaskSite { label: label.into(), source: Some(source) });
            return CodeFacts { site, ..CodeFacts::default() };
        }
        if request.file.load(Relaxed) == IN_RUNTIME {
            return CodeFacts { is_library: true, ..CodeFacts::default() };
        }
        let Some(module) = module.filter(|it| it.file.is_unchanged()) else {
            return CodeFacts {
                site: sites.number(TaskSite::named("[generated-code]")),
                ..CodeFacts::default()
            };
        };
        let (address, file, functions) =
            (request.address.load(Relaxed), &module.file, module.functions());
        let (symboliser, unwinder) = self.0.entry(request.file.load(Relaxed)).or_default();
        let is_runtime = module.analysis.role != Role::Program
            || ["libomp", "libiomp", "libgomp"].iter().any(|name| file.name.starts_with(name));
        let symboliser = symboliser.get_or_init(|| (!is_runtime).then(|| file.symboliser())?);
        let lines = symboliser.as_ref().map(|it| it.frames(FileAddr(address))).unwrap_or_default();
        let label_at =
            |it: &SourceFrame| it.symbol.as_deref().map(naming::label).unwrap_or_default();

        let function =
            functions.containing(address).map(|index| &functions.all[functions.whole(index)]);
        let named = function.filter(|it| !it.symbols.is_empty());
        let label = named.map(|it| naming::label(it.symbol())).unwrap_or_default();
        let own_line = lines.iter().find(|it| !is_standard(it) && !is_go_between(&label_at(it)));
        let is_library =
            is_runtime || own_line.is_none() && (!lines.is_empty() || is_go_between(&label));
        let package_line = lines.iter().find(|it| own_line.is_none() && !is_standard(it));
        let site = match (own_line.or(package_line), named) {
            (Some(it), _) => TaskSite {
                label: Some(label_at(it)).filter(|it| !it.is_empty()).unwrap_or(label.clone()),
                source: Some(it.source()),
            },
            (None, Some(it)) => {
                TaskSite::named(format!("{label}+{:#x}", (address + 1).wrapping_sub(it.start)))
            }
            (None, None) => TaskSite::named(format!("{}+{:#x}", file.name, address + 1)),
        };
        let unwinder = || unwinder.get_or_init(|| Unwinder::open(file.map().ok()?)).as_ref();
        let rule = is_library.then(|| unwinder()?.rule(address)).flatten();
        let steps = rule.and_then(|it| {
            let saved_words = (-it.saved_frame_pointer.unwrap_or(0) / 8).try_into().ok()?;
            Some(((it.offset / 8).try_into().ok()?, it.uses_frame_pointer, saved_words))
        });
        let (frame_words, uses_frame_pointer, saved_words) = steps.unwrap_or_default();
        // Before glibc 2.34, the first `malloc` takes the loader's lock in `_dl_addr`.
        let is_in_lock = module.analysis.role == Role::Loader
            || label == "_dl_addr"
            || is_library && is_slow_path_of_lock(&label);
        CodeFacts {
            site: sites.number(site),
            is_library,
            is_in_lock,
            is_in_package: package_line.is_some(),
            frame_words,
            uses_frame_pointer,
            saved_words,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_own_lock_wrappers_are_passed_over() {
        let wrappers =
            ["db::port::Mutex::Lock", "db::MutexLock::~MutexLock", "safe_cond_timed_wait"];
        assert_eq!(wrappers.map(is_go_between), [true; 3]);
        assert_eq!(["db::Table::Lock", "hot_mutex", "wait"].map(is_go_between), [false; 3]);
    }
}
