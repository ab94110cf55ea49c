//! Servers under a load that checks every answer, and a recorder that keeps attaching to them.

use crate::{holders, output_of, text, workspace_program};
use anyhow::{Context, ensure};
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

type Connection = BufReader<UnixStream>;

/// Makes a client's request with this number, and checks the answer.
type Request = fn(&mut Connection, u32, u32) -> anyhow::Result<()>;

pub struct Server {
    child: Child,
    directory: PathBuf,
    request: Request,
}

/// Starts a server in a folder.
pub type Start = fn(&Path) -> anyhow::Result<Server>;

pub const SERVERS: [(&str, Start); 3] =
    [("Redis", Server::redis), ("nginx", Server::nginx), ("tokio service", Server::tokio)];

/// What became of a server that was attached to many times.
#[derive(Debug, Default)]
pub struct Soaked {
    pub requests: u32,
    pub kills: u32,
    /// In milliseconds, each pause of an attach that counted.
    pub pauses: Vec<f64>,
}

const SOCKET: &str = "server.sock";

fn set_and_get(connection: &mut Connection, client: u32, round: u32) -> anyhow::Result<()> {
    let key = format!("{client}:{}", round % 5000);
    let value = round.to_string().repeat(1 + round as usize % 50);
    connection.get_mut().write_all(format!("SET {key} {value}\r\nGET {key}\r\n").as_bytes())?;
    let reply = connection.lines().take(3).collect::<Result<Vec<_>, _>>()?;
    ensure!(reply == ["+OK".into(), format!("${}", value.len()), value], "{reply:?}");
    Ok(())
}

fn get_page(connection: &mut Connection, client: u32, round: u32) -> anyhow::Result<()> {
    let path = format!("/{client}/{round}");
    connection.get_mut().write_all(format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n").as_bytes())?;
    let mut lines = connection.lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.by_ref().take_while(|it| !it.is_empty()));
    let reply = [head.first().cloned(), lines.next()];
    ensure!(reply == [Some("HTTP/1.1 200 OK".into()), Some(path)], "{reply:?}");
    Ok(())
}

impl Server {
    fn start(command: &mut Command, directory: &Path, request: Request) -> anyhow::Result<Self> {
        // The library lets any process trace the server.
        command.env("LD_PRELOAD", holders::at_exit(directory)?).current_dir(directory);
        let child = command.stdout(Stdio::null()).spawn();
        let child = child.with_context(|| format!("cannot run {command:?}; is it installed?"))?;
        let server = Self { child, directory: directory.into(), request };
        server.connect().map(|_| server)
    }

    pub fn redis(directory: &Path) -> anyhow::Result<Self> {
        let program = directory.join("redis-server");
        std::os::unix::fs::symlink("/usr/bin/redis-check-rdb", &program)?;
        let options = ["--port", "0", "--save", "", "--unixsocket", SOCKET];
        Self::start(Command::new(program).args(options), directory, set_and_get)
    }

    pub fn nginx(directory: &Path) -> anyhow::Result<Self> {
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let folders = folders.map(|it| format!("{it}_temp_path {it};")).concat();
        let settings = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
             http {{ {folders} access_log off; keepalive_requests 1000000000;
                     server {{ listen unix:{SOCKET}; return 200 \"$uri\\n\"; }} }}"
        );
        std::fs::write(directory.join("nginx.conf"), settings)?;
        let options = ["-p", &text(directory), "-c", "nginx.conf", "-e", "stderr"];
        Self::start(Command::new("nginx").args(options), directory, get_page)
    }

    pub fn tokio(directory: &Path) -> anyhow::Result<Self> {
        let program = workspace_program("store-service")?;
        Self::start(Command::new(program).arg(SOCKET), directory, set_and_get)
    }

    pub fn pid(&self) -> String {
        self.child.id().to_string()
    }

    fn connect(&self) -> anyhow::Result<Connection> {
        let attempt = |_| {
            let stream = UnixStream::connect(self.directory.join(SOCKET));
            stream.inspect_err(|_| std::thread::sleep(Duration::from_millis(20))).ok()
        };
        (0..3000).find_map(attempt).map(BufReader::new).context("the server does not listen")
    }

    /// Keeps three clients busy during `work`. Also gives the number of their requests, of which none has failed.
    pub fn under_load<T>(&self, work: impl FnOnce() -> T) -> anyhow::Result<(T, u32)> {
        let is_done = &AtomicBool::new(false);
        let load = |client| {
            let (mut connection, mut round) = (self.connect()?, 0);
            while !is_done.load(Relaxed) {
                (self.request)(&mut connection, client, round)?;
                round += 1;
            }
            anyhow::Ok(round)
        };
        std::thread::scope(|scope| {
            let clients = [0, 1, 2].map(|client| scope.spawn(move || load(client)));
            let outcome = work();
            is_done.store(true, Relaxed);
            let requests = clients.into_iter().map(|it| it.join().expect("a client has panicked"));
            Ok((outcome, requests.sum::<anyhow::Result<_>>()?))
        })
    }

    /// The bytes of code and of memory files, by rights and file. A mapping that was once writable in part stays split.
    fn code_mappings(&self) -> anyhow::Result<BTreeMap<String, u64>> {
        let mut sizes = BTreeMap::new();
        for line in std::fs::read_to_string(format!("/proc/{}/maps", self.pid()))?.lines() {
            let fields = Vec::from_iter(line.split_whitespace());
            if let Some((start, end)) = fields[0]
                .split_once('-')
                .filter(|_| fields[1].contains('x') || line.contains("memfd:"))
            {
                let len = u64::from_str_radix(end, 16)? - u64::from_str_radix(start, 16)?;
                *sizes.entry(format!("{} {}", fields[1], fields[5..].join(" "))).or_default() +=
                    len;
            }
        }
        Ok(sizes)
    }

    /// Attaches in each form by turns, and kills every third recorder at some moment of its life.
    pub fn soak(&self, costscope: &Path, rounds: u32) -> anyhow::Result<Soaked> {
        const FORMS: [&[&str]; 5] =
            [&["--count"], &["--heap"], &[], &["--count"], &["--retainers"]];
        let (before, mut soaked) = (self.code_mappings()?, Soaked::default());
        let attach = |form: &[&str]| {
            let mut command = Command::new(costscope);
            command.args(["attach", &self.pid(), "-q", "-d", "0.02", "-o", "soak.costscope"]);
            command.args(form).current_dir(&self.directory).stderr(Stdio::piped());
            command
        };
        let mut lives = [Duration::ZERO; FORMS.len()];
        let round = |round: u32| {
            let (form, started) = (round as usize % FORMS.len(), std::time::Instant::now());
            let mut recorder = attach(FORMS[form]).spawn()?;
            let is_killed = round.is_multiple_of(3) && !lives[form].is_zero();
            if is_killed {
                // Multiples of the golden ratio are spread evenly, however few there are.
                std::thread::sleep(lives[form].mul_f64((f64::from(round / 3) * 0.618_034).fract()));
                recorder.kill()?;
                soaked.kills += 1;
            }
            let finished = recorder.wait_with_output()?;
            let said = String::from_utf8_lossy(&finished.stderr);
            if !is_killed {
                let is_clean = finished.status.success() && !said.contains("stays in");
                ensure!(is_clean, "round {round}: {said}");
                lives[form] = started.elapsed();
            }
            soaked.pauses.extend(pause_ms(&said));
            Ok(())
        };
        let (outcome, requests) = self.under_load(|| (0..rounds).try_for_each(round))?;
        outcome.and_then(|()| output_of(&mut attach(&[])))?;
        let after = self.code_mappings()?;
        ensure!(before == after, "the mappings were {before:#?}, and are {after:#?}");
        Ok(Soaked { requests, ..soaked })
    }
}

/// The pause that `attach --count` has told of.
pub fn pause_ms(messages: &str) -> Option<f64> {
    messages.split_once("stood still for ")?.1.split_once(' ')?.0.parse().ok()
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
