//! What the checks have found, and how that is printed.

use anyhow::Result;
use serde_json::json;

use crate::output::{print, print_json, printable};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Ok,
    Warning,
    Failed,
}

impl Verdict {
    fn name(self) -> &'static str {
        ["ok", "warning", "failed"][self as usize]
    }
}

struct Finding {
    check: &'static str,
    verdict: Verdict,
    /// What was found, with what to do about it.
    message: String,
}

#[derive(Default)]
pub(super) struct Findings(Vec<Finding>);

impl Findings {
    pub(super) fn add(&mut self, check: &'static str, verdict: Verdict, message: impl ToString) {
        self.0.push(Finding { check, verdict, message: message.to_string() });
    }

    pub(super) fn mention(&self, words: &str) -> bool {
        self.0.iter().any(|it| it.message.contains(words))
    }

    pub(super) fn has_failure(&self) -> bool {
        self.0.iter().any(|it| it.verdict == Verdict::Failed)
    }

    pub(super) fn print(&self, as_json: bool) -> Result<()> {
        if as_json {
            let row = |Finding { check, verdict, message }: &Finding| json!({ "check": check, "status": verdict.name(), "message": message });
            return print_json(&self.0.iter().map(row).collect());
        }
        let line = |Finding { check, verdict, message }: &Finding| {
            format!("{:8} {check:14} {}", verdict.name(), printable(message))
        };
        print(self.0.iter().map(line).collect::<Vec<_>>().join("\n"))
    }
}
