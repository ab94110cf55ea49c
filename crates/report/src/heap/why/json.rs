//! `why --json`. See docs/json.md.

use super::{Holders, Origin, Question, Subject, subject};
use crate::json::{begin, census_row, ghc_census_row};
use crate::{NoHeap, heap_caveats};
use costscope_model::{HeapFilter, HolderTree, Holding, Live, Path, Profile};
use serde_json::json;
use std::cmp::Reverse;
use std::io::Write;

pub fn write_why_json(
    profile: &Profile,
    filter: &HeapFilter,
    question: &Question,
    out: &mut impl Write,
) -> Result<(), NoHeap> {
    let caveats = heap_caveats(profile, filter);
    if let Some(heap) = profile.ghc_heap() {
        let Holders { census, earlier, sets, .. } = Holders::new(profile, heap, filter, question)?;
        let mut object = begin(profile, &caveats, out)?;
        object.field("census", ghc_census_row(&heap.censuses[census]))?;
        object.field("since", earlier.map(|at| ghc_census_row(&heap.censuses[at])))?;
        let rows = sets.iter().map(|(band, bytes)| {
            json!({"retainer_set": band.label, "members": band.members, "bytes": bytes})
        });
        object.rows("holdings", rows)?;
        return Ok(object.end()?);
    }
    let subject = subject(profile, filter, question)?;
    let &Subject { census, earlier, ref stacks, .. } = &subject;
    let (names, mut object) = (&profile.heap.names, begin(profile, &caveats, out)?);
    object.field("census", census_row(profile, census))?;
    object.field("since", earlier.map(|it| census_row(profile, it)))?;
    let mut roots: Vec<_> = census.walk.iter().flat_map(|walk| &walk.retained).collect();
    roots.retain(|(path, _)| matches!(names.paths[path.index()], Path::Root(_)));
    roots.sort_by_key(|(_, live)| Reverse(live.bytes));
    let root = |&&(path, live): &&(_, Live)| json!({"root": names.path_label(path), "bytes": live.bytes, "blocks": live.blocks});
    object.rows("roots", roots.iter().map(root))?;
    let [amounts, mappings] = [&subject.amounts, &subject.mappings].map(|all| {
        let mut all = Vec::from_iter(all.clone());
        all.sort_by_key(|(_, live)| Reverse(live.bytes));
        all
    });
    let rivals = census.walk.as_ref().map(|walk| walk.other_paths(names)).unwrap_or_default();
    let row = |&(key @ (holding, Origin { stack, line }), live): &((Holding, _), Live)| {
        let usage = subject.usage(&key);
        let members = names.sets[holding.set.index()].members().iter();
        let block_type = &names.types[holding.block_type.index()];
        json!({
            "retainer_set": names.set_label(holding.set),
            "members": members.map(|it| names.retainers[it.index()].to_string()).collect::<Vec<_>>(),
            "path": holding.path.map(|path| names.path_label(path)),
            "beyond_path": holding.beyond,
            "other_paths": Vec::from_iter(holding.path.and_then(|it| rivals.get(&it)).into_iter().flatten()),
            "certain": names.is_certain(holding),
            "type": block_type.name,
            "type_guessed": block_type.is_guess,
            "stack": stacks.centres(stack).map(|it| &it.label).collect::<Vec<_>>(),
            "file": line.map(|it| it.0),
            "line": line.map(|it| it.1),
            "bytes": live.bytes,
            "blocks": live.blocks,
            "spare_bytes": usage.spare_bytes,
            "mean_age_s": usage.mean_age_ms().map(|ms| ms as f64 / 1e3),
            "oldest_s": usage.mean_age_ms().map(|_| usage.oldest_ms as f64 / 1e3),
        })
    };
    object.rows("holdings", amounts.iter().map(row))?;
    object.rows("mappings", mappings.iter().map(row))?;
    let tree = HolderTree::new(names, amounts.iter().map(|&((holding, _), live)| (holding, live)));
    let branches = tree.branches.iter().enumerate().skip(1).map(|(index, branch)| {
        json!({
            "id": index - 1,
            "parent": branch.parent.checked_sub(1),
            "label": branch.label,
            "type": branch.block_type.map(|it| names.types[it.index()].to_string()),
            "own_bytes": branch.own.bytes,
            "bytes": branch.total.bytes,
            "blocks": branch.total.blocks,
        })
    });
    object.rows("tree", branches)?;
    Ok(object.end()?)
}
