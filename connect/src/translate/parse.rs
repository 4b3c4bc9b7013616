//! `spark.read.json(df)` and `spark.read.csv(df)`: a column of text, read as the lines of a file are.

use headrace_functions::csv::{CsvInference, CsvOptions, column_names};
use headrace_functions::json::{Inference, JsonOptions};
use headrace_functions::time::zone::Zone;
use headrace_plan::dataframe::Analysis;
use headrace_plan::relation::Options;
use headrace_plan::shorthand::{binary, star_of, unary};
use headrace_plan::{DataType, Error, Expr, Field, Relation, Result};

use super::{Translator, at, derived, input, unsupported};
use crate::types::{ddl, fields_from_wire, struct_of};
use crate::wire;
use crate::wire::parse::ParseFormat;

/// A schema is inferred in the server's memory.
const MOST_INFERRED_ROWS: usize = 1_000_000;

impl Translator<'_> {
    pub(super) fn parse(&mut self, parse: &wire::Parse) -> Result<Relation> {
        let given = parse.schema.as_ref().map(fields_from_wire).transpose()?;
        let options: Options = parse.options.iter().collect();
        let zone = self.state.setting(headrace_plan::settings::TIME_ZONE.name).unwrap_or_default().to_owned();
        let lines = self.input(&parse.input)?.select(vec![at(0).cast(DataType::String).alias("line")]);
        match parse.format() {
            ParseFormat::Json => Ok(derived([lines], move |analysis| {
                let infer = || {
                    let mut inference = Inference::new(&JsonOptions::new(&options, Zone::parse(&zone)?)?);
                    all_lines(&input(0), analysis)?.iter().try_for_each(|line| inference.add(line))?;
                    Ok::<_, Error>(inference.fields())
                };
                Ok(parsed(input(0), "from_json", given.clone().map_or_else(infer, Ok)?, &options))
            })),
            ParseFormat::Csv => Ok(derived([lines], move |analysis| {
                let csv = CsvOptions::new(&options, Zone::parse(&zone)?)?;
                if csv.header && !csv.enforce_schema && given.is_some() {
                    return Err(unsupported("`enforceSchema=false` for a DataFrame of CSV lines"));
                }
                let mut lines = input(0).filter(Expr::call("<", [Expr::string(""), Expr::call("trim", [at(0)])]));
                if let Some(mark) = csv.comment() {
                    lines = lines.filter(unary("not", binary(at(0), "startswith", Expr::string(mark.to_string()))));
                }
                let first = analysis.texts(&lines, 1)?.concat().pop().flatten().unwrap_or_default();
                if csv.header {
                    lines = lines.filter(Expr::call("not", [Expr::call("=", [at(0), Expr::string(&first)])]));
                }
                let infer = || {
                    let names = column_names(&first, &csv, !analysis.same_name("a", "A"))?;
                    let mut inference = CsvInference::new(names.len(), &csv)?;
                    if csv.infer_schema {
                        all_lines(&lines, analysis)?.iter().try_for_each(|line| inference.add(line))?;
                    }
                    Ok::<_, Error>(
                        names
                            .into_iter()
                            .zip(inference.types())
                            .map(|(name, own)| Field::nullable(name, own))
                            .collect(),
                    )
                };
                let fields = given.clone().map_or_else(infer, Ok)?;
                Ok(parsed(lines, "from_csv", fields, &options))
            })),
            ParseFormat::Xml | ParseFormat::Unspecified => Err(unsupported("reading XML. Use `from_xml`")),
        }
    }
}

fn all_lines(lines: &Relation, analysis: &dyn Analysis) -> Result<Vec<String>> {
    let rows = analysis.texts(lines, MOST_INFERRED_ROWS + 1)?;
    if rows.len() > MOST_INFERRED_ROWS {
        return Err(Error::unsupported(format!(
            "A schema is inferred from at most {MOST_INFERRED_ROWS} rows of a DataFrame. Give one."
        )));
    }
    Ok(rows.into_iter().flatten().flatten().collect())
}

fn parsed(lines: Relation, function: &str, fields: Vec<Field>, options: &Options) -> Relation {
    let pairs: Vec<Expr> = options.iter().flat_map(|(name, value)| [Expr::string(name), Expr::string(value)]).collect();
    let options = (!pairs.is_empty()).then(|| Expr::call("map", pairs));
    // A line of JSON may also be an array of records, or blank.
    let is_json = function == "from_json";
    let schema = if is_json { DataType::array(struct_of(fields)) } else { struct_of(fields) };
    let value = Expr::call(function, [at(0), Expr::string(ddl(&schema))].into_iter().chain(options));
    let record = if is_json { Expr::call("explode_outer", [value]) } else { value };
    let lines = lines.filter(Expr::call("<", [Expr::string(""), Expr::call("trim", [at(0)])]));
    lines.select(vec![record.alias("record")]).select(vec![star_of(vec!["record".to_owned()])])
}
