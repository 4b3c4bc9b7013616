//! Rewrites JSON as XML.

use super::XmlOptions;
use crate::Kernel;
use crate::json::tape::{Kind, Position, Syntax, Tape};
use crate::kernel::body;

pub(super) static FROM_JSON: Kernel = Kernel::prepared("json_to_xml", |setup| {
    let options: XmlOptions = setup.parameters()?;
    body(move |args| {
        let (records, mut tape) = (args.column::<&str>(0)?, Tape::new(Syntax::default()));
        args.write_strings(|row, out| {
            let root = tape.load(records.value(row));
            Ok(root
                .map(|root| Writer { tape: &tape, options: &options, out }.element(&options.row_tag, root, 0))
                .is_some())
        })
    })
});

struct Writer<'a> {
    tape: &'a Tape,
    options: &'a XmlOptions,
    out: &'a mut String,
}

impl Writer<'_> {
    fn element(&mut self, name: &str, at: Position, depth: usize) {
        let (tape, options) = (self.tape, self.options);
        let members: Vec<(&str, Position)> = match tape.kind(at) {
            Kind::Object => tape.members(at).collect(),
            Kind::Array => vec![("item", at)],
            _ => vec![(&options.value_tag, at)],
        };
        let is_attribute = |name: &str| name != options.value_tag && name.starts_with(&options.attribute_prefix);
        let present = members.into_iter().filter(|(_, value)| tape.kind(*value) != Kind::Null);
        let (attributes, content): (Vec<_>, Vec<_>) = present.partition(|(name, _)| is_attribute(name));
        self.out.extend(["<", name]);
        for (name, value) in attributes {
            self.out.extend([" ", &name[options.attribute_prefix.len()..], "=\""]);
            self.text(value, true);
            self.out.push('"');
        }
        self.out.push('>');
        let (start, mut ends_in_element) = (self.out.len(), false);
        for (name, value) in &content {
            if *name == options.value_tag {
                self.text(*value, false);
                ends_in_element = false;
                continue;
            }
            let items: Vec<Position> =
                if tape.kind(*value) == Kind::Array { tape.children(*value).collect() } else { vec![*value] };
            for item in items.into_iter().filter(|item| tape.kind(*item) != Kind::Null) {
                self.new_line(depth + 1);
                self.element(name, item, depth + 1);
                ends_in_element = true;
            }
        }
        if self.out.len() == start && !content.iter().any(|(name, _)| *name == options.value_tag) {
            return self.out.insert(start - 1, '/');
        }
        if ends_in_element {
            self.new_line(depth);
        }
        self.out.extend(["</", name, ">"]);
    }

    fn new_line(&mut self, depth: usize) {
        self.out.push('\n');
        self.out.extend(std::iter::repeat_n("    ", depth));
    }

    fn text(&mut self, at: Position, is_attribute: bool) {
        for c in self.tape.text(at).chars() {
            match c {
                '<' => self.out.push_str("&lt;"),
                '>' if self.out.ends_with("]]") => self.out.push_str("&gt;"),
                '&' => self.out.push_str("&amp;"),
                '"' if is_attribute => self.out.push_str("&quot;"),
                _ => self.out.push(c),
            }
        }
    }
}
