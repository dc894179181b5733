//! The order in which Helm's YAML library writes keys: digits compare as numbers, and come before letters.

use std::cmp::Ordering;

use super::Dialect;

/// An insertion sort, because this order is not transitive for every set of keys and `sort_by` may panic on that.
/// The keys arrive in byte order, which is nearly this order already.
pub fn sort<T>(entries: &mut [(&String, T)], dialect: Dialect) {
    for next in 1..entries.len() {
        let key = entries[next].0;
        if precedes(key, entries[next - 1].0, dialect) {
            let place = entries[..next].partition_point(|(other, _)| !precedes(key, other, dialect));
            entries[place..=next].rotate_right(1);
        }
    }
}

fn precedes(left: &str, right: &str, dialect: Dialect) -> bool {
    let Some(((at, a), b)) = left.char_indices().zip(right.chars()).find(|((_, a), b)| a != b) else {
        return left.len() < right.len();
    };
    let shared_digits = &left[left[..at].trim_end_matches(|c: char| c.is_ascii_digit()).len()..at];
    match (a.is_alphabetic(), b.is_alphabetic()) {
        (true, true) => return a < b,
        (false, false) => {}
        (a_is_letter, _) => return a_is_letter == (dialect == Dialect::Pretty && !shared_digits.is_empty()),
    }
    // A zero in the middle of a number is not a leading zero.
    let start = i64::from((a == '0' || b == '0') && shared_digits.contains(|digit| digit != '0'));
    let number = |text: &str| -> (i64, usize) {
        let digits = text[at..].bytes().take_while(u8::is_ascii_digit);
        digits.fold((start, 0), |(n, count), d| {
            (n.wrapping_mul(10).wrapping_add(i64::from(d - b'0')), count + 1)
        })
    };
    number(left).cmp(&number(right)).then(a.cmp(&b)) == Ordering::Less
}
