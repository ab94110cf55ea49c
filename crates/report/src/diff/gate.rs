//! Limits on how much a total may grow.

use super::{amount, percent};
use crate::Sizes;
use costscope_model::{Caveat, CaveatKind, Caveats, Comparison, Effect, Measure};
use costscope_text::printable;
use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub measure: Measure,
    pub percent: f64,
}

impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let limit = text.split_once('=').and_then(|(name, share)| {
            let measure = Measure::named(name.trim())?;
            let percent = share.trim().strip_suffix('%')?.trim_end().parse().ok()?;
            (0.0..f64::INFINITY).contains(&percent).then_some(Self { measure, percent })
        });
        limit.ok_or_else(|| {
            let names = Measure::ALL.map(Measure::name).join(", ");
            format!("write MEASURE=PERCENT% with a decimal point, such as alloc=2.5%; the measures are {names}")
        })
    }
}

/// Why a limit cannot be checked. To pass then would hide a regression.
#[derive(Debug, thiserror::Error, PartialEq)]
pub enum Ungated {
    #[error("the files do not both have `{}` by stack, so no limit on it can be checked; record both with `costscope run` (and --heap for `retained`), or with GHC's +RTS -P or -hc", .0.name())]
    Missing(Measure),
    #[error("no limit on `{}` can be checked. {}", .0.name(), printable(&.1.text))]
    Unsound(Measure, Caveat),
    #[error("a file is partial, so no limit can be checked; record it again")]
    Truncated,
}

pub struct Verdict {
    pub limit: Limit,
    pub amounts: [u64; 2],
    pub is_exceeded: bool,
}

/// Whether a caveat keeps the totals of a measure from being compared.
fn is_obstacle(caveat: &Caveat, measure: Measure, is_focused: bool) -> bool {
    // What a throttled function allocates is charged to its caller, perhaps outside the focus.
    let moves_allocation = caveat.kind == CaveatKind::Throttled && measure != Measure::Time;
    match caveat.kind.effect() {
        _ if is_focused && moves_allocation => true,
        Effect::Gap | Effect::Inexact => caveat.measures.contains(measure),
        Effect::Misplaced => is_focused && caveat.measures.contains(measure),
        Effect::Chosen | Effect::Remark => false,
    }
}

impl Limit {
    /// Checks a limit, which growth exceeds only if it also passes the noise. `caveats` are those
    /// of the comparison.
    pub fn check(self, comparison: &Comparison, caveats: &Caveats) -> Result<Verdict, Ungated> {
        let Self { measure, percent } = self;
        let obstacle = caveats.iter().find(|it| is_obstacle(it, measure, comparison.is_focused));
        if !comparison.measures.contains(&measure) {
            return Err(Ungated::Missing(measure));
        } else if let Some(caveat) = obstacle {
            return Err(Ungated::Unsound(measure, caveat.clone()));
        } else if comparison.accuracies.iter().any(|accuracy| accuracy.is_truncated) {
            return Err(Ungated::Truncated);
        }
        let amounts @ [old, new] = comparison.total[measure];
        let growth = new.saturating_sub(old);
        let is_exceeded = 100.0 * growth as f64 > percent * old as f64
            && growth > comparison.total_noise(measure);
        Ok(Verdict { limit: self, amounts, is_exceeded })
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Limit { measure, percent: limit } = self.limit;
        let [old, new] = self.amounts.map(|it| amount(measure, it, Sizes::Exact));
        let change = percent(self.amounts).map_or(String::new(), |it| format!(" ({it:+.2}%)"));
        let verdict = match percent(self.amounts) {
            _ if self.is_exceeded => "above",
            Some(change) if change > limit => "which is within noise, and so passes",
            _ => "within",
        };
        write!(
            out,
            "{} went from {old} to {new}{change}, {verdict} the limit of {limit}%",
            measure.name()
        )
    }
}
