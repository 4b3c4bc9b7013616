//! Makes `docs/settings.md`, and fails when that is out of date.

use super::foreign::{FIXED, INERT_PREFIXES};
use super::{ALL, Setting, ValueKind};

fn row(setting: &Setting) -> String {
    let default = setting.default.map(|value| format!("`{value}`")).unwrap_or_default();
    let choices = match setting.kind {
        ValueKind::OneOf(choices) => format!(" One of `{}`.", choices.join("`, `")),
        _ => String::new(),
    };
    format!("| `{}` | {default} |{}{choices} |\n", setting.name, setting.description)
}

fn page() -> String {
    let honoured: String = ALL.iter().map(row).collect();
    let fixed: String = FIXED.iter().map(|(name, value)| format!("| `{name}` | `{value}` |\n")).collect();
    let inert = INERT_PREFIXES.join("`,\n`");
    format!(
        "# Settings

<!-- Made from plan/src/settings. To renew it: HEADRACE_UPDATE_DOCS=1 scripts/test -->

Give settings with `--conf KEY=VALUE`, in a `--properties-file`, or with `SET` in SQL. A name that starts with `spark.` or
`headrace.` and is not on this page is refused, since ignoring it could change results. Any other name is yours, for
`${{name}}` in SQL. [Iceberg catalogs](iceberg.md#catalogs) have settings of their own.

| Setting | Default | Meaning |
| --- | --- | --- |
{honoured}
## Accepted with one value

| Setting | Value |
| --- | --- |
{fixed}
## Accepted with no effect

Settings that start with one of these only size or tune Spark:

`{inert}`
"
    )
}

#[test]
fn the_page_is_current() {
    // Relative, since checkouts that share a target folder may share this binary.
    let path = "../docs/settings.md";
    if std::env::var_os("HEADRACE_UPDATE_DOCS").is_some() {
        std::fs::write(path, page()).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).is_ok_and(|text| text == page()),
        "Run the tests with HEADRACE_UPDATE_DOCS=1."
    );
}
