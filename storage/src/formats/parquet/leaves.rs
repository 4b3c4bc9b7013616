//! Which of a file's leaf columns hold the parts of a column that a query uses.

use arrow::datatypes::{DataType as ArrowType, Fields};
use headrace_plan::{DataType, Result};

use crate::formats::Request;
use crate::names::StoredName;

/// For each wanted column, in ascending order. `roots` has its position among the file's `fields`.
pub(super) fn wanted(request: &Request, fields: &Fields, roots: &[Option<usize>]) -> Result<Vec<Vec<usize>>> {
    let firsts = first_leaves(fields, 0);
    let of_column = |(column, root): (usize, &Option<usize>)| {
        let Some(root) = *root else { return Ok(Vec::new()) };
        let part = Part {
            stored: fields[root].data_type(),
            first_leaf: firsts[root],
            data_type: &request.fields[request.wanted[column]].data_type,
            name: &request.stored_names[column],
        };
        let paths: Vec<&[usize]> = request.used_parts.get(column).into_iter().flatten().map(Vec::as_slice).collect();
        part.leaves(&paths, request.settings.case_sensitive)
    };
    roots.iter().enumerate().map(of_column).collect()
}

/// A column or a part of one, as the file and the table each have it.
struct Part<'a> {
    stored: &'a ArrowType,
    first_leaf: usize,
    data_type: &'a DataType,
    name: &'a StoredName,
}

impl Part<'_> {
    /// `paths` are in order. If they lead to no leaf, all are read, which keeps the part's NULLs and lengths.
    fn leaves(&self, paths: &[&[usize]], case_sensitive: bool) -> Result<Vec<usize>> {
        let mut leaves = Vec::new();
        match (self.stored, self.data_type) {
            _ if paths.iter().any(|path| path.is_empty()) => {}
            (ArrowType::List(item), DataType::Array(element)) => {
                let name = self.name.child(0, "");
                let items =
                    Part { stored: item.data_type(), first_leaf: self.first_leaf, data_type: element, name: &name };
                leaves = items.leaves(paths, case_sensitive)?;
            }
            (ArrowType::Struct(stored), DataType::Struct(fields)) => {
                let firsts = first_leaves(stored, self.first_leaf);
                for paths in paths.chunk_by(|a, b| a[0] == b[0]) {
                    let field = &fields[paths[0][0]];
                    let name = self.name.child(paths[0][0], &field.name);
                    let Some(found) = name.find(stored, case_sensitive)? else { continue };
                    let (stored, first_leaf) = (stored[found].data_type(), firsts[found]);
                    let rests: Vec<&[usize]> = paths.iter().map(|path| &path[1..]).collect();
                    let part = Part { stored, first_leaf, data_type: &field.data_type, name: &name };
                    leaves.extend(part.leaves(&rests, case_sensitive)?);
                }
            }
            _ => {}
        }
        if leaves.is_empty() {
            leaves.extend(self.first_leaf..self.first_leaf + leaf_count(self.stored));
        }
        leaves.sort_unstable();
        Ok(leaves)
    }
}

fn first_leaves(fields: &Fields, start: usize) -> Vec<usize> {
    let counts = fields.iter().map(|field| leaf_count(field.data_type()));
    counts.scan(start, |next, count| Some(std::mem::replace(next, *next + count))).collect()
}

fn leaf_count(stored: &ArrowType) -> usize {
    match stored {
        ArrowType::List(child) | ArrowType::Map(child, _) => leaf_count(child.data_type()),
        ArrowType::Struct(fields) => fields.iter().map(|field| leaf_count(field.data_type())).sum(),
        _ => 1,
    }
}
