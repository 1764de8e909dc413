"""`python -m jaxdist` tells whether the native CPU kernels are in use."""

from jaxdist import _native

if __name__ == "__main__":
    print(f"Native CPU kernels: {_native.instruction_set() or 'none'}")
