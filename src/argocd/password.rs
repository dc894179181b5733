//! The admin's password hash and its time stamp, which change only when the password does.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::config::Credential;
use crate::helm::Seed;
use crate::k8s::object::MANAGER;
use crate::support::error::with_hint;
use crate::support::json::{Fields, base64, map_at};

pub const HASH: &str = "admin.password";
/// Argo CD rejects every session from before this time.
pub const CHANGED_AT: &str = "admin.passwordMtime";
/// Argo CD's own cost.
const COST: u32 = 10;

/// Sets the hash in `argocd-secret`, from `password` or else as the chart's values gave it, reusing what is `live`.
pub fn settle(
    secret: Option<&mut Value>,
    password: Option<&Credential>,
    live: Option<&Value>,
    seed: Seed,
) -> Result<()> {
    let (live_hash, live_time) = (
        live.and_then(|live| live.secret_text(HASH)),
        live.and_then(|live| live.secret_text(CHANGED_AT)),
    );
    let Some(password) = password.map(Credential::expose_line) else {
        let Some((secret, (hash, time))) = secret.zip(live_hash.zip(live_time)) else {
            return Ok(());
        };
        // With a hash and no time in the values, the chart stamps the time of rendering.
        let is_restamped = secret.secret_text(CHANGED_AT) == Some(time_stamp(seed.now))
            && secret.secret_text(HASH).as_ref() == Some(&hash);
        // Argo CD makes a new password only when it starts, so taking ours away would lock the admin out.
        let is_withdrawn = secret.secret_text(HASH).is_none() && live.is_some_and(|live| is_set_by(live, MANAGER));
        if is_restamped || is_withdrawn {
            set(secret, &hash, &time);
        }
        return Ok(());
    };
    let secret = secret.ok_or_else(|| {
        with_hint(
            "the chart renders no argocd-secret to put it in",
            "set configs.secret.createSecret",
        )
    })?;
    ensure!(
        secret.secret_text(HASH).is_none(),
        "the values set configs.secret.argocdServerAdminPassword too"
    );
    // Now, and not the time of the first render: sessions from a password set by hand since then must end.
    let now = if live.is_some() { Timestamp::now() } else { seed.now };
    let (hash, time) = hash_and_time(password, live, Seed { now, ..seed })?;
    set(secret, &hash, &time);
    Ok(())
}

/// The keys to set in the live `argocd-secret`, unless `password` works already.
pub fn rotation(password: &Credential, live: &Value, seed: Seed) -> Result<Option<Value>> {
    let (hash, time) = hash_and_time(password.expose_line(), Some(live), seed)?;
    let is_new = live.secret_text(HASH).as_ref() != Some(&hash);
    Ok(is_new.then(|| json!({HASH: base64(hash), CHANGED_AT: base64(time)})))
}

/// Whether the password that argocd-server generated, and put in `initial`, is the one in `argocd-secret`.
pub fn is_still_initial(initial: &Value, secret: &Value) -> bool {
    let Some((password, hash)) = initial.secret_text("password").zip(secret.secret_text(HASH)) else {
        return false;
    };
    // A hash takes 60 ms to check, which is a third of a rerun. Any change of password moves its time stamp.
    let changed_at: Option<Timestamp> = secret.secret_text(CHANGED_AT).and_then(|time| time.parse().ok());
    let made_at: Option<Timestamp> = initial.text("/metadata/creationTimestamp").parse().ok();
    let is_untouched = changed_at.zip(made_at).is_some_and(|(changed, made)| changed <= made);
    (is_untouched && is_set_by(secret, "argocd-server")) || bcrypt::verify(password, &hash).unwrap_or(false)
}

/// Whether `manager` holds the password's hash.
pub fn is_set_by(live: &Value, manager: &str) -> bool {
    let holds_it = |entry: &Value| !entry["fieldsV1"]["f:data"][format!("f:{HASH}")].is_null();
    live.items("/metadata/managedFields")
        .iter()
        .any(|entry| entry["manager"] == manager && holds_it(entry))
}

fn hash_and_time(password: &str, live: Option<&Value>, seed: Seed) -> Result<(String, String)> {
    ensure!((1..=72).contains(&password.len()), "it must be 1 to 72 bytes long");
    ensure!(
        password.parse::<bcrypt::HashParts>().is_err(),
        "it takes plain text, and this is a bcrypt hash"
    );
    if let Some(live) = live
        && let Some(hash) = live.secret_text(HASH)
        && bcrypt::verify(password, &hash).unwrap_or(false)
    {
        return Ok((
            hash,
            live.secret_text(CHANGED_AT).unwrap_or_else(|| time_stamp(seed.now)),
        ));
    }
    let salt = Sha256::new_with_prefix(seed.key).chain_update(HASH).finalize();
    let hash = bcrypt::hash_with_salt(password, COST, std::array::from_fn(|index| salt[index]))?;
    Ok((hash.format_for_version(bcrypt::Version::TwoA), time_stamp(seed.now)))
}

fn time_stamp(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

fn set(secret: &mut Value, hash: &str, time: &str) {
    map_at(secret, &["data"]).extend([
        (HASH.into(), base64(hash).into()),
        (CHANGED_AT.into(), base64(time).into()),
    ]);
}
