//! What the user has chosen, and what each key does to it.

use crate::rows::{Choices, Row, Table, View};
use crate::scene::Scene;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use rustc_hash::FxHashMap;

pub(crate) const TABS: [(View, &str); 6] = [
    (View::Functions, "Functions"),
    (View::Tree, "Tree"),
    (View::Threads, "Threads"),
    (View::Heap, "Heap"),
    (View::Waits, "Waits"),
    (View::Caveats, "Caveats"),
];

/// What a key asks of whoever has the files and the terminal.
#[derive(Debug, PartialEq)]
pub enum Request {
    Quit,
    /// Give the terminal back to the shell until it resumes us.
    Suspend,
    Save,
    /// Switch between own code and all code.
    OtherCode,
}

#[derive(Clone, Default)]
pub(crate) struct Place {
    pub choices: Choices,
    /// The chosen row's index and, once the user has moved, its id and depth.
    pub index: usize,
    chosen: Option<(String, usize)>,
    /// The first row on the screen.
    pub offset: usize,
}

pub struct State {
    pub(crate) scene: Scene,
    /// The view, after those that Esc leads back to.
    views: Vec<View>,
    places: FxHashMap<View, Place>,
    pub(crate) table: Table,
    /// The threads and the fastest-growing holders, for below the functions.
    pub(crate) panels: [Table; 2],
    pub(crate) is_typing: bool,
    /// Whether the list of keys covers the table, until the next one.
    pub(crate) shows_keys: bool,
    pub is_paused: bool,
    /// What to say in place of the keys, until the next one.
    pub message: Option<String>,
    /// How many rows the screen has room for.
    pub(crate) page: usize,
}

fn panels(scene: &Scene) -> [Table; 2] {
    let is_growing = scene.holders.first().is_some_and(|it| it.growth > 0.0);
    let heap = Choices { sort: is_growing.into(), ..Choices::default() };
    [scene.table(&View::Threads, &Choices::default()), scene.table(&View::Heap, &heap)]
}

impl State {
    pub fn new(scene: Scene) -> Self {
        let has_only_heap =
            !scene.is_live && scene.tree.nodes.len() <= 1 && !scene.holders.is_empty();
        let view = if has_only_heap { View::Heap } else { View::Functions };
        let (table, panels) = (scene.table(&view, &Choices::default()), panels(&scene));
        let (places, is_typing, is_paused, message) = Default::default();
        Self {
            scene,
            views: vec![view],
            places,
            table,
            panels,
            is_typing,
            shows_keys: false,
            is_paused,
            message,
            page: 10,
        }
    }

    pub fn show(&mut self, scene: Scene) {
        (self.panels, self.scene) = (panels(&scene), scene);
        self.refresh();
    }

    pub(crate) fn view(&self) -> &View {
        &self.views[self.views.len() - 1]
    }

    pub(crate) fn tab(&self) -> usize {
        TABS.iter().position(|it| it.0 == self.views[0]).unwrap_or(0)
    }

    pub(crate) fn place(&mut self) -> &mut Place {
        self.places.entry(self.view().clone()).or_default()
    }

    /// Makes the table anew, and keeps to the chosen row wherever that has gone.
    fn refresh(&mut self) {
        let Place { choices, index, chosen, .. } = self.place().clone();
        self.table = self.scene.table(self.view(), &choices);
        let found = chosen.and_then(|(id, depth)| {
            self.table.rows.iter().position(|it| it.id == id && it.depth == depth)
        });
        self.place().index = found.unwrap_or(index).min(self.table.rows.len().saturating_sub(1));
    }

    fn choose(&mut self, index: usize) {
        let last = if *self.view() == View::Caveats {
            self.scene.caveats.len()
        } else {
            self.table.rows.len()
        };
        let index = index.min(last.saturating_sub(1));
        let chosen = self.table.rows.get(index).map(|it| (it.id.clone(), it.depth));
        let place = self.place();
        (place.index, place.chosen) = (index, chosen);
    }

    fn search(&mut self, change: impl FnOnce(&mut String)) {
        let place = self.place();
        change(&mut place.choices.search);
        (place.index, place.chosen) = (0, None);
    }

    /// Opens or closes the chosen branch. Closing a closed one goes to its parent.
    fn fold(&mut self, row: &Row, is_open: bool) {
        let index = self.place().index;
        if row.is_open == Some(!is_open) {
            self.place().choices.opened.insert(row.id.clone(), is_open);
            self.choose(index);
        } else if !is_open
            && let Some(parent) =
                self.table.rows[..index].iter().rposition(|it| it.depth < row.depth)
        {
            self.choose(parent);
        }
    }

    pub fn press(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) -> Option<Request> {
        use KeyCode::*;
        let (index, columns, tab) = (self.place().index, self.table.headings.len(), self.tab());
        let row = self.table.rows.get(index).cloned();
        let has_functions = matches!(self.view(), View::Functions | View::Neighbours(_));
        let (has_control, showed_keys) =
            (modifiers.contains(KeyModifiers::CONTROL), std::mem::take(&mut self.shows_keys));
        self.message = None;
        match (code, row) {
            (Char('c'), _) if has_control => return Some(Request::Quit),
            (Char('z'), _) if has_control => return Some(Request::Suspend),
            (Char(_), _) if has_control => return None,
            _ if showed_keys => return None,
            (Char(letter), _) if self.is_typing => {
                self.search(|it| it.extend(letter.to_lowercase()))
            }
            (Backspace, _) if self.is_typing => self.search(|it| _ = it.pop()),
            (Enter, _) if self.is_typing => self.is_typing = false,
            (Esc, _) if self.is_typing || !self.place().choices.search.is_empty() => {
                self.is_typing = false;
                self.search(String::clear);
            }
            (Esc | Backspace, _) => self.views.truncate(self.views.len().max(2) - 1),
            (Char('q'), _) => return Some(Request::Quit),
            (Char('w'), _) => return Some(Request::Save),
            (Char('a'), _) => return Some(Request::OtherCode),
            (Char('?') | F(1), _) => self.shows_keys = true,
            (Char('/'), _) => self.is_typing = true,
            (Char(' ' | 'p'), _) => self.is_paused = !self.is_paused && self.scene.is_live,
            (Char('s'), _) => {
                let place = self.place();
                (place.choices.sort, place.index, place.chosen) =
                    ((place.choices.sort + 1) % columns.max(1), 0, None);
            }
            (Char(digit @ '1'..='6'), _) => {
                self.views = vec![TABS[digit as usize - '1' as usize].0.clone()]
            }
            (Tab, _) => self.views = vec![TABS[(tab + 1) % TABS.len()].0.clone()],
            (BackTab, _) => self.views = vec![TABS[(tab + TABS.len() - 1) % TABS.len()].0.clone()],
            (Enter, Some(row)) if has_functions => self.views.push(View::Neighbours(row.id)),
            (Enter, Some(row)) => row.is_open.into_iter().for_each(|it| self.fold(&row, !it)),
            (Right | Char('l'), Some(row)) if !has_functions => self.fold(&row, true),
            (Left | Char('h'), Some(row)) if !has_functions => self.fold(&row, false),
            (key, _) => {
                self.choose(match key {
                    Up | Char('k') => index.saturating_sub(1),
                    Down | Char('j') => index + 1,
                    PageUp => index.saturating_sub(self.page),
                    PageDown => index + self.page,
                    Home | Char('g') => 0,
                    End | Char('G') => usize::MAX,
                    _ => return None,
                });
                return None;
            }
        }
        let index = self.place().index;
        self.refresh();
        if *self.view() == View::Caveats {
            self.place().index = index;
        }
        None
    }
}
