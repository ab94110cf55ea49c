//! From groups of tasks to rows: which function leads, and which links are worth showing.

use super::AwaitsQuestion;
use costscope_model::{
    AwaitLink, AwaitPoint, CentreKind, Classifier, CostCentre, Origin, PointId, Profile, TaskGroup,
    TaskKind, TaskState,
};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

/// Whose a function is. A chain is told in terms of the nearest that it has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    Own,
    Package,
    Runtime,
    /// A future that is written by hand.
    NoFunction,
}

pub struct Row {
    /// The tasks, with only the links that are shown.
    pub group: TaskGroup,
    /// The index of the link that the row goes by.
    pub lead: usize,
}

/// The indices of the links right below one.
pub fn children(links: &[AwaitLink], parent: usize) -> impl Iterator<Item = usize> {
    let depth = links[parent].depth;
    let below = (parent + 1..links.len()).take_while(move |&it| links[it].depth > depth);
    below.filter(move |&it| links[it].depth - 1 == depth)
}

impl Row {
    pub fn place(&self) -> (PointId, TaskState, TaskKind) {
        (self.group.links[self.lead].point, self.group.state, self.group.kind)
    }
}

/// The innermost near function, as long as only one branch has any.
fn lead(links: &[AwaitLink], is_near: impl Fn(&AwaitLink) -> bool) -> usize {
    let has_near = |&top: &usize| {
        let below = links[top + 1..].iter().take_while(|it| it.depth > links[top].depth);
        is_near(&links[top]) || below.into_iter().any(&is_near)
    };
    let way = std::iter::successors(Some(0), |&at| {
        let mut branches = children(links, at).filter(has_near);
        branches.next().filter(|_| branches.next().is_none())
    });
    let innermost = way.filter(|&it| is_near(&links[it])).last();
    innermost.or_else(|| links.iter().position(is_near)).unwrap_or(0)
}

/// Keeps the root, the near functions and what they await. Of a `select!` or a `Timeout` there, it
/// also keeps the branches.
fn shown(
    links: &[AwaitLink],
    distance: impl Fn(&AwaitLink) -> Distance,
    near: Distance,
) -> Vec<AwaitLink> {
    #[derive(Clone, Copy)]
    struct Above {
        depth: u8,
        is_near: bool,
        shows_children: bool,
    }
    let (mut kept, mut way) = (Vec::new(), Vec::<Above>::new());
    for link in links {
        way.truncate(link.depth.into());
        let (parent, distance) = (way.last().copied(), distance(link));
        let is_near = distance == near && near != Distance::NoFunction;
        let is_shown = is_near || parent.is_none_or(|it| it.shows_children);
        let depth = parent.map_or(0, |it| it.depth);
        kept.extend(is_shown.then_some(AwaitLink { depth, ..*link }));
        let is_fork = distance == Distance::NoFunction && parent.is_none_or(|it| it.is_near);
        way.push(Above {
            depth: depth.saturating_add(is_shown.into()),
            is_near,
            shows_children: is_near || is_fork,
        });
    }
    kept
}

pub struct Rows {
    /// For each point, how far it is from the user's code, and whether the pattern matches it.
    points: Vec<(Distance, bool)>,
    is_whole: bool,
}

impl Rows {
    pub fn new(profile: &Profile, question: &AwaitsQuestion) -> Self {
        let classifier = Classifier::new(profile);
        let describe = |point: &AwaitPoint| {
            let source = point.source.clone();
            let centre =
                CostCentre { source, ..CostCentre::new(CentreKind::Function, &*point.name, "") };
            let distance = match classifier.origin(&centre) {
                _ if !point.is_function => Distance::NoFunction,
                Origin::Own => Distance::Own,
                Origin::Package(name) if !["tokio", "futures-util"].contains(&&*name) => {
                    Distance::Package
                }
                _ => Distance::Runtime,
            };
            (distance, question.pattern.as_ref().is_none_or(|it| it.matches_path(&point.name)))
        };
        let points = profile.heap.names.points.iter().map(describe).collect();
        Self { points, is_whole: question.is_whole }
    }

    pub fn is_wanted(&self, group: &TaskGroup) -> bool {
        group.links.iter().any(|it| self.points[it.point.index()].1)
    }

    fn row(&self, group: &TaskGroup) -> Row {
        let distance = |link: &AwaitLink| self.points[link.point.index()].0;
        let near = group.links.iter().map(distance).min().unwrap_or(Distance::NoFunction);
        let links = match self.is_whole {
            true => group.links.clone(),
            false => shown(&group.links, distance, near),
        };
        let lead = lead(&links, |it| near != Distance::NoFunction && distance(it) == near);
        Row { group: TaskGroup { links, ..*group }, lead }
    }

    /// The rows of one census, from the one with most tasks.
    pub fn of(&self, groups: &[TaskGroup]) -> Vec<Row> {
        let mut rows = BTreeMap::new();
        for row in groups.iter().filter(|it| self.is_wanted(it)).map(|it| self.row(it)) {
            match rows.entry(row.group.key()) {
                Entry::Vacant(entry) => _ = entry.insert(row),
                Entry::Occupied(mut entry) => {
                    entry.get_mut().group.absorb(&row.group.links, row.group.amounts)
                }
            }
        }
        let mut rows = Vec::from_iter(rows.into_values());
        rows.sort_by_key(|it| Reverse((it.group.amounts.tasks, it.group.amounts.retained_bytes)));
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use costscope_model::TaskAmounts;

    const POINTS: &str = "abPQRTU";

    /// The shown links and the lead of a chain such as `P0 a1 T2`, where a digit is a depth. `a` and
    /// `b` are own functions, `P` and `Q` a package's, `R` the runtime's, and `T` and `U` types.
    fn row(chain: &str) -> (String, char) {
        use Distance::*;
        let distances = [Own, Own, Package, Package, Runtime, NoFunction, NoFunction];
        let rows = Rows { points: distances.map(|it| (it, true)).into(), is_whole: false };
        let link = |word: &str| AwaitLink {
            depth: word[1..].parse().unwrap(),
            point: PointId(POINTS.find(&word[..1]).unwrap() as u32),
            futures: 1,
        };
        let Row { group, lead } = rows.row(&TaskGroup {
            kind: TaskKind::Spawned,
            state: TaskState::Suspended,
            links: chain.split(' ').map(link).collect(),
            amounts: TaskAmounts::default(),
        });
        let letter = |it: &AwaitLink| char::from(POINTS.as_bytes()[it.point.index()]);
        let words = group.links.iter().map(|it| format!("{}{}", letter(it), it.depth));
        (Vec::from_iter(words).join(" "), letter(&group.links[lead]))
    }

    #[test]
    fn the_innermost_own_function_leads_and_libraries_keep_only_their_entry() {
        assert_eq!(row("P0 T1 U2 a3 Q4 T5 b6 R7 R8 T9"), ("P0 a1 Q2 b3 R4".into(), 'b'));
    }

    #[test]
    fn a_fork_of_own_functions_is_led_by_the_one_above_it() {
        assert_eq!(row("a0 T1 b2 R3 a2 U3"), ("a0 T1 b2 R3 a2 U3".into(), 'a'));
        assert_eq!(row("a0 T1 b2 R3 U2"), ("a0 T1 b2 R3 U2".into(), 'b'));
    }

    #[test]
    fn a_chain_without_own_code_is_led_by_a_package_or_else_by_its_root() {
        assert_eq!(row("R0 P1 Q2 R3 T4"), ("R0 P1 Q2 R3".into(), 'Q'));
        assert_eq!(row("T0 U1 T2"), ("T0 U1".into(), 'T'));
    }
}
