//! Writes figures into docs/benchmarks.md, between `<!-- name -->` and `<!-- /name -->`.

use std::{fs, ops::Range, path::Path};

use anyhow::{Context, Result};

use super::Report;

/// Replaces the figures of one section.
pub fn write(docs: &Path, setup: &str, section: &str, report: &Report) -> Result<()> {
    let path = docs.join("benchmarks.md");
    let mut page = fs::read_to_string(&path)?;
    replace(&mut page, "setup", setup)?;
    replace(&mut page, section, &report.markdown())?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_section_is_rewritten_and_the_rest_stays() {
        let page = |hit| format!("Before.\n<!-- hit -->\n{hit}<!-- /hit -->\n<!-- mget -->\nold\n<!-- /mget -->\n");
        let mut written = page("old\n");
        replace(&mut written, "hit", "new\n").unwrap();
        assert_eq!(written, page("\nnew\n\n"));
        assert!(replace(&mut written, "cycle", "new").is_err());
    }
}
