"""Times calls for the benchmarks, and prints their tables."""

from statistics import median
from time import perf_counter

SECONDS = 0.6
CALLS = range(50)


def micros(*runs, seconds=SECONDS):
    """Each run makes CALLS calls, and answers how long they took."""
    rounds = [[] for _ in runs]
    end = perf_counter() + seconds
    while perf_counter() < end:
        for run, times in zip(runs, rounds, strict=True):
            times.append(run() / len(CALLS) * 1e6)
    return [median(times) for times in rounds]


def timed(call):
    def run():
        began = perf_counter()
        for _ in CALLS:
            call()
        return perf_counter() - began

    return run


def awaited(runner, call):
    async def run():
        began = perf_counter()
        for _ in CALLS:
            await call()
        return perf_counter() - began

    return lambda: runner.run(run())


def table(header, rows):
    for row in header, ["---"] * len(header), *rows:
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)
