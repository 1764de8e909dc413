"""A program as one safetensors file. docs/serving.md describes the format."""

import errno
import json
import os
import re
import reprlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from shape_poly._algebra.expression import Claims, show
from shape_poly._algebra.parser import parse, parse_claim
from shape_poly._masking.buffers import is_key
from shape_poly._serving.arguments import Argument
from shape_poly._serving.atomic import replacing
from shape_poly._serving.contents import Contents, Masking, PaddedForm, StoredCase, StoredExport
from shape_poly._serving.padding import Buckets, check_buckets
from shape_poly._serving.signature import Parameter, Signature
from shape_poly._serving.structure import rebuild
from shape_poly._serving.weight_pool import WeightPool, data_of, digest

Parts: TypeAlias = tuple[Contents, Buckets]

FORMAT_VERSION = 2
MAX_MANIFEST = 16 * 2**20  # characters
MAX_TEXT = 16 * 2**10  # characters in a size or a condition

_MANIFEST, _CHECKSUM = "shape_poly", "shape_poly.sha256"
# safetensors and NumPy both know these. An array of another dtype is stored as its bytes.
_STORED_AS_THEY_ARE = {"bool", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_OF_VERSION_1 = Masking(
    refusal="It was saved in format version 1, which cannot be padded exactly. Export it again."
)


class _RefusalError(ValueError):
    """An error whose message is ready for the user, and is not reported as damage."""


def write(caller: str, path: Any, programs: Parts | Mapping[str, Parts]) -> None:
    """Writes one program, or several by name."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    target = Path(_as_path(caller, path)).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{caller}: the folder of {path} does not exist. Create it first.")
    try:
        description, tensors = _described(programs)
        manifest = json.dumps(description, default=_refuse_key)
    except TypeError as error:
        raise ValueError(f"{caller}: {error}") from None
    if len(manifest) > MAX_MANIFEST:
        raise ValueError(
            f"{caller}: describing this program takes {len(manifest):,} characters, and a file may "
            f"have {MAX_MANIFEST:,}. Export it with fewer arrays or fewer cases."
        )
    with replacing(target) as draft:
        try:
            save_file(tensors, draft, {_MANIFEST: manifest, _CHECKSUM: digest(manifest.encode())})
        except SafetensorError as error:
            number = re.search(r"os error (\d+)", str(error))
            raise OSError(int(number[1]) if number else errno.EIO, str(error), path) from error


def _described(programs: Parts | Mapping[str, Parts]) -> tuple[Any, dict[str, np.ndarray]]:
    """The manifest and the tensors."""
    pool, tensors = WeightPool(), dict[str, np.ndarray]()
    if isinstance(programs, Mapping):
        own = {
            "programs": {
                name: _program_entry(*parts, f"program.{i}.", pool, tensors)
                for i, (name, parts) in enumerate(programs.items())
            }
        }
    else:
        own = _program_entry(*programs, "", pool, tensors)
    tensors |= {f"weight.{i}": _to_tensor(weight) for i, weight in enumerate(pool.arrays)}
    weights = [
        {"tensor": f"weight.{i}", "dtype": _dtype_name(weight), "shape": data_of(weight).shape}
        for i, weight in enumerate(pool.arrays)
    ]
    checksums = {name: digest(tensor) for name, tensor in tensors.items()}
    manifest = {"format_version": FORMAT_VERSION, **own, "weights": weights, "sha256": checksums}
    return manifest, tensors


def _program_entry(
    contents: Contents, buckets: Buckets, prefix: str, pool: WeightPool, tensors: dict[str, Any]
) -> dict[str, Any]:
    """Describes a program, and adds its weights to `pool` and its cases to `tensors`."""

    def entry(tensor: str, stored: StoredExport) -> dict[str, Any]:
        tensors[prefix + tensor] = np.frombuffer(stored.serialized, np.uint8)
        conditions, limits = ([*map(show, c)] for c in (stored.conditions, stored.limits))
        return {"tensor": prefix + tensor, "conditions": conditions, "limits": limits}

    signature, is_later = contents.signature, bool(pool.arrays)
    positions = [pool.position(weight, is_later) for weight in contents.weights]
    return {
        "jax_version": contents.jax_version,
        "name": contents.name,
        "structure": signature.structure,
        "parameters": [{"name": name, "keyword_only": only} for name, only in signature.parameters],
        "static_fields": signature.static_fields,
        "arguments": [
            {
                "position": a.position,
                "name": a.name,
                "dtype": str(a.dtype),
                "shape": [*map(show, a.shape)],
                "weak": a.is_weak,
                "donated": a.is_donated,
            }
            for a in signature.arguments
        ],
        "constraints": [*map(show, signature.constraints)],
        "buckets": buckets,
        "vjp_order": contents.vjp_order,
        "cases": [
            {
                **entry(f"case.{i}", case),
                "weights": [f"weight.{positions[index]}" for index in case.weights],
                "results": case.results,
                "namedtuples": case.namedtuples,
                "weak_results": case.weak_results,
                "padded": {
                    "forms": [
                        entry(f"case.{i}.padded.{j}", form)
                        for j, form in enumerate(case.masking.forms)
                    ],
                    "limits": [*map(show, case.masking.limits)],
                    "refusal": case.masking.refusal,
                },
            }
            for i, case in enumerate(contents.cases)
        ],
    }


def _refuse_key(key: Any) -> Any:
    raise TypeError(
        f"a dict in the arguments or results has the key {key!r}, which a file cannot hold. Use "
        "strings, numbers, or tuples of those."
    )


def read(caller: str, path: Any, is_several: bool) -> dict[str, Parts]:
    """The programs by name. Unless `is_several`, the file must hold one, whose name is empty."""
    from safetensors import SafetensorError, safe_open

    path = _as_path(caller, path)
    with open(path, "rb") as raw:
        is_marked = f'"{_MANIFEST}'.encode() in raw.read(256)
    try:
        with safe_open(path, "numpy", backend="pread") as stored:
            metadata = stored.metadata() or {}
            is_marked = is_marked or bool(metadata.keys() & {_MANIFEST, _CHECKSUM})
            return _programs(_checked_manifest(metadata), stored, is_several)
    except _RefusalError as error:
        raise ValueError(f"{caller}: {path} {error}") from error.__cause__
    except (
        SafetensorError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
        StopIteration,
    ) as error:
        if not is_marked:
            raise ValueError(
                f"{caller}: {path} is not a program. Give a file that `Program.save` wrote."
            ) from None
        raise ValueError(
            f"{caller}: {path} is damaged ({str(error)[:200]}). Copy or save it again."
        ) from error


def _checked_manifest(metadata: dict[str, str]) -> Any:
    text = metadata[_MANIFEST]
    if len(text) > MAX_MANIFEST:
        raise _RefusalError(
            f"has a manifest of {len(text):,} characters, and a program's has at most "
            f"{MAX_MANIFEST:,}."
        )
    manifest = json.loads(text)
    # A later format may have other checksums, so its version is read first.
    if (version := manifest["format_version"]) > FORMAT_VERSION:
        raise _RefusalError(
            f"has the format version {version}, which is newer than the version {FORMAT_VERSION} "
            "that this jaxdist reads. Upgrade jaxdist."
        )
    if digest(text.encode()) != metadata[_CHECKSUM]:
        raise ValueError("the manifest does not match its checksum")
    return manifest


def _programs(manifest: Any, stored: Any, is_several: bool) -> dict[str, Parts]:
    def tensor(name: str) -> np.ndarray:
        array = stored.get_tensor(name)
        if digest(array) != manifest["sha256"][name]:
            raise ValueError(f"{name} does not match its checksum")
        return array

    if "programs" in manifest and not is_several:
        names = reprlib.repr([*manifest["programs"]])
        raise _RefusalError(f"holds the programs {names}. Read it with `load_all`.")
    entries = manifest.get("programs") or {manifest["name"] if is_several else "": manifest}
    weights = {
        w["tensor"]: _from_tensor(tensor(w["tensor"]), w["dtype"], w["shape"])
        for w in manifest["weights"]
    }
    return {name: _parts(entry, tensor, weights) for name, entry in entries.items()}


def _parts(entry: Any, tensor: Callable[[str], np.ndarray], weights: dict[str, Any]) -> Parts:
    """What version 1 lacks has a default."""

    def export_of(stored: Any) -> tuple[Claims, Claims, bytes]:
        conditions, limits = _claims(stored["conditions"]), _claims(stored["limits"])
        return conditions, limits, tensor(stored["tensor"]).tobytes()

    def masking_of(case: Any) -> Callable[[], Masking]:
        if (padded := case.get("padded")) is None:
            return lambda: _OF_VERSION_1
        forms = tuple(PaddedForm(*export_of(form)) for form in padded["forms"])
        for form in forms:
            _require_readable(form, entry["jax_version"])
        masking = Masking(forms, _claims(padded["limits"]), padded["refusal"])
        return lambda: masking

    used = dict.fromkeys(name for case in entry["cases"] for name in case["weights"])
    positions = {name: i for i, name in enumerate(used)}
    cases = tuple(
        StoredCase(
            *export_of(case),
            weights=tuple(positions[name] for name in case["weights"]),
            results=case["results"],
            namedtuples=dict(case.get("namedtuples", {})),
            weak_results=tuple(case["weak_results"]),
            mask=masking_of(case),
        )
        for case in entry["cases"]
    )
    for case in cases:
        _require_readable(case, entry["jax_version"])
        case.unflatten(case.exported.out_avals)  # raises if the results' structure is malformed
    signature = _signature(entry, cases[0].exported.in_avals[len(cases[0].weights) :])
    own = tuple(weights[name] for name in used)
    contents = Contents(
        entry["name"], signature, cases, own, entry["vjp_order"], entry["jax_version"]
    )
    return contents, check_buckets(contents, entry["buckets"])


def _signature(entry: Any, types: Sequence[Any]) -> Signature:
    arguments = tuple(
        Argument(
            a["position"],
            a["name"],
            aval.dtype,
            tuple(parse(_short(size)) for size in a["shape"]),
            a.get("weak"),
            bool(a.get("donated")),
        )
        for a, aval in zip(entry["arguments"], types, strict=True)
    )
    values = rebuild(entry["structure"], iter(arguments))  # raises if it is malformed
    if "parameters" in entry:
        parameters = [Parameter(p["name"], p["keyword_only"]) for p in entry["parameters"]]
    else:  # The name of an array begins with that of its argument.
        names = {a.position: re.split(r"\W", a.name)[0] for a in arguments if a.name[:5] != "args["}
        parameters = [Parameter(names.get(i), False) for i in range(len(values))]
    constraints, static = _claims(entry["constraints"]), dict(entry["static_fields"])
    return Signature(entry["structure"], tuple(parameters), arguments, constraints, static)


def _require_readable(stored: StoredExport, version: str) -> None:
    try:
        exported = stored.exported
        if version != jax.__version__:
            exported.mlir_module()  # JAX would read it only at the first call.
    except Exception as error:
        if version == jax.__version__:
            raise ValueError(f"JAX cannot read a case: {error}") from error
        is_newer = _release(version) > _release(jax.__version__)
        raise _RefusalError(
            f"was written by JAX {version}, which is too {'new' if is_newer else 'old'} for this "
            f"JAX {jax.__version__} to read. Install JAX {version}, or export the program again."
        ) from error


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:3] if part.isdigit()]


def _claims(texts: list[str]) -> Claims:
    return tuple(parse_claim(_short(text), with_floats=True) for text in texts)


def _short(text: str) -> str:
    if len(text) > MAX_TEXT:
        raise ValueError(f"a size or a condition has more than {MAX_TEXT} characters")
    return text


def _as_path(caller: str, path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{caller}: `path` must be a string or a `Path`, got {path!r}.")
    return os.fspath(path)


def _dtype_name(weight: jax.Array) -> str:
    return f"key:{jax.random.key_impl(weight)}" if is_key(weight.dtype) else weight.dtype.name


def _to_tensor(weight: jax.Array) -> np.ndarray:
    array = np.asarray(data_of(weight), order="C")
    return array if array.dtype.name in _STORED_AS_THEY_ARE else array.reshape(-1).view(np.uint8)


def _from_tensor(tensor: np.ndarray, dtype_name: str, shape: list[int]) -> jax.Array:
    holds_keys = dtype_name.startswith("key:")
    dtype = np.dtype(np.uint32 if holds_keys else getattr(jnp, dtype_name))
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise _RefusalError(f"has {dtype} weights. Turn on `jax_enable_x64` before you load it.")
    with jax.ensure_compile_time_eval():
        array = jax.device_put(tensor.reshape(-1).view(dtype).reshape(shape))
        return jax.random.wrap_key_data(array, impl=dtype_name[4:]) if holds_keys else array
