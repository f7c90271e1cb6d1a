//! The follower beside Debezium embedded. Run it with `follower/bench/run`.

mod cache;
mod contender;
mod database;
mod filter;
mod measure;

use std::sync::LazyLock;
use std::time::Instant;

use followkit::mysql::Flavour;

use contender::Contender;
use database::Database;
use measure::{catch_up, latencies, percentile};

/// One more comes first, to warm up.
const ROUNDS: usize = 3;
const LARGE_ROWS: u64 = 300_000;
const SINGLE_ROWS: u64 = 40_000;
const COMMITS: u64 = 400;
const HUGE_ROWS: u64 = 5_000_000;

struct Figures {
    median_ms: f64,
    p99_ms: f64,
    large_rate: f64,
    single_rate: f64,
    megabytes: f64,
}

fn main() {
    let mut chosen = Vec::from_iter(std::env::args().skip(1));
    if chosen.is_empty() {
        chosen.extend(["mysql", "mariadb", "postgres"].map(String::from));
    }
    let mut alone = Vec::new();
    for name in &chosen {
        progress(&format!("starting {name}"));
        match name.as_str() {
            "mysql" => beside_debezium(),
            "mariadb" => alone.push(follower_alone("MariaDB", Database::mysql(Flavour::MariaDb))),
            "postgres" => alone.push(follower_alone("PostgreSQL", Database::postgres())),
            "filter" => filters(),
            _ => {
                eprintln!("usage: follower/bench/run [mysql] [mariadb] [postgres] [filter]");
                std::process::exit(2);
            }
        }
    }
    if !alone.is_empty() {
        println!("| follower alone | median ms | p99 ms | rows/s, large | rows/s, single | peak MB |");
        println!("| -------------- | --------: | -----: | ------------: | -------------: | ------: |");
        println!("{}", alone.join("\n"));
    }
    progress("done");
}

fn filters() {
    println!("{}", filter::HEADING);
    println!("{}", filter::measure("MySQL with GTIDs", Database::mysql(Flavour::MySqlGtid)));
    println!("{}", filter::measure("MariaDB", Database::mysql(Flavour::MariaDb)));
    println!("{}\n", filter::measure("PostgreSQL", Database::postgres()));
}

fn beside_debezium() {
    let mut database = Database::mysql(Flavour::MySqlGtid).with_items(LARGE_ROWS);
    let contenders = [Contender::follower(&database), Contender::debezium(&database)];
    let [ours, theirs] = &measure(&contenders, &mut database)[..] else { unreachable!() };
    progress("one transaction of five million rows");
    let huge_rate = catch_up(&contenders, LARGE_ROWS, HUGE_ROWS, || database.insert(LARGE_ROWS, HUGE_ROWS));
    let huge_megabytes = contenders.each_ref().map(Contender::peak_megabytes);

    println!("| {:48} |  follower |  Debezium |  ratio | goal         |", "MySQL with GTIDs");
    println!("| {:-<48} | --------: | --------: | -----: | ------------ |", "");
    for (what, ours, theirs, digits, goal) in [
        ("commit to invalidated, median ms", ours.median_ms, theirs.median_ms, 2, "at most 0.5x"),
        ("commit to invalidated, p99 ms", ours.p99_ms, theirs.p99_ms, 2, ""),
        ("rows a second, transactions of 10,000 rows", ours.large_rate, theirs.large_rate, 0, "at least 4x"),
        ("rows a second, transactions of one row", ours.single_rate, theirs.single_rate, 0, "at least 4x"),
        ("rows a second, one transaction of 5,000,000 rows", huge_rate[0], huge_rate[1], 0, "at least 4x"),
        ("peak memory before that transaction, MB", ours.megabytes, theirs.megabytes, 1, "at most 0.1x"),
        ("peak memory through that transaction, MB", huge_megabytes[0], huge_megabytes[1], 1, "at most 0.1x"),
    ] {
        println!("| {what:48} | {ours:9.digits$} | {theirs:9.digits$} | {:5.3}x | {goal:12} |", ours / theirs);
    }
    println!();
}

/// A row of the second table.
fn follower_alone(name: &str, database: Database) -> String {
    let mut database = database.with_items(LARGE_ROWS);
    let Figures { median_ms, p99_ms, large_rate, single_rate, megabytes } =
        measure(&[Contender::follower(&database)], &mut database).remove(0);
    format!("| {name:14} | {median_ms:9.2} | {p99_ms:6.2} | {large_rate:13.0} | {single_rate:14.0} | {megabytes:7.1} |")
}

/// Latency comes last, when the JVM has compiled all that it will.
fn measure(contenders: &[Contender], database: &mut Database) -> Vec<Figures> {
    let large = rounds("large transactions", || {
        catch_up(contenders, 0, LARGE_ROWS, || database.update_in_large_transactions(LARGE_ROWS))
    });
    let single =
        rounds("single rows", || catch_up(contenders, 0, SINGLE_ROWS, || database.update_one_by_one(SINGLE_ROWS)));
    let commits = rounds("commits", || {
        (0..contenders.len()).map(|which| latencies(contenders, which, database, COMMITS)).collect()
    });
    let figures = |(which, contender): (usize, &Contender)| {
        let median = |rounds: &[Vec<f64>]| percentile(rounds.iter().map(|round| round[which]).collect(), 50);
        let latency = |percent| percentile(commits.iter().flat_map(|round| round[which].clone()).collect(), percent);
        Figures {
            median_ms: latency(50),
            p99_ms: latency(99),
            large_rate: median(&large),
            single_rate: median(&single),
            megabytes: contender.peak_megabytes(),
        }
    };
    contenders.iter().enumerate().map(figures).collect()
}

fn rounds<T>(what: &str, mut round: impl FnMut() -> Vec<T>) -> Vec<Vec<T>> {
    progress(what);
    round();
    (0..ROUNDS).map(|_| round()).collect()
}

fn progress(what: &str) {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    let seconds = START.elapsed().as_secs();
    eprintln!("[{}:{:02}] follower: {what}", seconds / 60, seconds % 60);
}
