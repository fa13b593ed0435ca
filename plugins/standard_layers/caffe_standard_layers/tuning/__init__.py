"""The passes that make the standard layers fast, and the kernels that they choose among."""
