//! Runs every transcript in README.md, README.zh-CN.md and docs/*.md, each on a fresh server.
//!
//! A transcript is a fenced block marked `redis-cli`:
//!
//! ```text
//! > CACHEASIDE.GET user:1          # a comment: two spaces, `#`, a space
//! 1) miss
//! 2) (nil)
//! 3) "1798904572000123456"
//! 4) (nil)
//! 5) (integer) -1
//! # A line that starts with `#` is a comment too.
//! > CACHEASIDE.SET user:1 '{"name": "Ada"}' TOKEN 1798904572000123456 EX 1 GRACE 60000
//! OK
//! # 1 second passes
//! ```
//!
//! - `> ` starts a command, quoted as in redis-cli. The lines after it are its reply, as redis-cli
//!   prints it on a terminal in RESP2. Blank lines are skipped. All commands share one connection.
//! - The comment line `# N seconds pass` sleeps. N may have a fraction. In Chinese: `# N 秒后`.
//! - A number of 15 or more digits in a reply is a token or a time. It binds to what the server
//!   gave, must stand for the same thing in later replies, and is replaced in later commands.
//! - The age of a GET, MGET or PEEK reply matches any age, unless it is -1.
//! - On a reply line whose comment contains `varies` (or `不定`), any number matches any other.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use testkit::redis::Value;
use testkit::{Conn, Reply};

use crate::cache::{pass, start};

const TOKEN_DIGITS: usize = 15;

/// A line of a reply, and whether its numbers differ from run to run.
struct Line {
    text: String,
    varies: bool,
}

enum Step {
    Command { line: String, reply: Vec<Line> },
    Sleep { ms: i64 },
}

/// The transcripts of a page, each with the number of its first line.
fn transcripts(page: &str) -> Vec<(usize, Vec<Step>)> {
    let mut lines = page.lines().zip(1..);
    let mut found = Vec::new();
    while let Some((fence, number)) = lines.find(|(line, _)| line.trim() == "```redis-cli") {
        let indent = &fence[..fence.find('`').unwrap()];
        let block = lines.by_ref().map(|(line, _)| line.strip_prefix(indent).unwrap_or(line));
        found.push((number, steps(block.take_while(|line| line.trim() != "```"))));
    }
    found
}

fn steps<'a>(block: impl Iterator<Item = &'a str>) -> Vec<Step> {
    let mut steps = Vec::new();
    for line in block.filter(|line| !line.trim().is_empty()) {
        let (text, comment) = line.split_once("  # ").unwrap_or((line, ""));
        let text = text.trim_end();
        if let Some(comment) = text.strip_prefix('#') {
            steps.extend(sleep(comment));
        } else if let Some(command) = text.strip_prefix("> ") {
            steps.push(Step::Command { line: command.into(), reply: Vec::new() });
        } else if !text.is_empty() {
            let Some(Step::Command { reply, .. }) = steps.last_mut() else {
                panic!("{line:?} is a reply to no command");
            };
            let varies = comment.contains("varies") || comment.contains("不定");
            reply.push(Line { text: text.into(), varies });
        }
    }
    steps
}

fn sleep(comment: &str) -> Option<Step> {
    let (number, words) = comment.trim().split_once(' ')?;
    let seconds: f64 = number.parse().ok()?;
    let phrases = ["seconds pass", "second passes", "秒后"];
    let sleeps = phrases.iter().any(|phrase| words.starts_with(phrase));
    sleeps.then_some(Step::Sleep { ms: (seconds * 1000.0) as i64 })
}

/// A reply as redis-cli prints it on a terminal.
fn print(reply: &Reply) -> Vec<Line> {
    let text = match &reply.0 {
        Value::Array(items) if items.is_empty() => "(empty array)".into(),
        Value::Array(_) => return print_array(&reply.items()),
        Value::Nil => "(nil)".into(),
        Value::Int(number) => format!("(integer) {number}"),
        Value::BulkString(bytes) => {
            format!("\"{}\"", bytes.escape_ascii().to_string().replace("\\'", "'"))
        }
        Value::ServerError(_) => format!("(error) {}", reply.error()),
        _ => reply.status(),
    };
    vec![Line { text, varies: false }]
}

fn print_array(items: &[Reply]) -> Vec<Line> {
    let is_read = matches!(items, [Reply(Value::SimpleString(_)), _, _, _, Reply(Value::Int(0..)), ..]);
    let width = items.len().to_string().len();
    let mut lines = Vec::new();
    for (item, index) in items.iter().zip(1..) {
        let mut margin = format!("{index:>width$}) ");
        for line in print(item) {
            lines.push(Line { text: format!("{margin}{}", line.text), varies: line.varies || (is_read && index == 5) });
            margin = " ".repeat(width + 2);
        }
    }
    lines
}

/// Splits text into runs of digits and runs of anything else.
fn runs(text: &str) -> Vec<&[u8]> {
    text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).collect()
}

/// The server's number for each long number on the page.
#[derive(Default)]
struct Bindings(HashMap<Vec<u8>, Vec<u8>>);

impl Bindings {
    fn substitute(&self, command: &str) -> Vec<u8> {
        let bound = |run| self.0.get(run).map_or(run, Vec::as_slice);
        runs(command).into_iter().flat_map(bound).copied().collect()
    }

    fn matches(&mut self, written: &Line, seen: &Line) -> bool {
        let varies = written.varies || seen.varies;
        let (written, seen) = (runs(&written.text), runs(&seen.text));
        written.len() == seen.len()
            && written.into_iter().zip(seen).all(|(written, seen)| {
                let numbers = written[0].is_ascii_digit() && seen[0].is_ascii_digit();
                if numbers && written.len() >= TOKEN_DIGITS {
                    self.0.entry(written.into()).or_insert(seen.into()) == seen
                } else {
                    written == seen || (numbers && varies)
                }
            })
    }
}

/// The server splits an inline command by the same rules as redis-cli.
fn run_inline(c: &mut Conn, line: &[u8]) -> Reply {
    c.raw().send_packed_command(&[line, b"\r\n"].concat()).unwrap();
    c.recv()
}

fn play(steps: &[Step]) -> Result<(), String> {
    let (_server, mut c) = start();
    let mut bindings = Bindings::default();
    for step in steps {
        match step {
            Step::Sleep { ms } => pass(*ms),
            Step::Command { line, reply } => {
                let seen = print(&run_inline(&mut c, &bindings.substitute(line)));
                let same = reply.len() == seen.len() && reply.iter().zip(&seen).all(|(a, b)| bindings.matches(a, b));
                if !same {
                    let (reply, seen) = (join(reply), join(&seen));
                    return Err(format!("> {line}\nthe page has:\n{reply}\nthe server gave:\n{seen}"));
                }
            }
        }
    }
    Ok(())
}

fn join(lines: &[Line]) -> String {
    let texts: Vec<_> = lines.iter().map(|line| line.text.as_str()).collect();
    texts.join("\n")
}

#[test]
fn every_transcript_in_the_docs_is_what_the_server_says() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = fs::read_dir(root.join("docs")).into_iter().flatten();
    let pages = ["README.md", "README.zh-CN.md"]
        .map(|name| root.join(name))
        .into_iter()
        .chain(docs.map(|entry| entry.unwrap().path()))
        .filter(|path| path.is_file() && path.extension().is_some_and(|end| end == "md"));
    let (mut played, mut faults) = (0, Vec::new());
    for path in pages {
        for (line, steps) in transcripts(&fs::read_to_string(&path).unwrap()) {
            played += 1;
            faults.extend(play(&steps).err().map(|e| format!("{}:{line}\n{e}", path.display())));
        }
    }
    assert!(played > 0, "no transcript was found");
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}

const SAMPLE: &str = r#"
```redis-cli
> CACHEASIDE.GET k  # cold
1) miss
2) (nil)
3) "111111111111111"
4) (nil)
5) (integer) -1
> ECHO 111111111111111
"111111111111111"
> CACHEASIDE.SET k "it's \"\xff\"" TOKEN 111111111111111 PX 20 GRACE 60000
OK
# 0.02 seconds pass
> CACHEASIDE.MGET 1 k
1) 1) stale
   2) "it's \"\xff\""
   3) "222222222222222"
   4) (nil)
   5) (integer) 7
> PTTL k
(integer) 1  # varies
```
"#;

#[test]
fn a_transcript_that_is_wrong_in_any_way_fails() {
    let verdict = |page: &str| play(&transcripts(page)[0].1);
    verdict(SAMPLE).unwrap();
    for (right, wrong) in [
        ("1) miss", "1) wait"),
        ("(integer) -1", "(integer) 0"),
        ("(integer) 7", "(integer) -1"),
        ("222222222222222", "111111111111111"),
        ("TOKEN 111111111111111", "TOKEN 333333333333333"),
        ("OK\n", ""),
        ("  # varies", ""),
    ] {
        assert!(verdict(&SAMPLE.replace(right, wrong)).is_err(), "{wrong}");
    }
}
