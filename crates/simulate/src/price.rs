//! How many cycles a step of work takes.

use crate::{Error, WhatIf};
use costscope_model::TaskSiteId;
use costscope_model::simulation::{CycleCosts, Machine};
use costscope_model::tasks::{Amount, Instructions, TaskGraph, Work};

/// The mix of instructions that is assumed where none were sampled.
const USUAL_MIX: Instructions = [40, 20, 25, 10, 5];

pub struct Prices {
    cycles_per_ns: f64,
    costs: CycleCosts,
    /// For each site, how much dearer its instructions are than at the default costs.
    /// Empty if all costs are the defaults, at which measured time stays as it is.
    dearness: Vec<f64>,
    speed_ups: Vec<(Vec<bool>, f64)>,
}

fn cost_of(counts: &Instructions, costs: &CycleCosts) -> f64 {
    counts
        .iter()
        .zip(costs.of_instructions())
        .map(|(&count, cost)| count as f64 * cost as f64)
        .sum()
}

impl Prices {
    pub fn new(graph: &TaskGraph, machine: &Machine, what_ifs: &[WhatIf]) -> Result<Self, Error> {
        let costs = machine.costs;
        let sampled = |site| graph.mixes.get(&site).filter(|&&mix| mix != [0; 5]);
        let dearness = |site| {
            let mix = sampled(Some(TaskSiteId(site))).or(sampled(None)).unwrap_or(&USUAL_MIX);
            cost_of(mix, &costs) / cost_of(mix, &CycleCosts::GRANSIM)
        };
        let is_changed = costs.work_only() != CycleCosts::GRANSIM.work_only();
        let speed_ups = what_ifs.iter().map(|it| Ok((it.sites(graph)?, it.factor)));
        Ok(Self {
            cycles_per_ns: machine.clock_ghz,
            costs,
            dearness: (0..graph.sites.len() as u32).filter(|_| is_changed).map(dearness).collect(),
            speed_ups: speed_ups.collect::<Result<_, _>>()?,
        })
    }

    pub fn rescales_time(&self) -> bool {
        !self.dearness.is_empty()
    }

    pub fn sleep(&self, ns: u64) -> u64 {
        (ns as f64 * self.cycles_per_ns + 0.5) as u64
    }

    #[inline]
    pub fn work(&self, work: &Work, site: TaskSiteId, task_site: TaskSiteId) -> u64 {
        let allocating = |costs: &CycleCosts| work.allocations as f64 * costs.heapalloc_cost as f64;
        let mut cycles = match (&work.amount, self.dearness.get(site.index())) {
            (Amount::Time(ns), None) => *ns as f64 * self.cycles_per_ns,
            (Amount::Time(ns), Some(dearness)) => {
                let measured = *ns as f64 * self.cycles_per_ns;
                let heap = allocating(&CycleCosts::GRANSIM).min(measured);
                let heap_dearness =
                    self.costs.heapalloc_cost as f64 / CycleCosts::GRANSIM.heapalloc_cost as f64;
                (measured - heap) * dearness + heap * heap_dearness
            }
            (Amount::Counts(counts), _) => cost_of(counts, &self.costs) + allocating(&self.costs),
        };
        for (sites, factor) in &self.speed_ups {
            if sites[site.index()] || sites[task_site.index()] {
                cycles /= factor;
            }
        }
        (cycles + 0.5) as u64
    }
}
