//! A server under load is inspected many times.

#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

use costscope_workloads::{self as workloads, output_of};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn connect(socket: &Path) -> BufReader<UnixStream> {
    let attempt = |_| {
        UnixStream::connect(socket)
            .inspect_err(|_| std::thread::sleep(Duration::from_millis(20)))
            .ok()
    };
    BufReader::new((0..3000).find_map(attempt).expect("the server does not listen"))
}

/// Writes keys and reads them back until it is told to stop. Gives the number of rounds.
fn load(socket: &Path, client: u32, is_done: &AtomicBool) -> u32 {
    let mut connection = connect(socket);
    let rounds = (0..).take_while(|_| !is_done.load(Relaxed)).inspect(|round| {
        let (key, value) = (
            format!("{client}:{}", round % 5000),
            round.to_string().repeat(1 + *round as usize % 50),
        );
        connection
            .get_mut()
            .write_all(format!("SET {key} {value}\r\nGET {key}\r\n").as_bytes())
            .unwrap();
        let reply = Vec::from_iter((&mut connection).lines().take(3).map(Result::unwrap));
        assert_eq!(reply, ["+OK".into(), format!("${}", value.len()), value]);
    });
    rounds.fold(0, |_, round: u32| round + 1)
}

#[test]
#[ignore = "needs Debian's Redis, which has jemalloc"]
fn redis_fails_no_request_in_a_hundred_inspections() {
    let (directory, costscope) =
        (tempfile::tempdir().unwrap(), workloads::workspace_program("costscope").unwrap());
    let (socket, program) =
        (directory.path().join("redis.sock"), directory.path().join("redis-server"));
    std::os::unix::fs::symlink("/usr/bin/redis-check-rdb", &program).unwrap();
    let mut command = Command::new(program);
    // The library lets any process trace the server.
    command
        .env("LD_PRELOAD", workloads::holders::at_exit(directory.path()).unwrap())
        .current_dir(&directory);
    let server = Server(
        command
            .args(["--port", "0", "--save", "", "--unixsocket"])
            .arg(&socket)
            .stdout(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let (is_done, _) = (&AtomicBool::new(false), connect(&socket));
    std::thread::scope(|scope| {
        let socket = &socket;
        let clients = [0, 1, 2].map(|client| scope.spawn(move || load(socket, client, is_done)));
        let inspect = |_| {
            output_of(Command::new(&costscope).current_dir(&directory).args([
                "inspect",
                "-o",
                "out",
                &server.0.id().to_string(),
            ]))
        };
        let answers = Vec::from_iter((0..100).map(inspect));
        is_done.store(true, Relaxed);
        assert!(clients.into_iter().all(|it| it.join().unwrap() > 100));
        for answer in answers.into_iter().map(Result::unwrap) {
            assert!(answer.contains("\nstatic server "), "{answer}");
        }
    });
}
