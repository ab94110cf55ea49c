//! Amounts from a report's rounded percentages.
//!
//! Taken one by one, thousands of rows of 0.0 would lose much of the total. Each row's inherited share
//! bounds its subtree, so amounts are chosen that agree with every printed figure and add up.

#[derive(Clone, Copy, Debug)]
pub struct Shares {
    /// The parent's row. The root is its own parent, and every other row comes after its parent.
    pub parent: usize,
    pub individual: f32,
    pub inherited: f32,
}

#[derive(Clone, Copy, Debug, Default)]
struct Range {
    least: u128,
    likeliest: u128,
    most: u128,
}

impl Range {
    /// The amounts that print as this percentage.
    fn of(percent: f32, total: u64) -> Self {
        let twentieths = 2 * (10.0 * percent.clamp(0.0, 100.0)).round() as u128;
        let total = u128::from(total);
        let likeliest = (twentieths * total + 1000) / 2000;
        let least = (twentieths.saturating_sub(1) * total).div_ceil(2000);
        let most = (twentieths + 1) * total / 2000;
        Self { least: least.min(likeliest), likeliest, most: most.max(likeliest) }
    }

    fn add(&mut self, more: Self) {
        self.least += more.least;
        self.likeliest += more.likeliest;
        self.most += more.most;
    }

    fn within(self, bounds: Self) -> Self {
        let clamp = |amount: u128| amount.clamp(bounds.least, bounds.most);
        Self { least: clamp(self.least), likeliest: clamp(self.likeliest), most: clamp(self.most) }
    }

    /// Gives a part its share of `amount`. Takes that share off `amount`, and the part's bounds off
    /// these bounds.
    fn give(&mut self, part: Self, amount: &mut u128) -> u128 {
        let share = |gap: u128, own: u128, all: u128| {
            gap.saturating_mul(own).checked_div(all).unwrap_or(0).min(own)
        };
        let given = if *amount >= self.likeliest {
            part.likeliest
                + share(
                    *amount - self.likeliest,
                    part.most - part.likeliest,
                    self.most - self.likeliest,
                )
        } else {
            part.likeliest
                - share(
                    self.likeliest - *amount,
                    part.likeliest - part.least,
                    self.likeliest - self.least,
                )
        };
        self.least -= part.least;
        self.likeliest -= part.likeliest;
        self.most -= part.most;
        *amount = amount.saturating_sub(given);
        given
    }
}

pub fn nearest(percent: f32, total: u64) -> u64 {
    Range::of(percent, total).likeliest as u64
}

/// Each row's individual amount, and whether the rows account for all that they inherit.
pub fn amounts(rows: &[Shares], total: u64) -> (Vec<u64>, bool) {
    let own = |row: usize| Range::of(rows[row].individual, total);
    let mut parts: Vec<_> = (0..rows.len()).map(own).collect();
    let (mut whole, mut is_whole) = (parts.clone(), true);
    for (index, row) in rows.iter().enumerate().rev() {
        let stated = Range::of(row.inherited, total);
        is_whole &= stated.least <= parts[index].most;
        whole[index] = stated.within(parts[index]);
        if index > 0 {
            parts[row.parent].add(whole[index]);
        }
    }
    let mut left = vec![0; rows.len()];
    let amount = |(index, row): (usize, &Shares)| {
        left[index] = match index {
            0 => whole[0].likeliest,
            _ => parts[row.parent].give(whole[index], &mut left[row.parent]),
        };
        parts[index].give(own(index), &mut left[index]).try_into().unwrap_or(u64::MAX)
    };
    (rows.iter().enumerate().map(amount).collect(), is_whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(parent: usize, individual: f32, inherited: f32) -> Shares {
        Shares { parent, individual, inherited }
    }

    #[test]
    fn rows_that_round_to_nothing_share_what_their_parent_inherits() {
        let mut rows = vec![row(0, 98.0, 100.0), row(0, 0.0, 2.0)];
        rows.extend([row(1, 0.0, 0.0); 99]);
        let (amounts, is_whole) = amounts(&rows, 1_000_000);
        assert!(is_whole);
        assert_eq!(amounts[0], 980_000);
        assert!(amounts[1..].iter().all(|&it| it == 200), "{amounts:?}");
    }

    #[test]
    fn few_ticks_come_back_exactly() {
        let rows = [row(0, 0.0, 100.0), row(0, 8.3, 41.7), row(1, 33.3, 33.3), row(0, 58.3, 58.3)];
        assert_eq!(amounts(&rows, 12), (vec![0, 1, 4, 7], true));
        assert!(!amounts(&rows[..3], 12).1);
    }
}
