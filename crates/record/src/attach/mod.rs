//! Counting in a process that is running already: the runtime is put in, and taken out again.
//!
//! The main thread does all the stopping. It also holds the session's lock, so the runtime sees that
//! we have died before the threads that we held go on.

mod enter;
mod files;
mod guest;
mod leave;

use crate::arena::{self, ARENA_NAME, Footprint};
use crate::modules::{self, Context, Selector};
use crate::options::{Attach, Options};
use crate::origin::{Message, Origin};
use crate::outcome::{Error, Recorded, Tell};
use crate::session::{self, Session};
use crate::start::signals;
use crate::write::{self, Destination, Writer};
use costscope_inspect::proc::{self, CpuTime};
use costscope_inspect::{Obstacle, Refusal};
use costscope_model::Exit;
use costscope_wire::HeapMode;
use guest::{Guest, Hitch, Stacks};
use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Instant;

fn error(pid: u32, hitch: Hitch) -> Error {
    let why = match hitch {
        Hitch::Gone => "it has ended, or started another program".into(),
        Hitch::Later(why) | Hitch::Final(why) => why,
    };
    Error::Attach { pid, why }
}

/// Takes out what a recorder that was killed has left. Gives the id of one that is still recording.
fn clean_up(guest: &Guest, stacks: &mut Stacks, tell: Tell) -> Result<Option<u32>, Hitch> {
    let Some(footprint) = Footprint::find(&guest.mappings()?) else { return Ok(None) };
    if let Some(recorder) = footprint.recorder(&guest.memory) {
        return Ok(Some(recorder));
    }
    match leave::leave_all(vec![guest.pid], footprint.inode(), false, stacks).pop() {
        Some((_, why)) => {
            return Err(Hitch::Final(format!("an earlier attach cannot be undone, since {why}")));
        }
        None => {
            tell("An earlier attach was cut off. What it left in the process has been taken out.")
        }
    }
    Ok(None)
}

/// As [`clean_up`], for an attach that only samples, and can do without.
pub fn try_to_clean_up(pid: u32, tell: Tell) {
    let _ = Guest::open(pid).map(|guest| clean_up(&guest, &mut Stacks::default(), tell));
}

fn check_is_free(guest: &Guest, stacks: &mut Stacks, tell: Tell) -> Result<(), Hitch> {
    let tracer = proc::process_and_tracer(guest.tid).map_or(0, |it| it.1);
    Err(Hitch::Final(if let Some(recorder) = clean_up(guest, stacks, tell)? {
        format!("costscope, as process {recorder}, is attached to it already; end that one first")
    } else if guest.mappings()?.iter().any(|it| arena::is_of_memory_file(it, ARENA_NAME)) {
        "it was started by costscope, and has been patched already".into()
    } else if tracer != 0 {
        Refusal::Traced(tracer).to_string()
    } else {
        return Ok(());
    }))
}

fn tell_of_entry(Attach { pid, duration, .. }: Attach, entered: &enter::Entered, tell: Tell) {
    if let Some((name, Obstacle::InCall(_))) = entered.delayed.first() {
        let others = if entered.delayed.len() > 1 { " and others were" } else { " was" };
        tell(&format!(
            "Thread {name}{others} in a call whose timeout starts afresh when we come and when we leave."
        ));
    }
    let pause = entered.pause.as_secs_f64() * 1e3;
    tell(&format!(
        "Process {pid} stood still for {pause:.1} ms. Counting {}",
        crate::sample::until(duration)
    ));
}

/// Asks for the last census, and waits for it.
fn take_last_census(context: &Context, guest: &Guest, tell: Tell) {
    let session = context.arena.session();
    context.is_leaving.store(true, Relaxed);
    let (number, asked, mut has_told) =
        (session.asked.fetch_add(1, Relaxed) + 1, Instant::now(), false);
    while session.answered.load(Acquire) < number && guest.is_there() && !signals::is_interrupted()
    {
        if asked.elapsed().as_secs() >= 2 && !std::mem::replace(&mut has_told, true) {
            tell("Reading the heap for the last census; Ctrl-C gives that up.");
        }
    }
}

pub fn record(
    options: &Options,
    attach @ Attach { pid, duration, .. }: Attach,
    tell: Tell,
    reading: &dyn Fn(&str),
) -> Result<Recorded, Error> {
    crate::sample::check_process(pid)?;
    // Each step of a stopped thread is awaited by a sleep, whose usual slack would double the pause.
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1));
    let (failed, stacks) = (|hitch| error(pid, hitch), &RefCell::new(Stacks::default()));
    let guest = &Guest::open(pid).map_err(failed)?;
    let selector = Selector::new(&options.selection, options.mode.mode());
    check_is_free(guest, &mut stacks.borrow_mut(), tell).map_err(failed)?;
    let placed = files::analyse(guest, options, &selector).map_err(failed)?;
    let command = proc::command(guest.tid);
    let path = options.output.clone().unwrap_or_else(|| crate::sample::usual_path(&command, pid));
    let is_new = !path.exists();
    let file =
        write::open_file(&path, format!("/proc/{}/exe", guest.tid).as_ref(), options.is_forced)
            .map_err(|source| Error::Output { path: path.clone(), source })?;
    let give_up = |hitch| {
        is_new.then(|| std::fs::remove_file(&path));
        try_to_clean_up(pid, &|_| ());
        failed(hitch)
    };

    signals::block_awaited();
    let load = || enter::load(guest, options, &|name| files::import(&placed, name));
    // A thread may only now have finished the calls that a killed recorder gave it.
    let load_again = |hitch| match guest.mappings().is_ok_and(|it| Footprint::find(&it).is_some()) {
        true => check_is_free(guest, &mut stacks.borrow_mut(), tell).and_then(|()| load()),
        false => Err(hitch),
    };
    let loaded = &load().or_else(load_again).map_err(give_up)?;
    let (arena, before) = (&loaded.arena, &Cell::new(CpuTime::default()));
    let context = &Context { selector, ..Context::new(options, arena) };
    for files::Placed(module, start) in placed {
        modules::prepare(module, start, context)?;
    }
    let start = || {
        let entered = enter::patch(guest, loaded, &command, &mut stacks.borrow_mut())?;
        before.set(CpuTime::of(pid).unwrap_or_default());
        let profile = session::new_profile(options, arena, command.clone());
        let writer = Writer::new(context, profile, path.clone(), Destination::Open(file), tell);
        tell_of_entry(attach, &entered, tell);
        Ok(writer)
    };
    let session =
        Session { origin: Origin::Attached, context, clock: session::start_clock(arena), tell };
    let recorded = session.run(start, &|_| (), reading, |send, is_over| {
        let started = Instant::now();
        while started.elapsed() < duration && guest.is_there() && !signals::is_interrupted() {}
        if options.heap_mode() != HeapMode::Off {
            take_last_census(context, guest, tell);
        }
        CpuTime::of(pid).filter(|_| guest.is_there()).map(|it| context.charged.set(it.since(before.get())));
        let pids = [pid].into_iter().chain(context.take_processes()).collect();
        for (pid, why) in leave::leave_all(pids, arena.inode(), true, &mut stacks.borrow_mut()) {
            tell(&format!("Some of the profiler stays in process {pid}, since {why}. The process runs on, and the next attach tries again."));
        }
        send(Message::Exited(Exit::Code(0)));
        session::await_end(send, is_over);
    });
    recorded.map_err(give_up)
}
