//! Java's named character classes, each as the inside of a bracketed class in Rust's syntax.

const CASED_LETTER: &str = r"\p{Lu}\p{Ll}\p{Lt}";
const CASED: &str = r"\p{Lowercase}\p{Uppercase}\p{Lt}";
const GRAPHIC: &str = r"[^\p{White_Space}\p{Cc}\p{Cn}]";

/// The name, its meaning, and its meaning under `(?U)` or with the prefix `Is`.
const POSIX: &[(&str, &str, &str)] = &[
    ("Lower", "a-z", r"\p{Lowercase}"),
    ("Upper", "A-Z", r"\p{Uppercase}"),
    ("ASCII", r"\x00-\x7F", r"\x00-\x7F"),
    ("Alpha", "a-zA-Z", r"\p{Alphabetic}"),
    ("Digit", "0-9", r"\p{Nd}"),
    ("Alnum", "a-zA-Z0-9", r"\p{Alphabetic}\p{Nd}"),
    ("Punct", r"\x21-\x2F\x3A-\x40\x5B-\x60\x7B-\x7E", r"\p{P}"),
    ("Graph", r"\x21-\x7E", GRAPHIC),
    ("Print", r"\x20-\x7E", r"[^\p{Zl}\p{Zp}\p{Cc}\p{Cn}]"),
    ("Blank", r"\x20\x09", r"\p{Zs}\x09"),
    ("Cntrl", r"\x00-\x1F\x7F", r"\p{Cc}"),
    ("XDigit", "0-9a-fA-F", r"\p{Nd}\p{Hex_Digit}"),
    ("Space", r"\x20\x09-\x0D", r"\p{White_Space}"),
];

const OTHERS: &[(&str, &str)] = &[
    ("javaLowerCase", r"\p{Lowercase}"),
    ("javaUpperCase", r"\p{Uppercase}"),
    ("javaAlphabetic", r"\p{Alphabetic}"),
    ("javaIdeographic", r"\p{Ideographic}"),
    ("javaDigit", r"\p{Nd}"),
    ("javaLetter", r"\p{L}"),
    ("javaLetterOrDigit", r"\p{L}\p{Nd}"),
    ("javaSpaceChar", r"\p{Z}"),
    ("javaISOControl", r"\p{Cc}"),
    ("javaWhitespace", r"[\p{Z}&&[^\xA0\x{2007}\x{202F}]]\x09-\x0D\x1C-\x1F"),
    ("LD", r"\p{L}\p{Nd}"),
    ("L1", r"\x00-\xFF"),
    // No Rust string holds a surrogate.
    ("Cs", r"[a&&b]"),
];

/// The Unicode blocks in common use, named without spaces, hyphens or underscores.
const BLOCKS: &[(&str, u32, u32)] = &[
    ("BasicLatin", 0, 0x7F),
    ("Latin1Supplement", 0x80, 0xFF),
    ("LatinExtendedA", 0x100, 0x17F),
    ("LatinExtendedB", 0x180, 0x24F),
    ("CombiningDiacriticalMarks", 0x300, 0x36F),
    ("Greek", 0x370, 0x3FF),
    ("Cyrillic", 0x400, 0x4FF),
    ("Hebrew", 0x590, 0x5FF),
    ("Arabic", 0x600, 0x6FF),
    ("Devanagari", 0x900, 0x97F),
    ("Thai", 0xE00, 0xE7F),
    ("GeneralPunctuation", 0x2000, 0x206F),
    ("Hiragana", 0x3040, 0x309F),
    ("Katakana", 0x30A0, 0x30FF),
    ("CJKUnifiedIdeographs", 0x4E00, 0x9FFF),
    ("HangulSyllables", 0xAC00, 0xD7AF),
    ("Emoticons", 0x1F600, 0x1F64F),
];

/// `\d`, `\w`, `\s`, `\h` or `\v`.
pub(super) fn shorthand(letter: char, is_unicode: bool) -> Option<&'static str> {
    Some(match (letter, is_unicode) {
        ('d', false) => "0-9",
        ('d', true) => r"\d",
        ('w', false) => "a-zA-Z0-9_",
        ('w', true) => r"\w",
        ('s', false) => r"\x20\x09-\x0D",
        ('s', true) => r"\s",
        ('h', _) => r"\x20\x09\xA0\x{1680}\x{180E}\x{2000}-\x{200A}\x{202F}\x{205F}\x{3000}",
        ('v', _) => r"\x0A-\x0D\x85\x{2028}\x{2029}",
        _ => return None,
    })
}

/// The name of the block that a property refers to, if it does.
pub(super) fn block_name(property: &str) -> Option<&str> {
    ["In", "blk=", "block="].iter().find_map(|prefix| property.strip_prefix(prefix))
}

/// `\p{name}`.
pub(super) fn property(name: &str, is_unicode: bool, ignores_case: bool) -> Option<String> {
    if let Some(block) = block_name(name) {
        let block = block.replace([' ', '-', '_'], "");
        let (_, first, last) = BLOCKS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(&block))?;
        return Some(format!(r"\x{{{first:X}}}-\x{{{last:X}}}"));
    }
    let (has_prefix, name) = name.strip_prefix("Is").map_or((false, name), |rest| (true, rest));
    let is_unicode = is_unicode || has_prefix;
    match name {
        "Lower" | "Upper" if ignores_case && !is_unicode => return Some("a-zA-Z".to_owned()),
        "Lu" | "Ll" | "Lt" if ignores_case => return Some(CASED_LETTER.to_owned()),
        "Lower" | "Upper" | "Lowercase" | "Uppercase" if ignores_case => return Some(CASED.to_owned()),
        _ => {}
    }
    if let Some((_, ascii, unicode)) = POSIX.iter().find(|(known, ..)| *known == name) {
        return Some((*if is_unicode { unicode } else { ascii }).to_owned());
    }
    if let Some((_, class)) = OTHERS.iter().find(|(known, _)| *known == name) {
        return Some((*class).to_owned());
    }
    // Without a prefix or a key, Java knows only the general categories.
    let is_category = name.len() <= 2 && name.starts_with(|c: char| c.is_ascii_uppercase());
    let class = format!(r"\p{{{name}}}");
    ((is_category || has_prefix || name.contains('=')) && regex::Regex::new(&class).is_ok()).then_some(class)
}
