"""numpy, numba and torch forms of the Triton kernels that vLLM launches in a common step.

Each takes the arguments of what it replaces. A slot is a request's row in the runner's state.
"""
