"""Runs the stages of this fault run, or of write-behind's, and gives the verdict."""

import argparse
import multiprocessing
import random
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import servers

SHOWN = 5
CONTROLS = "controls"


def parser(program, description, faults, short, rounds):
    """Has the options that both runs share."""
    names = [
        faults.name(fault) for each in (faults.ANYWHERE, *faults.OWN.values()) for fault in each
    ]
    made = argparse.ArgumentParser(program, description=description)
    add = made.add_argument
    add("--short", action="store_true", help=f"each kind of fault once, {short}")
    add("--seed", type=int, default=random.getrandbits(32), help="fixes choices, but not timing")
    add("--rounds", type=int, help=f"how often each fault comes: {rounds}, or 1 with --short")
    add("--topology", action="append", choices=[*faults.OWN, CONTROLS], help="may be repeated")
    add("--fault", action="append", choices=names, metavar="FAULT", help=", ".join(names))
    add("--server", action="append", metavar="PATH", help="may be repeated")
    return made


def servers_for(options, topology, turn):
    """A short run takes the servers in turn, but has a cluster on each that is not the first and
    oldest, as each has its own atomic migration."""
    paths = options.server
    if options.short and topology == "cluster":
        return paths[1:] or paths
    if options.short or topology == CONTROLS:
        return [paths[turn % len(paths)]]
    return paths


def version(server):
    words = subprocess.check_output([server, "--version"], text=True).split()
    return f"{words[0]} {words[2].removeprefix('v=')}"


@contextmanager
def noting(when):
    try:
        yield
    except Exception as error:
        error.add_note(when)
        raise


def counts(names, totals):
    return ", ".join(f"{totals[name]:,} {name.replace('_', ' ')}" for name in names)


def has_failed(totals):
    return bool(totals["violations"] or totals["failed_stages"])


def run_stage(play, plan):
    began, lines, totals = time.monotonic(), [], Counter()
    servers.SERVER = plan.server
    directory = Path(tempfile.mkdtemp(prefix="cacheaside-faults-"))
    try:
        play(plan, directory, lines, totals)
    except Exception:
        lines += traceback.format_exc().splitlines()
        totals["failed_stages"] += 1
    if has_failed(totals):
        lines.append(f"The processes' logs are in {directory}")
    else:
        shutil.rmtree(directory)
    verdict = "FAILED" if has_failed(totals) else "ok"
    report = "\n  ".join([f"{plan}: {verdict} in {time.monotonic() - began:.0f} s", *lines])
    print(f"{plan}: {verdict}" if has_failed(totals) else report, flush=True)
    return totals, report


def run(plans, play, seed, names, at_once):
    """Stages mostly wait, so several share the machine."""
    if not plans:
        sys.exit("No such fault in that topology")
    print(f"seed {seed}", flush=True)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(at_once, context, max_tasks_per_child=1) as pool:
        results = list(pool.map(partial(run_stage, play), plans))
    # Last, as a log is often cut to its end.
    for totals, report in results:
        if has_failed(totals):
            print(report)
    totals = sum((totals for totals, _ in results), Counter())
    print(f"In all: {counts(names, totals)}, {totals['failed_stages']} stages that did not finish")
    sys.exit(has_failed(totals))
