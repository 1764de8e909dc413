import os
import subprocess
import sys

IMPORT_BOTH = """
import sys
import jax

settings = dict(jax.config.values)
dimension_class = type(jax.export.symbolic_shape("n")[0])
operators = dict(vars(dimension_class))
before = set(sys.modules)

import jaxdist, shape_poly

assert dict(jax.config.values) == settings
assert dict(vars(dimension_class)) == operators
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
assert loaded - sys.stdlib_module_names <= {"jax", "jaxdist", "shape_poly"}, loaded
"""

CONCRETE_SIZES = """
import sys
import jax, jaxdist, shape_poly

image = jaxdist.resize(jax.numpy.ones((5, 7)), (3, 4))
jaxdist.multinomial(jax.random.key(0), image, 2)
assert shape_poly.decide(3, "<", 4)
assert "z3" not in sys.modules
"""


def test_import_starts_no_backend_changes_nothing_and_loads_no_other_library():
    # Starting a backend would fail on a platform that does not exist.
    environment = os.environ | {"JAX_PLATFORMS": "missing"}
    subprocess.run([sys.executable, "-c", IMPORT_BOTH], env=environment, check=True)


def test_concrete_sizes_never_load_the_solver():
    subprocess.run([sys.executable, "-c", CONCRETE_SIZES], check=True)
