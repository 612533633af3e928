"""The command line. It imports the rest of the package only once its arguments are in order."""

import argparse
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from bayesgmm.errors import DataError, ModelError

_EXAMPLE = 'data.csv --formula "y ~ poly(age, 2)" --subject id --time age'
_COMMANDS = {
    "fit": ("Fit one model", f'{_EXAMPLE} --classes 3 --family zip --membership "~ sex"'),
    "select": ("Compare numbers of classes, and recommend one", f"{_EXAMPLE} --classes 1-5"),
    "screen": (
        "Rank covariates, and hold people out to confirm them",
        f"{_EXAMPLE} --classes 2 --candidates sex iq",
    ),
    "tree": ("Divide people by predictors into groups that differ", f"{_EXAMPLE} --predictors sex iq"),
}
_FILES = ("fit.nc", "memberships.csv", "report.html")
_SCREEN_FILES = ("ranking.csv", "holdout.csv")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"bayesgmm: error: {message}. See {self.prog} --help.\n")


def _counts(text: str) -> list[int]:
    """Read 1-4 or 1,2,4; a lone number means all up to it."""
    try:
        ends = [
            [int(end) for end in part.split("-", 1)]
            for part in (f"1-{text}" if text.isdigit() else text).split(",")
        ]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 1-5 or 1,2,4") from None
    return [k for part in ends for k in range(part[0], min(part[-1], 100) + 1)]


def _add_model(parser: argparse.ArgumentParser, command: str) -> None:
    group, growth_only = parser.add_argument_group("model"), command in ("select", "screen")
    kind = group if growth_only else group.add_mutually_exclusive_group(required=True)
    add = group.add_argument
    kind.add_argument(
        "--formula", required=growth_only, help='a growth mixture: "y ~ poly(age, 2) + (1 | id)"'
    )
    if not growth_only:
        kind.add_argument(
            "--sem", metavar="SYNTAX", help="or a structural equation model: lavaan syntax, or a file of it"
        )
        kind.add_argument(
            "--responses", nargs="+", metavar="COLUMN", help="or continuous and categorical responses"
        )
    add("--subject", metavar="COLUMN", help="the ids")
    add("--time", metavar="COLUMN", help="the visit times")
    if command == "select":
        add(
            "--classes",
            type=_counts,
            default="1-6",
            metavar="1-6",
            help="the numbers of classes to try (default: 1-6)",
        )
    else:
        add(
            "--classes",
            type=int,
            metavar="K",
            help="the number of classes" + " (default: 1)" * (command != "fit"),
        )
    add(
        "--family",
        help='normal (default), bernoulli, poisson, zip, ..., or with options: "zip(exposure=months)"',
    )
    add("--membership", metavar="TERMS", help='covariates of class membership: "~ sex * poverty"')
    add("--reference", type=int, metavar="K", help="the class that odds ratios compare with (default: 1)")
    add("--shared", metavar="TERMS", help='terms with one coefficient for all classes: "~ employed"')
    add("--orders", type=int, nargs="+", metavar="DEGREE", help="each class's degree in time: 0 2 2")
    add("--random-cov", choices=["shared", "proportional", "by_class"], help="the random effects' covariance")
    add("--weights", metavar="COLUMN", help="sampling weights")
    add("--dropout", metavar="TERMS", help='a model of dropping out: "~ previous"')
    add(
        "--complete-cases",
        action="store_true",
        help="leave out people who lack a covariate (default: keep them)",
    )


def _add_method(parser: argparse.ArgumentParser, command: str) -> None:
    add = parser.add_argument_group("method").add_argument
    if command in ("fit", "select"):
        default = "nuts; laplace for very many people" if command == "fit" else "ml"
        add(
            "--method",
            choices=["nuts", "laplace", "ml"],
            help=f"a posterior, or maximum likelihood (default: {default})",
        )
        add("--starts", type=int, metavar="N", help="random starts of the search")
    if command == "fit":
        add("--draws", type=int, metavar="N", help="draws per chain (default: until the chains converge)")
        add("--chains", type=int, metavar="N", help="the number of chains (default: 4)")
    if command == "screen":
        add("--candidates", nargs="+", required=True, metavar="COLUMN", help="the covariates to rank")
        add("--share", type=float, help="the share of people screened (default: a third)")
    if command == "tree":
        add("--predictors", nargs="+", required=True, metavar="COLUMN", help="the columns to split on")
        add("--rule", help="bayes_factor (default), score_test, bic, likelihood_ratio or cit")
        add("--focus", nargs="+", metavar="PARAMETER", help="only differences in these count")
        add("--min-leaf", type=int, metavar="N", help="the fewest people in a leaf")
        add("--max-depth", type=int, metavar="N", help="the most splits on the way to a leaf")
    add("--seed", type=int, metavar="N", help="repeats the result (default: drawn, and shown in the report)")


def _add_files(parser: argparse.ArgumentParser, command: str) -> None:
    parser.add_argument("data", type=Path, help="a CSV, TSV, Excel, SPSS, Stata, SAS or Parquet file")
    add = parser.add_argument_group("reading (an error that suggests skip=[8] means --skip 8)").add_argument
    add(
        "--wide", nargs="+", metavar="STEM", help="the file has one row per person: y for columns y1, y2, ..."
    )
    add(
        "--times",
        type=float,
        nargs="+",
        metavar="T",
        help="with --wide, the time of each wave, unless it has columns",
    )
    add(
        "--since",
        metavar="ORIGIN",
        help="--time holds dates: count years from 'first' visits, a column or a date",
    )
    add(
        "--missing",
        nargs="+",
        metavar="CODE",
        help="codes for a missing value: -99, or income=-9 for one column",
    )
    add("--no-missing-codes", nargs="+", metavar="COLUMN", help="columns in which a value such as 99 is real")
    add("--text", nargs="+", metavar="COLUMN", help="columns to keep as written")
    add("--skip", type=int, nargs="+", metavar="ROW", help="rows of the file to leave out")
    add("--names", nargs="+", metavar="COLUMN", help="the column names, if the file has none")
    add("--sheet", help="the sheet of a workbook")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, if the file leaves a doubt")
    add("--dayfirst", action=argparse.BooleanOptionalAction, help="whether 01/02/2024 is in February")
    add(
        "--labels",
        action=argparse.BooleanOptionalAction,
        help="--no-labels keeps the numbers behind value labels",
    )
    add("--encoding", help="if not UTF-8, UTF-16 or Western Windows")
    add = parser.add_argument_group("writing").add_argument
    add(
        "-o",
        "--out",
        type=Path,
        metavar="FOLDER",
        help=f"where the files go (default: data-{command}, for data.csv)",
    )
    add("--overwrite", action="store_true", help="replace files that exist")
    add("-q", "--quiet", action="store_true", help="print nothing but warnings and errors")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="bayesgmm", description="Growth mixtures, from a data file to a report.")
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(
        dest="command", title="commands (each has its own --help)", metavar="COMMAND"
    )
    for command, (purpose, example) in _COMMANDS.items():
        own = commands.add_parser(
            command,
            help=purpose,
            description=f"{purpose}.\nWrites {', '.join(_outputs(command))}.",
            usage=f"bayesgmm {command} data [options]",
            epilog=f"example:\n  bayesgmm {command} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            argument_default=argparse.SUPPRESS,
            prog=f"bayesgmm {command}",
        )
        for add in (_add_model, _add_method, _add_files):
            add(own, command)
    return parser


def _outputs(command: str) -> tuple[str, ...]:
    return _FILES + _SCREEN_FILES * (command == "screen")


def _run(options: dict) -> None:
    folder = options.get("out", Path(f"{options['data'].stem}-{options['command']}"))
    for name in () if options.get("overwrite") else _outputs(options["command"]):
        if os.path.lexists(folder / name):
            raise FileExistsError(f"{folder / name} exists. Choose another --out, or pass --overwrite.")
    needed = ["subject", "time", *["classes"] * (options["command"] == "fit")] if "formula" in options else []
    if lacking := [f"--{name}" for name in needed if name not in options]:
        raise ModelError(f"--formula needs {' and '.join(lacking)}.")
    os.environ["MPLBACKEND"] = "agg"
    from bayesgmm.commands import run

    result = run(options, folder)
    if not options.get("quiet"):
        written = ", ".join(name for name in _outputs(options["command"]) if (folder / name).exists())
        text, encoding = f"{result!r}\n\nWrote {written} in {folder}", sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding))


def _say(kind: str, message: object) -> None:
    print(f"bayesgmm: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def program() -> int:
    """`main` as a process of its own, in which the collector can leave the libraries' million objects alone."""
    gc.set_threshold(100_000)
    try:
        return main()
    finally:
        gc.freeze()  # else Python spends a second on them as it exits


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0, or 1 after an error, or 130 after Ctrl-C; wrong usage exits with 2."""
    parser = _parser()
    options = vars(parser.parse_args(arguments))
    if options.pop("version"):
        from importlib.metadata import version

        print(f"bayesgmm {version('bayesgmm')}")
        return 0
    if not options["command"]:
        parser.error(f"give a command: {', '.join(_COMMANDS)}")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            _run(options)
    except (DataError, ModelError, OSError) as error:
        _say("error", error)
        return 1
    except KeyboardInterrupt:
        _say("stopped", "no file was left half written.")
        return 130
    return 0
