import os

# JAXDIST_THOROUGH=1 runs 10,000 random expressions, and the models at full width and five sizes.
THOROUGH = os.environ.get("JAXDIST_THOROUGH") == "1"
