//! Spark's own list of functions, and the reference page that is made from it.

/// What `SHOW SYSTEM FUNCTIONS` lists in Spark 4.3.
const SPARK_FUNCTIONS: &str = include_str!("spark_functions.txt");

pub(crate) fn is_spark_function(name: &str) -> bool {
    SPARK_FUNCTIONS.lines().any(|known| known == name)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use headrace_plan::Dialect;

    use super::SPARK_FUNCTIONS;
    use crate::{Kind, find};

    const PAGE: &str = "../docs/functions.md";

    /// The parser or the resolver gives these their meaning, so no table has them.
    const SYNTAX: &[(&str, Kind)] = &[
        ("case", Kind::Scalar),
        ("cast", Kind::Scalar),
        ("||", Kind::Scalar),
        ("input_file_name", Kind::Scalar),
        ("session_window", Kind::Scalar),
        ("window", Kind::Scalar),
        ("grouping", Kind::Aggregate),
        ("grouping_id", Kind::Aggregate),
        ("range", Kind::Generator { outer: false }),
    ];

    fn kind_of(name: &str) -> Option<Kind> {
        let syntax = || SYNTAX.iter().find(|(known, _)| *known == name).map(|(_, kind)| *kind);
        find(name, Dialect::Spark).map(|function| function.kind).or_else(syntax)
    }

    fn listed(names: impl IntoIterator<Item = &'static str>) -> String {
        let mut lines = vec![String::new()];
        for name in names {
            match lines.last_mut() {
                Some(line) if line.len() + name.len() < 116 => line.push_str(&format!("`{name}` ")),
                _ => lines.push(format!("`{name}` ")),
            }
        }
        lines.iter().map(|line| line.trim_end()).collect::<Vec<_>>().join("\n")
    }

    fn page() -> String {
        let names = || SPARK_FUNCTIONS.lines();
        let of_kind = |test: fn(Kind) -> bool| listed(names().filter(|name| kind_of(name).is_some_and(test)));
        let mut differences = BTreeMap::<_, Vec<_>>::new();
        for name in names() {
            if let Some(difference) = find(name, Dialect::Spark).and_then(|function| function.difference) {
                differences.entry(difference).or_default().push(format!("`{name}`"));
            }
        }
        let mut rows: Vec<String> =
            differences.iter().map(|(text, names)| format!("| {} | {text} |", names.join(", "))).collect();
        rows.sort();
        let parts = [
            ("{supported}", names().filter_map(kind_of).count().to_string()),
            ("{total}", names().count().to_string()),
            ("{differences}", rows.join("\n")),
            ("{scalar}", of_kind(|kind| kind == Kind::Scalar)),
            ("{higher_order}", of_kind(|kind| kind == Kind::HigherOrder)),
            ("{aggregate}", of_kind(|kind| kind == Kind::Aggregate)),
            ("{window}", of_kind(|kind| kind == Kind::Window)),
            ("{generator}", of_kind(|kind| matches!(kind, Kind::Generator { .. }))),
            ("{refused}", listed(names().filter(|name| kind_of(name).is_none()))),
        ];
        parts.iter().fold(include_str!("reference.md").to_owned(), |page, (mark, text)| page.replace(mark, text))
    }

    #[test]
    fn the_reference_page_is_current() {
        if std::env::var_os("HEADRACE_UPDATE_DOCS").is_some() {
            std::fs::write(PAGE, page()).unwrap();
        }
        let is_current = std::fs::read_to_string(PAGE).is_ok_and(|written| written == page());
        assert!(is_current, "docs/functions.md is out of date: run this test with HEADRACE_UPDATE_DOCS=1");
    }
}
