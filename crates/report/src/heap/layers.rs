//! Which bands a chart draws, and in what order. The choices are those of hp2ps.

use super::table::other;
use costscope_model::{Band, Bands};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    /// The band with the highest peak at the bottom. Bands are then also chosen by peak, and
    /// otherwise by area.
    Peak,
    /// The band with the largest area on top.
    Area,
    /// The roughest band on top.
    Deviation,
    Name,
}

#[derive(Clone, Copy, Debug)]
pub struct Layering {
    /// The most bands to draw. The last of them sums the rest.
    pub max_bands: Option<usize>,
    /// The smallest bands that together stay under this share of the area count among the rest.
    pub threshold_percent: f64,
    pub order: Order,
    pub is_reversed: bool,
}

pub struct Layers {
    /// The bands that are drawn by themselves, in the order of the legend.
    pub listed: Vec<usize>,
    pub other: Option<Band>,
    /// Whether the legend starts with the band on top.
    pub is_top_down: bool,
}

impl Layering {
    pub(super) fn layers(&self, bands: &Bands) -> Layers {
        let (mut listed, spreads) = (bands.ranked(), bands.spreads());
        let area = |band: usize| spreads[band].0;
        let mut by_area = listed.clone();
        by_area.sort_by(|&one, &other| area(other).total_cmp(&area(one)));
        let mut room =
            by_area.iter().map(|&band| area(band)).sum::<f64>() * self.threshold_percent / 100.0;
        let mut is_trace = vec![false; listed.len()];
        for &band in by_area.iter().rev() {
            room -= area(band);
            is_trace[band] = room > 0.0;
        }
        if self.order != Order::Peak {
            listed = by_area;
        }
        let (mut listed, mut rest): (Vec<_>, Vec<_>) =
            listed.into_iter().partition(|&it| !is_trace[it]);
        if let Some(most) = self.max_bands.filter(|&most| listed.len() + rest.len().min(1) > most) {
            rest.extend(listed.drain(most.saturating_sub(1)..));
        }
        match self.order {
            Order::Peak | Order::Area => {}
            Order::Deviation => {
                listed.sort_by(|&one, &other| spreads[other].1.total_cmp(&spreads[one].1))
            }
            Order::Name => listed.sort_by_key(|&band| &bands.bands[band].label),
        }
        let is_top_down = (self.order != Order::Peak) != self.is_reversed;
        Layers { listed, other: (!rest.is_empty()).then(|| other(bands, &rest)), is_top_down }
    }
}
