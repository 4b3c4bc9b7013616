//! The options of Spark's `jdbc` format, and those of PostgreSQL's JDBC driver.

use std::path::Path;

use headrace_plan::command::SaveMode;
use headrace_plan::relation::Options;
use headrace_plan::{DataType, Error, Result};

use crate::read::Slicing;
use crate::{Connection, Load, Mapping, Mode, Rows, Source, TableName};

/// Carries the conditions of `spark.read.jdbc(predicates=...)`, as a JSON list.
pub const PREDICATES: &str = "headrace.predicates";

/// Each is honoured by reads or by writes. As in Spark, the other ignores it.
const SPARK_OPTIONS: [&str; 18] = [
    "url",
    "driver",
    "dbtable",
    "query",
    "partitioncolumn",
    "lowerbound",
    "upperbound",
    "numpartitions",
    PREDICATES,
    "customschema",
    "prefertimestampntz",
    "pushdownpredicate",
    "sessioninitstatement",
    "truncate",
    "cascadetruncate",
    "createtablecolumntypes",
    "createtableoptions",
    "tablecomment",
];
/// Those that libpq lacks, or has under another name.
const DRIVER_OPTIONS: [&str; 6] =
    ["currentschema", "ssl", "sslfactory", "applicationname", "connecttimeout", "logintimeout"];
/// They tune what Headrace does in another way, and change no result.
const INERT: [&str; 17] = [
    "path",
    "batchsize",
    "fetchsize",
    "isolationlevel",
    "querytimeout",
    "pushdownaggregate",
    "pushdownjoin",
    "pushdownlimit",
    "pushdownoffset",
    "pushdowntablesample",
    "assumeminserverversion",
    "defaultrowfetchsize",
    "preparethreshold",
    "rewritebatchedinserts",
    "sockettimeout",
    "stringtype",
    "tcpkeepalive",
];

pub fn is_format(name: &str) -> bool {
    name.eq_ignore_ascii_case("jdbc") || name == "org.apache.spark.sql.jdbc"
}

/// A relative `sslrootcert` starts at `folder`.
pub fn source(options: &Options, folder: &Path) -> Result<Source> {
    let connection = connection(options, folder)?;
    let filled = |name: &str| options.get(name).filter(|text| !text.trim().is_empty());
    let rows = match (filled("dbtable"), filled("query")) {
        (Some(table), None) => TableName::in_sql(table).map_or_else(|| Rows::Sql(table.to_owned()), Rows::Table),
        (None, Some(query)) => Rows::of_query(query),
        _ => return Err(Error::invalid("The format `jdbc` needs one of the options `dbtable` and `query`.")),
    };
    let mapping = Mapping::Spark { prefers_ntz: options.flag("preferTimestampNTZ")?.unwrap_or(false) };
    let mut source = Source::new(connection, rows, mapping, &machine_zone(), &columns(options, "customSchema")?);
    source.sends_filters = options.flag("pushDownPredicate")?.unwrap_or(true);
    source.setup = filled("sessionInitStatement").map(str::to_owned);
    if source.setup.as_ref().is_some_and(|sql| sql.to_lowercase().replace(' ', "").contains("timezone")) {
        return Err(Error::unsupported(
            "A `sessionInitStatement` cannot set the time zone. Use AT TIME ZONE in a query.",
        ));
    }
    let not_a_count = |_| Error::invalid("The option `numPartitions` must be a whole number.");
    let count = filled("numPartitions").map(|text| text.trim().parse().map_err(not_a_count)).transpose()?;
    let range = ["partitionColumn", "lowerBound", "upperBound"].map(|name| filled(name).map(str::to_owned));
    source.slicing = match (range, count, filled(PREDICATES)) {
        (_, _, Some(list)) => match serde_json::from_str::<Vec<String>>(list) {
            Ok(conditions) if !conditions.is_empty() => Slicing::Conditions(conditions),
            _ => return Err(Error::invalid("`predicates` must be a list of conditions.")),
        },
        ([None, None, None], _, _) => Slicing::Pages(count.unwrap_or(usize::MAX)),
        ([Some(column), Some(lower), Some(upper)], Some(count), _) => Slicing::Ranges { column, lower, upper, count },
        _ => {
            return Err(Error::invalid(
                "Give all or none of the options `partitionColumn`, `lowerBound`, `upperBound` and `numPartitions`.",
            ));
        }
    };
    Ok(source)
}

pub fn load(options: &Options, mode: SaveMode, folder: &Path) -> Result<Load> {
    let connection = connection(options, folder)?;
    let table = options.get("dbtable").filter(|_| options.get("query").is_none()).and_then(TableName::in_sql);
    let table =
        table.ok_or_else(|| Error::invalid("To write, `jdbc` needs a table's name in `dbtable`, and no `query`."))?;
    let mode = match mode {
        SaveMode::Error => Mode::Fail,
        SaveMode::Ignore => Mode::Skip,
        SaveMode::Append => Mode::Append,
        SaveMode::Overwrite if options.flag("truncate")? == Some(true) => {
            Mode::Truncate { cascades: options.flag("cascadeTruncate")?.unwrap_or(false) }
        }
        SaveMode::Overwrite => Mode::Recreate { cascades: false },
    };
    Ok(Load {
        column_types: columns(options, "createTableColumnTypes")?,
        table_options: options.get("createTableOptions").unwrap_or_default().trim().to_owned(),
        comment: options.get("tableComment").map(str::to_owned),
        ..Load::new(connection, table, mode, &machine_zone())
    })
}

fn columns(options: &Options, name: &str) -> Result<Vec<(String, DataType)>> {
    let Some(text) = options.get(name).filter(|text| !text.trim().is_empty()) else { return Ok(Vec::new()) };
    let fields = headrace_sql::parse_schema(text).map_err(|error| error.at(format!("the option `{name}`")))?;
    Ok(fields.into_iter().map(|field| (field.name, field.data_type)).collect())
}

fn connection(options: &Options, folder: &Path) -> Result<Connection> {
    let url = options.get("url").ok_or_else(|| Error::invalid("The format `jdbc` needs the option `url`."))?;
    let Some(rest) = url.trim().strip_prefix("jdbc:postgresql:") else {
        let kind = url.strip_prefix("jdbc:").and_then(|rest| rest.split_once(':')).map_or("other", |(kind, _)| kind);
        let message = format!("Headrace's `jdbc` format takes `jdbc:postgresql:` URLs, and no {kind} ones.");
        return Err(Error::unsupported(message));
    };
    if let Some(driver) = options.get("driver").filter(|driver| *driver != "org.postgresql.Driver") {
        return Err(Error::unsupported(format!("Headrace cannot use the JDBC `driver` `{driver}`.")));
    }
    // `jdbc:postgresql:shop` is a database on this machine. As in the driver, the URL wins over the options.
    let url = format!("postgresql:{}{rest}", if rest.starts_with("//") { "" } else { "///" });
    let known = || INERT.into_iter().chain(DRIVER_OPTIONS).chain(Connection::KEYS);
    let in_url = Connection::keys_in(&url, |key| known().any(|name| name.eq_ignore_ascii_case(key)))?;
    let given = options.iter().filter(|(name, _)| !SPARK_OPTIONS.contains(name));
    let given = given.map(|(name, value)| (name.to_owned(), value.to_owned())).chain(in_url);
    let (mut keys, mut search_path, mut wants_tls, mut checks_nothing) = (Vec::new(), None, false, false);
    for (name, value) in given {
        match (name.to_lowercase().as_str(), value.as_str()) {
            (name, _) if INERT.contains(&name) => {}
            ("currentschema", _) => search_path = Some(value),
            ("ssl", flag) => wants_tls = !flag.eq_ignore_ascii_case("false"),
            ("sslfactory", "org.postgresql.ssl.NonValidatingFactory") => checks_nothing = true,
            ("sslfactory", "org.postgresql.ssl.DefaultJavaSSLFactory") => {
                keys.push(("sslrootcert".to_owned(), "system".to_owned()))
            }
            ("applicationname", _) => keys.push(("application_name".to_owned(), value)),
            ("connecttimeout" | "logintimeout", _) => keys.push(("connect_timeout".to_owned(), value)),
            (name, _) if Connection::KEYS.contains(&name) => keys.push((name.to_owned(), value)),
            _ => {
                let message = format!("Headrace does not support the option `{name}` of the format `jdbc`.");
                return Err(
                    Error::unsupported(message).suggesting(&name, SPARK_OPTIONS.iter().chain(&Connection::KEYS))
                );
            }
        }
    }
    let implied =
        wants_tls.then(|| ("sslmode".to_owned(), if checks_nothing { "require" } else { "verify-full" }.to_owned()));
    Ok(Connection { search_path, ..Connection::new(implied.into_iter().chain(keys), folder)? })
}

/// JDBC reads and writes wall clocks in the zone of the process, not in the session's.
fn machine_zone() -> String {
    let given = std::env::var("TZ").ok().map(|zone| zone.trim_start_matches(':').to_owned());
    let named = given.filter(|zone| !zone.is_empty() && !zone.starts_with('/'));
    named.or_else(|| iana_time_zone::get_timezone().ok()).unwrap_or_else(|| "UTC".to_owned())
}
