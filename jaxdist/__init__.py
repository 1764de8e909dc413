"""Fast, differentiable JAX ops that export once for every size."""

# ruff: noqa: F403
from jaxdist._average import average as average
from jaxdist._conv import *
from jaxdist._image.grid_sample import *
from jaxdist._image.normalization import *
from jaxdist._image.resize import *
from jaxdist._probability import *
from jaxdist._rounding import floor as floor
from jaxdist._rounding import floor_divide as floor_divide
from jaxdist._rounding import floor_mod as floor_mod
