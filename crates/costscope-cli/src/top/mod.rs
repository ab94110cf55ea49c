//! `costscope top`

mod follower;
mod recorder;

use crate::seeing::{Seeing, Usual};
use crate::{tell, usage_error};
use costscope_model::Lens;
use costscope_top::{Request, Scene, State, draw};
use follower::Seen;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use recorder::Recorder;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::time::Duration;

#[derive(clap::Args)]
#[command(after_help = "\
Keys: 1 to 6 or Tab choose the view, Enter opens, Esc goes back, ? lists all keys, q quits.

Examples:
  costscope top 4242
  costscope top 4242 --retainers
  costscope top server.costscope")]
pub struct Arguments {
    /// The id of a running process, or a recording, which may still be being written
    #[arg(value_name = "PID|FILE")]
    subject: PathBuf,
    /// Also count the process's calls and allocation, as `attach --count` does
    #[arg(long)]
    count: bool,
    /// As --count, and follow its heap
    #[arg(long)]
    heap: bool,
    /// As --heap, and find who holds it
    #[arg(long)]
    retainers: bool,
    #[command(flatten)]
    seeing: Seeing,
}

struct Session<'a> {
    seeing: &'a Seeing,
    lens: Lens,
    seen: Seen,
    updates: Option<Receiver<Seen>>,
    recorder: Option<&'a Recorder>,
    saved: Vec<PathBuf>,
}

impl Session<'_> {
    fn scene(&self) -> Scene {
        Scene::new(&self.seen.0, self.seen.1.as_ref(), &self.lens)
    }

    fn run(&mut self, terminal: &mut DefaultTerminal, is_ended: &AtomicBool) -> anyhow::Result<()> {
        let mut state = State::new(self.scene());
        while !is_ended.load(Relaxed) {
            if let Some(seen) = self
                .updates
                .as_ref()
                .filter(|_| !state.is_paused)
                .and_then(|it| it.try_iter().last())
            {
                state.message = seen
                    .1
                    .is_none()
                    .then(|| "The recording has ended. This is all of it.".into())
                    .or(state.message);
                self.seen = seen;
                state.show(self.scene());
            }
            state.message =
                self.recorder.and_then(|it| it.messages.try_recv().ok()).or(state.message);
            terminal.draw(|frame| draw(frame, &mut state))?;
            let event = event::poll(Duration::from_millis(100))?.then(event::read).transpose()?;
            let Some(Event::Key(key)) = event else { continue };
            match state.press(key) {
                Some(Request::Quit) => break,
                Some(Request::Suspend) => suspend(terminal)?,
                Some(Request::Save) => {
                    let saved = self.seen.save().inspect(|it| self.saved.push(it.clone()));
                    state.message = Some(saved.map_or_else(
                        |why| format!("Not saved: {why}."),
                        |it| format!("Saved in {}.", it.display()),
                    ));
                }
                Some(Request::OtherCode) => {
                    let own = self.seeing.lens(Usual::Own).own.unwrap_or_default();
                    self.lens.own = self.lens.own.is_none().then_some(own);
                    state.show(self.scene());
                }
                None => {}
            }
        }
        Ok(())
    }
}

/// Does what Ctrl-Z would, if the terminal were not raw. The recorder has a group of its own, and goes on.
fn suspend(terminal: &mut DefaultTerminal) -> std::io::Result<()> {
    terminal.show_cursor()?;
    ratatui::try_restore()?;
    rustix::process::kill_current_process_group(rustix::process::Signal::TSTP)?;
    *terminal = ratatui::try_init()?;
    Ok(())
}

pub fn top(Arguments { subject, count, heap, retainers, seeing }: Arguments) -> anyhow::Result<()> {
    let options = [(count, "--count"), (heap, "--heap"), (retainers, "--retainers")];
    let options = Vec::from_iter(options.into_iter().filter(|it| it.0).map(|it| it.1));
    let pid = subject.to_str().and_then(|it| it.parse().ok()).filter(|_| !subject.is_file());
    if pid.is_none() && !options.is_empty() {
        return Err(usage_error(
            "--count, --heap and --retainers are for a process; a recording has what it has",
        ));
    }
    anyhow::ensure!(
        std::io::stdout().is_terminal(),
        "top needs a terminal; use `ssh -t`, or `attach` and `report` for text"
    );
    let recorder = pid.map(|pid| Recorder::start(pid, &options)).transpose()?;
    let is_ended = Arc::<AtomicBool>::default();
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register(signal, is_ended.clone())?;
    }
    let path = recorder.as_ref().map_or(subject, Recorder::path);
    let mut seen = Seen::read(&path)?;
    seeing.complete(&mut seen.0, false);
    let (updates, lens) =
        (seen.1.is_some().then(|| follower::follow(path)), seeing.lens(Usual::Own));
    let mut session = Session {
        seeing: &seeing,
        lens,
        seen,
        updates,
        recorder: recorder.as_ref(),
        saved: Vec::new(),
    };
    let outcome =
        ratatui::try_init().map_err(Into::into).and_then(|mut it| session.run(&mut it, &is_ended));
    let _ = ratatui::try_restore();
    session.saved.iter().for_each(|it| tell(&format!("Saved in {}.", it.display())));
    outcome
}
