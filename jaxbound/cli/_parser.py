"""The commands and their options."""

import argparse
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

ESTIMATORS = ("estimate", "principal", "kde", "knn", "knife", "gaussian")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf)")  # Else -5e3 reads as a flag.

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def _value(
    convert: Callable[[str], Any],
    holds: Callable[[Any], bool],
    wanted: str,
    names: Sequence[str] = (),
) -> Callable[[str], Any]:
    """An option's type: one of `names`, or a number for which `holds`."""
    wanted = f"{', '.join(names)} or {wanted}" if names else wanted

    def parse(text: str) -> Any:
        if text in names:
            return text
        try:
            if holds(number := convert(text)):
                return number
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"must be {wanted}, not {text!r}")

    return parse


_COUNT = _value(int, lambda n: 1 <= n < 2**31, "a whole number, at least 1")
_SIZE = _value(int, lambda n: 0 <= n < 2**31, "a whole number, at least 0")
_POSITIVE = _value(float, lambda x: 0 < x < math.inf, "a number above 0")
_NONNEGATIVE = _value(float, lambda x: x >= 0, "a number, at least 0")
_TARGET_HELP = "an error to reach, summed over features"


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(
        prog="jaxbound",
        description="How low can an autoencoder's error go? Floors from data, and entropies.",
        epilog="Start with: jaxbound demo",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, add_options, summary in [
        ("floor", _floor, "floors on the error of any autoencoder, from a file of data"),
        ("entropy", _entropy, "the differential entropy of a file of data, in nats"),
        ("bound", _bound, "floors from a dimension, a latent size, K and an entropy"),
        ("demo", None, "a certified floor, an overfitting alarm and a density, on made-up data"),
    ]:
        command = commands.add_parser(name, help=summary, description=f"Show {summary}.")
        if add_options:
            add_options(command)
        command.add_argument("--json", action="store_true", help="print JSON")

    options = parser.parse_args(arguments)
    if options.command in ("floor", "bound") and options.lipschitz is options.target is None:
        commands.choices[options.command].error(
            "give --lipschitz for floors, or --target for the least K that an error needs"
        )
    if options.command == "floor" and options.overwrite and options.plot is None:
        commands.choices["floor"].error("--overwrite has no effect without --plot")
    return options


def _decoder(command: Any) -> None:
    add = command.add_argument
    add("--latent", type=_SIZE, nargs="+", required=True, metavar="L", help="the code's sizes")
    add("--lipschitz", type=_NONNEGATIVE, metavar="K", help="the decoder's Lipschitz constant")
    add("--target", type=_POSITIVE, metavar="ERROR", help=_TARGET_HELP)


def _bound(command: Any) -> None:
    add = command.add_argument
    add("--dim", type=_COUNT, required=True, metavar="D", help="the data's dimension")
    _decoder(command)
    nats = _value(float, lambda x: x < math.inf, "a number")
    add("--entropy", type=nats, required=True, metavar="H", help="the data's entropy, in nats")
    methods = ("exact", "grid", "closed_form")
    add("--method", choices=methods, default="exact", help="for the noise bound (default: exact)")


def _floor(command: Any) -> None:
    add = command.add_argument
    _decoder(command)
    add(
        "--code",
        type=_value(float, lambda x: 0 < x < math.inf, "the side of a box", ("sigmoid", "tanh")),
        required=True,
        help="the code's range: sigmoid, tanh, or the side of its box",
    )
    add(
        "--entropy",
        type=_value(float, lambda x: x < math.inf, "a number", ESTIMATORS),
        metavar="H",
        help=f"add a conditional floor, from a number of nats or from: {', '.join(ESTIMATORS)}",
    )
    add(
        "--delta",
        type=_value(float, lambda x: 0 < x < 1, "between 0 and 1"),
        default=0.01,
        help="the chance that a certified floor may fail (default: 0.01)",
    )
    add("--plot", metavar="FILE", help="also save a picture: .png, .pdf, .svg or .jpg")
    add("--overwrite", action="store_true", help="let --plot replace an existing file")
    _data(command)


def _entropy(command: Any) -> None:
    help = "the estimator (default: estimate, which chooses among several)"
    command.add_argument("--method", choices=ESTIMATORS, default="estimate", help=help)
    _data(command)


def _data(command: Any) -> None:
    add = command.add_argument
    add("file", metavar="FILE", help=".npy, .npz or IDX, gzipped or not, with one sample a row")
    add("--key", metavar="NAME", help="which array, if an .npz holds several")
    add("--seed", type=_SIZE, help="for the random choices (default: a fixed one)")

    add = command.add_argument_group("options of estimate, principal and knife").add_argument
    add("--step", type=_NONNEGATIVE, help="the data's grid (default: 1/255 for 8-bit images)")
    add("--groups", metavar="FILE", help="a label a row; rows that share one stay in one fold")

    add = command.add_argument_group("options of kde").add_argument
    rules = ("silverman", "scott", "likelihood")
    add(
        "--bandwidth",
        type=_value(float, lambda x: 0 < x < math.inf, "a number above 0", rules),
        help="silverman (the default), scott, likelihood, or the kernel's standard deviation",
    )
    add("--covariance", choices=("diag", "full"), help="the kernel's shape (default: diag)")
    add("--leave-one-out", action="store_true", default=None, help="omit each row's own kernel")
    add("--min-variance", type=_NONNEGATIVE, metavar="V", help="use columns that vary by more")

    add = command.add_argument_group("options of knn").add_argument
    add("--k", type=_COUNT, help="which neighbour (default: 3)")
