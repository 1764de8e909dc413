"""Fast, differentiable JAX ops that export once for every size."""

# ruff: noqa: F403
from jaxdist._conv import *
from jaxdist._image.grid_sample import *
from jaxdist._image.normalization import *
from jaxdist._image.resize import *
from jaxdist._probability import *
