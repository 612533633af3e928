"""The file: ArviZ's groups, a description in JSON, and the arrays that the description names."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import xarray as xr

from bayesgmm.data.files.atomic import PathLike, replacing
from bayesgmm.data.formula import require_columns
from bayesgmm.errors import DataError, ModelError
from bayesgmm.followup.pooling import Pooled
from bayesgmm.results.estimate import Estimate
from bayesgmm.results.outputs import versions
from bayesgmm.results.posterior import Posterior
from bayesgmm.selection.sweep import ClassSweep
from bayesgmm.storage import fits, trees
from bayesgmm.storage.values import Reader, Writer
from bayesgmm.trees.tree import Tree

#: Raise this when older versions could misread a file, and keep reading every earlier format.
FORMAT = 1


def save(result: Any, path: PathLike, keep: Sequence[str] = ()) -> None:
    """Write a fit, pooled fits, a sweep or a tree to one netCDF file, as ``fit.save(path, keep)`` does."""
    keep = [keep] if isinstance(keep, str) else list(keep)
    with replacing(path) as scratch:
        state, groups = _pack(result)
        model = next(iter(result.fits.values())).model if "sweep" in state else result.model
        require_columns(keep, model.arguments["data"].columns, "keep=")
        writer = Writer([*keep, *state.get("columns", ())])
        contents = json.dumps(writer(state | {"versions": versions(result)}))
        # Better to fail now, while the result is in memory, than on loading.
        if not Reader(writer.arrays)(writer(model)).ids.equals(model.ids):
            raise ModelError("The ids would change in the file. Convert them to text or whole numbers.")
        groups["bayesgmm"] = writer.dataset()
        groups.attrs = {
            "bayesgmm_format": FORMAT,
            "bayesgmm_version": version("bayesgmm"),
            "bayesgmm": contents,
        }
        # Ctrl-C reaches only the main thread. Inside HDF5's calls it can be swallowed, or leave a lock held.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(_write, groups, scratch).result()


def load(path: PathLike) -> Any:
    """Open a saved fit, sweep or tree. No code from the file is run.

    Raises
    ------
    DataError
        If the file is damaged, was not written by ``save``, or needs a later version.

    Examples
    --------
    >>> fit = load("fit.nc")  # doctest: +SKIP
    """
    file = Path(path).expanduser()
    if not file.is_file():
        raise DataError(f"There is no file at {str(file)!r}. Check its name and folder.")
    try:
        with xr.open_datatree(file, engine="h5netcdf", phony_dims="sort", decode_times=False) as groups:
            if "bayesgmm_format" not in groups.attrs:
                raise DataError("it is a netCDF file, but not one that save() wrote")
            if groups.attrs["bayesgmm_format"] > FORMAT:
                raise DataError(f"it needs bayesgmm {groups.attrs['bayesgmm_version']} or later, so upgrade")
            state = Reader(groups["bayesgmm"].variables)(json.loads(groups.attrs["bayesgmm"]))
            result = _unpack(state, groups)
            result.saved_versions = state["versions"]
            return result
    except (DataError, ModelError) as error:
        raise DataError(f"Cannot load {file.name}: {str(error).rstrip('.')}.") from error
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise DataError(
            f"Cannot load {file.name}: it is cut short, damaged or not a saved fit ({error}). "
            "Copy it again, or use read_table if it holds data."
        ) from error


def _pack(result: Any) -> tuple[dict[str, Any], xr.DataTree]:
    if isinstance(result, Estimate | Posterior):
        return fits.pack(result)
    groups = xr.DataTree()
    if isinstance(result, ClassSweep):
        states = {}
        for k, fit in result.fits.items():
            states[k], groups[f"classes_{k}"] = _pack(fit)
        return {"sweep": states, "failures": result.failures}, groups
    if isinstance(result, Pooled):
        states = {}
        for n, each in enumerate(result.fits, 1):
            states[n], groups[f"imputation_{n}"] = _pack(each)
        return {"pooled": states, "alignment": result.alignment}, groups
    if isinstance(result, Tree):
        return trees.pack(result), groups
    raise ModelError(
        f"A {type(result).__name__} cannot be saved. Fits, pooled fits, class sweeps and trees can."
    )


def _unpack(state: dict[str, Any], groups: xr.DataTree) -> Any:
    if "sweep" in state:
        each = {k: _unpack(fit, groups.children[f"classes_{k}"]) for k, fit in state["sweep"].items()}
        return ClassSweep(each, state["failures"])
    if "pooled" in state:
        pooled = Pooled(
            [_unpack(fit, groups.children[f"imputation_{n}"]) for n, fit in state["pooled"].items()]
        )
        pooled.alignment = state["alignment"]
        return pooled
    return trees.unpack(state) if "tree" in state else fits.unpack(state, groups)


def _write(groups: xr.DataTree, file: Path) -> None:
    datasets, encoding = {}, {}
    for node in groups.subtree:
        data = node.to_dataset(inherit=False)
        labels = {
            name: list(map(str, x.values)) for name, x in data.coords.items() if x.dtype.kind not in "iuf"
        }
        datasets[node.path] = data.assign_coords(labels)
        checked = {"fletcher32": True, "zlib": True, "complevel": 1, "shuffle": False}
        encoding[node.path] = {name: checked for name, x in data.data_vars.items() if x.ndim and x.size}
    xr.DataTree.from_dict(datasets).to_netcdf(file, engine="h5netcdf", encoding=encoding)
