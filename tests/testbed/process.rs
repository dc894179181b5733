//! Child processes that can't outlive the test.

use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use super::tools;

pub struct Daemon {
    /// A shell that kills the program when its stdin closes, which happens however this process ends.
    keeper: Child,
    log: PathBuf,
}

impl Daemon {
    pub fn start(program: &Path, arguments: &[String], folder: &Path) -> Self {
        let log = folder.join(program.file_name().unwrap()).with_extension("log");
        let file = File::options().create(true).append(true).open(&log).unwrap();
        let mut keeper = tools::sealed("/bin/sh", folder);
        keeper
            .args(["-c", r#""$@" </dev/null & trap '' INT TERM HUP; read _; kill -9 $!; wait"#, "keeper"])
            .arg(program)
            .args(arguments);
        let keeper = keeper.stdin(Stdio::piped()).stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        Self { keeper, log }
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        drop(self.keeper.stdin.take());
        drop(self.keeper.wait());
    }
}

/// From below the range of outgoing connections, so that none takes the port before the program does.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidates =
        std::iter::repeat_with(|| 10_000 + (std::process::id() * 997 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000);
    candidates.map(|port| port as u16).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}
