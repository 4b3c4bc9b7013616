//! Flow files, from their YAML to a plan.

use async_trait::async_trait;
use futures::executor::block_on;
use headrace_flow::{Inspector, translate};
use headrace_plan::job::RunArguments;
use headrace_plan::relation::TableName;
use headrace_plan::{DataType, Field, Relation, Result, Settings};

use crate::mutation::Corpus;

struct AnyTable;

#[async_trait]
impl Inspector for AnyTable {
    async fn columns(&self, _: &Relation) -> Result<Vec<Field>> {
        Ok(vec![Field::nullable("id", DataType::Long), Field::nullable("day", DataType::String)])
    }

    async fn partition_columns(&self, _: &TableName) -> Result<Vec<String>> {
        Ok(vec!["day".to_owned()])
    }
}

#[test]
fn flows() {
    let folders = std::fs::read_dir("../tests/cases/flows").unwrap();
    let mut texts: Vec<String> =
        folders.filter_map(|folder| std::fs::read_to_string(folder.unwrap().path().join("flow.yaml")).ok()).collect();
    texts.sort();
    let splinters =
        "&a *a <<: !!python/tuple - : ? [ ] [] { } {} {{ }} ${ ' \" | > # --- ~ , 0 -1 99999999999999999999";
    Corpus::new(texts, splinters).fuzz(2000, |text, _| {
        block_on(translate(text, &RunArguments::default(), None, &Settings::default(), &AnyTable)).map(drop)
    });
}
