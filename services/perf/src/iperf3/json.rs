//! Reads a peer's JSON, within bounds.

use core::fmt;
use core::marker::PhantomData;
use core::time::Duration;

use serde::de::{self, Deserialize, Deserializer, SeqAccess, Visitor};

use crate::Error;

/// The parser recurses into the values that it skips, and sets no limit of its own. No document
/// nests deeper than it has opening brackets, of which stock messages have one for each stream.
const MAX_BRACKETS: usize = 256;

pub(super) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Error> {
    if json.iter().filter(|byte| matches!(byte, b'[' | b'{')).count() > MAX_BRACKETS {
        return Err(Error::Protocol);
    }
    serde_json_core::from_slice(json).map(|(value, _)| value).map_err(|_| Error::Protocol)
}

/// `None` for a number of seconds that is negative, or beyond what a clock can show.
pub(super) fn duration(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds).ok().filter(|it| it.as_nanos() <= u64::MAX.into())
}

/// An array of at most `N` elements.
pub(super) struct List<T, const N: usize>(pub(super) heapless::Vec<T, N>);

impl<'a, T: Deserialize<'a>, const N: usize> Deserialize<'a> for List<T, N> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(ListVisitor(PhantomData))
    }
}

struct ListVisitor<T, const N: usize>(PhantomData<T>);

impl<'a, T: Deserialize<'a>, const N: usize> Visitor<'a> for ListVisitor<T, N> {
    type Value = List<T, N>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an array of at most {N} elements")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut elements: A) -> Result<Self::Value, A::Error> {
        let mut list = heapless::Vec::new();
        while let Some(element) = elements.next_element()? {
            list.push(element).map_err(|_| de::Error::invalid_length(N + 1, &self))?;
        }
        Ok(List(list))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(serde::Deserialize)]
    struct Document {
        list: Option<List<u8, 2>>,
    }

    fn read(json: &str) -> Option<Vec<u8>> {
        let document: Document = parse(json.as_bytes()).ok()?;
        Some(document.list.map_or(Vec::new(), |list| list.0.to_vec()))
    }

    #[test]
    fn any_value_can_be_skipped() {
        let json = r#" { "a" : [ -1.5e+3, null, {"b":[]} ], "c\\" : "\"}é", "list": [1, 2] } "#;
        assert_eq!(read(json), Some(vec![1, 2]));
    }

    #[test]
    fn malformed_documents_and_long_lists_are_refused() {
        for json in [
            "",
            "[]",
            "{}x",
            r#"{"a"}"#,
            r#"{"a":}"#,
            r#"{"a":1,}"#,
            r#"{"a":[1}"#,
            r#"{"a":"\"}"#,
            r#"{"list":[1,2,3]}"#,
        ] {
            assert_eq!(read(json), None, "{json}");
        }
    }

    #[test]
    fn only_numbers_that_fit_are_durations() {
        assert_eq!(duration(3.5e-5), Some(Duration::from_micros(35)));
        assert_eq!(duration(1e-300), Some(Duration::ZERO));
        assert_eq!([-1.0, 1e300, 2e10, f64::NAN].map(duration), [None; 4]);
    }
}
