//! The small languages of functions: patterns, regular expressions, JSON, CSV, XML, URLs and casts.

use headrace_functions::{Semantics, Typed};
use headrace_plan::{DataType, Dialect, Result, Settings};
use rand::Rng;
use rand::seq::IndexedRandom;

use crate::mutation::Corpus;

/// Calls a function on constants.
fn call(dialect: Dialect, name: &str, args: Vec<Typed>) -> Result<Typed> {
    let semantics = Semantics::new(&Settings::default(), dialect, 0);
    evaluated(semantics.call(name, args)?)
}

fn evaluated(value: Typed) -> Result<Typed> {
    Ok(Typed::scalar(value.constant()?.unwrap(), value.data_type))
}

fn spark(name: &str, texts: &[&str]) -> Result<Typed> {
    call(Dialect::Spark, name, texts.iter().copied().map(Typed::string).collect())
}

fn cast(text: &str, to: &DataType, dialect: Dialect) -> Result<Typed> {
    evaluated(Semantics::new(&Settings::default(), dialect, 0).cast(Typed::string(text), to)?)
}

const MOMENT: &str = "2024-02-29 13:04:05.678";

#[test]
fn date_patterns() {
    let texts = ["yyyy-MM-dd'T'HH:mm:ss.SSSXXX", "d MMM yy[ h:mm a] z", "yyyyDDD VV", "G y Q E 'o''clock' O xx"];
    Corpus::new(texts, "' [ ] y yyyyyyy M MMMMM S SSSSSSSSSS X Z V p { # 0").fuzz(2000, |pattern, random| {
        let written = spark("date_format", &[MOMENT, pattern])?.constant_string().unwrap();
        let damaged = Corpus::new([&written], "0 99 - + : Z").damaged(random);
        spark("to_timestamp", &[if random.random() { &written } else { &damaged }, pattern]).map(drop)
    });
}

#[test]
fn duckdb_date_patterns() {
    let moment = cast(MOMENT, &DataType::TimestampNtz, Dialect::DuckDb).unwrap();
    let texts = ["%Y-%m-%d %H:%M:%S.%f", "%-d %b %y %I%p %z", "%A %j %U %%"];
    Corpus::new(texts, "% %- %g %n %Z %c 0").fuzz(1000, |pattern, random| {
        let written = call(Dialect::DuckDb, "strftime", vec![moment.clone(), Typed::string(pattern)])?;
        let damaged = Corpus::new(written.constant_string(), "0 99 - + :").damaged(random);
        call(Dialect::DuckDb, "strptime", vec![Typed::string(damaged), Typed::string(pattern)]).map(drop)
    });
}

#[test]
fn number_patterns() {
    let number = cast("-1234.50", &DataType::Decimal(9, 2), Dialect::Spark).unwrap();
    let texts = ["S9,999.99", "$0000D00MI", "99G999PR", "#,##0.0#;(#)", "0.00%", "'x'#", "%,10.2f", "%1$s %<-8s %n%%"];
    Corpus::new(texts, "9 0 # , . ; S MI $ ' % ‰ E < ( +").fuzz(3000, |pattern, random| {
        let (value, pattern) = (number.clone(), Typed::string(pattern));
        match *["to_char", "format_number", "format_string", "to_number"].choose(random).unwrap() {
            name @ "format_string" => call(Dialect::Spark, name, vec![pattern, Typed::double(-1234.5)]),
            name @ "to_number" => {
                let text = Corpus::new(["-1,234.50", "<$12.3>"], "9 , . - < $").damaged(random);
                call(Dialect::Spark, name, vec![Typed::string(text), pattern])
            }
            name => call(Dialect::Spark, name, vec![value, pattern]),
        }
        .map(drop)
    });
}

#[test]
fn regular_expressions() {
    let texts = [
        r"(?i)^(\w+)\s*=\s*(?<v>[^,&&[^;]]{1,3}?)$",
        r"(?<=a)\p{Lower}++\1|\Qa.b\E\x41\u00e9\0101",
        r"(?x: a #c\n)[\p{IsLatin}\d-z](?>b|c)\R\b\k<v>\cA\x{1F600}",
    ];
    let splinters = r"\ ( ) (? (?< [ [^ ] && - { } {2,1} {99999999999} * +? | \p{ \Q \E \u \x{ \k< \9 $";
    let replacements = Corpus::new(["$0-$1", r"${v}\$"], r"$ $9 ${ } \");
    Corpus::new(texts, splinters).fuzz(1000, |pattern, random| {
        spark("regexp_replace", &["key = aé😀,\nb", pattern, &replacements.damaged(random)]).map(drop)
    });
}

fn fail_fast(more: &[&str]) -> Typed {
    spark("map", &[&["mode", "FAILFAST"], more].concat()).unwrap()
}

#[test]
fn json() {
    let texts = [
        r#"{"a":-1.5e3,"b":["x\n\u00e9\ud83d\ude00",null],"c":{"d":true},"t":"2024-02-29T01:02:03Z"}"#,
        r#"[{'a':NaN, /* c */ b:[]}, {"a":007}]"#,
    ];
    let paths = Corpus::new(["$.b[0]", "$['c'].d", "$[*].b[*]", "$.*"], "$ . .. [ ] [* ' 99999999999999999999");
    let schema = "a DECIMAL(9,1), b ARRAY<STRING>, c MAP<STRING, BOOLEAN>, t TIMESTAMP";
    let lenient = ["allowComments", "true", "allowUnquotedFieldNames", "true", "allowNumericLeadingZeros", "true"];
    let splinters = r#"" ' \ \u \ud800 { } [ ] , : - . e 1e999999999999 /* // null"#;
    Corpus::new(texts, splinters).fuzz(4000, |text, random| {
        match random.random_range(0..5) {
            0 => spark("get_json_object", &[text, &paths.damaged(random)]),
            1 => spark("schema_of_json", &[text]),
            2 => spark("parse_json", &[text]),
            3 => call(Dialect::DuckDb, "json_extract", vec![Typed::string(text), Typed::string(paths.damaged(random))]),
            _ => {
                call(Dialect::Spark, "from_json", vec![Typed::string(text), Typed::string(schema), fail_fast(&lenient)])
            }
        }
        .map(drop)
    });
}

#[test]
fn csv() {
    let texts = [r#"1,"a ""b"", \"c",2024-02-29,-1.5e3"#, "7; x ;2020-01-01;NaN", "1||'é'||2024-01-01||0"];
    let options: [&[&str]; 4] =
        [&[], &["escape", "\""], &["sep", ";", "ignoreLeadingWhiteSpace", "true"], &["sep", "||", "quote", "'"]];
    Corpus::new(texts, r#"" "" ' \ , ; | # -"#).fuzz(3000, |text, random| {
        let (text, options) = (Typed::string(text), fail_fast(options.choose(random).unwrap()));
        let schema = Typed::string("a INT, b STRING, c DATE, d DOUBLE");
        match random.random() {
            true => call(Dialect::Spark, "from_csv", vec![text, schema, options]),
            false => call(Dialect::Spark, "schema_of_csv", vec![text, options]),
        }
        .map(drop)
    });
}

#[test]
fn urls() {
    let texts = ["https://me:pw@example.com:8080/a%20b?k=1&é=%C3%A9#top", "http://[::1]/", "mailto:a@example.com"];
    Corpus::new(texts, ": // / ? # @ [ ] % %F & =").fuzz(2000, |text, random| {
        spark("url_decode", &[text])?;
        spark("parse_url", &[text, ["HOST", "QUERY", "FILE", "USERINFO", "REF"].choose(random).unwrap()]).map(drop)
    });
}

#[test]
fn casts_of_text() {
    let typed = [
        ("-1234.5e-1", DataType::Decimal(9, 2)),
        (" +12 ", DataType::Int),
        ("0x1.8p3d", DataType::Double),
        ("+2024-02-29T", DataType::Date),
        ("2024-02-29 13:04:05.678901 +05:30", DataType::Timestamp),
        ("2024-2-9 1:4 America/New_York", DataType::TimestampNtz),
        ("13:04:05.5", DataType::Time),
        ("INTERVAL -'1 02:03:04.5' DAY TO SECOND", DataType::DAY_TO_SECOND),
        ("-1-6", DataType::YEAR_TO_MONTH),
        ("1 year -2 days 3.5 seconds", DataType::CalendarInterval),
    ];
    for (text, to) in typed {
        Corpus::new([text], "- + . : e ' 0 9 99999999999999999999 2147483648 Z UTC").fuzz(600, |text, random| {
            cast(text, &to, *[Dialect::Spark, Dialect::DuckDb].choose(random).unwrap()).map(drop)
        });
    }
}
