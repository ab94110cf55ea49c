//! Which branches of the tree of holders get a line.

use costscope_model::{Branch, HolderTree, Live, PathId, push_field};

/// About how many places are listed, unless all are asked for.
const MAX_PLACES: usize = 48;

/// A line, with those under it.
pub struct Item {
    /// The fields on the way from the line above.
    pub label: String,
    pub branch: usize,
    /// All that the line's first field leads to.
    pub total: Live,
    pub children: Vec<Item>,
    /// What lies further on and has no line, and at how many places.
    pub rest: (Live, usize),
}

pub struct Outliner<'a> {
    tree: &'a HolderTree,
    /// The fewest bytes that get a line. `None` leaves nothing out.
    least: Option<u64>,
    /// The paths that have rivals, which are never passed over.
    contested: &'a [PathId],
}

fn places(tree: &HolderTree, branch: usize) -> usize {
    tree.below(branch).filter(|it| !it.holdings.is_empty()).count()
}

impl<'a> Outliner<'a> {
    pub fn new(tree: &'a HolderTree, contested: &'a [PathId], is_limited: bool) -> Self {
        let blocks = tree.branches.iter().filter(|it| it.block_type.is_some() && !is_waypoint(it));
        let mut totals: Vec<_> = blocks.map(|it| it.total.bytes).collect();
        totals.sort_unstable_by(|a, b| b.cmp(a));
        let crowded = totals.get(MAX_PLACES).map_or(0, |bytes| bytes.saturating_add(1));
        Self {
            tree,
            contested,
            least: is_limited.then_some(crowded.max(tree.branches[0].total.bytes / 400)),
        }
    }

    /// The outline of a root. Its largest branch is listed, however small.
    pub fn root(&self, root: usize) -> Item {
        let least = self.least.map(|least| least.min(self.tree.branches[root].total.bytes / 3));
        Self { least, ..*self }.item(String::new(), &[root])
    }

    fn notable(&self, branch: usize) -> &[usize] {
        let children = &self.tree.branches[branch].children;
        let is_notable =
            |&&it: &&usize| self.tree.branches[it].total.bytes >= self.least.unwrap_or(0);
        let count = children.iter().take_while(is_notable).count();
        // A field that leads to one place is as short with that place as without.
        let is_field = self.tree.branches[branch].block_type.is_none();
        &children[..if is_field && children.len() == 1 { 1 } else { count }]
    }

    /// The line for a branch. It goes on past fields and waypoints for as long as the way does not fork.
    fn line(&self, first: usize) -> Item {
        let (mut label, mut is_in_field, mut way) = (String::new(), false, vec![first]);
        loop {
            let at = way[way.len() - 1];
            let branch = &self.tree.branches[at];
            if is_in_field && !label.ends_with([']', '}', '…']) && branch.label.starts_with('.') {
                label += &branch.label;
            } else {
                push_field(&mut label, &branch.label);
            }
            if branch.is_guessed && !label.ends_with('?') {
                label += if label.is_empty() { "?" } else { " ?" };
            }
            is_in_field = branch.block_type.is_none();
            let is_contested = branch.path.is_some_and(|it| self.contested.contains(&it));
            let may_pass = branch.holdings.is_empty()
                || self.least.is_some() && is_waypoint(branch) && !is_contested;
            match *self.notable(at) {
                [only] if may_pass => way.push(only),
                _ => return self.item(label, &way),
            }
        }
    }

    /// `way` has the branches that the line stands for.
    fn item(&self, label: String, way: &[usize]) -> Item {
        let (branches, branch) = (&self.tree.branches, way[way.len() - 1]);
        let children = self.notable(branch).iter().map(|&child| self.line(child)).collect();
        let folded = way.iter().flat_map(|&it| &branches[it].children[self.notable(it).len()..]);
        let rest = (
            folded.clone().map(|&it| branches[it].total).sum(),
            folded.map(|&it| places(self.tree, it)).sum(),
        );
        Item { label, branch, total: branches[way[0]].total, children, rest }
    }
}

/// Whether a branch's blocks only lead on to far more.
fn is_waypoint(branch: &Branch) -> bool {
    branch.own.blocks <= 2 && branch.own.bytes < branch.total.bytes / 20
}
