"""The mask: rules compiled into tables, and the kernels that apply them."""
