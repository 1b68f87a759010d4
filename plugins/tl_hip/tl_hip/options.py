"""The keys of `pass_configs` that this backend declares."""

UNSAFE_ADDS = "hip.unsafe_float_atomics"
