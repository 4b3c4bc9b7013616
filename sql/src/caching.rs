//! `CACHE TABLE` and its kin. Nothing is kept: each query reads the table again, and gets the same rows.

use headrace_plan::statement::SessionStatement;
use headrace_plan::{Relation, Result};

use crate::parser::Parser;

/// The name of a hint on a relation whose readers expect the same rows each time. No user can write it.
pub const CACHED: &str = "CACHED";

fn cached(input: Relation) -> Relation {
    Relation::Hint { input: Box::new(input), name: CACHED.to_owned(), args: Vec::new() }
}

impl Parser<'_> {
    /// The statement at the cursor, if it is one of these.
    pub fn cache_statement(&mut self) -> Result<Option<SessionStatement>> {
        let forms = ["CACHE TABLE", "CACHE LAZY TABLE", "UNCACHE TABLE IF EXISTS", "UNCACHE TABLE", "CLEAR CACHE"];
        let checked = match self.eat_any(&forms) {
            None => return Ok(None),
            Some("CLEAR CACHE") => Relation::OneRow,
            Some("UNCACHE TABLE IF EXISTS") => self.table_name().map(|_| Relation::OneRow)?,
            Some("UNCACHE TABLE") => Relation::table(self.table_name()?),
            Some(_) => {
                let start = self.index();
                let name = self.table_name()?;
                self.after("OPTIONS", Self::properties)?;
                if !self.at_end() {
                    let end = self.index();
                    self.seek(start);
                    let name = self.temp_view_name(false)?;
                    self.seek(end);
                    self.eat("AS");
                    let query = cached(self.query()?);
                    return Ok(Some(SessionStatement::CreateTempView {
                        name,
                        columns: Vec::new(),
                        query,
                        replace: false,
                    }));
                }
                cached(Relation::table(name))
            }
        };
        Ok(Some(SessionStatement::Check(checked)))
    }
}
