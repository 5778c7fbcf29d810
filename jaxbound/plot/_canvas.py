"""Axes, legends and files. Only this module imports matplotlib, and only when it is called."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from jaxbound import _storage

ERROR = "squared error, summed over features"
CERTIFIED = {"linestyle": "-"}
CONDITIONAL = {"linestyle": "--"}

_FORMATS = (".png", ".pdf", ".svg", ".jpg", ".jpeg")


def _require_matplotlib() -> None:
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise ImportError(
            'Plots need matplotlib. In a clone of jaxbound, run: pip install ".[plot]"'
        ) from error


def axis(ax: Any) -> Any:
    """The given axis, or that of a new figure."""
    if ax is None:
        _require_matplotlib()
        from matplotlib import pyplot

        return pyplot.subplots(figsize=(6.4, 4), layout="constrained")[1]
    if not hasattr(ax, "plot"):
        raise ValueError(f"ax must be one matplotlib axis, not a {type(ax).__name__}.")
    return ax


def legend(ax: Any) -> None:
    ax.legend(fontsize="small")


def legend_on_top(*axes: Any) -> None:
    """One legend for an axis and its twin, in room made above curves that leave no corner free."""
    handles = [handle for each in axes for handle in each.get_legend_handles_labels()[0]]
    for each in axes:
        scale = each.yaxis.get_transform()
        low, high = scale.transform(np.array(each.get_ylim()))
        room = 0.1 * ((len(handles) + 1) // 2) * (high - low)
        each.set_ylim(scale.inverted().transform(np.array([low, high + room])), auto=None)
    axes[-1].legend(handles=handles, fontsize="small", loc="upper center", ncols=2, framealpha=1)


def is_geometric(values: np.ndarray) -> bool:
    """Whether sorted values are spread more evenly on a log scale than on a linear one."""
    if len(values) < 3 or values[0] <= 0 or values[-1] < 8 * values[0]:
        return False
    gaps, log_gaps = np.diff(values), np.diff(np.log(values))
    return bool(log_gaps.max() / log_gaps.sum() < gaps.max() / gaps.sum())


def check_path(path: _storage.PathLike, *, overwrite: bool = False) -> None:
    """Raise now, before any slow work, if `save` would refuse this path."""
    _require_matplotlib()
    if Path(path).suffix.lower() not in _FORMATS:
        raise ValueError(f"{path} must end in one of {', '.join(_FORMATS)}.")
    _storage.require_writable(path, overwrite=overwrite)


def save(ax: Any, path: _storage.PathLike, *, overwrite: bool = False, dpi: int = 150) -> None:
    """Write an axis's whole figure, all or nothing, in the format that the suffix names."""
    check_path(path, overwrite=overwrite)
    picture = io.BytesIO()
    ax.figure.savefig(picture, format=Path(path).suffix[1:].lower(), dpi=dpi)
    _storage.write(path, picture.getvalue(), overwrite=overwrite)
