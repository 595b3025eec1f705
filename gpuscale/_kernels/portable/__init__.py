"""Every primitive in Array API calls. These are the definitions that the other kernels must match."""
