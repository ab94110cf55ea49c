use super::*;
use PartKind::*;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

fn area(range: Range<u64>, contents: Contents, resident: u64) -> Area {
    Area {
        range,
        contents,
        resident,
        anonymous: 0,
        swapped: 0,
        is_code: false,
        is_locked: false,
        is_inherited: true,
        is_watched: false,
    }
}

/// Each part's kind, the number of its stack, and its bytes.
fn divide(
    areas: &[Area],
    resident: &[Range<u64>],
    claims: Vec<Claim>,
    blocks: &[(u64, u64, u32)],
) -> Vec<(PartKind, Option<u32>, u64)> {
    let mut divider = Divider::new(areas, resident, claims);
    blocks.iter().for_each(|&(start, size, call)| divider.add_block(start, size, CallId(call)));
    let parts = divider.finish();
    let total =
        parts.iter().filter(|it| it.kind.is_resident()).map(|it| it.live.bytes).sum::<u64>();
    assert_eq!(total, areas.iter().map(|it| it.resident).sum::<u64>());
    parts.into_iter().map(|it| (it.kind, it.call.map(|it| it.0), it.live.bytes)).collect()
}

fn claim(range: Range<u64>, owner: Owner) -> Claim {
    Claim { range, owner }
}

#[test]
fn an_untouched_block_is_not_blamed_for_the_mapping_that_shares_its_area() {
    let areas = [area(0..110 * MIB, Contents::Anonymous, 10 * MIB + 4 * KIB)];
    let claims = vec![
        claim(10 * MIB..110 * MIB, Owner::named(Free, Part::GLIBC)),
        claim(0..10 * MIB, Owner::made_by(Mapping, Some(CallId(2)))),
    ];
    let size = 100 * MIB - 4 * KIB;
    assert_eq!(
        divide(
            &areas,
            std::slice::from_ref(&(0..10 * MIB + 4 * KIB)),
            claims,
            &[(10 * MIB + 16, size, 1)]
        ),
        [
            (Blocks, None, 4080),
            (Overhead, None, 16),
            (Mapping, Some(2), 10 * MIB),
            (Untouched, Some(1), size - 4080)
        ]
    );
}

#[test]
fn glibcs_free_space_is_pinned_by_the_block_above_it_and_a_slabs_only_within_its_reach() {
    let (whole, blocks) = (0..3 * MIB, [(16, 1000, 1), (MIB + 1024, 1000, 2)]);
    let parts = |allocator| {
        let claims = vec![claim(whole.clone(), Owner::named(Free, allocator))];
        divide(
            &[area(whole.clone(), Contents::Anonymous, 3 * MIB)],
            std::slice::from_ref(&whole),
            claims,
            &blocks,
        )
    };
    assert_eq!(
        parts(Part::GLIBC),
        [
            (Blocks, None, 2000),
            (Overhead, None, 32),
            (Pinned, Some(2), MIB),
            (Free, None, 2 * MIB - 2032)
        ]
    );
    assert_eq!(
        parts(Part::JEMALLOC),
        [(Blocks, None, 2000), (Overhead, None, 64), (Free, None, 3 * MIB - 2064)]
    );
}

#[test]
fn a_block_may_span_areas_and_overlap_another_while_the_program_runs_on() {
    let areas = [area(0..MIB, Contents::Break, MIB), area(MIB..2 * MIB, Contents::Break, MIB / 2)];
    let parts = divide(
        &areas,
        std::slice::from_ref(&(0..2 * MIB)),
        Vec::new(),
        &[(0, 2 * MIB, 1), (64, 64, 1), (9 * MIB, u64::MAX, 1)],
    );
    assert_eq!(parts, [(Blocks, None, MIB + MIB / 2)]);
}

#[test]
fn written_data_stays_with_its_file_and_written_code_is_ours() {
    let file = |range, is_code| Area {
        anonymous: MIB,
        is_code,
        swapped: 5,
        ..area(range, Contents::File("a".into()), 3 * MIB)
    };
    assert_eq!(
        divide(&[file(0..4 * MIB, true), file(4 * MIB..8 * MIB, false)], &[], Vec::new(), &[]),
        [(File, None, 4 * MIB), (KeptFile, None, MIB), (Profiler, None, MIB), (Swap, None, 10)]
    );
}
