//! Window specifications, with named windows put in place.

use std::collections::HashSet;
use std::rc::Rc;

use headrace_plan::expr::{Frame, FrameBound, FrameUnits, WindowSpec};
use headrace_plan::{Error, Result};
use sqlparser::tokenizer::Token;

use crate::operators::Level;
use crate::parser::Parser;

impl Parser<'_> {
    /// Reads the `WINDOW` clause of the `SELECT` at the cursor ahead of the items that use it.
    pub fn declare_windows(&mut self) -> Result<()> {
        if let Some(clause) = self.window_clause_index() {
            let start = self.index();
            self.seek(clause + 1);
            let (mut declared, mut synonyms) = (HashSet::new(), Vec::new());
            self.list(|parser| {
                let name = parser.name()?.to_lowercase();
                if !declared.insert(name.clone()) {
                    return parser.invalid("INVALID_SQL_SYNTAX", format!("The window `{name}` is defined twice."));
                }
                parser.expect("AS")?;
                if parser.is_open(0) {
                    let window = parser.measured(Self::window)?;
                    Rc::make_mut(&mut parser.windows).insert(name, window);
                } else {
                    synonyms.push((name, parser.index()));
                    parser.skip(1);
                }
                Ok(())
            })?;
            // `a AS b` may come before the definition of `b`.
            for (name, index) in synonyms {
                self.seek(index);
                let window = self.measured(Self::named_window)?;
                Rc::make_mut(&mut self.windows).insert(name, window);
            }
            self.seek(start);
        }
        Ok(())
    }

    /// Passes the clause that [`Self::declare_windows`] has read.
    pub fn skip_window_clause(&mut self) -> Result<()> {
        if self.is_word(2, "AS") && self.eat("WINDOW") {
            self.list(|parser| {
                parser.skip(parser.past(2));
                Ok(())
            })?;
        }
        Ok(())
    }

    /// What follows `OVER`.
    pub fn window(&mut self) -> Result<WindowSpec> {
        if !self.eat_token(&Token::LParen) {
            return self.named_window();
        }
        let starts_clause = self.is_word(1, "BY") || self.is_any(0, &["ROWS", "RANGE", "GROUPS"]);
        let mut window = if self.is_name(0) && !starts_clause { self.named_window()? } else { WindowSpec::default() };
        if self.eat_any(&["PARTITION BY", "DISTRIBUTE BY", "CLUSTER BY"]).is_some() {
            if !window.partition_by.is_empty() {
                return self.invalid("INVALID_SQL_SYNTAX", "The named window already has a PARTITION BY.");
            }
            window.partition_by = self.list(Self::expr)?;
        }
        if self.eat_any(&["ORDER BY", "SORT BY"]).is_some() {
            if !window.order_by.is_empty() {
                return self.invalid("INVALID_SQL_SYNTAX", "The named window already has an ORDER BY.");
            }
            window.order_by = self.list(Self::sort_key)?;
        }
        window.frame = self.frame()?.or(window.frame);
        self.close()?;
        Ok(window)
    }

    fn named_window(&mut self) -> Result<WindowSpec> {
        let position = self.position();
        let name = self.name()?;
        let (window, length) = self.windows.get(&name.to_lowercase()).cloned().ok_or_else(|| {
            Error::analysis("MISSING_WINDOW_SPECIFICATION", format!("No WINDOW clause defines `{name}`."))
                .suggesting(&name, self.windows.keys())
                .at(position)
        })?;
        self.repeat(length, 1).map(|()| window)
    }

    fn frame(&mut self) -> Result<Option<Frame>> {
        let units = match self.eat_any(&["ROWS", "RANGE"]) {
            Some("ROWS") => FrameUnits::Rows,
            Some(_) => FrameUnits::Range,
            None if self.is_duckdb() && self.eat("GROUPS") => FrameUnits::Groups,
            None => return Ok(None),
        };
        let between = self.eat("BETWEEN");
        let start = self.frame_bound()?;
        let end = if between {
            self.expect("AND")?;
            self.frame_bound()?
        } else {
            FrameBound::CurrentRow
        };
        self.eat("EXCLUDE NO OTHERS");
        self.refuse_any(&["EXCLUDE CURRENT ROW", "EXCLUDE GROUP", "EXCLUDE TIES"])?;
        Ok(Some(Frame { units, start, end }))
    }

    fn frame_bound(&mut self) -> Result<FrameBound> {
        if self.eat("CURRENT ROW") {
            return Ok(FrameBound::CurrentRow);
        }
        let offset = if self.eat("UNBOUNDED") { None } else { Some(self.expr_above(Level::And)?) };
        match self.eat_any(&["PRECEDING", "FOLLOWING"]) {
            Some("PRECEDING") => Ok(offset.map_or(FrameBound::UnboundedPreceding, FrameBound::Preceding)),
            Some(_) => Ok(offset.map_or(FrameBound::UnboundedFollowing, FrameBound::Following)),
            None => self.expected("PRECEDING or FOLLOWING"),
        }
    }
}
