//! Which cases the options ask for.

use std::fmt;

use super::link::Link;
use super::{Arguments, native, network};
use crate::error::{Error, Result};
use crate::text::unknown;

const TARGETS: &str = "targets";
const SWEEPS: &str = "sweeps";

pub(super) struct Selection<'a> {
    pub(super) guests: Vec<&'a network::Case>,
    pub(super) native: Vec<&'static native::Case>,
}

impl<'a> Selection<'a> {
    pub(super) fn new(arguments: &Arguments, all: &'a [network::Case]) -> Result<Self> {
        let words: Vec<_> = match arguments {
            Arguments { native: true, .. } => vec!["native".into()],
            Arguments { only, .. } if !only.is_empty() => {
                only.iter().map(|word| word.trim().to_lowercase()).collect()
            }
            Arguments { quick: true, .. } => vec![TARGETS.into()],
            _ => Vec::new(),
        };
        let names = all.iter().map(|case| case.name.as_str());
        let names: Vec<_> = [TARGETS, SWEEPS]
            .into_iter()
            .chain(names)
            .chain(native::CASES.map(|it| it.name))
            .collect();
        if let Some(word) = words.iter().find(|word| !names.iter().any(|it| begins(it, word))) {
            return Err(Error::Setup(unknown("case", word, &names)));
        }

        let is_wanted = |name: &str, group: &str, link: Link| {
            arguments.mode.as_ref().is_none_or(|mode| mode == link.mode)
                && (words.is_empty() || words.iter().any(|it| it == group || begins(name, it)))
        };
        let guests = all.iter().filter(|case| {
            let group = match (case.target, case.heading.axis) {
                (Some(_), _) => TARGETS,
                (None, Some(_)) => SWEEPS,
                (None, None) => &case.name,
            };
            let is_too_slow = arguments.quick && arguments.only.is_empty() && case.is_slow();
            is_wanted(&case.name, group, case.link) && !is_too_slow
        });
        let native = native::CASES.iter().filter(|it| is_wanted(it.name, TARGETS, it.link));
        let selection = Self { guests: guests.collect(), native: native.collect() };
        if selection.guests.is_empty() && selection.native.is_empty() {
            return Err(Error::Setup("none of those cases is in that mode".into()));
        }
        Ok(selection)
    }
}

/// Whether `words` are the first words of `name`, or all of them.
pub(super) fn begins(name: &str, words: &str) -> bool {
    name.strip_prefix(words).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
}

impl fmt::Display for Selection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for case in &self.guests {
            writeln!(f, "{:<24}{}: {}", case.name, case.heading.title, case.title)?;
        }
        self.native.iter().try_for_each(|it| writeln!(f, "{:<24}Native: {}", it.name, it.link))
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        arguments: Arguments,
    }

    fn selected(line: &str) -> std::result::Result<Vec<String>, String> {
        let line = Line::parse_from(["bench"].into_iter().chain(line.split_whitespace()));
        let all = network::cases();
        let list = Selection::new(&line.arguments, &all).map_err(|it| it.to_string())?.to_string();
        Ok(list.lines().filter_map(|line| Some(line.split(' ').next()?.to_owned())).collect())
    }

    #[test]
    fn a_case_is_chosen_by_whole_words_of_its_name() {
        assert_eq!(
            selected("--only native-nvme").unwrap(),
            ["native-nvme-rdma", "native-nvme-tcp"]
        );
        assert_eq!(selected("--native --mode datagram").unwrap(), ["native-datagram"]);
        let expected = ["tcp-datagram-1", "tcp-datagram-2", "loss"];
        assert_eq!(selected("--only LOSS,tcp --mode datagram").unwrap(), expected);
        assert!(selected("--only los").unwrap_err().contains("did you mean `loss`?"));
        assert!(selected("--only loss --mode connected").unwrap_err().contains("in that mode"));
    }

    #[test]
    fn every_case_has_a_name_of_its_own_and_a_quick_run_has_no_sweep() {
        let all = selected("").unwrap();
        all.iter()
            .for_each(|name| assert_eq!(selected(&format!("--only {name}")).unwrap(), [&**name]));
        let (quick, sweeps) = (selected("--quick").unwrap(), selected("--only sweeps").unwrap());
        assert!(quick.contains(&"boot".into()) && quick.contains(&"native-datagram".into()));
        let verbs = selected("--quick --only verbs").unwrap();
        assert!(verbs.len() == 7 && verbs.iter().all(|name| !quick.contains(name)));
        assert!(!sweeps.is_empty() && sweeps.iter().all(|name| !quick.contains(name)));
    }
}
