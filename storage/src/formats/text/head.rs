//! The start of a text file, for readers that must see it to choose their options.

use headrace_plan::Result;
use headrace_plan::relation::Options;

use super::records::{Framing, Layout, Records};
use super::source::Charset;
use crate::input::Input;
use crate::listing::FileEntry;
use crate::stores::Stores;

/// A reader's option: how many lines stand above the records in each file.
pub const SKIPPED_LINES: &str = "headrace.skippedLines";

/// The first lines that make up about `bytes`, in the `encoding` of `options`, and whether they are all.
pub async fn first_lines(
    stores: &Stores,
    file: &FileEntry,
    options: &Options,
    bytes: usize,
) -> Result<(Vec<String>, bool)> {
    let layout = Layout { framing: Framing::Lines, charset: Charset::of(options)?, line_end: None, skipped_lines: 0 };
    let read = move |input: &Input| {
        let (mut records, mut lines, mut held) = (Records::new(input.clone(), 0..input.size, layout)?, Vec::new(), 0);
        while held < bytes {
            let has_more = records.advance(&mut |line, _| {
                held += line.len() + 1;
                lines.push(line.to_owned());
                Ok(())
            })?;
            if !has_more {
                return Ok((lines, true));
            }
        }
        Ok((lines, false))
    };
    Input::on_driver(stores, &file.location, file.size)?.run(read).await
}
