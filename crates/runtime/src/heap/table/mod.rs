//! The table of live blocks. It is private memory, so that a snapshot has it as it was.

mod classes;
mod leaves;
mod narrow;
mod wide;

pub use narrow::{note_birth, remove_quickly, take_birth};

use super::{Block, PRIVATE};
use crate::process;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use costscope_wire::Trouble;
use costscope_wire::table::narrow::{BIRTHS_PAGE, REST, STEP};
use costscope_wire::table::{LEAF_SPAN, PLANES, is_narrow};

/// How a block is to be kept: by this code in a narrow record, or else in a wide one.
#[derive(Clone, Copy)]
pub struct Form(Option<u16>);

impl Form {
    /// `is_spaced` is the allocator's flag, and `is_busy` says that the site has allocated much.
    #[inline(always)]
    pub fn of(block: Block, is_spaced: bool, is_busy: bool) -> Self {
        Self(narrow::code_of(block, is_spaced, is_busy))
    }
}

pub fn create() -> Option<()> {
    PRIVATE.classes.store(classes::PAIRS.as_ptr() as u64, Relaxed);
    leaves::create()
}

/// Inserts a block, unless another is in its way or it is one of the few that need [`write()`].
#[inline(always)]
pub fn insert_quickly(block: Block, form: Form) -> Option<()> {
    let (inserted, is_safe) = leaves::beside_sweeps(
        #[inline(always)]
        || match form {
            Form(Some(code)) => narrow::insert_quickly(block, code),
            Form(None) => insert_wide(block),
        },
    );
    inserted?;
    if is_safe { Some(()) } else { write(block, form) }
}

#[inline(never)]
fn insert_wide(block: Block) -> Option<()> {
    (!narrow::has(block.address)).then(|| wide::insert_quickly(block))?
}

#[cold]
pub fn write(block: Block, Form(code): Form) -> Option<()> {
    if !block.address.is_multiple_of(8) {
        process::report(Trouble::UnalignedBlock);
    }
    leaves::between_sweeps(|| {
        code.map_or_else(|| wide::write(block), |code| narrow::write(block, code))
    })
}

/// Takes a block out. Its birth, if it has one, is left to take.
#[inline(always)]
pub fn remove(address: u64) -> Option<Block> {
    narrow::remove(address).or_else(|| wide::remove(address))
}

fn block_at(address: u64) -> Option<Block> {
    narrow::block_at(address).or_else(|| wide::block_at(address))
}

/// The other address that has the slot which a narrow record at this one would take, if a block starts there.
pub fn rival(address: u64, Form(code): Form) -> Option<u64> {
    code.map(|_| address ^ 16).filter(|&other| narrow::has(other))
}

/// The blocks that reach over `address`, and start so near that their record may have its slot.
pub fn blocks_over(address: u64) -> impl Iterator<Item = u64> {
    let starts = (16..(1 + REST as u64) * STEP)
        .step_by(16)
        .filter_map(move |back| address.checked_sub(back));
    starts.filter(move |&start| block_at(start).is_some_and(|block| block.size > address - start))
}

fn starts_in(leaf: usize, page: usize, visit: impl FnMut(u64)) {
    match is_narrow(leaf) {
        true if page >= BIRTHS_PAGE => {}
        true => narrow::starts_in(leaf, page).for_each(visit),
        false => wide::starts_in(leaf, page).for_each(visit),
    }
}

/// Visits the address of every block that starts in the range.
pub fn for_each_in(range: Range<u64>, mut visit: impl FnMut(u64)) {
    let spans = range.start / LEAF_SPAN..range.end.min(1 << 47).div_ceil(LEAF_SPAN);
    for leaf in spans.start as usize * PLANES..spans.end as usize * PLANES {
        let pages = if is_narrow(leaf) { BIRTHS_PAGE as u64 } else { u64::BITS.into() };
        let start =
            |page: usize| (leaf / PLANES) as u64 * LEAF_SPAN + page as u64 * (LEAF_SPAN / pages);
        let touched = leaves::reference(leaf).map_or(0, |it| it.touched.load(Relaxed));
        for page in leaves::pages_in(touched)
            .filter(|&it| start(it) < range.end && start(it + 1) > range.start)
        {
            starts_in(leaf, page, |address| _ = range.contains(&address).then(|| visit(address)));
        }
    }
}

/// Visits every block, and returns the number of pages in use.
pub fn for_each(mut visit: impl FnMut(Block)) -> u64 {
    let pages = leaves::all()
        .flat_map(|(leaf, touched)| leaves::pages_in(touched).map(move |page| (leaf, page)));
    let find = |leaf| if is_narrow(leaf) { narrow::block_at } else { wide::block_at };
    pages
        .map(|(leaf, page)| starts_in(leaf, page, |it| _ = find(leaf)(it).map(&mut visit)))
        .map(|()| 1)
        .sum()
}

/// Gives back the pages that have no block.
pub fn sweep() {
    /// Other threads that allocate wait for this many leaves at most.
    const AT_ONCE: usize = 32;
    let empty = |leaf, among| {
        let is_needed = if is_narrow(leaf) { narrow::is_needed } else { wide::is_needed };
        leaves::pages_in(among)
            .filter(|&page| !is_needed(leaf, page))
            .fold(0, |all, page| all | 1 << page)
    };
    let mut found =
        leaves::all().map(|(leaf, touched)| (leaf, empty(leaf, touched))).filter(|it| it.1 != 0);
    loop {
        let batch: [_; AT_ONCE] = core::array::from_fn(|_| found.next());
        if batch[0].is_none() {
            return;
        }
        leaves::sweeping(|| {
            batch
                .into_iter()
                .flatten()
                .for_each(|(leaf, pages)| _ = leaves::release(leaf, empty(leaf, pages)));
        });
    }
}
