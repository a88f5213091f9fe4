//! `bareib completions`.

use clap_complete::Shell;

use crate::stdio::print;

pub(crate) fn completions(shell: Shell, mut command: clap::Command) {
    // Not straight to standard output, where the generator would panic if the reader went away.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "bareib", &mut script);
    print(script);
}
