"""What `entropy` and `floor` share: the file, the devices and the estimators."""

from argparse import Namespace
from typing import Any

import numpy as np

import jaxbound as jb
from jaxbound.cli._output import Report

_HELD_OUT = ("step", "groups")
_OPTIONS = {
    "estimate": _HELD_OUT,
    "principal": _HELD_OUT,
    "knife": _HELD_OUT,
    "kde": ("bandwidth", "covariance", "leave_one_out", "min_variance"),
    "knn": ("k",),
    "gaussian": (),
}
_DETAILS = ("own_share", "intrinsic_dim", "scores", "copies", "memory")


def estimator_options(options: Namespace, method: Any) -> dict[str, Any]:
    """The estimator's options that were given. Those of another estimator are refused."""
    names = {name for each in _OPTIONS.values() for name in each}
    given = {name: value for name in sorted(names) if (value := vars(options)[name]) is not None}
    for name in given:
        if name not in _OPTIONS.get(method, ()):
            owner = next(each for each in _OPTIONS if name in _OPTIONS[each])
            flag = "--method" if options.command == "entropy" else "--entropy"
            raise ValueError(f"--{name.replace('_', '-')} has no effect without {flag} {owner}.")
    return given


def load(options: Namespace) -> tuple[np.ndarray, Report]:
    """The file's rows, and the start of a report on them."""
    header = jb.files.header(options.file, key=options.key)
    x = jb.files.read(options.file, key=options.key)
    from jaxbound._checks import as_rows, require_finite  # Only now, since it imports JAX.

    x = np.asarray(as_rows(x, options.file))
    require_finite(x, options.file)
    return x, {
        "file": options.file,
        "rows": len(x),
        "features": x.shape[1],
        "images": header.images,
    }


def heading(report: Report) -> str:
    scaled = " (8-bit, scaled to [0,1])" if report["images"] else ""
    return f"{report['file']}: {report['rows']:,} rows of {report['features']:,} features{scaled}."


def local_mesh() -> Any:
    """All of this machine's devices, if it has several."""
    import jax

    devices = jax.local_devices()
    return jax.sharding.Mesh(np.array(devices), ("rows",)) if len(devices) > 1 else None


def random_key(options: Namespace) -> Any:
    import jax

    return None if options.seed is None else jax.random.key(options.seed)


def estimate(x: np.ndarray, method: str, given: dict[str, Any], options: Namespace) -> tuple:
    """The estimator's results: one, or for "principal" one a subspace."""
    if _OPTIONS[method] is _HELD_OUT:
        step = jb.files.header(options.file, key=options.key).step
        given = {"step": step, "key": random_key(options), **given}
        if "groups" in given:
            given["groups"] = jb.files.read(given["groups"])
    else:
        given = {"mesh": local_mesh(), **given}
    result = getattr(jb.entropy, method)(x, **given)
    return result if method == "principal" else (result,)


def describe(result: Any) -> Report:
    names = ("value", "stderr", "dim", "method", "step", *_DETAILS)
    return {name: getattr(result, name) for name in names if hasattr(result, name)} | {
        "summary": repr(result)
    }
