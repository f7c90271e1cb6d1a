//! Writes figures into docs/benchmarks.md, between `<!-- name -->` and `<!-- /name -->`.

use std::{fs, ops::Range, path::Path};

use anyhow::{Context, Result};

use super::{Goal, Report, cells};

/// Replaces the figures of one section. `order` names every section, as the table of goals lists them.
pub fn write(docs: &Path, setup: &str, section: &str, report: &Report, order: &[&str]) -> Result<()> {
    let path = docs.join("benchmarks.md");
    let mut page = fs::read_to_string(&path)?;
    replace(&mut page, "setup", setup)?;
    replace(&mut page, section, &report.markdown())?;
    merge_goals(&mut page, section, report, order)?;
    for chart in &report.charts {
        fs::write(docs.join("charts").join(&chart.file), chart.svg())?;
    }
    Ok(fs::write(path, page)?)
}

fn block(page: &str, name: &str) -> Result<Range<usize>> {
    let open = format!("<!-- {name} -->\n");
    let start = page.find(&open).map(|at| at + open.len());
    let end = page.find(&format!("<!-- /{name} -->"));
    let (start, end) = (start.zip(end)).with_context(|| format!("the page has no place for {name}"))?;
    Ok(start..end)
}

fn replace(page: &mut String, name: &str, text: &str) -> Result<()> {
    page.replace_range(block(page, name)?, &format!("\n{text}\n"));
    Ok(())
}

fn merge_goals(page: &mut String, section: &str, report: &Report, order: &[&str]) -> Result<()> {
    let old: Vec<_> = page[block(page, "goals")?].lines().filter_map(cells).collect();
    let mut table = Goal::table();
    for &name in order {
        match name == section {
            true => table.rows.extend(report.goals.iter().map(|goal| goal.row(name))),
            false => table.rows.extend(old.iter().filter(|row| row[0] == name).cloned()),
        }
    }
    replace(page, "goals", &table.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::Limit;

    fn measured(figure: f64) -> Report {
        let mut report = Report::default();
        report.goal("cost", figure, Limit::AtMost(2.0), "x");
        report
    }

    #[test]
    fn one_section_is_rewritten_and_the_prose_and_other_goals_stay() {
        let mut page = "Before.\n<!-- goals -->\n<!-- /goals -->\nAfter.\n".to_string();
        let order = ["hit", "mget"];
        for (section, figure) in [("mget", 1.0), ("hit", 1.0), ("hit", 3.0)] {
            merge_goals(&mut page, section, &measured(figure), &order).unwrap();
        }

        assert!(page.starts_with("Before.\n") && page.ends_with("After.\n"));
        let rows: Vec<_> = page.lines().filter_map(cells).skip(2).collect();
        let hit = ["hit", "cost", "at most 2x", "3x", "**missed**"];
        assert_eq!(rows, [hit, ["mget", "cost", "at most 2x", "1x", "met"]]);
    }
}
