"""Time to conversion: cause-specific Cox models, with transfer from the auxiliary domain."""
