//! Reads JSON in one pass. Fractions become durations directly, since the conversion to floating
//! point and its tables would take 14 KB of the image.

use core::time::Duration;

/// Skipping a value recurses, and a stack has no room for thousands of levels.
const MAX_DEPTH: u8 = 32;

/// The rest of a document. Each method takes one value, or returns `None` if it is malformed.
pub(super) struct Reader<'a> {
    rest: &'a str,
    depth: u8,
}

/// Takes the value of the member with this name, in which escapes are left as they are.
type Member<'a, 'f> = &'f mut dyn FnMut(&str, &mut Reader<'a>) -> Option<()>;

impl<'a> Reader<'a> {
    /// Reads a document that is one object.
    pub(super) fn document(json: &'a [u8], member: Member<'a, '_>) -> Option<()> {
        let mut reader = Self { rest: str::from_utf8(json).ok()?, depth: 0 };
        reader.object(member)?;
        reader.peek().is_none().then_some(())
    }

    pub(super) fn object(&mut self, member: Member<'a, '_>) -> Option<()> {
        self.list(*b"{}", &mut |reader| {
            let name = reader.string()?;
            reader.take(b':')?;
            member(name, reader)
        })
    }

    pub(super) fn array(&mut self, element: &mut dyn FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.list(*b"[]", element)
    }

    pub(super) fn boolean(&mut self) -> Option<bool> {
        self.word()?.parse().ok()
    }

    pub(super) fn unsigned<T: TryFrom<u64>>(&mut self) -> Option<T> {
        self.word()?.parse::<u64>().ok()?.try_into().ok()
    }

    /// A number or a literal, as it is written.
    pub(super) fn word(&mut self) -> Option<&'a str> {
        self.peek()?;
        let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let word;
        (word, self.rest) =
            self.rest.split_at_checked(self.rest.bytes().take_while(is_part).count())?;
        (!word.is_empty()).then_some(word)
    }

    pub(super) fn skip(&mut self) -> Option<()> {
        match self.peek()? {
            b'{' => self.object(&mut |_, value| value.skip()),
            b'[' => self.array(&mut Self::skip),
            b'"' => self.string().map(drop),
            _ => self.word().map(drop),
        }
    }

    fn list(
        &mut self,
        [open, close]: [u8; 2],
        item: &mut dyn FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.take(open).filter(|()| self.depth < MAX_DEPTH)?;
        self.depth += 1;
        if self.peek()? != close {
            item(self)?;
            while self.take(b',').is_some() {
                item(self)?;
            }
        }
        self.depth -= 1;
        self.take(close)
    }

    fn string(&mut self) -> Option<&'a str> {
        self.take(b'"')?;
        let mut is_escaped = false;
        let length = self.rest.bytes().position(|byte| {
            let is_end = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            is_end
        })?;
        let text;
        (text, self.rest) = self.rest.split_at_checked(length)?;
        self.take(b'"').map(|()| text)
    }

    fn take(&mut self, sign: u8) -> Option<()> {
        self.peek().filter(|&next| next == sign)?;
        self.rest = self.rest.get(1..)?;
        Some(())
    }

    fn peek(&mut self) -> Option<u8> {
        self.rest = self.rest.trim_ascii_start();
        self.rest.bytes().next()
    }
}

/// A number of seconds such as `1.25` or `3.5e-05`, to the nearest nanosecond.
pub(super) fn seconds(number: &str) -> Option<Duration> {
    let (digits, exponent) = match number.bytes().position(|byte| matches!(byte, b'e' | b'E')) {
        Some(at) => (number.get(..at)?, number.get(at + 1..)?.parse::<i16>().ok()?),
        None => (number, 0),
    };
    let point = digits.bytes().position(|byte| byte == b'.');
    let whole_digits = i16::try_from(point.unwrap_or(digits.len())).ok().filter(|&it| it > 0)?;
    // Tenths of a nanosecond decide the rounding, and further digits need only be digits.
    let mut wanted = i32::from(whole_digits) + i32::from(exponent) + 10;
    let mut tenths = 0_u128;
    for (_, byte) in digits.bytes().enumerate().filter(|&(at, _)| Some(at) != point) {
        let digit = char::from(byte).to_digit(10)?;
        if wanted > 0 {
            tenths = tenths.checked_mul(10)?.checked_add(digit.into())?;
            wanted -= 1;
        }
    }
    let tenths = (0..wanted).try_fold(tenths, |tenths, _| tenths.checked_mul(10))?;
    u64::try_from(tenths.checked_add(5)? / 10).ok().map(Duration::from_nanos)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn is_read(json: &str) -> bool {
        Reader::document(json.as_bytes(), &mut |_, value| value.skip()).is_some()
    }

    #[test]
    fn any_value_can_be_skipped() {
        assert!(is_read("{}"));
        assert!(is_read(r#" { "a" : [ -1.5e+3, null, {"b":[]} ], "c\\" : "\"}é" } "#));
    }

    #[test]
    fn malformed_documents_are_refused() {
        let documents = [
            "",
            "[]",
            "{}x",
            r#"{"a"}"#,
            r#"{"a":}"#,
            r#"{"a":1,}"#,
            r#"{"a":[1}"#,
            r#"{"a":"\"}"#,
        ];
        assert_eq!(documents.map(is_read), [false; 8]);
    }

    #[test]
    fn only_numbers_that_fit_are_durations() {
        assert_eq!(seconds("3.5E-05"), Some(Duration::from_micros(35)));
        assert_eq!(seconds("1e-300"), Some(Duration::ZERO));
        for number in ["", "-1", ".5", "1.2.3", "1e", "1e+300", "2e10", "null", "0.00000000000x"] {
            assert_eq!(seconds(number), None, "{number}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn seconds_agree_with_floating_point(digits in 0.0..10.0_f64, exponent in -12..5) {
            let value = digits * 10_f64.powi(exponent);
            for number in [format!("{value}"), format!("{value:e}")] {
                let error = seconds(&number).unwrap().abs_diff(Duration::from_secs_f64(value));
                prop_assert!(error.as_nanos() <= 1, "{number}");
            }
        }
    }
}
