//! The rows that foreign keys change, which the log leaves out.

use std::collections::BTreeSet;

use super::catalog::TableName;
use super::words::Word;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    None,
    Cascade,
    /// SET NULL or SET DEFAULT.
    Set,
}

/// Names of columns are in lower case.
pub struct ForeignKey {
    child: TableName,
    columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    on_delete: Action,
    on_update: Action,
}

impl ForeignKey {
    /// Those in the words of SHOW CREATE TABLE that change the child's rows.
    pub fn all_of(child: &TableName, words: &[Word]) -> Option<Vec<Self>> {
        let mut keys = Vec::new();
        for start in (1..words.len()).filter(|&at| words[at - 1].is("FOREIGN") && words[at].is("KEY")) {
            let mut rest = &words[start + 1..];
            let columns = take_columns(&mut rest)?;
            rest.split_off_first().filter(|word| word.is("REFERENCES"))?;
            let parent = TableName::take(&mut rest, &child.database)?;
            let parent_columns = take_columns(&mut rest)?;
            let end = rest.iter().position(|word| matches!(word, Word::Mark(_)))?;
            let action = |event| match rest[..end].windows(2).find(|pair| pair[0].is(event)) {
                Some([_, action]) if action.is("CASCADE") => Action::Cascade,
                Some([_, action]) if action.is("SET") => Action::Set,
                _ => Action::None,
            };
            let (on_delete, on_update) = (action("DELETE"), action("UPDATE"));
            if (on_delete, on_update) != (Action::None, Action::None) {
                keys.push(Self { child: child.clone(), columns, parent, parent_columns, on_delete, on_update });
            }
        }
        Some(keys)
    }
}

fn take_columns(words: &mut &[Word]) -> Option<Vec<String>> {
    let end = words.iter().position(|word| *word == Word::Mark(')'))?;
    Some(words.split_off(..=end)?.iter().filter_map(Word::name).map(str::to_lowercase).collect())
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change<'a> {
    Delete,
    /// Of these columns.
    Update(&'a [String]),
    Any,
}

/// The tables that a change to one reaches, through any number of foreign keys.
pub fn reach<'a>(keys: &'a [ForeignKey], table: &'a TableName, change: Change<'a>) -> BTreeSet<&'a TableName> {
    let mut reached = BTreeSet::new();
    let mut pending = vec![(table, change)];
    while let Some((table, change)) = pending.pop() {
        for key in keys.iter().filter(|key| key.parent == *table) {
            let next = match change {
                Change::Any => Change::Any,
                Change::Delete if key.on_delete == Action::Cascade => Change::Delete,
                Change::Delete if key.on_delete == Action::Set => Change::Update(&key.columns),
                Change::Update(columns)
                    if key.on_update != Action::None && key.parent_columns.iter().any(|c| columns.contains(c)) =>
                {
                    Change::Update(&key.columns)
                }
                _ => continue,
            };
            if reached.insert((&key.child, next)) {
                pending.push((&key.child, next));
            }
        }
    }
    reached.into_iter().map(|(table, _)| table).collect()
}
