//! Waiting in the server: against polling, and as the queue grows.

use anyhow::{Result, ensure};

use crate::{
    measure::{cpu_each, interleave, wait_until},
    peers::Peer,
    report::{
        Limit::{AtLeast, AtMost},
        Report, Table, count, number, progress,
    },
    row,
    scenario::{self, Outcome, Recipe, event_loop, workloads},
    server::{Program, Server},
    wire::{self, VALUE_BYTES},
};

const ROUNDS: usize = 5;

pub fn run(programs: &[Program]) -> Result<Report> {
    let mut report = Report::default();
    against_polling(&programs[0], &mut report)?;
    long_queues(&programs[0], &mut report)?;
    Ok(report)
}

fn against_polling(program: &Program, report: &mut Report) -> Result<()> {
    let recipes =
        [Recipe::usual(Peer::NativeLease), Recipe::polling(Peer::NativeLease, 1), Recipe::usual(Peer::Module)];
    let runs = scenario::median_runs(program, &recipes, &workloads::stampede(), ROUNDS, Outcome::wake_time)?;

    progress("the same on one event loop");
    let looped = interleave(ROUNDS, &mut recipes.clone(), |recipe| {
        event_loop::wake_time(program, *recipe, &workloads::stampede())
    })?;

    let mut table = Table::new(row![
        "200 callers, one cold key",
        "loads",
        "commands a waiter",
        "ms from the load's end to the value, a thread each",
        "the same, on one event loop"
    ]);
    for ((recipe, run), looped) in recipes.iter().zip(&runs).zip(&looped) {
        table.add(row![
            recipe.name(),
            run.loads,
            number(run.asks_a_waiter()),
            number(run.wake_time()),
            number(*looped)
        ]);
    }
    let (polled, ours) = (&runs[0], &runs[2]);
    report.goal("loads for 200 callers", ours.loads as f64, AtMost(1.0), "");
    report.goal("commands a waiter", ours.asks_a_waiter(), AtMost(1.0), "");
    report.goal("sooner than a 10 ms poll, callers on one event loop", looped[0] / looped[2], AtLeast(2.0), "x");
    report.goal(
        "sooner than a 10 ms poll, 200 threads on one core",
        polled.wake_time() / ours.wake_time(),
        AtLeast(2.0),
        "x",
    );
    report.tables.push(table);
    Ok(())
}

/// Blocks every connection on a new key, and returns the write-back that will wake them.
fn queue(server: &Server, waiters: &mut [redis::Connection]) -> Result<String> {
    let key = format!("queue:{}", fastrand::u64(..));
    let read = format!("CACHEASIDE.GET {key} BLOCK 60000 LEASE 60000");
    let token = server.driver()?.tokens([read.clone()], "miss")?.remove(0);
    let packed = wire::command(&read).get_packed_command();
    for waiter in &mut *waiters {
        waiter.send_packed_command(&packed)?;
    }
    wait_until("every waiter is blocked", || Ok(server.info("blocked_clients")? == waiters.len() as f64))?;
    let value = wire::value(VALUE_BYTES);
    Ok(format!("CACHEASIDE.SET {key} {value} TOKEN {token}"))
}

/// Server CPU in nanoseconds a waiter, from the write-back until each has its value.
pub fn wake(server: &Server, waiters: &mut [redis::Connection]) -> Result<f64> {
    let (fill, mut driver) = (queue(server, waiters)?, server.driver()?);
    cpu_each(server.pid(), waiters.len(), || {
        driver.one(&fill, "OK")?;
        for waiter in waiters {
            let reply = waiter.recv_response()?;
            ensure!(wire::is(&reply, "hit"), "a waiter got {reply:?}");
        }
        Ok(())
    })
}

fn long_queues(program: &Program, report: &mut Report) -> Result<()> {
    progress("queues of up to 5,000 waiters");
    let mut sizes = [500, 1000, 2500, 5000];
    let server = Server::start(program, &[])?;
    let mut waiters = server.connections(5000)?;
    let costs = interleave(ROUNDS, &mut sizes, |&mut n| wake(&server, &mut waiters[..n]))?;

    let mut table = Table::new(row!["waiters", "server CPU to wake all, ms", "ns a waiter"]);
    for (&size, &cost) in sizes.iter().zip(&costs) {
        table.add(row![count(size), number(cost * size as f64 / 1e6), number(cost)]);
    }
    report.tables.push(table);
    // Quadratic work would show as 10x.
    let what = "cost a waiter, 5,000 against 500";
    report.goal(what, costs[3] / costs[0], AtMost(1.5), "x");
    Ok(())
}
