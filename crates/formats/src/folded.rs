//! Folded stacks, as flame graph tools read them: `MAIN;main;parse 12`.

use crate::marked_label;
use costscope_model::{Node, Tree};
use costscope_text::printable;
use std::io::{self, Write};

pub fn write(tree: &Tree, weight: impl Fn(&Node) -> u64, out: &mut impl Write) -> io::Result<()> {
    let labels: Vec<_> = tree
        .centres
        .iter()
        .map(|centre| printable(&marked_label(centre)).replace(';', ","))
        .collect();
    let mut path: Vec<&str> = Vec::new();
    for (index, depth) in tree.in_order(|index| &labels[tree.nodes[index].centre]) {
        let node = &tree.nodes[index];
        path.truncate(depth);
        path.push(&labels[node.centre]);
        if weight(node) > 0 {
            writeln!(out, "{} {}", path.join(";"), weight(node))?;
        }
    }
    Ok(())
}
