//! TOML as people type it: keys in any case, and mistakes that know their place in the file.

use std::char::REPLACEMENT_CHARACTER;
use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::text::unknown;

/// What is wrong with a scenario, and at which byte.
#[derive(Debug)]
pub(super) struct Mistake {
    pub(super) offset: usize,
    pub(super) message: String,
}

pub(super) type Parsed<T> = Result<T, Mistake>;

const NOT_TEXT: &str = "a byte that is not UTF-8: save the file in that encoding";

/// The line, counted from 1, that holds the byte at `offset`.
pub(super) fn line_at(text: &[u8], offset: usize) -> usize {
    text.iter().take(offset).filter(|byte| **byte == b'\n').count() + 1
}

/// A value with its key.
#[derive(Clone)]
pub(super) struct Field<'a> {
    pub(super) key: String,
    pub(super) offset: usize,
    value: DeValue<'a>,
    /// The whole file, and where the value is in it.
    source: &'a str,
    span: Range<usize>,
}

impl<'a> Field<'a> {
    pub(super) fn document(text: &'a str) -> Parsed<Self> {
        let table = DeTable::parse(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = text.lines().nth(line_at(text.as_bytes(), offset) - 1).unwrap_or_default();
            let hint = match line {
                // Text that was copied from a web page has these, and they look right.
                _ if line.contains(['\u{a0}', '“', '”', '„', '‘', '’', '‚', '«', '»']) => {
                    " (the line has a no-break space or a curly quote)".to_owned()
                }
                _ if line.contains(REPLACEMENT_CHARACTER) => format!(" (the line has {NOT_TEXT})"),
                _ if line.trim_start().starts_with("```") => " (remove this Markdown fence)".into(),
                _ => String::new(),
            };
            Mistake { offset, message: format!("not valid TOML: {}{hint}", error.message()) }
        })?;
        let value = DeValue::Table(table.into_inner());
        Ok(Self { key: String::new(), offset: 0, value, source: text, span: 0..text.len() })
    }

    pub(super) fn mistake(&self, message: impl Into<String>) -> Mistake {
        Mistake { offset: self.offset, message: message.into() }
    }

    fn wrong_type(&self, wanted: &str) -> Mistake {
        let found = self.value.type_str();
        self.mistake(format!("`{}` takes {wanted}, and this is of type {found}", self.key))
    }

    /// The string, exactly as it was written.
    pub(super) fn text(&self) -> Parsed<&str> {
        let text = self.text_with_comments()?;
        match self.source[self.span.clone()].find(REPLACEMENT_CHARACTER) {
            Some(index) => Err(Mistake {
                offset: self.span.start + index,
                message: format!("`{}` has {NOT_TEXT}", self.key),
            }),
            None => Ok(text),
        }
    }

    /// The same, for a parser that itself refuses what could not be decoded, outside its comments.
    pub(super) fn text_with_comments(&self) -> Parsed<&str> {
        match self.value.as_str() {
            Some(text) if text.contains('\0') => Err(self.mistake("text cannot hold a NUL")),
            Some(text) => Ok(text),
            None => Err(self.wrong_type("text in quotes")),
        }
    }

    /// A string or a number, in lower case and without spaces around it.
    pub(super) fn word(&self) -> Parsed<String> {
        match &self.value {
            DeValue::Integer(number) => Ok(number.to_string()),
            DeValue::Float(number) => Ok(number.as_str().to_owned()),
            _ => Ok(self.text()?.trim().to_lowercase()),
        }
    }

    /// The word, read by a function that says what is wrong with it.
    pub(super) fn read<T>(&self, read: impl FnOnce(&str) -> Result<T, String>) -> Parsed<T> {
        read(&self.word()?).map_err(|cause| self.mistake(format!("`{}`: {cause}", self.key)))
    }

    pub(super) fn choice<T: Clone>(&self, choices: &[(&str, T)]) -> Parsed<T> {
        let word = self.word()?;
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&word));
        chosen.map(|(_, value)| value.clone()).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.mistake(unknown(&format!("`{}` value", self.key), &word, &names))
        })
    }

    pub(super) fn flag(&self) -> Parsed<bool> {
        match &self.value {
            DeValue::Boolean(flag) => Ok(*flag),
            DeValue::String(_) => self.choice(&[("true", true), ("false", false)]),
            _ => Err(self.wrong_type("true or false")),
        }
    }

    pub(super) fn is_text(&self) -> bool {
        self.value.is_str()
    }

    pub(super) fn is_table(&self) -> bool {
        self.value.is_table()
    }

    /// The items of a list. A lone value is a list of one.
    pub(super) fn items(&self) -> Vec<Self> {
        let item = |item: &Spanned<DeValue<'a>>| Self {
            key: self.key.clone(),
            offset: item.span().start,
            value: item.get_ref().clone(),
            source: self.source,
            span: item.span(),
        };
        match &self.value {
            DeValue::Array(items) => items.iter().map(item).collect(),
            _ => vec![self.clone()],
        }
    }

    /// The entries of a table, in the order of the file.
    pub(super) fn entries(&self) -> Parsed<Vec<Self>> {
        let table = self.value.as_table().ok_or_else(|| self.wrong_type("a table"))?;
        let mut entries: Vec<_> = table
            .iter()
            .map(|(key, value)| Self {
                key: key.get_ref().trim().to_owned(),
                offset: key.span().start,
                value: value.get_ref().clone(),
                source: self.source,
                span: value.span(),
            })
            .collect();
        entries.sort_by_key(|entry| entry.offset);
        let mut seen = std::collections::HashSet::new();
        match entries.iter().find(|entry| !seen.insert(entry.key.to_lowercase())) {
            Some(twin) => Err(twin.mistake(format!(
                "`{}` is already there, with other capitals or spaces",
                twin.key.escape_debug()
            ))),
            None => Ok(entries),
        }
    }

    /// The values of `keys` in a table that may have no other key.
    pub(super) fn fields<const N: usize>(&self, keys: [&str; N]) -> Parsed<[Option<Self>; N]> {
        let mut fields = [const { None }; N];
        for entry in self.entries()? {
            let index = keys.iter().position(|key| key.eq_ignore_ascii_case(&entry.key));
            let index = index.ok_or_else(|| entry.mistake(unknown("key", &entry.key, &keys)))?;
            fields[index] = Some(entry);
        }
        Ok(fields)
    }
}
