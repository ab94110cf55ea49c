//! Why each function waited, and who had its lock: the rows of `report --waits`.

use costscope_model::{CostCentre, Profile, WaitReason, naming};
use costscope_report::{Choice, NoMatch, wait_rows};
use serde::Serialize;

const MAX_ROWS: usize = 1000;

#[derive(Clone, Serialize)]
pub struct Wait {
    /// `None` for the wait for a core, which any code can have.
    function: Option<String>,
    reason: &'static str,
    us: u64,
    /// The function that had the lock for longest, and whether that is a guess.
    holder: Option<(String, bool)>,
}

fn innermost(stack: &[(&CostCentre, Option<&CostCentre>)]) -> Option<String> {
    stack.first().map(|(function, _)| naming::readable(function))
}

/// The waits of threads that are not idle, longest first.
pub fn longest(profile: &Profile, choice: &Choice) -> Result<Vec<Wait>, NoMatch> {
    let rows = wait_rows(profile, choice, 1)?.into_iter();
    let waits = rows.filter(|it| !it.is_idle).map(|row| Wait {
        function: innermost(&row.stack).filter(|_| row.reason != WaitReason::NoFreeCore),
        reason: row.reason.name(),
        us: row.us,
        holder: row.holders.iter().find_map(|it| Some((innermost(&it.stack)?, it.is_guess))),
    });
    Ok(waits.take(MAX_ROWS).collect())
}
