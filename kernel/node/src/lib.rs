//! One running bareib machine: settings, bring-up, poll loop and console.
