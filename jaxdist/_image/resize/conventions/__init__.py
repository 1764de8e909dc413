"""What each library means by each method of resizing. Each library has a file."""

from jaxdist._image.resize.conventions import jax, opencv, pillow, tensorflow, torch

CONVENTIONS = {
    "jax": jax.CONVENTION,
    "torch": torch.CONVENTION,
    "pillow": pillow.CONVENTION,
    "opencv": opencv.CONVENTION,
    "tensorflow": tensorflow.CONVENTION,
}
