//! `top` in a pseudo-terminal.

use crate::support::{Job, Sandbox, assert_contains, binary, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};
use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

struct Terminal {
    keyboard: File,
    screen: Arc<Mutex<vt100::Parser>>,
    /// The program's end, which keeps the terminal's modes once the program has gone.
    _device: File,
}

impl Terminal {
    fn start(sandbox: &Sandbox, words: &[&str]) -> (Self, Child) {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(openpt(flags).unwrap());
        unlockpt(&keyboard).unwrap();
        tcsetwinsize(&keyboard, Winsize { ws_row: 30, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        let device = File::from(ioctl_tiocgptpeer(&keyboard, flags).unwrap());
        let mut command = sandbox.command(&[&["setsid", "-c"], words].concat());
        let copy = || device.try_clone().unwrap();
        let child = command.stdin(copy()).stdout(copy()).stderr(copy()).spawn().unwrap();
        let screen = Arc::new(Mutex::new(vt100::Parser::new(30, 100, 0)));
        let (mut output, written, mut bytes) =
            (keyboard.try_clone().unwrap(), screen.clone(), [0; 4096]);
        std::thread::spawn(move || {
            while let Ok(len @ 1..) = output.read(&mut bytes) {
                written.lock().unwrap().process(&bytes[..len]);
            }
        });
        (Self { keyboard, screen, _device: device }, child)
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    fn expect_text(&self, part: &str) {
        wait_until(part, || self.screen.lock().unwrap().screen().contents().contains(part));
    }

    #[track_caller]
    fn assert_restored(&self) {
        wait_until("the first screen", || !self.screen.lock().unwrap().screen().alternate_screen());
        let modes = tcgetattr(&self.keyboard).unwrap().local_modes;
        assert!(modes.contains(LocalModes::ICANON | LocalModes::ECHO));
    }
}

fn start_server(sandbox: &Sandbox) -> Job {
    sandbox.start_ready(&[&sandbox.build_as("server", "attached/busy_server.cpp", &[]), "busy"])
}

#[test]
fn a_process_is_watched_and_every_exit_restores_the_terminal() {
    let sandbox = Sandbox::new();
    let job = start_server(&sandbox);
    for signal in [None, Some(Signal::TERM)] {
        let (mut terminal, mut top) =
            Terminal::start(&sandbox, &[binary(), "top", &job.id().to_string(), "--count"]);
        terminal.expect_text("churn");
        terminal.press("/step\r\r");
        terminal.expect_text("caller  churn");
        match signal {
            Some(signal) => kill_process(Pid::from_child(&top), signal).unwrap(),
            None => terminal.press("wq"),
        }
        assert!(top.wait().unwrap().success());
        terminal.assert_restored();
    }
    assert_contains(
        &sandbox.output_of(&[binary(), "report", "server.top.1.costscope"]),
        &["churn"],
    );
    assert_eq!(job.finish().status, 0);
}

#[test]
fn ctrl_z_gives_the_terminal_to_the_shell_and_fg_takes_it_back() {
    let sandbox = Sandbox::new();
    let job = start_server(&sandbox);
    let script = r#""$0" top "$1"; echo "status $?"; read; fg"#;
    let (mut terminal, mut shell) =
        Terminal::start(&sandbox, &["bash", "-mc", script, binary(), &job.id().to_string()]);
    terminal.expect_text("churn");
    terminal.press("\x1a");
    terminal.expect_text(&format!("status {}", 128 + Signal::TSTP.as_raw()));
    terminal.assert_restored();
    terminal.press("\r");
    terminal.expect_text("churn");
    terminal.press("q");
    assert!(shell.wait().unwrap().success());
    terminal.assert_restored();
    assert_eq!(job.finish().status, 0);
}
