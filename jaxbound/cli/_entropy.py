"""`jaxbound entropy`."""

from argparse import Namespace

from jaxbound.cli import _data
from jaxbound.cli._output import Report, note, table


def compute(options: Namespace) -> Report:
    given = _data.estimator_options(options, options.method)
    x, report = _data.load(options)
    results = [_data.describe(each) for each in _data.estimate(x, options.method, given, options)]
    return report | ({"subspaces": results} if options.method == "principal" else results[0])


def show(report: Report) -> None:
    note(_data.heading(report))
    if "subspaces" not in report:
        note(report["summary"])
        return
    table(
        [
            {
                "leading axes": str(each["dim"]),
                "entropy (nats)": f"{each['value']:.3f}",
                "±": f"{each['stderr']:.3f}",
                "method": each["method"],
            }
            for each in report["subspaces"]
        ]
    )
    note("The ± is sampling error, and leaves out bias.")
