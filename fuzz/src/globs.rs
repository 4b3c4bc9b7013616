//! Globs, matched in an empty folder.

use std::sync::Arc;

use headrace_functions::Semantics;
use headrace_plan::{DataType, Dialect, Field, Settings};
use headrace_storage::{Format, Location, Stores, open_files};

use crate::mutation::Corpus;

#[test]
fn globs() {
    let (folder, runtime) = (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
    for name in ["a", "b1", "day=02"] {
        std::fs::create_dir_all(folder.path().join(name).join("c")).unwrap();
    }
    let settings = Settings::default();
    let (stores, semantics) = (Arc::new(Stores::new(&settings)), Semantics::new(&settings, Dialect::Spark, 0));
    let (root, schema) = (folder.path().to_str().unwrap(), [Field::nullable("id", DataType::Long)]);
    let texts = ["*/c", "day=0[1-3]", "[!a]?/*", "{a,b{1,2}}", "{a/c,b1/{c,d}}", "\\a*"];
    Corpus::new(texts, "* ? [ ] [^ - { } , / \\ && ~~ %").fuzz(1000, |text, _| {
        let paths = [Location::parse(&format!("{root}/{text}"), folder.path())?];
        runtime.block_on(open_files(&stores, &semantics, Format::Parquet.into(), &paths, Some(&schema))).map(drop)
    });
}
