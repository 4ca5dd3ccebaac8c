"""The command line."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import Any

ALERTS = ("shift", "misfit", "unusual")


class _Command(ArgumentParser):
    """Lets options stand between CONFIG and SCORES, although the first may be left out."""

    _mixing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._mixing:  # The intermixed parser calls this method.
            return super().parse_known_args(args, namespace)
        self._mixing = True
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._mixing = False


def parser() -> ArgumentParser:
    top = ArgumentParser(
        prog="prevalence-monitor",
        description="Estimates the true class mix behind a classifier's scores, and alerts when "
        "it moves.",
    )
    commands = top.add_subparsers(
        dest="command", required=True, metavar="COMMAND", parser_class=_Command
    )

    def command(name: str, text: str) -> ArgumentParser:
        return commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")

    demo = command("demo", "watch a small model's class mix move, with no files or network")
    _listening(demo)

    run = command("run", "run the daemon, from a config or from one reference")
    run.add_argument("config", nargs="?", type=Path, metavar="CONFIG")
    _reference(run)
    run.add_argument("--model", metavar="NAME", help="the model's name (default: default)")
    _listening(run)

    check = command("check", "validate a config, and say what its references can do")
    check.add_argument("config", nargs="?", type=Path, metavar="CONFIG")
    _reference(check)
    check.add_argument("--sample", type=Path, metavar="FILE", help="live scores to try")
    check.add_argument("--model", metavar="NAME", help="only this model")

    estimate = command("estimate", "estimate the class mix of one file of scores")
    estimate.add_argument("scores", type=Path, metavar="SCORES")
    estimate.add_argument("--config", type=Path, metavar="CONFIG", help="in place of --reference")
    estimate.add_argument("--model", metavar="NAME", help="needed if the config has several")
    estimate.add_argument("--by", metavar="PERIOD", help="a report for each 1d, 1w or 1mo")
    _reference(estimate)
    _output(estimate)

    replay = command("replay", "show what the daemon would have reported over a file of scores")
    replay.add_argument("config", nargs="?", type=Path, metavar="CONFIG")
    replay.add_argument("scores", type=Path, metavar="SCORES")
    _reference(replay)
    replay.add_argument("--model", metavar="NAME", help="needed if the config has several")
    replay.add_argument(
        "--every", type=int, metavar="ROWS", help="rows per interval (default: follow timestamps)"
    )
    _output(replay).add_argument(
        "--events", action="store_true", help="print only the alerts' events, as JSON Lines"
    )

    choose = command("choose", "pick the rows to label, which then make a reference")
    choose.add_argument("scores", type=Path, metavar="SCORES")
    choose.add_argument("--rows", type=int, required=True, metavar="N", help="how many to pick")
    choose.add_argument("--out", type=Path, required=True, metavar="FILE", help="a new CSV file")
    choose.add_argument("--config", type=Path, metavar="CONFIG", help="in place of --reference")
    choose.add_argument("--model", metavar="NAME", help="needed if the config has several")
    choose.add_argument(
        "--multi-label", action="store_true", help="each class is a yes-or-no question of its own"
    )
    _reference(choose)

    baseline = command("baseline", "print the config that makes today's mix the new normal")
    baseline.add_argument("url", metavar="URL", help="a running daemon")
    baseline.add_argument("--model", metavar="NAME", help="only this model")
    return top


def _reference(command: ArgumentParser) -> None:
    add = command.add_argument_group("in place of a config").add_argument
    add("--reference", metavar="FILE", help="labelled scores on held-out data")
    add("--training-prior", metavar="A=0.98,B=0.02", help="default: the reference's label shares")
    add("--positive-class", metavar="NAME", help="the class of a single score")
    add("--threshold", type=float, metavar="SCORE", help="the score at which you act")
    add(
        "--label-sampling",
        choices=["random", "by_score", "queue"],
        help="how the labelled rows were chosen, where only some have a label",
    )
    add("--classes", metavar="A,B", help="the order of scores that come without names")
    add("--class-columns", metavar="A=COLUMN,B=COLUMN", help="the column of each class's score")
    add("--score-column", metavar="NAME", help="holds the single score, or a whole row")
    add("--verdict-column", metavar="NAME", help="holds a word or a grade, in place of scores")
    add("--confidence-column", metavar="NAME", help="holds the confidence in the verdict")
    add("--label-column", metavar="NAME", help="holds the true class")
    add("--judge-column", metavar="NAME", help="holds a label that may be wrong")
    add("--timestamp-column", metavar="NAME")
    add("--segment-column", metavar="NAME")
    add("--id-column", metavar="NAME")
    add("--entity-column", metavar="NAME")
    add("--weight-column", metavar="NAME", help="how much each row stands for")
    add("--logits", action="store_true", help="the scores are logits")
    add("--positive-only", action="store_true", help="every bare number is one row's score")
    add("--timezone", metavar="ZONE", help="of timestamps that name none (default: UTC)")


def _listening(command: ArgumentParser) -> None:
    command.add_argument("--listen", metavar="HOST:PORT", help="default: 127.0.0.1:19464")
    command.add_argument(
        "--no-auth", action="store_true", help="serve other machines without a token"
    )


def _output(command: ArgumentParser) -> Any:
    """Gives the group of its forms, of which one may be chosen."""
    add, forms = command.add_argument, command.add_mutually_exclusive_group()
    add("--label-delay", metavar="7d", help="how long a row's label takes to come")
    add("--report", type=Path, metavar="OUT.html", help="also write a page")
    add("--fail-on", type=_alerts, metavar="shift,misfit,unusual", help="exit with 1 if one fired")
    forms.add_argument("--json", action="store_true", help="print reports as JSON")
    return forms


def _alerts(text: str) -> set[str]:
    if strays := (names := {name.strip().lower() for name in text.split(",")}) - set(ALERTS):
        raise ArgumentTypeError(f"{min(strays)!r} is none of {', '.join(ALERTS)}")
    return names
