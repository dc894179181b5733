//! Random values, drawn from the release's seed.

use anyhow::{Result, ensure};
use rand::RngExt;
use rand::seq::SliceRandom;

use super::{Call, Function, fits, function};
use crate::helm::template::value::Value;

pub const FUNCTIONS: &[Function] = &[
    function("randAlphaNum", 1..=1, |c| characters(c, char::is_ascii_alphanumeric)),
    function("randAlpha", 1..=1, |c| characters(c, char::is_ascii_alphabetic)),
    function("randNumeric", 1..=1, |c| characters(c, char::is_ascii_digit)),
    function("randAscii", 1..=1, |c| characters(c, |_| true)),
    function("randBytes", 1..=1, |c| {
        fits(c.count(0)?)?;
        let bytes: Vec<u8> = c.host.random()?.random_iter().take(c.count(0)?).collect();
        Ok(data_encoding::BASE64.encode(&bytes).into())
    }),
    function("randInt", 2..=2, |c| {
        let range = c.int(0)?..c.int(1)?;
        ensure!(!range.is_empty(), "the maximum must be above the minimum");
        Ok(Value::Int(c.host.random()?.random_range(range)))
    }),
    function("shuffle", 1..=1, |c| {
        let mut letters: Vec<char> = c.text(0)?.chars().collect();
        letters.shuffle(&mut c.host.random()?);
        Ok(letters.into_iter().collect::<String>().into())
    }),
    function("uuidv4", 0..=0, |c| {
        Ok(uuid::Builder::from_random_bytes(c.host.random()?.random())
            .into_uuid()
            .to_string()
            .into())
    }),
];

fn characters(call: &mut Call<'_, '_>, wanted: fn(&char) -> bool) -> Result<Value> {
    let count = call.int(0)?.max(0) as usize;
    call.host.spend(count)?;
    let printable = call
        .host
        .random()?
        .random_iter::<u8>()
        .map(char::from)
        .filter(|c| (' '..='~').contains(c));
    Ok(printable.filter(wanted).take(count).collect::<String>().into())
}
