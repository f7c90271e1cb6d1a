//! What a section hands back: tables, goals and charts, as Markdown for the terminal and the page.

pub mod chart;
pub mod page;

use std::{
    fmt,
    io::{IsTerminal, stderr},
    sync::LazyLock,
    time::Instant,
};

use chart::Chart;

/// A table row from values of any printable types.
#[macro_export]
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}

#[derive(Default)]
pub struct Report {
    pub tables: Vec<Table>,
    pub goals: Vec<Goal>,
    pub charts: Vec<Chart>,
}

impl Report {
    pub fn goal(&mut self, what: impl Into<String>, measured: f64, limit: Limit, unit: &str) {
        let (met, bound, figure) = match limit {
            Limit::AtMost(figure) => (measured <= figure, "at most", figure),
            Limit::AtLeast(figure) => (measured >= figure, "at least", figure),
        };
        self.goals.push(Goal {
            what: what.into(),
            limit: format!("{bound} {figure}{unit}"),
            measured: number(measured) + if measured.is_finite() { unit } else { "" },
            met,
        });
    }

    pub fn markdown(&self) -> String {
        let tables: Vec<String> = self.tables.iter().map(Table::to_string).collect();
        tables.join("\n")
    }
}

impl From<Table> for Report {
    fn from(table: Table) -> Self {
        Self { tables: vec![table], ..Self::default() }
    }
}

pub enum Limit {
    AtMost(f64),
    AtLeast(f64),
}

pub struct Goal {
    what: String,
    limit: String,
    measured: String,
    pub met: bool,
}

impl Goal {
    pub fn table() -> Table {
        Table::new(row!["section", "what", "goal", "measured", "result"])
    }

    pub fn row(&self, section: &str) -> Vec<String> {
        let result = if self.met { "met" } else { "**missed**" };
        row![section, self.what, self.limit, self.measured, result]
    }
}

pub struct Table {
    head: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(head: Vec<String>) -> Self {
        Self { head, rows: Vec::new() }
    }

    pub fn add(&mut self, row: Vec<String>) {
        assert_eq!(row.len(), self.head.len(), "cells in {row:?}");
        self.rows.push(row);
    }
}

/// The cells of a Markdown table row, or `None` for any other line.
pub fn cells(line: &str) -> Option<Vec<String>> {
    let inner = line.trim().strip_prefix('|')?.strip_suffix('|')?;
    Some(inner.split('|').map(|cell| cell.trim().into()).collect())
}

impl fmt::Display for Table {
    /// Padded, so that it reads in a terminal too. Columns of figures are aligned right.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let columns: Vec<(usize, bool)> = (self.head.iter().enumerate())
            .map(|(index, title)| {
                let mut body = self.rows.iter().map(|row| &row[index]);
                let widths = body.clone().chain([title]).map(|cell| cell.chars().count());
                let figures = body.all(|cell| cell.starts_with(|c: char| c.is_ascii_digit() || c == '-'));
                (widths.fold(2, usize::max), index > 0 && figures)
            })
            .collect();
        let rule: Vec<String> =
            (columns.iter()).map(|&(width, right)| "-".repeat(width - 1) + if right { ":" } else { "-" }).collect();
        for row in [&self.head, &rule].into_iter().chain(&self.rows) {
            for (cell, &(width, right)) in row.iter().zip(&columns) {
                match right {
                    true => write!(out, "| {cell:>width$} ")?,
                    false => write!(out, "| {cell:width$} ")?,
                }
            }
            writeln!(out, "|")?;
        }
        Ok(())
    }
}

/// About three significant digits. Whole numbers are written in full, with commas.
pub fn number(value: f64) -> String {
    match value.abs() {
        size if !size.is_finite() => "-".into(),
        size if size >= 100.0 || size.fract() == 0.0 => {
            let mut digits = format!("{size:.0}");
            for at in (1..digits.len()).rev().skip(2).step_by(3) {
                digits.insert(at, ',');
            }
            format!("{}{digits}", if value < 0.0 { "-" } else { "" })
        }
        10.0.. => format!("{value:.1}"),
        0.1.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

pub fn count(value: usize) -> String {
    number(value as f64)
}

/// A figure, and how many times the base it is.
pub fn beside(value: f64, base: f64) -> String {
    format!("{} ({:.2}x)", number(value), value / base)
}

/// Says on stderr what is being measured. On a terminal the next output overwrites it.
pub fn progress(what: impl fmt::Display) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let seconds = START.elapsed().as_secs();
    let line = format!("[{}:{:02}] {what}", seconds / 60, seconds % 60);
    match stderr().is_terminal() {
        true => eprint!("\r\x1b[K{line:.78}"),
        false => eprintln!("{line}"),
    }
}

/// Prints a result, in place of the progress line.
pub fn show(text: impl fmt::Display) {
    if stderr().is_terminal() {
        eprint!("\r\x1b[K");
    }
    println!("{text}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_about_three_digits() {
        let written = [0.0, 0.0123, 1.234, 12.34, 123.4, -1234.5678, 1e6].map(number);
        let expected = ["0", "0.012", "1.23", "12.3", "123", "-1,235", "1,000,000"];
        assert_eq!(written, expected);
    }

    #[test]
    fn a_goal_is_missed_by_a_hair_or_without_a_figure() {
        let mut report = Report::default();
        for measured in [1.5, 1.501, f64::NAN] {
            report.goal("cost", measured, Limit::AtMost(1.5), "x");
        }
        report.goal("gain", 3.29, Limit::AtLeast(3.3), "x");
        let met: Vec<bool> = report.goals.iter().map(|goal| goal.met).collect();
        assert_eq!(met, [true, false, false, false]);
    }
}
