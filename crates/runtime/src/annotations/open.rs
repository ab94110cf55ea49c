//! A thread's open scopes. Each has put its node in a cell of the shadow, and keeps what was there.
//!
//! The cell is that of the function which opened the scope, so the scope ends when that returns.

use crate::memory::{Pool, Zeroed};
use crate::shadow::{NodeCell, Shadow};
use crate::sys;
use core::cell::Cell;
use costscope_wire::Node;

#[derive(Clone, Copy)]
pub struct Opened {
    pub token: u64,
    pub cell: &'static NodeCell,
    pub node: &'static Node,
    pub covered: Option<&'static Node>,
}

impl Opened {
    fn is_showing(&self) -> bool {
        self.cell.get().is_some_and(|node| core::ptr::eq(node, self.node))
    }
}

/// A scope's row, which is empty once the scope is closed.
#[derive(Default)]
struct Row {
    token: Cell<u64>,
    cell: Cell<Option<&'static NodeCell>>,
    node: Cell<Option<&'static Node>>,
    covered: Cell<Option<&'static Node>>,
}

#[allow(unsafe_code)]
// SAFETY: an integer and optional references.
unsafe impl Zeroed for Row {}

impl Row {
    #[inline(always)]
    fn get(&self) -> Option<Opened> {
        Some(Opened {
            token: self.token.get(),
            cell: self.cell.get()?,
            node: self.node.get()?,
            covered: self.covered.get(),
        })
    }

    #[inline(always)]
    fn set(&self, opened: Opened) {
        self.token.set(opened.token);
        self.cell.set(Some(opened.cell));
        self.node.set(Some(opened.node));
        self.covered.set(opened.covered);
    }

    fn clear(&self) {
        self.cell.set(None);
    }
}

/// The oldest scope comes first.
#[derive(Default)]
pub struct OpenScopes {
    rows: Cell<&'static [Row]>,
    len: Cell<usize>,
}

impl OpenScopes {
    #[inline(always)]
    fn rows(&self) -> &'static [Row] {
        self.rows.get().get(..self.len.get()).unwrap_or_default()
    }

    #[inline(always)]
    pub fn open(
        &self,
        token: u64,
        cell: &'static NodeCell,
        node: &'static Node,
        pool: &Pool,
    ) -> Option<()> {
        if self.len.get() == self.rows.get().len() {
            sys::without_signals(|| self.make_room(pool))?;
        }
        let row = self.rows.get().get(self.len.replace(self.len.get() + 1))?;
        row.set(Opened { token, cell, node, covered: cell.get() });
        cell.set(Some(node));
        Some(())
    }

    /// Drops the rows of closed scopes and of those that have ended with their function, and grows
    /// the list if it is still half full.
    #[cold]
    fn make_room(&self, pool: &Pool) -> Option<()> {
        let is_scope = |node: &Node| {
            costscope_wire::scope_key::is_scope(
                node.function.load(core::sync::atomic::Ordering::Relaxed),
            )
        };
        let kept = || {
            self.rows().iter().filter_map(Row::get).filter(|it| it.cell.get().is_some_and(is_scope))
        };
        let (len, room) = (kept().count(), self.rows.get().len());
        let rows = if 2 * len < room { self.rows.get() } else { pool.zeroed((2 * room).max(16))? };
        rows.iter().zip(kept()).for_each(|(row, opened)| row.set(opened));
        self.rows.set(rows);
        self.len.set(len);
        Some(())
    }

    /// Ends a scope, with those that were opened inside it. One that has ended already is not found.
    #[inline(always)]
    pub fn close(&self, token: u64, shadow: &Shadow) -> Option<()> {
        let rows = self.rows();
        let last =
            rows.iter().rposition(|row| row.token.get() == token && row.cell.get().is_some())?;
        // A floating scope has a row for each frame, one after the other.
        let (older, later) = rows.split_at_checked(last + 1)?;
        for row in older.iter().rev().take_while(|row| row.token.get() == token) {
            let Some(outer) = row.get() else { continue };
            for inner_row in later.iter().rev() {
                let is_inside = |inner: &Opened| {
                    core::ptr::eq(inner.cell, outer.cell) || shadow.is_below(inner.cell, outer.cell)
                };
                inner_row.get().filter(is_inside).inspect(|inner| end(inner_row, inner));
            }
            end(row, &outer);
        }
        self.len
            .set(rows.iter().rposition(|row| row.cell.get().is_some()).map_or(0, |last| last + 1));
        Some(())
    }

    /// The token of the scope that has its node in `cell`.
    pub fn token_in(&self, cell: &NodeCell) -> Option<u64> {
        let mut open = self.rows().iter().rev().filter_map(Row::get);
        open.find(|it| core::ptr::eq(it.cell, cell)).filter(Opened::is_showing).map(|it| it.token)
    }

    /// Replaces each node by its copy in the tree of a child of `fork`.
    pub fn translate(&self, copy: impl Fn(&'static Node) -> Option<&'static Node>) {
        for row in self.rows() {
            row.node.set(row.node.get().and_then(&copy));
            row.covered.set(row.covered.get().and_then(&copy));
        }
    }
}

#[inline(always)]
fn end(row: &Row, opened: &Opened) {
    if opened.is_showing() {
        opened.cell.set(opened.covered);
    }
    row.clear();
}
