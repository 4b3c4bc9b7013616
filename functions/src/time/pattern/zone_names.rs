//! The English names of zones, for the pattern letter `z`.

use std::sync::LazyLock;

use crate::time::zone::Zone;

fn rows(table: &'static str) -> impl Iterator<Item = Vec<&'static str>> {
    table.lines().filter(|line| !line.starts_with('#')).map(|line| line.split('\t').collect())
}

/// The zone's names in standard and in daylight time.
pub(super) fn written(zone: Zone, is_full: bool) -> [String; 2] {
    let id = zone.to_string();
    let first = if is_full { 2 } else { 0 };
    match rows(include_str!("zone_names_written.tsv")).find(|row| row[4].split(' ').any(|zone| zone == id)) {
        Some(row) => [row[first].to_owned(), row[first + 1].to_owned()],
        None => [id.clone(), id],
    }
}

/// The longest name with which `text` starts: its zone's id, and its length.
pub(super) fn read(text: &[u8], is_full: bool) -> Option<(&'static str, usize)> {
    static NAMES: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
        let names = rows(include_str!("zone_names_read.tsv"));
        names.flat_map(|row| row[1..].iter().map(|name| (*name, row[0])).collect::<Vec<_>>()).collect()
    });
    NAMES
        .iter()
        .filter(|(name, _)| super::parse::starts_with(text, name) && name.contains(' ') == is_full)
        .map(|(name, id)| (*id, name.len()))
        .max_by_key(|(_, length)| *length)
}
