//! A horizontal bar chart as SVG. Shorter is better, and the module's bar stands out.

use super::number;
use crate::peers::Peer;

const WIDTH: usize = 720;
const LABEL_WIDTH: usize = 230;
const LONGEST_BAR: f64 = 420.0;
const LINE: usize = 24;

pub struct Chart {
    pub file: String,
    pub title: String,
    pub bars: Vec<(String, f64)>,
}

impl Chart {
    pub fn svg(&self) -> String {
        let height = LINE * (self.bars.len() + 2) + 8;
        let most = self.bars.iter().map(|bar| bar.1).fold(0.0, f64::max);
        let mut lines = vec![
            format!(
                r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13" fill="#222">"##
            ),
            r##"<rect width="100%" height="100%" fill="#fff"/>"##.into(),
            format!(r#"<text x="12" y="24" font-weight="bold">{}</text>"#, self.title),
        ];
        let mut bars = self.bars.clone();
        bars.sort_by(|a, b| a.1.total_cmp(&b.1));
        for (index, (label, value)) in bars.iter().enumerate() {
            let top = LINE * (index + 2) - 4;
            let length = (value / most * LONGEST_BAR) as usize;
            let colour = if label == Peer::Module.name() { "#c6302b" } else { "#9aa5b1" };
            let (baseline, left, right) = (top + 14, LABEL_WIDTH - 8, LABEL_WIDTH + length + 6);
            lines.extend([
                format!(r#"<text x="{left}" y="{baseline}" text-anchor="end">{label}</text>"#),
                format!(r#"<rect x="{LABEL_WIDTH}" y="{top}" width="{length}" height="18" fill="{colour}"/>"#),
                format!(r#"<text x="{right}" y="{baseline}">{}</text>"#, number(*value)),
            ]);
        }
        lines.join("\n") + "\n</svg>\n"
    }
}
