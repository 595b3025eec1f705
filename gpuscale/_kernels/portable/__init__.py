"""Every primitive in Array API calls. These are the definitions that the other kernels must match."""

import numpy as np

# Until it has once freed a block larger than the temporaries of a tile, glibc hands their memory back after
# every tile, and faulting it in again takes several times as long as the arithmetic.
np.empty(8 * 2**20, np.uint8)
