//! Hadoop's globs: `*`, `?`, `[a-c]`, `[^a]`, `{a,b}`, and `\` to escape.

use headrace_plan::{Error, Result};
use regex::Regex;

use crate::listing::{Children, is_hidden};
use crate::location::Location;
use crate::stores::Stores;

const MOST_ALTERNATIVES: usize = 100_000;

fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '[', '{', '\\'])
}

/// The visible files and folders that `pattern` matches, in name order. A name also matches itself,
/// so that a folder called `[old]` needs no escapes.
pub(crate) async fn expand(stores: &Stores, pattern: &Location) -> Result<Children> {
    let mut matched = Children::default();
    let root = pattern.with_path(object_store::path::Path::ROOT);
    for alternative in alternatives(pattern.path().as_ref())? {
        let mut found = Children { files: Vec::new(), folders: vec![root.clone()] };
        let last = alternative.split('/').count() - 1;
        for (depth, segment) in alternative.split('/').enumerate() {
            let folders = std::mem::take(&mut found).folders;
            for folder in folders {
                step(stores, &folder, segment, depth == last, &mut found).await?;
            }
        }
        matched.files.extend(found.files);
        matched.folders.extend(found.folders);
    }
    matched.files.sort_by(|a, b| a.location.cmp(&b.location));
    matched.files.dedup();
    matched.files.iter().try_for_each(|file| crate::confinement::check(&file.location))?;
    matched.folders.sort();
    matched.folders.dedup();
    Ok(matched)
}

async fn step(stores: &Stores, folder: &Location, segment: &str, is_last: bool, found: &mut Children) -> Result<()> {
    if is_pattern(segment) {
        let regex = name_regex(segment)?;
        let matches =
            |child: &Location| child.name() == segment || regex.is_match(child.name()) && !is_hidden(child.name());
        let Children { files, folders } = stores.children(folder).await?;
        found.files.extend(files.into_iter().filter(|file| matches(&file.location)));
        found.folders.extend(folders.into_iter().filter(matches));
        return Ok(());
    }
    let child = folder.join(segment)?;
    if is_last && let Some(file) = stores.file(&child).await? {
        found.files.push(file);
    } else if !is_last || stores.is_folder(&child).await? {
        found.folders.push(child);
    }
    Ok(())
}

/// Spells out the braces that hold a `/`, so that each segment can be matched alone.
fn alternatives(pattern: &str) -> Result<Vec<String>> {
    let (mut done, mut pending) = (Vec::new(), vec![pattern.to_owned()]);
    while let Some(pattern) = pending.pop() {
        match group_with_slash(&pattern) {
            None => done.push(pattern),
            Some(marks) => {
                let (before, after) = (&pattern[..marks[0]], &pattern[marks[marks.len() - 1] + 1..]);
                pending
                    .extend(marks.windows(2).map(|ends| format!("{before}{}{after}", &pattern[ends[0] + 1..ends[1]])));
            }
        }
        if done.len() + pending.len() > MOST_ALTERNATIVES {
            return Err(Error::invalid(format!("A glob may have at most {MOST_ALTERNATIVES} alternatives.")));
        }
    }
    Ok(done)
}

/// The positions of the braces and commas of the first outermost group that holds a `/`.
fn group_with_slash(pattern: &str) -> Option<Vec<usize>> {
    let (mut depth, mut marks) = (0_usize, Vec::new());
    let mut chars = pattern.char_indices();
    while let Some((at, c)) = chars.next() {
        match c {
            '\\' => drop(chars.next()),
            '{' if depth == 0 => (depth, marks) = (1, vec![at]),
            '{' => depth += 1,
            ',' if depth == 1 => marks.push(at),
            '}' if depth == 1 && pattern[marks[0]..at].contains('/') => return Some([marks, vec![at]].concat()),
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}

/// The expression that matches whole names as `glob` does.
pub(crate) fn name_regex(glob: &str) -> Result<Regex> {
    let mut regex = String::from("^(?s:");
    let (mut depth, mut in_class) = (0_usize, false);
    let mut chars = glob.chars().peekable();
    let literal = |c: char| regex::escape(c.encode_utf8(&mut [0; 4]));
    while let Some(c) = chars.next() {
        match c {
            '\\' => regex += &literal(chars.next().unwrap_or('\\')),
            '-' | ']' if in_class => {
                in_class = c == '-';
                regex.push(c);
            }
            _ if in_class => regex += &literal(c),
            '[' => {
                in_class = true;
                regex += if chars.next_if(|c| matches!(c, '!' | '^')).is_some() { "[^" } else { "[" };
            }
            '*' => regex += ".*",
            '?' => regex += ".",
            '{' => {
                depth += 1;
                regex += "(?:";
            }
            ',' if depth > 0 => regex += "|",
            '}' if depth > 0 => {
                depth -= 1;
                regex += ")";
            }
            _ => regex += &literal(c),
        }
    }
    Regex::new(&(regex + ")$"))
        .map_err(|_| Error::invalid(format!("`{glob}` is not a valid glob. Check its brackets.")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_names() {
        for (glob, yes, no) in [
            ("*.csv", "a b.csv", "a_csv"),
            ("day=0[1-3]", "day=02", "day=04"),
            ("[!a]?", "bé", "ab"),
            ("{a,b{1,2}}", "b2", "b"),
            ("a\\*", "a*", "ab"),
        ] {
            let regex = name_regex(glob).unwrap();
            assert!(regex.is_match(yes) && !regex.is_match(no), "{glob}");
        }
        assert!(name_regex("{a").is_err());
    }

    #[test]
    fn spells_out_groups_that_span_folders() {
        assert_eq!(alternatives("t/{a,b}/{x/1,y}z").unwrap(), ["t/{a,b}/yz", "t/{a,b}/x/1z"]);
    }
}
