//! The tables of waits and deadlocks.

use super::Damage;
use super::payload::Tables;
use costscope_model::{CallId, Deadlock, LockHolder, ThreadId, Update, Wait, WaitReason};

const HAS_WAITS: u32 = 53;
const WAITS: u32 = 54;
const DEADLOCKS: u32 = 55;

type WaitRow = (u32, u32, String, bool, Option<(u32, u32, bool)>, u64);
type DeadlockRow = (Vec<(u32, u32, String)>, bool);

pub fn encode(tables: &mut Tables, update: &Update) -> std::io::Result<()> {
    tables.put(HAS_WAITS, update.accuracy.has_waits.then_some(true))?;
    let waits = update.waits.iter().map(|(wait, us)| {
        let holder = wait.holder.map(|it| (it.thread.0, it.call.0, it.is_guess));
        (wait.thread.0, wait.call.0, wait.reason.name(), wait.is_idle, holder, us)
    });
    tables.put(WAITS, waits)?;
    let deadlocks = update.deadlocks.iter().map(|Deadlock { members, is_guess }| {
        (Vec::from_iter(members.iter().map(|it| (it.0.0, it.1.0, it.2.name()))), is_guess)
    });
    tables.put(DEADLOCKS, deadlocks)
}

pub fn decode(tables: &Tables, update: &mut Update) -> Result<(), Damage> {
    update.accuracy.has_waits = tables.get(HAS_WAITS, |row: bool| row)?.contains(&true);
    update.waits.extend(tables.get(
        WAITS,
        |(thread, call, reason, is_idle, holder, us): WaitRow| {
            let holder = holder.map(|(thread, call, is_guess)| LockHolder {
                thread: ThreadId(thread),
                call: CallId(call),
                is_guess,
            });
            let reason = WaitReason::named(&reason);
            (Wait { thread: ThreadId(thread), call: CallId(call), reason, is_idle, holder }, us)
        },
    )?);
    update.deadlocks = tables.get(DEADLOCKS, |(members, is_guess): DeadlockRow| {
        let members =
            members.iter().map(|it| (ThreadId(it.0), CallId(it.1), WaitReason::named(&it.2)));
        Deadlock { members: members.collect(), is_guess }
    })?;
    Ok(())
}
