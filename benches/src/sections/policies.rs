//! A hit should not pay for policies.

use anyhow::Result;

use super::variants::{Variant, compare};
use crate::{
    report::{Limit::AtMost, Report},
    server::Program,
};

/// The JSON of 1,000 policies, each over its own hundred of the standard keys.
pub fn thousand() -> String {
    let policy = |n| format!(r#""user:{n:06}":{{"ttl-ms":{},"max-loads":50}}"#, 600_000 + n);
    format!("{{{}}}", (0..1000).map(policy).collect::<Vec<_>>().join(","))
}

pub fn run(programs: &[Program]) -> Result<Report> {
    let variants = [
        Variant::plain("no policies"),
        Variant {
            before: |driver| driver.configure("cacheaside.policies", &thousand()),
            ..Variant::plain("1,000 policies")
        },
    ];
    let (mut report, ratios) = compare(&programs[0], &variants)?;
    // "The same", within what two runs of one thing differ by.
    report.goal("a hit with 1,000 policies against none", ratios[1], AtMost(1.05), "x");
    Ok(report)
}
