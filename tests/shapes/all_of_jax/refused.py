"""The functions of the table that are refused. docs/export.md and docs/training.md list them."""

import jax

# The remedy is a bound on the sizes, or else `disabled_checks`.
NOT_EXPORTED = """
    lax.linalg.cholesky_update lax.linalg.hessenberg lax.linalg.ormqr lax.rng_uniform
    numpy.iterable numpy.poly numpy.polydiv
    scipy.linalg.hessenberg scipy.linalg.qr_multiply
""".split()

# The remedy is `shape_poly.jit`.
NOT_MASKED = """
    lax.linalg.eig lax.linalg.eigh lax.linalg.schur lax.linalg.svd numpy.linalg.eig
    numpy.linalg.eigh numpy.linalg.eigvals numpy.linalg.eigvalsh numpy.linalg.lstsq
    numpy.linalg.pinv numpy.linalg.svd numpy.polyfit numpy.roots scipy.linalg.eigh
    scipy.linalg.funm scipy.linalg.schur scipy.linalg.solve_sylvester scipy.linalg.sqrtm
    scipy.linalg.svd

    numpy.corrcoef numpy.cov numpy.poly numpy.squeeze scipy.stats.mode

    lax.pmax lax.pmean lax.pmin lax.psum lax.rng_bit_generator lax.scaled_dot
""".split()

# Each size is a case, so these mask only in a small bucket.
MASKED_IF_SMALL = "numpy.iterable numpy.polydiv".split()

if jax.__version_info__ < (0, 12):
    NOT_EXPORTED += ["scipy.signal.detrend"]
    MASKED_IF_SMALL += ["scipy.signal.detrend"]
else:
    NOT_EXPORTED += ["lax.psum", "numpy.polyval"]
    MASKED_IF_SMALL += ["numpy.polyval"]
