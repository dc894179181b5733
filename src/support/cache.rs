//! Downloads by digest. Each is checked when read and renamed into place when written, so runs need no lock.

use std::io::Write;
use std::path::PathBuf;

use etcetera::BaseStrategy;
use sha2::{Digest, Sha256};

pub fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// From one as a user may write it.
pub fn full_digest(digest: &str) -> String {
    format!("sha256:{}", digest.trim_start_matches("sha256:").to_lowercase())
}

fn path(digest: &str) -> Option<PathBuf> {
    let name = digest
        .strip_prefix("sha256:")
        .filter(|name| name.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
    Some(
        etcetera::choose_base_strategy()
            .ok()?
            .cache_dir()
            .join("argoboot/charts")
            .join(format!("{name}.tgz")),
    )
}

pub fn read(digest: &str) -> Option<Vec<u8>> {
    std::fs::read(path(digest)?)
        .ok()
        .filter(|content| self::digest(content) == digest)
}

/// A job with no disk to write to only downloads again, so a failure here is not an error.
pub fn write(digest: &str, content: &[u8]) -> Option<()> {
    let path = path(digest).filter(|_| read(digest).is_none())?;
    std::fs::create_dir_all(path.parent()?).ok()?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent()?).ok()?;
    file.write_all(content).ok()?;
    file.persist(path).ok()?;
    Some(())
}
