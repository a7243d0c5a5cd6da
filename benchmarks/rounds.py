"""Contenders take turns, so that a machine's drift falls on all of them alike."""

import time
from statistics import median

import psutil


def settle():
    """Wait until the last contender has stopped prefetching, which would slow the next."""
    for _ in range(30):
        if psutil.cpu_percent(0.15) * psutil.cpu_count() < 20:
            return


def alternate(contenders, rounds, warm_up=True):
    """Call each function once a round. Returns each one's results."""
    results = {name: [] for name in contenders}
    for _ in range(rounds + warm_up):
        for name, measure in contenders.items():
            settle()
            results[name].append(measure())
    return {name: values[warm_up:] for name, values in results.items()}


def epoch_rate(batches, untimed=0):
    """A function that runs one epoch and gives images a second. The clock starts after `untimed` batches."""

    def measure():
        started, count = time.perf_counter(), 0
        for number, batch in enumerate(batches, 1):
            count += len(batch[0])
            if number == untimed:
                started, count = time.perf_counter(), 0
        return count / (time.perf_counter() - started)

    return measure


def steady_rate(batches):
    """FFCV's first five batches of an epoch touch new memory and take twice as long, which a real epoch would hide."""
    return epoch_rate(batches, untimed=6)


def spread(values, form=",.0f"):
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def ratios(numerators, denominators):
    return [top / bottom for top, bottom in zip(numerators, denominators, strict=True)]


def header(*titles):
    row(*titles)
    print("|" + "---|" * len(titles))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def compare(work, rates, peer):
    """A row of: the work, the peer, our rate, its rate, and the ratio of the two in each round."""
    row(work, peer, spread(rates["ours"]), spread(rates[peer]), spread(ratios(rates["ours"], rates[peer]), ".2f"))


COMPARISON = ("work", "peer", "ours, images/s", "peer, images/s", "ratio")
