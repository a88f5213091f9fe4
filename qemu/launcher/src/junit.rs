//! The report of a run in JUnit's XML, which CI systems show.

use std::fmt::Write;
use std::time::Duration;

use crate::error::Error;

/// How every report starts.
pub(crate) const PROLOGUE: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";

/// One part of a run. A part that was never reached has no outcome.
pub(crate) struct Case {
    name: String,
    outcome: Option<Outcome>,
}

struct Outcome {
    time: Duration,
    output: String,
    warnings: String,
    /// The name of the element that tells of it, and the message.
    trouble: Option<(&'static str, String)>,
}

impl Case {
    pub(crate) fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), outcome: None }
    }

    pub(crate) fn end(
        &mut self,
        time: Duration,
        output: &[u8],
        warnings: String,
        error: Option<&Error>,
    ) {
        let trouble = error.map(|error| match error {
            Error::Failed(_) => ("failure", error.to_string()),
            _ => ("error", error.to_string()),
        });
        let output = String::from_utf8_lossy(output).into_owned();
        self.outcome = Some(Outcome { time, output, warnings, trouble });
    }
}

pub(crate) fn document(suite: &str, cases: &[Case]) -> String {
    let outcomes = || cases.iter().filter_map(|case| case.outcome.as_ref());
    let count =
        |kind| outcomes().filter(move |it| it.trouble.as_ref().is_some_and(|it| it.0 == kind));
    let suite = escape(suite);
    let totals = format!(
        r#"name="{suite}" tests="{}" failures="{}" errors="{}" skipped="{}" time="{:.3}""#,
        cases.len(),
        count("failure").count(),
        count("error").count(),
        cases.len() - outcomes().count(),
        outcomes().map(|it| it.time).sum::<Duration>().as_secs_f64(),
    );
    let mut xml = String::from(PROLOGUE);
    let _ = writeln!(xml, "<testsuites>\n<testsuite {totals}>");
    for Case { name, outcome } in cases {
        let (name, time) = (escape(name), outcome.as_ref().map_or(0.0, |it| it.time.as_secs_f64()));
        let _ = write!(xml, r#"<testcase classname="{suite}" name="{name}" time="{time:.3}">"#);
        match outcome {
            None => xml += "<skipped/>",
            Some(Outcome { output, warnings, trouble, .. }) => {
                if let Some((kind, text)) = trouble {
                    let message = escape(text.lines().next().unwrap_or_default());
                    let _ = write!(xml, r#"<{kind} message="{message}">{}</{kind}>"#, escape(text));
                }
                for (tag, text) in [("system-out", output), ("system-err", warnings)] {
                    if !text.is_empty() {
                        let _ = write!(xml, "<{tag}>{}</{tag}>", escape(text));
                    }
                }
            }
        }
        xml += "</testcase>\n";
    }
    xml + "</testsuite>\n</testsuites>\n"
}

/// Text for an element or an attribute. XML 1.0 has no way to write most control characters.
fn escape(text: &str) -> String {
    let is_barred = |c: char| c < ' ' && c != '\n' && c != '\t' || "\u{fffe}\u{ffff}".contains(c);
    let text = text.replace(is_barred, "").replace('&', "&amp;");
    text.replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_stays_text(text in "[a<>&\"'\\]\0\x1b\u{ffff}é]{1,20}", output: Vec<u8>) {
            let mut cases = [Case::new(&text), Case::new("later")];
            cases[0].end(Duration::ZERO, &output, text.clone(), Some(&Error::Failed(text.clone())));
            let xml = document(&text, &cases);
            let xml = roxmltree::Document::parse(&xml).unwrap();
            let element = |name| xml.descendants().find(|it| it.has_tag_name(name)).unwrap();
            let text = text.replace(['\0', '\x1b', '\u{ffff}'], "");
            prop_assert_eq!(element("testcase").attribute("name"), Some(&*text));
            prop_assert_eq!(element("failure").text().unwrap_or_default(), text);
            let totals = ["tests", "failures", "errors", "skipped"];
            let totals = totals.map(|name| element("testsuite").attribute(name).unwrap());
            prop_assert_eq!(totals, ["2", "1", "0", "1"]);
        }
    }
}
