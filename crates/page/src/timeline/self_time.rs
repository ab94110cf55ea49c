//! When each stack of a trace spent its time, so that the page can sum a range of it.

use crate::stacks::TickRow;
use costscope_model::Tree;
use costscope_model::recursion::Cutter;
use rustc_hash::FxHashMap;

pub struct SelfTime<'a> {
    tree: &'a Tree,
    /// The node that a centre leads to from a node.
    steps: FxHashMap<(u32, u32), u32>,
    cutter: Cutter<usize, usize>,
    start_ns: u64,
    pub bucket_ns: u64,
    bucket: u64,
    /// Each node's time in the current bucket. `spenders` lists the nodes that have any.
    spent_ns: Vec<u64>,
    spenders: Vec<u32>,
    pub samples: Vec<TickRow>,
    /// For each centre, whether the recursion rule has cut it off a stack.
    pub is_cut_off: Vec<bool>,
}

impl<'a> SelfTime<'a> {
    pub fn new(tree: &'a Tree, start_ns: u64, end_ns: u64) -> Self {
        const MAX_BUCKETS: u64 = 500;
        let min_ns = (end_ns - start_ns) / MAX_BUCKETS + 1;
        let round = [1, 2, 5, 10].map(|it| it * 10u64.pow(min_ns.ilog10()));
        let nodes = (0..).zip(&tree.nodes).skip(1);
        Self {
            tree,
            steps: nodes.map(|(index, it)| ((it.parent as u32, it.centre as u32), index)).collect(),
            cutter: Cutter::default(),
            start_ns,
            bucket_ns: round.into_iter().find(|&it| it >= min_ns).unwrap_or(min_ns),
            bucket: 0,
            spent_ns: vec![0; tree.nodes.len()],
            spenders: Vec::new(),
            samples: Vec::new(),
            is_cut_off: vec![false; tree.centres.len()],
        }
    }

    /// The node that calling `centre` leads to. Where the tree has no such child, the recursion
    /// rule has cut the stack back.
    pub fn step(&mut self, from: u32, centre: u32) -> u32 {
        let nodes = &self.tree.nodes;
        *self.steps.entry((from, centre)).or_insert_with(|| {
            let split = |node: usize| (nodes[node].parent, nodes[node].centre);
            let from = from as usize;
            let to = self.cutter.cut_back(from, centre as usize, split).unwrap_or(from);
            let outwards = std::iter::successors(Some(from), |&it| Some(nodes[it].parent));
            outwards
                .take_while(|&it| it != to)
                .for_each(|it| self.is_cut_off[nodes[it].centre] = true);
            to as u32
        })
    }

    pub fn charge(&mut self, lane: u32, node: u32, from_ns: u64, to_ns: u64) {
        let [mut from_ns, to_ns] = [from_ns, to_ns].map(|it| it.saturating_sub(self.start_ns));
        while from_ns < to_ns {
            let bucket_end_ns = (self.bucket + 1).saturating_mul(self.bucket_ns);
            if from_ns >= bucket_end_ns {
                self.flush(lane);
                self.bucket = from_ns / self.bucket_ns;
                continue;
            }
            let (spent_ns, until_ns) =
                (&mut self.spent_ns[node as usize], to_ns.min(bucket_end_ns));
            if *spent_ns == 0 {
                self.spenders.push(node);
            }
            *spent_ns += until_ns - from_ns;
            from_ns = until_ns;
        }
    }

    /// Turns the current bucket into samples. Must follow each thread's last event.
    pub fn flush(&mut self, lane: u32) {
        let bucket = std::mem::take(&mut self.bucket) as u32;
        for node in self.spenders.drain(..) {
            let ticks = std::mem::take(&mut self.spent_ns[node as usize]);
            self.samples.push(TickRow { lane, node, bucket, place: 0, ticks });
        }
    }
}
