//! `show`, and a DataFrame in a notebook, drawn to the character as Spark draws them.

use headrace_engine::Rows;
use headrace_functions::json::variant::is_variant;
use headrace_plan::dataframe::Argument;
use headrace_plan::shorthand::{lambda, member, unless_null};
use headrace_plan::{DataType, Expr, Relation, Result};
use itertools::Itertools;
use unicode_width::UnicodeWidthChar;

use crate::batches::texts;
use crate::run::Run;
use crate::translate::{at, by_columns, by_types, input, limited};
use crate::wire;

const LEAST_WIDTH: usize = 3;

struct Table {
    header: Vec<String>,
    rows: Vec<Vec<String>>,
    /// Set if there are more rows.
    footer: Option<String>,
}

impl Run {
    pub(super) async fn show(&self, relation: Relation, show: &wire::ShowString) -> Result<Rows> {
        let table = self.first_rows(relation, show.num_rows, show.truncate).await?;
        let body = if show.vertical { table.vertical() } else { table.grid(show.truncate > 0) };
        let footer = table
            .footer
            .unwrap_or_else(|| if show.vertical && table.rows.is_empty() { "(0 rows)" } else { "" }.to_owned());
        Rows::of_text(&["show_string"], &[vec![&(body + &footer)]])
    }

    pub(super) async fn show_html(&self, relation: Relation, show: &wire::HtmlString) -> Result<Rows> {
        let Table { header, rows, footer } = self.first_rows(relation, show.num_rows, show.truncate).await?;
        let escaped =
            |text: &String| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
        let line = |cells: &[String], tag: &str| {
            format!("<tr><{tag}>{}</{tag}></tr>\n", cells.iter().map(escaped).join(&format!("</{tag}><{tag}>")))
        };
        let body: String = rows.iter().map(|row| line(row, "td")).collect();
        let footer = footer.map_or_else(String::new, |footer| footer + "\n");
        Rows::of_text(
            &["html_string"],
            &[vec![&format!("<table border='1'>\n{}{body}</table>\n{footer}", line(&header, "th"))]],
        )
    }

    async fn first_rows(&self, relation: Relation, most: i32, truncate: i32) -> Result<Table> {
        let (most, truncate) = (most.max(0) as usize, truncate.max(0) as usize);
        let shown = by_columns(limited(relation, most + 1), |fields, _| {
            let text = |arguments: &[Argument]| Ok((pretty(Expr::argument(0), &arguments[0].data_type), None));
            let items =
                fields.iter().enumerate().map(|(index, field)| by_types(vec![at(index)], text).alias(&field.name));
            Ok(input(0).select(items.collect()))
        });
        let rows = self.rows(shown).await?;
        let header = rows.fields.iter().map(|field| escaped(&field.name)).collect();
        let rows = texts(&self.collect(rows).await?)?;
        let cell = |text: &Option<String>| truncated(escaped(text.as_deref().unwrap_or_default()), truncate);
        Ok(Table {
            header,
            footer: (rows.len() > most)
                .then(|| format!("only showing top {most} row{}", if most == 1 { "" } else { "s" })),
            rows: rows.iter().take(most).map(|row| row.iter().map(cell).collect()).collect(),
        })
    }
}

/// As a cast to a string, but for NULL and bytes.
fn pretty(value: Expr, data_type: &DataType) -> Expr {
    let between =
        |open: &str, inside: Expr, close: &str| Expr::call("concat", [Expr::string(open), inside, Expr::string(close)]);
    let joined = |list: Expr, each: Expr| {
        Expr::call("array_join", [Expr::call("transform", [list, lambda(&["item"], each)]), Expr::string(", ")])
    };
    let text = match data_type {
        DataType::Binary => {
            let spaced =
                Expr::call("regexp_replace", [Expr::call("hex", [value]), Expr::string("(..)"), Expr::string("$1 ")]);
            between("[", Expr::call("rtrim", [spaced]), "]")
        }
        DataType::Array(element) => between("[", joined(value, pretty(Expr::column("item"), element)), "]"),
        DataType::Map(key, own) => {
            let side = |name, data_type| pretty(member(Expr::column("item"), name), data_type);
            let entry = Expr::call("concat", [side("key", key), Expr::string(" -> "), side("value", own)]);
            between("{", joined(Expr::call("map_entries", [value]), entry), "}")
        }
        DataType::Struct(members) if !is_variant(data_type) => {
            // Names may repeat, so the fields are numbered first.
            let mut numbered = members.clone();
            numbered.iter_mut().enumerate().for_each(|(index, own)| own.name = index.to_string());
            let has_twins = !members.iter().map(|own| own.name.to_lowercase()).all_unique();
            let (base, members) = if has_twins {
                (value.clone().cast(DataType::Struct(numbered.clone())), &numbered)
            } else {
                (value.clone(), members)
            };
            let texts = members.iter().map(|own| pretty(member(base.clone(), &own.name), &own.data_type));
            unless_null(
                value,
                between("{", Expr::call("concat_ws", [Expr::string(", ")].into_iter().chain(texts)), "}"),
            )
        }
        _ => value.cast(DataType::String),
    };
    Expr::call("coalesce", [text, Expr::string("NULL")])
}

fn escaped(text: &str) -> String {
    let pairs = [
        ('\n', "\\n"),
        ('\r', "\\r"),
        ('\t', "\\t"),
        ('\x0c', "\\f"),
        ('\x08', "\\b"),
        ('\x0b', "\\v"),
        ('\x07', "\\a"),
    ];
    pairs.iter().fold(text.to_owned(), |text, (character, shown)| text.replace(*character, shown))
}

fn truncated(text: String, most: usize) -> String {
    match most {
        _ if most == 0 || text.chars().count() <= most => text,
        ..4 => text.chars().take(most).collect(),
        _ => text.chars().take(most - 3).chain("...".chars()).collect(),
    }
}

fn width(text: &str) -> usize {
    text.chars().map(|character| character.width().unwrap_or(1).max(1)).sum()
}

fn widest<'a>(texts: impl Iterator<Item = &'a String>) -> usize {
    texts.map(|text| width(text)).fold(LEAST_WIDTH, usize::max)
}

fn padded(text: &str, to: usize, on_the_left: bool) -> String {
    let blanks = " ".repeat(to - width(text));
    if on_the_left { blanks + text } else { format!("{text}{blanks}") }
}

impl Table {
    fn grid(&self, aligns_right: bool) -> String {
        let column_width = |index: usize| widest(self.rows.iter().chain([&self.header]).map(|row| &row[index]));
        let widths: Vec<usize> = (0..self.header.len()).map(column_width).collect();
        let rule = format!("+{}+\n", widths.iter().map(|width| "-".repeat(*width)).join("+"));
        let line = |row: &Vec<String>| {
            format!("|{}|\n", row.iter().zip(&widths).map(|(text, width)| padded(text, *width, aligns_right)).join("|"))
        };
        format!("{rule}{}{rule}{}{rule}", line(&self.header), self.rows.iter().map(line).join(""))
    }

    fn vertical(&self) -> String {
        let (names, values) = (widest(self.header.iter()), widest(self.rows.iter().flatten()));
        let record = |(number, row): (usize, &Vec<String>)| {
            let line = |(name, value): (&String, &String)| {
                format!(" {} | {} \n", padded(name, names, false), padded(value, values, false))
            };
            let title = format!("-RECORD {number}");
            format!("{title:-<0$}\n{1}", names + values + 5, self.header.iter().zip(row).map(line).join(""))
        };
        self.rows.iter().enumerate().map(record).collect()
    }
}
