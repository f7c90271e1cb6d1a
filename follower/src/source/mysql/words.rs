//! Splits SQL into names and marks, leaving out comments and strings.

#[derive(Debug, PartialEq, Eq)]
pub enum Word {
    /// A keyword, or a name without quotes.
    Bare(String),
    /// In backticks, or in the double quotes that ANSI_QUOTES makes a name's.
    Quoted(String),
    Mark(char),
}

impl Word {
    pub fn is(&self, keyword: &str) -> bool {
        matches!(self, Self::Bare(word) if word.eq_ignore_ascii_case(keyword))
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Bare(name) | Self::Quoted(name) => Some(name),
            Self::Mark(_) => None,
        }
    }
}

/// What `sql_mode` changes about quotes.
#[derive(Clone, Copy, Default)]
pub struct Quoting {
    pub has_ansi_quotes: bool,
    pub has_no_escapes: bool,
}

pub struct Words<'a> {
    rest: &'a str,
    quoting: Quoting,
}

impl<'a> Words<'a> {
    pub fn new(sql: &'a str, quoting: Quoting) -> Self {
        Self { rest: sql, quoting }
    }

    fn skip_past(&mut self, end: &str) {
        self.rest = self.rest.split_once(end).map_or("", |(_, rest)| rest);
    }

    fn quoted(&mut self, quote: char, has_escapes: bool) -> String {
        let mut text = String::new();
        let mut chars = self.rest.chars();
        while let Some(c) = chars.next() {
            if c == quote && !chars.as_str().starts_with(quote) {
                break;
            }
            text.extend(if c == quote || (c == '\\' && has_escapes) { chars.next() } else { Some(c) });
        }
        self.rest = chars.as_str();
        text
    }
}

impl Iterator for Words<'_> {
    type Item = Word;

    fn next(&mut self) -> Option<Word> {
        loop {
            let length = self.rest.find(|c| !is_of_name(c)).unwrap_or(self.rest.len());
            if length > 0 {
                let word;
                (word, self.rest) = self.rest.split_at(length);
                return Some(Word::Bare(word.into()));
            }
            let first = self.rest.chars().next()?;
            self.rest = &self.rest[1..];
            let has_escapes = !self.quoting.has_no_escapes;
            match (first, self.rest.as_bytes()) {
                // The server runs what is in `/*!80000 ... */`.
                ('/', [b'*', b'!', ..] | [b'*', b'M', b'!', ..]) => {
                    self.skip_past("!");
                    self.rest = self.rest.trim_start_matches(|c: char| c.is_ascii_digit());
                }
                ('/', [b'*', ..]) => {
                    self.rest = &self.rest[1..];
                    self.skip_past("*/");
                }
                ('#', _) | ('-', [b'-', ..=b' ', ..]) => self.skip_past("\n"),
                ('\'', _) => drop(self.quoted('\'', has_escapes)),
                ('"', _) => return Some(Word::Quoted(self.quoted('"', has_escapes && !self.quoting.has_ansi_quotes))),
                ('`', _) => return Some(Word::Quoted(self.quoted('`', false))),
                ('.' | ',' | '(' | ')' | '=', _) => return Some(Word::Mark(first)),
                _ => {}
            }
        }
    }
}

fn is_of_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$' || !c.is_ascii()
}
