//! Gathers censuses in bounded space.

use costscope_model::GhcCensus;

const MAX_CENSUSES: usize = 20_000;
const MAX_ROWS: usize = 1 << 20;
/// Thinning keeps this many censuses, however large they are, since a chart needs some.
const FEWEST_CENSUSES: usize = 32;

#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub peak: u64,
    pub sum: f64,
    pub sum_of_squares: f64,
    /// One more than the number of the latest census that had the band, and the band's row in it.
    latest: (u64, usize),
}

#[derive(Default)]
pub struct Censuses {
    /// Each band's sums over every census, kept or not.
    pub sums: Vec<Sums>,
    pub count: u64,
    /// The first census, then the largest of each run of 2 to the power `shift`, each with its total.
    kept: Vec<(u64, GhcCensus)>,
    shift: u32,
    rows: usize,
    latest: GhcCensus,
}

impl Censuses {
    /// Adds a census. A band may have more than one row.
    pub fn add(&mut self, time_us: u64, rows: &[(u32, u64)]) {
        let census = &mut self.latest;
        // The mutator's clock can step back in a retainer profile.
        (census.number, census.time_us) = (self.count, time_us.max(census.time_us));
        census.rows.clear();
        self.count += 1;
        for &(band, bytes) in rows {
            if band as usize >= self.sums.len() {
                self.sums.resize(band as usize + 1, Sums::default());
            }
            let latest = &mut self.sums[band as usize].latest;
            if latest.0 == self.count {
                census.rows[latest.1].1 = census.rows[latest.1].1.saturating_add(bytes);
            } else {
                *latest = (self.count, census.rows.len());
                census.rows.push((band, bytes));
            }
        }
        for &(band, bytes) in &census.rows {
            let sums = &mut self.sums[band as usize];
            sums.peak = sums.peak.max(bytes);
            sums.sum += bytes as f64;
            sums.sum_of_squares += (bytes as f64).powi(2);
        }
        let census = census.clone();
        self.keep(census.total(), census);
        while self.kept.len() > MAX_CENSUSES
            || self.kept.len() > FEWEST_CENSUSES && self.rows > MAX_ROWS
        {
            (self.shift, self.rows) = (self.shift + 1, 0);
            std::mem::take(&mut self.kept).into_iter().for_each(|(total, it)| self.keep(total, it));
        }
    }

    fn keep(&mut self, total: u64, census: GhcCensus) {
        if let [_, .., (rival_total, rival)] = &self.kept[..]
            && rival.number >> self.shift == census.number >> self.shift
        {
            if *rival_total > total {
                return;
            }
            self.rows -= rival.rows.len();
            self.kept.pop();
        }
        self.rows += census.rows.len();
        self.kept.push((total, census));
    }

    pub fn into_kept(self) -> Vec<GhcCensus> {
        let lacks_latest = self.kept.last().is_some_and(|(_, it)| it.number != self.latest.number);
        self.kept.into_iter().map(|it| it.1).chain(lacks_latest.then_some(self.latest)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_the_first_the_largest_the_last_and_every_bands_peak() {
        let mut censuses = Censuses::default();
        for at in 0..100_000 {
            let spike = |when, bytes| if at == when { bytes } else { 1 };
            let rows = [(0, 200_000 - at), (1, spike(50_001, 900_000)), (2, spike(50_002, 70))];
            censuses.add(at, &rows);
        }
        assert_eq!(censuses.sums[2].peak, 70);
        let numbers: Vec<_> = censuses.into_kept().iter().map(|it| it.number).collect();
        assert!((10_000..=20_001).contains(&numbers.len()), "{}", numbers.len());
        assert!([0, 50_001, 99_999].iter().all(|it| numbers.contains(it)));
    }
}
