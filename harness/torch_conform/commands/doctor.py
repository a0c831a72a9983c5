"""Say what the device is and can do, and what is missing."""

import argparse
from contextlib import closing

from torch_conform import options
from torch_conform.errors import ExitCode
from torch_conform.report.progress import say
from torch_conform.results import known_files
from torch_conform.results.text import first_line
from torch_conform.runner import supervise
from torch_conform.runner.machine import CardFault, Machine, Seat, Setup
from torch_conform.runner.probes import Probes
from torch_conform.runner.schedule import Scheduler
from torch_conform.runner.stop import Stop


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_device_options(parser.add_argument)


def main(arguments: argparse.Namespace) -> int:
    stop = Stop()
    setup = Setup(options.DeviceChoice.from_arguments(arguments))
    with stop.on_signals(), closing(Machine(setup, stop)) as machine:
        _describe(machine)
        bad_cards = _check_cards(machine)
        scheduler = Scheduler(machine, machine.default_jobs(), stop, say)
        probed = Probes(machine, scheduler).find(machine.report.capabilities)
    broken = [name for name in machine.report.declared if probed[name]]
    say("\nCapabilities:")
    say(f"  present: {', '.join(name for name, why_not in probed.items() if not why_not)}")
    for name, why_not in probed.items():
        if why_not:
            say(
                f"  {'FAILED, though declared' if name in broken else 'missing'}: {name}: {why_not}"
            )
    if broken or bad_cards:
        say("\nFAILED: the device is not all that it should be")
        return ExitCode.UNEXPECTED
    say("\nReady. Tests that need a missing capability will be skipped, with the reason.")
    return ExitCode.OK


def _describe(machine: Machine) -> None:
    report = machine.report
    rows = {key: value for key, value in report.identity.items() if value}
    if report.memory:
        rows["card memory"] = f"{report.memory / 2**30:.1f} GB"
    rows |= {"isolation": machine.isolation, "workers": machine.default_jobs()}
    if report.known_failures:
        (path, _), *_ = report.known_failures
        entries = known_files.parse_all(report.known_failures).entries
        applying = sum(entry.applies_to(report.identity) for entry in entries)
        rows["known failures"] = f"{applying} of the {len(entries)} entries in {path} apply"
    for key, value in rows.items():
        shown = (
            ", ".join(f"{k}={v}" for k, v in value.items()) if isinstance(value, dict) else value
        )
        say(f"{key + ':':<16}{shown}")
    for note in machine.notes:
        say(f"{'note:':<16}{note}")


def _check_cards(machine: Machine) -> list[int]:
    bad = list(machine.bad_cards)
    for card in machine.cards:
        try:
            list(supervise.probe(machine, Seat((card,)), []))
            say(f"{f'card {card}:':<16}computes a known value")
        except CardFault as fault:
            bad.append(card)
            say(f"{f'card {card}:':<16}{first_line(str(fault))}")
    return bad
