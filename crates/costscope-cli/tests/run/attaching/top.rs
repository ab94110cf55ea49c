//! `top` in a pseudo-terminal.

use crate::support::{Sandbox, assert_contains, binary, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};
use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

#[test]
fn a_process_is_watched_and_every_exit_restores_the_terminal() {
    let sandbox = Sandbox::new();
    let program = sandbox.build_as("server", "attached/busy_server.cpp", &[]);
    let job = sandbox.start_ready(&[&program, "busy"]);
    for signal in [None, Some(Signal::TERM)] {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let mut keyboard = File::from(openpt(flags).unwrap());
        unlockpt(&keyboard).unwrap();
        tcsetwinsize(&keyboard, Winsize { ws_row: 30, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        let terminal = File::from(ioctl_tiocgptpeer(&keyboard, flags).unwrap());
        let mut command =
            sandbox.command(&["setsid", "-c", binary(), "top", &job.id().to_string(), "--count"]);
        let copy = || terminal.try_clone().unwrap();
        let mut top = command.stdin(copy()).stdout(copy()).stderr(copy()).spawn().unwrap();
        let screen = Arc::new(Mutex::new(vt100::Parser::new(30, 100, 0)));
        let (mut output, written, mut bytes) =
            (keyboard.try_clone().unwrap(), screen.clone(), [0; 4096]);
        std::thread::spawn(move || {
            while let Ok(len @ 1..) = output.read(&mut bytes) {
                written.lock().unwrap().process(&bytes[..len]);
            }
        });
        let await_text = |part: &str| {
            wait_until(part, || screen.lock().unwrap().screen().contents().contains(part))
        };
        await_text("churn");
        keyboard.write_all(b"/step\r\r").unwrap();
        await_text("caller  churn");
        match signal {
            Some(signal) => kill_process(Pid::from_child(&top), signal).unwrap(),
            None => keyboard.write_all(b"wq").unwrap(),
        }
        assert!(top.wait().unwrap().success());
        wait_until("the first screen", || !screen.lock().unwrap().screen().alternate_screen());
        assert!(
            tcgetattr(&keyboard)
                .unwrap()
                .local_modes
                .contains(LocalModes::ICANON | LocalModes::ECHO)
        );
    }
    assert_contains(
        &sandbox.output_of(&[binary(), "report", "server.top.1.costscope"]),
        &["churn"],
    );
    assert_eq!(job.finish().status, 0);
}
