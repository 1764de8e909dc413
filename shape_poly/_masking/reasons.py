"""The primitives that have no masking rule, and why."""

COLLECTIVES = """
    all_gather all_gather_invariant all_to_all axis_index pbroadcast pmax pmin ppermute precv psend
    psum psum_invariant ragged_all_to_all reduce_scatter
""".split()

_BY_REASON = {
    "it works across a named axis, along which the sizes may differ": " ".join(COLLECTIVES),
    "each device holds a block of the padded array, and not of the true one": "shard_map",
    "its bits depend on the shape in a way that XLA does not specify": "rng_bit_generator",
    "it hands its arrays to code that would see the padding": """
        pure_callback io_callback debug_callback debug_print ffi_call custom_partitioning
        call_exported
    """,
    "a reference cannot have a size that varies": "get swap addupdate new_ref freeze",
    "it is the forward derivative of a `custom_vjp`, which JAX cannot run either": "custom_lin",
    "its own function decides whether it selects junk": "select_and_scatter",
    "it has no array operands": "after_all create_token",
}

REASONS = {name: reason for reason, names in _BY_REASON.items() for name in names.split()}
