//! Child processes that can't outlive the test.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::net::TcpSocket;

use super::tools;

/// Ends when the program does, with its status. Kills the program when stdin closes, which happens however the test ends.
const KEEPER: &str = r#"
exec 3<&0
"$@" </dev/null 3<&- & program=$!
trap '' INT TERM HUP
(read _ <&3; kill -9 $program) & watcher=$!
wait $program; status=$?
kill -9 $watcher 2>/dev/null
exit $status
"#;

pub struct Daemon {
    keeper: Child,
    log: PathBuf,
}

impl Daemon {
    pub fn start(program: &Path, arguments: &[String], folder: &Path) -> Self {
        Self::with_environment(program, arguments, folder, &[])
    }

    /// One of the testbed's programs, with flags that are split at spaces.
    pub fn with_flags(program: &str, flags: &str, folder: &Path) -> Self {
        let arguments: Vec<String> = flags.split_whitespace().map(String::from).collect();
        Self::start(&tools::path(program), &arguments, folder)
    }

    pub fn with_environment(
        program: &Path,
        arguments: &[String],
        folder: &Path,
        environment: &[(String, String)],
    ) -> Self {
        let log = Self::log_path(program, folder);
        let file = File::options().create(true).append(true).open(&log).unwrap();
        let mut keeper = tools::sealed("/bin/sh", folder);
        keeper.args(["-c", KEEPER, "keeper"]).arg(program).args(arguments);
        // These are short-lived Go programs on few cores, so memory is cheaper than collecting it.
        keeper.env("GOGC", "400").envs(environment.iter().cloned());
        let keeper = keeper
            .stdin(Stdio::piped())
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .spawn()
            .unwrap();
        Self { keeper, log }
    }

    pub fn log_path(program: &Path, folder: &Path) -> PathBuf {
        folder.join(program.file_name().unwrap()).with_extension("log")
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// None while it runs.
    pub fn exit_code(&mut self) -> Option<i32> {
        let status = self.keeper.try_wait().unwrap()?;
        Some(status.code().unwrap_or(1))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        drop(self.keeper.stdin.take());
        let _ = self.keeper.wait();
    }
}

/// From below the range of outgoing connections, so that none takes the port before the program does.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    loop {
        let offset = (std::process::id() * 997 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000;
        let port = 10_000 + offset as u16;
        // The probe must not listen: a child that another thread is just starting holds a copy of it until `exec`,
        // and a copy that listens would keep the port's real user out.
        let probe = TcpSocket::new_v4().unwrap();
        probe.set_reuseaddr(true).unwrap();
        if probe.bind(([127, 0, 0, 1], port).into()).is_ok() {
            return port;
        }
    }
}
