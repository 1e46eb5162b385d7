//! Limits as people type them.

use heapledger::{Bytes, KIB};
use parse_size::Config;

/// Less than this does not start a shell or any C++ program. Such a number has lost its unit.
const LEAST: usize = 64 * KIB;

/// The limit in bytes, or `None` for a word that means no limit.
pub fn parse_limit(text: &str) -> Result<Option<usize>, String> {
    let text = text.trim();
    if ["max", "unlimited", "infinity", "none"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Ok(None);
    }
    match parse(text)? {
        bytes @ ..LEAST => Err(format!(
            "no program can run in {}. Give a unit, as in 512M, or write max for no limit",
            Bytes(bytes)
        )),
        bytes => Ok(Some(bytes)),
    }
}

/// `M` and `MiB` are 1024², and `MB` is 1000², as in GNU's tools. Case does not matter.
fn parse(text: &str) -> Result<usize, String> {
    let units = if text.ends_with(['b', 'B']) {
        Config::new().with_decimal()
    } else {
        Config::new().with_binary()
    };
    let is_fraction = text.strip_prefix('.').is_some_and(|rest| rest.starts_with(char::is_numeric));
    match units.parse_size(format!("{}{text}", if is_fraction { "0" } else { "" })) {
        Ok(bytes) if is_one_number(text) => Ok(bytes as usize),
        Err(parse_size::Error::PosOverflow) => Err("the size is too large".into()),
        _ => Err("expected a size, such as 64MiB, 1.5G or 1000000, or max".into()),
    }
}

/// The parser skips spaces and underscores, and would read `1 5G` or `1_5G` as 15 GiB.
fn is_one_number(text: &str) -> bool {
    let is_thousands = |group: &str| group.bytes().take_while(u8::is_ascii_digit).count() == 3;
    text.split_once(' ').is_none_or(|(_, unit)| !unit.contains(char::is_numeric))
        && text.split('_').skip(1).all(is_thousands)
}
