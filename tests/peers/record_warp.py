"""Record PyTorch's results for the default test run: `python -m tests.peers.record_warp`."""

import numpy as np
import torch
import torch.nn.functional as F
from skimage import data

from tests.image.warp.warp_cases import CASES, RECORDING


def torch_sample(case, image, grid, cotangent):
    """Return the samples and their gradients in the image and the grid, channels last."""
    image, grid = (torch.tensor(x, requires_grad=True) for x in (image, grid))
    result = F.grid_sample(image.movedim(-1, 1), grid, *case[1:]).movedim(1, -1)
    gradients = torch.autograd.grad(result, (image, grid), torch.tensor(cotangent))
    return [x.detach().numpy() for x in (result, *gradients)]


def torch_affine_grid(theta, shape, align_corners):
    return F.affine_grid(torch.tensor(theta), (len(theta), 1, *shape), align_corners).numpy()


def torch_normalizations(image, kernel, threshold=1e-4):
    """Return the subtractive and the divisive normalisation, by convolution in float64."""
    x = torch.tensor(image).double().movedim(-1, 1)
    weights = torch.tensor(kernel).double().expand(1, x.shape[1], -1, -1)

    def local_sum(z):
        return F.conv2d(z, weights / weights.sum(), padding="same")

    coverage = local_sum(torch.ones_like(x))
    spread = local_sum(x**2).sqrt() / coverage
    results = x - local_sum(x) / coverage, x / spread.clamp(min=threshold)
    return [result.movedim(1, -1).numpy() for result in results]


def main():
    rng = np.random.default_rng(0)
    photo = (data.astronaut()[40:200:8, 160:280:8] / 255).astype(np.float32)
    recorded = {}
    for rank, spatial in [(2, (5, 8)), (3, (2, 3, 4))]:
        image = photo.reshape(-1, 3)[: 2 * np.prod(spatial)].reshape(2, *spatial, 3)
        grid = rng.uniform(-1.5, 1.5, (2, *[1] * (rank - 2), 4, 9, rank))
        grid[..., 0, :, :] *= 4  # several reflections away
        # Whole pixels, ties and edges, where the slope is a matter of convention.
        grid[..., 1:3, :, :] = np.round(grid[..., 1:3, :, :] * 8) / 8
        grid[..., 2, :4, :] = rng.choice([-1, 0, 1], (4, rank))
        cotangent = rng.standard_normal((*grid.shape[:-1], 3))
        inputs = image, grid.astype(np.float32), cotangent.astype(np.float32)
        recorded |= {f"{rank}d inputs {i}": x for i, x in enumerate(inputs)}
        for case in (case for case in CASES if case.rank == rank):
            recorded |= {f"{case} {i}": x for i, x in enumerate(torch_sample(case, *inputs))}
        theta = recorded[f"{rank}d theta"] = rng.standard_normal((2, rank, rank + 1), np.float32)
        for align_corners in (False, True):
            grid = torch_affine_grid(theta, (2, 3, 5)[-rank:], align_corners)
            recorded[f"{rank}d affine {align_corners}"] = grid
    np.savez_compressed(RECORDING, **recorded)
    print(f"Recorded {len(recorded)} arrays with PyTorch {torch.__version__} in {RECORDING}")


if __name__ == "__main__":
    main()
