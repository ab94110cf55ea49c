//! Our `.prof` and JSON, held against what GHC 9.0.2 wrote for the same figures.

use costscope_formats::ghc::{self, prof::Detail};
use costscope_model::{CentreKind, CostCentre, Costs, Measure, Node, Profile, Run, Tree};

const PROF: &str = include_str!("samples/nfib-P.prof");
const JSON: &str = include_str!("samples/nfib-pj.json");

/// The tree of GHC's report, less what our model has no room for: source spans and GHC's own ids.
fn ghc_rows() -> Vec<(usize, Vec<&'static str>)> {
    let rows = PROF.lines().skip_while(|line| !line.starts_with("MAIN "));
    rows.map(|row| (row.len() - row.trim_start().len(), row.split_whitespace().collect())).collect()
}

fn profile_and_tree() -> (Profile, Tree) {
    let mut tree = Tree::default();
    let mut path = Vec::new();
    for (depth, cells) in ghc_rows() {
        let centre = CostCentre::new(CentreKind::BuiltIn, cells[0], cells[1]);
        if !tree.centres.contains(&centre) {
            tree.centres.push(centre.clone());
        }
        let individual = Costs::of(Measure::Time, cells[9].parse().unwrap())
            .with(Measure::Bytes, cells[10].parse().unwrap());
        path.truncate(depth);
        let (parent, centre) = (
            *path.last().unwrap_or(&0),
            tree.centres.iter().position(|known| *known == centre).unwrap(),
        );
        path.push(tree.nodes.len());
        tree.nodes.push(Node {
            parent,
            centre,
            entries: cells[4].parse().unwrap(),
            individual,
            inherited: Costs::default(),
            ..Node::default()
        });
        path.iter().for_each(|&node| tree.nodes[node].inherited += individual);
    }
    tree.total = tree.nodes[0].inherited;
    (
        Profile::new(Run { command: vec!["./nfib".into()], tick_ns: 1_000_000, ..Run::default() }),
        tree,
    )
}

#[test]
fn every_line_of_a_prof_file_is_spaced_as_ghc_spaces_it() {
    let (profile, tree) = profile_and_tree();
    let mut written = Vec::new();
    ghc::prof::write(&profile, &tree, Detail::Amounts, &mut written).unwrap();
    let written = String::from_utf8(written).unwrap();
    // Cuts out what lies between the module's first letters and the figures. GHC's hidden centres widen that.
    let comparable = |report: &str| {
        let lines: Vec<Vec<char>> =
            report.lines().skip(1).map(|line| line.chars().collect()).collect();
        let mut cut = 0..0;
        let mut kept = Vec::new();
        for (index, line) in lines.iter().enumerate() {
            let heading: String = lines
                [index + usize::from(line.iter().collect::<String>().ends_with("inherited"))]
            .iter()
            .collect();
            if let Some(start) = heading.find("MODULE").map(|at| at + "MODULE".len()) {
                cut = start
                    ..heading
                        .find("no.")
                        .map_or_else(|| heading.find(" %time").unwrap(), |at| at + 3);
            }
            kept.push(
                line.iter()
                    .enumerate()
                    .filter(|(at, _)| !cut.contains(at))
                    .map(|(_, letter)| letter)
                    .collect::<String>(),
            );
        }
        // Ties are broken by GHC's ids.
        kept.sort();
        kept
    };
    let (ours, ghcs) = (comparable(&written), comparable(PROF));
    assert_eq!(ours.len(), ghcs.len());
    ours.iter().zip(&ghcs).for_each(|(ours, ghcs)| assert_eq!(ours, ghcs));
}

#[test]
fn json_has_ghcs_keys_in_ghcs_order() {
    let (profile, tree) = profile_and_tree();
    let mut written = Vec::new();
    ghc::json::write(&profile, &tree, &mut written).unwrap();
    let keys = |text: &str| {
        let mut keys: Vec<String> = Vec::new();
        for key in text.split("\":").filter_map(|before| Some(before.rsplit_once('"')?.1)) {
            if !keys.iter().any(|known| known == key) {
                keys.push(key.into());
            }
        }
        keys
    };
    assert_eq!(keys(str::from_utf8(&written).unwrap()), keys(JSON));
    let parsed: serde_json::Value = serde_json::from_slice(&written).unwrap();
    assert_eq!(
        (&parsed["total_ticks"], &parsed["total_alloc"]),
        (&529.into(), &145_370_784.into())
    );
}
