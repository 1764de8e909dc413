"""A program as one safetensors file. docs/serving.md describes the format."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shape_poly._algebra.expression import Claims, show
from shape_poly._algebra.parser import parse, parse_claim
from shape_poly._serving.contents import Contents, Masking, PaddedForm, StoredCase, StoredExport
from shape_poly._serving.padding import Buckets, check_buckets
from shape_poly._serving.signature import Argument, Signature
from shape_poly._serving.structure import rebuild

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


def write(path: str | os.PathLike[str], contents: Contents, buckets: Buckets) -> None:
    from safetensors.numpy import save_file

    target = Path(_as_path("save", path)).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"save: the folder of {path} does not exist. Create it first.")
    tensors = {f"weight.{i}": _to_tensor(weight) for i, weight in enumerate(contents.weights)}
    for i, case in enumerate(contents.cases):
        for name, stored in [(f"case.{i}", case), *_named_forms(i, case)]:
            tensors[name] = np.frombuffer(stored.serialized, np.uint8)
    try:
        manifest = json.dumps(_manifest(contents, buckets, tensors), default=_refuse_key)
    except TypeError as error:
        raise ValueError(f"save: {error}") from None
    if len(manifest) > MAX_MANIFEST:
        raise ValueError(
            f"save: describing this program takes {len(manifest):,} characters, and a file may "
            f"have {MAX_MANIFEST:,}. Export it with fewer arrays or fewer cases."
        )
    with tempfile.TemporaryDirectory(prefix=f".{target.name[:64]}.", dir=target.parent) as folder:
        draft = Path(folder) / "draft"
        draft.touch()
        # safetensors would leave it readable by its owner alone.
        mode = (target if target.exists() else draft).stat().st_mode
        save_file(tensors, draft, {_MANIFEST: manifest, _CHECKSUM: digest(manifest.encode())})
        draft.chmod(mode)
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        os.replace(draft, target)


def _manifest(contents: Contents, buckets: Buckets, tensors: dict[str, np.ndarray]) -> Any:
    signature = contents.signature
    return {
        "format_version": FORMAT_VERSION,
        "jax_version": contents.jax_version,
        "name": contents.name,
        "structure": signature.structure,
        "static_fields": signature.static_fields,
        "arguments": [
            {
                "position": a.position,
                "name": a.name,
                "dtype": str(a.dtype),
                "shape": [*map(show, a.shape)],
            }
            for a in signature.arguments
        ],
        "constraints": [*map(show, signature.constraints)],
        "buckets": buckets,
        "vjp_order": contents.vjp_order,
        "weights": [
            {"tensor": f"weight.{i}", "dtype": _dtype_name(weight), "shape": _data(weight).shape}
            for i, weight in enumerate(contents.weights)
        ],
        "cases": [
            {
                **_entry(f"case.{i}", case),
                "weights": [f"weight.{position}" for position in case.weights],
                "results": case.results,
                "weak_results": case.weak_results,
                "padded": {
                    "forms": [_entry(*pair) for pair in _named_forms(i, case)],
                    "limits": [*map(show, case.masking.limits)],
                    "refusal": case.masking.refusal,
                },
            }
            for i, case in enumerate(contents.cases)
        ],
        "sha256": {name: digest(tensor) for name, tensor in tensors.items()},
    }


def _named_forms(index: int, case: StoredCase) -> list[tuple[str, PaddedForm]]:
    return [(f"case.{index}.padded.{i}", form) for i, form in enumerate(case.masking.forms)]


def _entry(tensor: str, stored: StoredExport) -> dict[str, Any]:
    conditions, limits = ([*map(show, claims)] for claims in (stored.conditions, stored.limits))
    return {"tensor": tensor, "conditions": conditions, "limits": limits}


def _refuse_key(key: Any) -> Any:
    raise TypeError(
        f"a dict in the arguments or results has the key {key!r}, which a file cannot hold. Use "
        "strings, numbers, or tuples of those."
    )


def read(path: str | os.PathLike[str]) -> tuple[Contents, Buckets]:
    from safetensors import SafetensorError, safe_open

    path = _as_path("load", path)
    with open(path, "rb") as raw:
        is_marked = f'"{_MANIFEST}'.encode() in raw.read(256)
    try:
        with safe_open(path, "numpy", backend="pread") as stored:
            metadata = stored.metadata() or {}
            is_marked = is_marked or bool(metadata.keys() & {_MANIFEST, _CHECKSUM})
            return _contents(_checked_manifest(metadata), stored)
    except _RefusalError as error:
        raise ValueError(f"load: {path} {error}") from error.__cause__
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
                f"load: {path} is not a program. Give a file that `Program.save` wrote."
            ) from None
        raise ValueError(
            f"load: {path} is damaged ({str(error)[:200]}). Copy or save it again."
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


def _contents(manifest: Any, stored: Any) -> tuple[Contents, Buckets]:
    def tensor(name: str) -> np.ndarray:
        array = stored.get_tensor(name)
        if digest(array) != manifest["sha256"][name]:
            raise ValueError(f"{name} does not match its checksum")
        return array

    def export_of(entry: Any) -> tuple[Claims, Claims, bytes]:
        conditions, limits = _claims(entry["conditions"]), _claims(entry["limits"])
        return conditions, limits, tensor(entry["tensor"]).tobytes()

    def masking_of(case: Any) -> Callable[[], Masking]:
        if manifest["format_version"] == 1:
            return lambda: _OF_VERSION_1
        padded = case["padded"]
        forms = tuple(PaddedForm(*export_of(form)) for form in padded["forms"])
        for form in forms:
            _require_readable(form, manifest["jax_version"])
        masking = Masking(forms, _claims(padded["limits"]), padded["refusal"])
        return lambda: masking

    positions = {weight["tensor"]: i for i, weight in enumerate(manifest["weights"])}
    cases = tuple(
        StoredCase(
            *export_of(case),
            weights=tuple(positions[name] for name in case["weights"]),
            results=case["results"],
            weak_results=tuple(case["weak_results"]),
            mask=masking_of(case),
        )
        for case in manifest["cases"]
    )
    for case in cases:
        _require_readable(case, manifest["jax_version"])
        case.unflatten(case.exported.out_avals)  # raises if the results' structure is malformed
    types = cases[0].exported.in_avals[len(cases[0].weights) :]
    arguments = tuple(
        Argument(a["position"], a["name"], aval.dtype, tuple(parse(_short(s)) for s in a["shape"]))
        for a, aval in zip(manifest["arguments"], types, strict=True)
    )
    rebuild(manifest["structure"], iter(arguments))  # raises if it is malformed
    constraints, static = _claims(manifest["constraints"]), dict(manifest["static_fields"])
    signature = Signature(manifest["structure"], arguments, constraints, static)
    weights = tuple(
        _from_tensor(tensor(w["tensor"]), w["dtype"], w["shape"]) for w in manifest["weights"]
    )
    contents = Contents(
        manifest["name"], signature, cases, weights, manifest["vjp_order"], manifest["jax_version"]
    )
    return contents, check_buckets(contents, manifest["buckets"])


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
    return tuple(parse_claim(_short(text)) for text in texts)


def _short(text: str) -> str:
    if len(text) > MAX_TEXT:
        raise ValueError(f"a size or a condition has more than {MAX_TEXT} characters")
    return text


def _as_path(caller: str, path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{caller}: `path` must be a string or a `Path`, got {path!r}.")
    return os.fspath(path)


def digest(data: Any) -> str:
    """The SHA-256 of bytes, or of an array's elements in row-major order."""
    if not isinstance(data, bytes):
        data = np.asarray(_data(data), order="C").reshape(-1).view(np.uint8).data
    return hashlib.sha256(data).hexdigest()


def _is_key(weight: jax.Array) -> bool:
    return jnp.issubdtype(weight.dtype, jax.dtypes.prng_key)


def _data(weight: jax.Array) -> jax.Array:
    return jax.random.key_data(weight) if _is_key(weight) else weight


def _dtype_name(weight: jax.Array) -> str:
    return f"key:{jax.random.key_impl(weight)}" if _is_key(weight) else weight.dtype.name


def _to_tensor(weight: jax.Array) -> np.ndarray:
    array = np.asarray(_data(weight), order="C")
    return array if array.dtype.name in _STORED_AS_THEY_ARE else array.reshape(-1).view(np.uint8)


def _from_tensor(tensor: np.ndarray, dtype_name: str, shape: list[int]) -> jax.Array:
    is_key = dtype_name.startswith("key:")
    dtype = np.dtype(np.uint32 if is_key else getattr(jnp, dtype_name))
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise _RefusalError(f"has {dtype} weights. Turn on `jax_enable_x64` before you load it.")
    with jax.ensure_compile_time_eval():
        array = jax.device_put(tensor.reshape(-1).view(dtype).reshape(shape))
        return jax.random.wrap_key_data(array, impl=dtype_name[4:]) if is_key else array
