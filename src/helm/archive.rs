//! Reads a chart archive into memory. Nothing is ever unpacked to disk.

use std::io::Read;

use anyhow::{Context, Result, ensure};

use super::Files;

pub const MAX_BYTES: u64 = 100 << 20;
const MAX_FILES: usize = 20_000;

/// What is left of the limits on one chart, its subcharts included.
pub struct Allowance {
    bytes: u64,
    files: usize,
}

impl Default for Allowance {
    fn default() -> Self {
        Self {
            bytes: MAX_BYTES,
            files: MAX_FILES,
        }
    }
}

impl Allowance {
    pub fn take(&mut self, bytes: u64) -> Result<()> {
        self.bytes = self
            .bytes
            .checked_sub(bytes)
            .context("the chart unpacks past the limit of 100 MiB")?;
        self.files = self
            .files
            .checked_sub(1)
            .context("the chart has more than the limit of 20,000 files")?;
        Ok(())
    }
}

pub fn read(archive: &[u8], allowance: &mut Allowance) -> Result<Files> {
    const DAMAGED: &str = "it is not a gzipped tar archive, or it is damaged";
    // Headers can be of any size too, and the allowance sees only entries.
    let mut tar = tar::Archive::new(flate2::read::MultiGzDecoder::new(archive).take(2 * MAX_BYTES));
    let mut files = Files::new();
    for entry in tar.entries().context(DAMAGED)? {
        let mut entry = entry.context(DAMAGED)?;
        allowance.take(entry.size())?;
        if !entry.header().entry_type().is_file() {
            continue;
        }
        let path = String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/");
        ensure!(
            !path.starts_with('/') && !path.split('/').any(|part| part == ".."),
            "the archive's path {path:?} reaches outside the chart"
        );
        let parts: Vec<&str> = path
            .split('/')
            .skip(1)
            .filter(|part| !["", "."].contains(part))
            .collect();
        ensure!(!parts.is_empty(), "the archive's {path:?} is not inside a chart folder");
        let mut content = Vec::with_capacity(entry.size() as usize);
        entry.read_to_end(&mut content).context(DAMAGED)?;
        files.insert(parts.join("/"), content);
    }
    Ok(files)
}
