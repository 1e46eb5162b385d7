//! Sizes as people type them.

use parse_size::Config;

/// `M` and `MiB` are 1024², and `MB` is 1000², as in GNU's tools. Case does not matter.
pub fn parse(text: &str) -> Result<usize, String> {
    let text = text.trim();
    let units = if text.ends_with(['b', 'B']) {
        Config::new().with_decimal()
    } else {
        Config::new().with_binary()
    };
    // The parser skips spaces, and would read `1 5G` as 15 GiB.
    let is_one_number =
        text.split_once(' ').is_none_or(|(_, unit)| !unit.contains(char::is_numeric));
    match units.parse_size(text) {
        Ok(bytes) if is_one_number => Ok(bytes as usize),
        Err(parse_size::Error::PosOverflow) => Err("the size is too large".into()),
        _ => Err("expected a size, such as 64MiB, 1.5G or 1000000".into()),
    }
}
