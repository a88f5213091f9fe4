//! The links that Debian's packages make with `update-alternatives`, such as `cc` and `mpirun`.
//!
//! No maintainer script runs, so the calls are read from the scripts' text.

use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

/// One call with `--install`.
#[derive(Debug, PartialEq)]
pub(super) struct Alternative {
    priority: i32,
    /// Each link and its target.
    links: Vec<(PathBuf, PathBuf)>,
}

pub(super) fn in_script(script: &str) -> Vec<Alternative> {
    let script = script.replace("\\\n", " ");
    let calls = script.lines().filter_map(shlex::split);
    calls.filter_map(|words| Alternative::parse(&words)).collect()
}

impl Alternative {
    fn parse(words: &[String]) -> Option<Self> {
        let start = words.iter().position(|word| word.ends_with("update-alternatives"))?;
        let (mut priority, mut links) = (None, Vec::new());
        for (index, word) in words.iter().enumerate().skip(start) {
            if let ("--install" | "--slave", [link, _, target, rest @ ..]) =
                (word.as_str(), &words[index + 1..])
            {
                priority = priority.or_else(|| rest.first()?.parse().ok());
                links.push((link.into(), target.into()));
            }
        }
        Some(Self { priority: priority?, links })
    }
}

/// Makes each link whose target is in the tree, for the alternative with the highest priority. A
/// path with a variable in it is in no tree.
pub(super) fn link(mut alternatives: Vec<Alternative>, root: &Path) -> io::Result<()> {
    let root = root.canonicalize()?;
    alternatives
        .sort_by(|one, other| (other.priority, &one.links).cmp(&(one.priority, &other.links)));
    for (link, target) in alternatives.iter().flat_map(|it| &it.links) {
        let (Ok(link), Ok(target)) = (link.strip_prefix("/"), target.strip_prefix("/")) else {
            continue;
        };
        let link = root.join(link);
        let folder = link.parent().and_then(|folder| folder.canonicalize().ok());
        let depth = folder.and_then(|it| Some(it.strip_prefix(&root).ok()?.components().count()));
        let exists = |path: &Path| path.symlink_metadata().is_ok();
        if let Some(depth) = depth.filter(|_| exists(&root.join(target)) && !exists(&link)) {
            symlink(Path::new(&"../".repeat(depth)).join(target), link)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_highest_priority_gets_the_link_and_its_followers() {
        let script = "update-alternatives --install /bin/cc cc /bin/low 1
            # update-alternatives --install /bin/cc cc /bin/low 99
            update-alternatives --quiet \\\n --install /bin/cc cc \"/bin/high\" 20 \\
                --slave /bin/c89 c89 /bin/high --slave /bin/doc doc /absent
            update-alternatives --install /../out out /bin/low 5
            update-alternatives --install /bin/$name x /bin/$name.real 5";
        let parent = tempfile::tempdir().unwrap();
        let bin = parent.path().join("root/bin");
        fs::create_dir_all(&bin).unwrap();
        ["low", "high"].into_iter().for_each(|name| fs::write(bin.join(name), name).unwrap());
        link(in_script(script), bin.parent().unwrap()).unwrap();
        assert_eq!(["cc", "c89"].map(|name| fs::read(bin.join(name)).unwrap()), [b"high"; 2]);
        assert_eq!([&bin, parent.path()].map(|it| it.read_dir().unwrap().count()), [4, 1]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_script_is_read(script in "(update-alternatives |--install |--slave |/a |1 |'|\n){0,12}") {
            prop_assert!(in_script(&script).iter().all(|it| !it.links.is_empty()));
        }
    }
}
