use crate::{Request, Scene, State, draw};
use costscope_model::*;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;

/// Twenty seconds of `main`, which calls `early` in the first ten and `late` in the rest. Both call `leaf`,
/// and `late` keeps 1 KiB a second.
fn profile() -> (Profile, Periods) {
    let run = Run { command: vec!["app".into()], tick_ns: 1_000_000, ..Run::default() };
    let (mut profile, mut periods, thread) =
        (Profile::new(run), Periods::new(usize::MAX), ThreadId(0));
    let calls = [(0, 1), (1, 2), (1, 3), (2, 4), (3, 4)];
    let rows = Update {
        centres: ["main", "early", "late\x1b", "leaf"]
            .map(|it| CostCentre::new(CentreKind::Function, it, "app"))
            .into(),
        calls: calls.map(|(parent, centre)| Call::new(CallId(parent), CentreId(centre))).into(),
        processes: vec![Process { pid: 7, parent_pid: 1, command: vec!["app".into()] }],
        threads: vec![Thread { process: ProcessId(0), tid: 7, name: "first".into(), origin: None }],
        ..Update::default()
    };
    profile.apply(rows).unwrap();
    for second in 1..=20 {
        let [caller, leaf] = if second <= 10 { [2, 4] } else { [3, 5] }.map(CallId);
        let tick = |call, count| Tick {
            site: TickSite { thread, call, code: None },
            time_ms: 1000 * second - 500,
            count,
        };
        let kept = Row::unwalked(CallId(3), Live { bytes: 1024 * second, blocks: second });
        let census = Census {
            number: second,
            ..Census::plain(ProcessId(0), 1000 * second, Occasion::Timer, vec![kept])
        };
        let update = Update {
            elapsed_ms: 1000 * second,
            counts: vec![(thread, leaf, Counts { entries: 300, bytes: 2048, blocks: 1 })],
            ticks: vec![tick(caller, 400), tick(leaf, 100)],
            heap: HeapUpdate { censuses: vec![census], ..HeapUpdate::default() },
            ..Update::default()
        };
        periods.add(&update);
        profile.apply(update).unwrap();
    }
    (profile, periods)
}

fn state(is_live: bool) -> State {
    let (profile, periods) = profile();
    State::new(Scene::new(&profile, is_live.then_some(&periods), &Lens::default()))
}

/// The screen after some keys, with single spaces. `\n` is Enter, `^` Esc and `<` the left arrow.
fn screen_of(state: &mut State, keys: &str, [width, height]: [u16; 2]) -> String {
    for key in keys.chars() {
        let special = [('\n', KeyCode::Enter), ('^', KeyCode::Esc), ('<', KeyCode::Left)];
        state.press(
            special.iter().find(|it| it.0 == key).map_or(KeyCode::Char(key), |it| it.1).into(),
        );
    }
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| draw(frame, state)).unwrap();
    let lines = terminal.backend().buffer().content.chunks(width.max(1).into());
    let words = |line: String| Vec::from_iter(line.split_whitespace()).join(" ");
    Vec::from_iter(lines.map(|it| words(it.iter().map(|cell| cell.symbol()).collect()))).join("\n")
}

#[track_caller]
fn assert_shows(state: &mut State, keys: &str, part: &str) {
    let screen = screen_of(state, keys, [100, 24]);
    assert!(screen.contains(part), "`{part}` is missing from:\n{screen}");
}

#[test]
fn a_live_view_has_the_rates_of_the_last_seconds() {
    let state = &mut state(true);
    assert_shows(state, "", "app: last 5.0 s, 50% CPU, 1 busy thread, heap 20.0 KiB");
    assert_shows(state, "", "20.0 20.0 300 2.0 KiB leaf app\n0.0 100.0 - - main app\n\n");
    assert_shows(state, "3", "50.0 300 2.0 KiB first 7 app 7");
    assert_shows(state, "4", "20.0 KiB +1.0 KiB 20 ▾ late");
}

#[test]
fn a_finished_one_has_the_totals() {
    assert_shows(&mut state(false), "", "20.0 20.0 6,000 40.0 KiB leaf");
}

#[test]
fn keys_sort_search_and_open_the_callers() {
    let state = &mut state(false);
    assert_shows(state, "s", "SOURCE\n0.0 100.0 - - main");
    assert_shows(state, "/LEAF \n", "SOURCE\n20.0 20.0 6,000 40.0 KiB leaf app\n\n");
    assert_shows(state, "\n", "10.0 3,000 20.0 KiB caller early app\n");
    assert_shows(state, "\n", "50.0 - 20.0 KiB early app\n10.0 3,000 20.0 KiB callee leaf");
    assert_shows(state, "^^^", "SOURCE\n0.0 100.0 - - main");
    assert_eq!(state.press(KeyCode::Char('q').into()), Some(Request::Quit));
}

#[test]
fn the_list_of_keys_takes_the_key_that_closes_it() {
    let state = &mut state(false);
    let before = screen_of(state, "", [100, 24]);
    assert_shows(state, "?", "s Sort by the next column");
    assert_eq!(screen_of(state, "s", [100, 24]), before);
    assert_shows(state, "/?", "Nothing matches");
}

#[test]
fn branches_stay_as_they_were_left_when_the_figures_change() {
    let state = &mut state(false);
    assert_shows(state, "2", "▾ early app\n10.0 10.0 3,000 20.0 KiB leaf");
    assert_shows(state, "j<", "▸ early app\n50.0");
    state.show(Scene::new(&profile().0, None, &Lens::default()));
    assert_shows(state, "", "▸ early app\n50.0");
    assert_shows(state, "/early", "▾ main app\n50.0 40.0 - 20.0 KiB ▸ early app\n\n");
}

#[test]
fn any_size_of_screen_will_do_and_names_stay_text() {
    for size in [[0, 0], [1, 1], [7, 3], [30, 21], [44, 5], [300, 90]] {
        for keys in ["", "G\n", "2G", "3s", "4", "5j", "/none", "?"] {
            assert!(!screen_of(&mut state(true), keys, size).contains('\x1b'));
        }
    }
}
