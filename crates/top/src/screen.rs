//! Lays out a state on the screen.

use crate::rows::{Row, Table, View};
use crate::state::{State, TABS};
use bytesize::ByteSize;
use costscope_model::Measure;
use costscope_report::shorten;
use costscope_text::{counted, display_width, padding};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, Wrap};

const GAP: &str = "  ";
/// A name keeps this much room before a figure gets any.
const MIN_NAME: usize = 20;

const KEYS: &str = "
  1 to 6, Tab     Choose the view
  ↑ ↓, j k        Move; also PageUp, PageDown, Home and End
  Enter           Show a function's callers and callees, or open a branch
  → ←, l h        Open or close a branch
  Esc             Clear the search, or go back
  s               Sort by the next column
  /               Search
  Space           Pause the display, while the recording continues
  w               Save the recording so far
  a               Switch between your own code and all code
  Ctrl-Z          Suspend, while the recording continues
  q               Quit";

fn name(row: &Row, least_depth: usize, is_tree: bool, width: usize) -> String {
    let mark = match row.is_open {
        Some(true) => "▾ ",
        Some(false) => "▸ ",
        None if is_tree => "  ",
        None => "",
    };
    let indent = " ".repeat(row.depth.saturating_sub(least_depth).min(width / 2));
    let text = format!("{indent}{mark}");
    text.clone() + &shorten(&row.name, width.saturating_sub(display_width(&text)).max(1))
}

/// The heading and the rows from `first` on. The column that is sorted by is the last to be dropped.
fn lines(table: &Table, first: usize, sort: Option<usize>, area: Rect) -> Vec<Line<'static>> {
    let rows = &table.rows[first.min(table.rows.len())..];
    let (rows, width) =
        (&rows[..rows.len().min(area.height.saturating_sub(1).into())], usize::from(area.width));
    let mut columns = Vec::from_iter(table.headings.iter().enumerate().map(|(column, heading)| {
        (column, rows.iter().map(|it| it.figures[column].1.len()).fold(heading.len(), usize::max))
    }));
    let taken =
        |columns: &[(usize, usize)]| columns.iter().map(|it| it.1 + GAP.len()).sum::<usize>();
    while taken(&columns) + MIN_NAME > width
        && let Some(last) = columns.iter().rposition(|it| it.0 != sort.unwrap_or(0))
    {
        columns.remove(last);
    }
    let room = width.saturating_sub(taken(&columns));
    let widest = |text: fn(&Row) -> usize| rows.iter().map(text).max().unwrap_or(0);
    let for_place =
        if room < 2 * MIN_NAME { 0 } else { widest(|it| display_width(&it.place)).min(room / 3) };
    let for_name = (room - for_place).saturating_sub(if for_place > 0 { GAP.len() } else { 0 });
    // A deep stack moves to the left, as far as its rows on the screen allow.
    let least_depth = widest(|it| it.depth)
        .saturating_sub(for_name / 3)
        .min(rows.iter().map(|it| it.depth).min().unwrap_or(0));
    let for_name = for_name.min(MIN_NAME.max(widest(|it| display_width(&it.name) + it.depth + 2)));
    let line = |figures: Vec<Span<'static>>, name: String, place: &str| {
        let place =
            if for_place > 0 { shorten(place, room - for_name - GAP.len()) } else { String::new() };
        let texts = [Span::from(name.clone() + &padding(&name, for_name) + GAP), place.dim()];
        Line::from_iter(figures.into_iter().flat_map(|it| [it, GAP.into()]).chain(texts))
    };
    let heading = |&(column, width): &(usize, usize)| {
        let text = Span::from(format!("{:>width$}", table.headings[column]));
        if Some(column) == sort { text.underlined().cyan() } else { text }
    };
    let mut lines = vec![
        line(columns.iter().map(heading).collect(), table.titles[0].into(), table.titles[1]).bold(),
    ];
    let is_tree = table.rows.iter().any(|it| it.is_open.is_some());
    lines.extend(rows.iter().map(|row| {
        let figures = columns
            .iter()
            .map(|&(column, width)| format!("{:>width$}", row.figures[column].1).into());
        line(figures.collect(), name(row, least_depth, is_tree, for_name), &row.place)
    }));
    lines
}

fn title(state: &State) -> Line<'static> {
    let scene = &state.scene;
    let mut facts =
        vec![format!("{} {:.1} s", if scene.is_live { "last" } else { "all" }, scene.seconds)];
    if scene.tree.total[Measure::Time] > 0 {
        facts.push(format!("{:.0}% CPU", scene.load(scene.tree.total)));
    }
    facts.push(counted(scene.threads.len(), if scene.is_live { "busy thread" } else { "thread" }));
    facts.extend(scene.holders.first().map(|it| format!("heap {}", ByteSize(it.live.bytes))));
    facts.push(if scene.is_own_code { "own code" } else { "all code" }.into());
    let pause = if state.is_paused { " PAUSED ".reversed() } else { "".into() };
    Line::from(vec![
        scene.program.clone().bold(),
        format!(": {}  ", facts.join(", ")).into(),
        pause,
    ])
}

fn tabs(state: &State) -> Line<'static> {
    Line::from_iter(TABS.iter().enumerate().map(|(index, (view, name))| {
        let count = if *view == View::Caveats {
            format!(" ({})", state.scene.caveats.len())
        } else {
            String::new()
        };
        let tab = Span::from(format!(" {} {name}{count} ", index + 1));
        if index == state.tab() { tab.reversed() } else { tab }
    }))
}

fn footer(state: &mut State) -> Line<'static> {
    let search = state.place().choices.search.clone();
    let own = match state.view() {
        _ if state.shows_keys => return Line::from("Any key goes back").dim(),
        _ if state.is_typing => return format!("/{search}▏  Enter keeps, Esc clears").into(),
        _ if !search.is_empty() => &*format!("Esc clear /{search}"),
        View::Functions => "Enter callers",
        View::Neighbours(_) => "Esc back",
        View::Tree | View::Heap => "Enter open",
        View::Threads | View::Waits | View::Caveats => "Tab next",
    };
    let (pause, code) = (
        if state.scene.is_live { "space pause  " } else { "" },
        if state.scene.is_own_code { "all" } else { "own" },
    );
    let keys = format!("q quit  ? keys  {own}  s sort  / search  {pause}a {code} code");
    state.message.clone().map_or(Line::from(keys).dim(), |it| Line::from(it).bold())
}

/// What to say in place of a table that has no rows.
fn excuse(state: &mut State) -> &'static str {
    let is_searched = !state.place().choices.search.is_empty();
    match state.view() {
        _ if is_searched => "Nothing matches the search.",
        View::Heap if state.scene.is_live => {
            "There is no census yet. For those, start top or the recording with --heap or --retainers."
        }
        View::Heap => "The recording has no census. Record with --heap or --retainers.",
        View::Waits => "No waits have been recorded.",
        View::Caveats => "There are no caveats.",
        _ if state.scene.is_live => "Nothing has run in the last seconds.",
        _ => "The recording has no costs.",
    }
}

fn draw_panels(frame: &mut Frame, state: &State, area: Rect) {
    let shown = Vec::from_iter(state.panels.iter().filter(|it| !it.rows.is_empty()));
    let areas = Layout::horizontal(shown.iter().map(|_| Fill(1))).spacing(2).split(area);
    for (table, &area) in shown.into_iter().zip(areas.iter()) {
        let block = Block::new().borders(Borders::TOP);
        frame.render_widget(
            Paragraph::new(lines(table, 0, None, block.inner(area))).block(block),
            area,
        );
    }
}

pub fn draw(frame: &mut Frame, state: &mut State) {
    const MAX_PANEL_ROWS: usize = 7;
    let panel_rows =
        state.panels.iter().map(|it| it.rows.len().min(MAX_PANEL_ROWS)).max().unwrap_or(0) as u16;
    let has_panels = *state.view() == View::Functions
        && !state.shows_keys
        && frame.area().height >= 20
        && panel_rows > 0;
    let heights = [
        Length(1),
        Length(1),
        Fill(1),
        Length(if has_panels { panel_rows + 2 } else { 0 }),
        Length(1),
    ];
    let [top, second, middle, panels, bottom] = Layout::vertical(heights).areas(frame.area());
    frame.render_widget(title(state), top);
    frame.render_widget(tabs(state), second);
    frame.render_widget(footer(state), bottom);
    draw_panels(frame, state, panels);

    let page = usize::from(middle.height.saturating_sub(1)).max(1);
    state.page = page;
    let place = state.place();
    place.offset = place.offset.clamp(place.index.saturating_sub(page - 1), place.index);
    let (index, offset, sort) = (place.index, place.offset, place.choices.sort);
    if state.shows_keys {
        frame.render_widget(Paragraph::new(KEYS), middle);
    } else if *state.view() == View::Caveats && !state.scene.caveats.is_empty() {
        let text = state.scene.caveats[index.min(state.scene.caveats.len() - 1)..].join("\n\n");
        frame.render_widget(Paragraph::new(format!("\n{text}")).wrap(Wrap { trim: true }), middle);
    } else if state.table.rows.is_empty() {
        frame.render_widget(Paragraph::new(format!("\n{}", excuse(state))), middle);
    } else {
        frame
            .render_widget(Paragraph::new(lines(&state.table, offset, Some(sort), middle)), middle);
        let chosen = Rect { y: middle.y + 1 + (index - offset) as u16, height: 1, ..middle };
        frame.render_widget(Block::new().reversed(), chosen.intersection(middle));
    }
}
