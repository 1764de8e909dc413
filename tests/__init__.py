import os

# JAXDIST_THOROUGH=1 runs 10,000 random expressions, the models at full width and five sizes, and
# every test with XLA's full optimisation.
THOROUGH = os.environ.get("JAXDIST_THOROUGH") == "1"
