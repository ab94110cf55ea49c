//! Debug files from the cache that debuginfod's clients share, and from the servers in `DEBUGINFOD_URLS`.

use crate::{Elf, map};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

/// How long a server may take to answer, and all downloads of one command together.
const TIMEOUT_S: u64 = 15;
const MAX_TIME_S: u64 = 120;
/// How long an empty file in the cache says that no server has it.
const MISS: Duration = Duration::from_secs(600);

/// Held for a whole download, so that two threads do not fetch one file.
static CLIENT: LazyLock<Mutex<Client>> = LazyLock::new(|| Mutex::new(Client::from_environment()));
static PROGRESS: Mutex<Option<Progress>> = Mutex::new(None);
static FAILURES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// A download that is under way.
#[derive(Clone)]
pub struct Progress {
    pub server: String,
    pub bytes: u64,
    pub total: Option<u64>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn listed_servers() -> Vec<String> {
    servers(&std::env::var("DEBUGINFOD_URLS").unwrap_or_default())
}

pub fn has_servers() -> bool {
    !listed_servers().is_empty()
}

pub fn progress() -> Option<Progress> {
    locked(&PROGRESS).clone()
}

/// A sentence for each download that has failed since the last call.
pub fn take_failures() -> Vec<String> {
    std::mem::take(&mut locked(&FAILURES))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Where the cache has the debug file with this build id, if it has.
pub(crate) fn cached(id: &[u8]) -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let older =
        || Some(variable("HOME")?.join(".debuginfod_client_cache")).filter(|it| it.is_dir());
    let caches = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let folder = variable("DEBUGINFOD_CACHE_PATH").or_else(older);
    let folder = folder.or_else(|| Some(caches()?.join("debuginfod_client")))?;
    (!id.is_empty()).then(|| folder.join(hex(id)).join("debuginfo"))
}

/// Brings the debug file of the binary called `name` into the cache, and gives its path.
pub(crate) fn fetch(id: &[u8], name: &str) -> Option<PathBuf> {
    let (path, mut client) = (cached(id)?, locked(&CLIENT));
    match path.metadata() {
        Ok(found) if found.len() > 0 => Some(path),
        Ok(found) if found.modified().is_ok_and(|it| it.elapsed().is_ok_and(|age| age < MISS)) => {
            None
        }
        _ => client.fetch(id, name, &path).then_some(path),
    }
}

/// The servers in the variable's text. Words such as `ima:enforcing` are options of elfutils.
fn servers(text: &str) -> Vec<String> {
    let words = text.split_whitespace().filter(|word| !word.starts_with("ima:"));
    let with_scheme =
        |it: &str| if it.contains("://") { it.into() } else { format!("http://{it}") };
    words.map(|it| with_scheme(it.trim_end_matches('/').trim_end_matches("/buildid"))).collect()
}

/// A URL without the password that it may have.
fn shown(server: &str) -> String {
    server.rsplit_once('@').map_or(server, |(_, host)| host).into()
}

struct Client {
    /// Those that have not failed yet.
    servers: Vec<String>,
    has_lost_one: bool,
    timeout: Duration,
    time_left: Duration,
    max_bytes: u64,
}

impl Client {
    fn from_environment() -> Self {
        /// No limit, and still safe to add to the time.
        const A_YEAR: u64 = 365 * 86400;
        // As in elfutils, 0 or less means no limit.
        let limit = |name, usual, none: u64| {
            let given = std::env::var(name).ok().and_then(|it| it.trim().parse::<i64>().ok());
            given.map_or(usual, |it| if it > 0 { none.min(it as u64) } else { none })
        };
        Self {
            servers: listed_servers(),
            has_lost_one: false,
            timeout: Duration::from_secs(limit("DEBUGINFOD_TIMEOUT", TIMEOUT_S, A_YEAR)),
            time_left: Duration::from_secs(limit("DEBUGINFOD_MAXTIME", MAX_TIME_S, A_YEAR)),
            max_bytes: limit("DEBUGINFOD_MAXSIZE", u64::MAX, u64::MAX),
        }
    }

    fn fetch(&mut self, id: &[u8], name: &str, path: &Path) -> bool {
        let mut is_unknown = !self.servers.is_empty() && !self.has_lost_one;
        for server in self.servers.clone() {
            let started = Instant::now();
            let outcome = self.download(&server, id, path);
            *locked(&PROGRESS) = None;
            self.time_left = self.time_left.saturating_sub(started.elapsed());
            match outcome {
                Ok(true) => return true,
                Ok(false) => {}
                Err(error) => {
                    is_unknown = false;
                    self.give_up(&server, name, &error);
                    if self.servers.is_empty() {
                        break;
                    }
                }
            }
        }
        if is_unknown {
            let _ = temporary_beside(path).map(|empty| empty.persist(path));
        }
        false
    }

    fn give_up(&mut self, server: &str, name: &str, error: &io::Error) {
        let remedy = if self.time_left.is_zero() {
            self.servers.clear();
            "No more was asked for. Run again, or raise DEBUGINFOD_MAXTIME."
        } else if error.kind() == io::ErrorKind::InvalidData {
            "Check DEBUGINFOD_URLS and DEBUGINFOD_MAXSIZE."
        } else {
            self.servers.retain(|it| it != server);
            self.has_lost_one = true;
            "That server was not asked again. Check DEBUGINFOD_URLS, or raise DEBUGINFOD_TIMEOUT."
        };
        let server = shown(server);
        locked(&FAILURES).push(format!(
            "The debug info of {name} did not come from {server}: {error}. {remedy}"
        ));
    }

    /// Follows a redirect only on the same host, since the user has named no other.
    fn get(&self, url: &str) -> io::Result<Response<Body>> {
        let config = Agent::config_builder()
            .user_agent(concat!("costscope/", env!("CARGO_PKG_VERSION")))
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .timeout_global(Some(self.time_left))
            .timeout_resolve(Some(self.timeout))
            .timeout_connect(Some(self.timeout))
            .timeout_recv_response(Some(self.timeout))
            .timeout_recv_body(Some(self.time_left))
            .http_status_as_error(false)
            .max_redirects(0);
        let agent = Agent::from(config.build());
        let answer = agent.get(url).call().map_err(ureq::Error::into_io)?;
        let host = |url: &str| Some(url.parse::<Uri>().ok()?.authority()?.clone());
        match answer.headers().get("location").and_then(|it| it.to_str().ok()) {
            Some(next) if answer.status().is_redirection() && host(next) == host(url) => {
                agent.get(next).call().map_err(ureq::Error::into_io)
            }
            _ => Ok(answer),
        }
    }

    /// Says whether the server has the file.
    fn download(&self, server: &str, id: &[u8], path: &Path) -> io::Result<bool> {
        let invalid = |why: String| io::Error::new(io::ErrorKind::InvalidData, why);
        let mut progress = Progress { server: shown(server), bytes: 0, total: None };
        *locked(&PROGRESS) = Some(progress.clone());
        let url = format!("{server}/buildid/{}/debuginfo", hex(id));
        let mut source: Box<dyn Read> = if let Some(local) = url.strip_prefix("file://") {
            let Ok(file) = File::open(local) else { return Ok(false) };
            Box::new(file)
        } else {
            let answer = self.get(&url)?;
            match answer.status() {
                status if status == 404 => return Ok(false),
                status if status != 200 => {
                    return Err(io::Error::other(format!("it answers {status}")));
                }
                _ => progress.total = answer.body().content_length(),
            }
            Box::new(answer.into_body().into_reader())
        };
        let (mut file, mut buffer) = (temporary_beside(path)?, vec![0; 1 << 18]);
        while let len @ 1.. = source.read(&mut buffer)? {
            file.write_all(&buffer[..len])?;
            progress.bytes += len as u64;
            if progress.total.unwrap_or(progress.bytes) > self.max_bytes {
                return Err(invalid("it is too large".into()));
            }
            *locked(&PROGRESS) = Some(progress.clone());
        }
        if !map(file.as_file()).is_ok_and(|it| Elf::parse(&it).is_ok_and(|it| it.build_id() == id))
        {
            return Err(invalid("it sent another file".into()));
        }
        file.persist(path)?;
        Ok(true)
    }
}

fn temporary_beside(path: &Path) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    let made =
        std::fs::create_dir_all(folder).and_then(|()| tempfile::NamedTempFile::new_in(folder));
    made.map_err(|error| {
        io::Error::other(format!("{} cannot be written ({error})", folder.display()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_list_of_servers_is_read_as_distributions_write_it() {
        let text = " ima:enforcing https://debug.example/ ima:ignore\tlocalhost:8002/buildid\r\n";
        assert_eq!(servers(text), ["https://debug.example", "http://localhost:8002"]);
        assert_eq!(shown("https://user:secret@debug.example"), "debug.example");
    }
}
