//! Runs another program, with no shell and a time limit.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;

/// Long enough to unlock a password manager, or for Kustomize to clone a base.
const TIME_LIMIT: Duration = Duration::from_secs(120);
const MAX_OUTPUT_BYTES: u64 = 64 << 20;
const MAX_AT_ONCE: usize = 32;

pub struct Finished {
    program: String,
    status: ExitStatus,
    pub stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Finished {
    pub fn has_failed(&self) -> bool {
        !self.status.success()
    }

    /// What it printed, or else its complaint.
    pub fn output(self) -> Result<Vec<u8>> {
        let complaint = String::from_utf8_lossy(&self.stderr);
        ensure!(
            !self.has_failed(),
            "{} failed ({}): {}",
            self.program,
            self.status,
            complaint.trim()
        );
        Ok(self.stdout)
    }
}

/// Whether it is on the PATH.
pub fn exists(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

async fn read_all(pipe: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.context("it has no output")?
        .take(MAX_OUTPUT_BYTES + 1)
        .read_to_end(&mut bytes)
        .await?;
    ensure!(
        bytes.len() as u64 <= MAX_OUTPUT_BYTES,
        "its output is past the limit of 64 MiB"
    );
    Ok(bytes)
}

/// A `program` with a slash in it is a path from `folder`.
pub async fn run(program: &str, arguments: &[impl AsRef<OsStr>], folder: &Path, input: &[u8]) -> Result<Finished> {
    static SLOTS: Semaphore = Semaphore::const_new(MAX_AT_ONCE);
    let _slot = SLOTS.acquire().await?;
    let path: PathBuf = if program.contains('/') {
        std::path::absolute(folder.join(program))?
    } else {
        program.into()
    };
    let mut command = tokio::process::Command::new(path);
    command.args(arguments).current_dir(folder.join(".")).kill_on_drop(true);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let work = async {
        let mut child = command.spawn()?;
        let stdin = child.stdin.take();
        let feed = async move {
            // A program may well end without reading it.
            let _ = stdin.context("it has no input")?.write_all(input).await;
            Ok(())
        };
        let ((), stdout, stderr) =
            tokio::try_join!(feed, read_all(child.stdout.take()), read_all(child.stderr.take()))?;
        anyhow::Ok(Finished {
            program: program.into(),
            status: child.wait().await?,
            stdout,
            stderr,
        })
    };
    let finished = tokio::time::timeout(TIME_LIMIT, work).await;
    finished
        .with_context(|| format!("{program} didn't finish in 2 minutes"))?
        .with_context(|| format!("can't run {program}"))
}
