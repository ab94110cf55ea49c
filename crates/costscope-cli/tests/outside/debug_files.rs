//! Debug info in the places where distributions put it.

use crate::support::{RECORDING, Sandbox, assert_contains, binary};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};

const HOLDER: [&str; 2] = ["static held", "leak (server.c:"];

/// A sandbox with a stripped `./server`, whose debug file is in the folder `served`.
fn stripped_server() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.build_as("server", "systems/server.c", &["-Wl,--build-id"]);
    let split =
        "mkdir served && objcopy --only-keep-debug server served/server.debug && strip server";
    sandbox.output_of(&["sh", "-c", split]);
    sandbox
}

/// Runs costscope with its own cache of debug files, and gives all that it printed.
fn with_servers(sandbox: &Sandbox, variables: &[&str], arguments: &[&str]) -> String {
    let cache = format!("DEBUGINFOD_CACHE_PATH={}", sandbox.path("cache").display());
    let run = sandbox.run(
        &[
            &["env", "-u", "DEBUGINFOD_URLS", "NO_PROXY=*", &cache],
            variables,
            &[binary()],
            arguments,
        ]
        .concat(),
    );
    assert_eq!(run.status, 0, "{run:?}");
    run.stdout + &run.stderr
}

const RECORD: [&str; 7] = ["run", "--retainers", "-i", "off", "-o", RECORDING, "./server"];

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

/// Starts `debuginfod`, and gives the variable that names it once it has found the file.
fn debuginfod(sandbox: &Sandbox) -> (Server, String) {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let mut command =
        sandbox.command(&["debuginfod", "-F", "-d", ":memory:", "-p", &port, "served"]);
    let server = Server(
        command
            .env_remove("DEBUGINFOD_URLS")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let has_scanned = || {
        let mut stream = TcpStream::connect(format!("127.0.0.1:{port}")).ok()?;
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").ok()?;
        let metrics = std::io::read_to_string(stream).ok()?;
        metrics.contains("found_debuginfo_total{source=\"files\"} 1").then_some(())
    };
    let is_ready = (0..600).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(100));
        has_scanned().is_some()
    });
    assert!(is_ready, "debuginfod has not found the file");
    (server, format!("DEBUGINFOD_URLS=http://127.0.0.1:{port}/"))
}

#[test]
#[ignore = "needs debuginfod"]
fn a_server_gives_names_lines_and_types_and_then_the_cache_does() {
    let sandbox = stripped_server();
    let (server, urls) = debuginfod(&sandbox);
    with_servers(&sandbox, &[], &["run", "-o", "bare", "./server"]);
    assert!(!with_servers(&sandbox, &[], &["report", "bare"]).contains("leak"));
    for variables in [&[&*urls][..], &[]] {
        assert!(!with_servers(&sandbox, variables, &RECORD).contains("note:"));
        assert_contains(&sandbox.why(&[]).stdout, &HOLDER);
    }
    std::fs::remove_dir_all(sandbox.path("cache")).unwrap();
    assert_contains(
        &with_servers(&sandbox, &[&urls], &["report", "bare", "--lines"]),
        &["leak", "server.c:"],
    );
    drop(server);
}

#[test]
#[ignore = "needs debuginfod"]
fn what_another_client_has_fetched_is_used() {
    let sandbox = stripped_server();
    let (server, urls) = debuginfod(&sandbox);
    let cache = format!("DEBUGINFOD_CACHE_PATH={}", sandbox.path("cache").display());
    sandbox.output_of(&[
        "env",
        &urls,
        &cache,
        "no_proxy=*",
        "debuginfod-find",
        "debuginfo",
        "./server",
    ]);
    drop(server);
    with_servers(&sandbox, &[], &RECORD);
    assert_contains(&sandbox.why(&[]).stdout, &HOLDER);
}

/// A server that writes this to each client, and leaves the connection open. Counts the clients.
fn mock(answer: Vec<u8>) -> (String, std::sync::mpsc::Receiver<TcpStream>) {
    let (listener, (sender, clients)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), std::sync::mpsc::channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            _ = (stream.write_all(&answer), sender.send(stream));
        }
    });
    (url, clients)
}

#[test]
#[ignore = "needs binutils"]
fn a_server_that_stalls_lies_or_sends_us_elsewhere_gets_a_note() {
    let (sandbox, (elsewhere, strays)) = (stripped_server(), mock(Vec::new()));
    let moved =
        format!("HTTP/1.1 302 Found\r\nLocation: {elsewhere}/file\r\nContent-Length: 0\r\n\r\n");
    for (answer, says) in [
        ("", "DEBUGINFOD_TIMEOUT"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf", "DEBUGINFOD_MAXTIME"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\njunk", "another file"),
        (&moved, "302"),
    ] {
        let (url, clients) = mock(answer.into());
        let variables =
            [&*format!("DEBUGINFOD_URLS={url}"), "DEBUGINFOD_TIMEOUT=1", "DEBUGINFOD_MAXTIME=3"];
        let text = with_servers(&sandbox, &variables, &["run", "-o", RECORDING, "./server"]);
        assert_contains(
            &text.replace("\n ", "").replace("  ", " "),
            &["The debug info of server", says],
        );
        assert!(says == "another file" || clients.try_iter().count() == 1, "{text}");
    }
    assert_eq!(strays.try_iter().count(), 0);
}

#[test]
#[ignore = "needs xz"]
fn symbols_that_are_packed_into_a_stripped_file_name_its_functions() {
    let sandbox = stripped_server();
    let pack = "objcopy -g served/server.debug mini && xz mini && objcopy --add-section .gnu_debugdata=mini.xz server";
    sandbox.output_of(&["sh", "-c", pack]);
    sandbox.profile(&["--retainers", "-i", "off"], &["./server"]);
    assert_contains(&sandbox.why(&[]).stdout, &["static held", "allocated in leak/main"]);
}

#[test]
#[ignore = "needs dwz"]
fn types_in_a_supplementary_file_are_read() {
    for form in ["", "-5"] {
        let sandbox = Sandbox::new();
        let program = sandbox.build("spare.cpp", &[]);
        sandbox.output_of(&[
            "sh",
            "-c",
            &format!("cp spare twin && mkdir .dwz && dwz {form} -m .dwz/common -r spare twin"),
        ]);
        crate::support::spare::assert_as_printed(&sandbox, &program);
    }
}
