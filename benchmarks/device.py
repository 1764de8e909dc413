"""The one device on which jaxdist and its peers all run."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np


@dataclass(frozen=True)
class Device:
    """A device as JAX and as PyTorch name it. Only the methods for tensors import PyTorch."""

    in_jax: jax.Device
    in_torch: str

    @classmethod
    def of(cls, platform: str | None = None) -> "Device":
        """Return the first "cpu" or "gpu", or by default JAX's own choice."""
        device = jax.devices(platform)[0]
        return cls(device, {"cpu": "cpu", "gpu": "cuda"}[device.platform])

    @property
    def is_host(self) -> bool:
        return self.in_torch == "cpu"

    @contextlib.contextmanager
    def as_default(self) -> Iterator[None]:
        """Run JAX here, and in full float32: on a GPU its default is TF32."""
        precision = None if self.is_host else "highest"
        with jax.default_device(self.in_jax), jax.default_matmul_precision(precision):
            yield

    def set_up_torch(self) -> None:
        """Keep PyTorch from TF32 too."""
        import torch

        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False

    def tensor(self, array: np.ndarray) -> Any:
        """Return an array as a tensor here. On the host the two share their memory."""
        import torch

        return torch.from_numpy(array).to(self.in_torch)

    def wait_for_torch(self, result: Any) -> Any:
        """Return `result` once PyTorch has finished the work that it has queued."""
        if not self.is_host:
            import torch

            torch.cuda.synchronize()
        return result


def fetch(tensors: Any) -> Any:
    return jax.tree.map(lambda tensor: tensor.detach().cpu().numpy(), tensors)
