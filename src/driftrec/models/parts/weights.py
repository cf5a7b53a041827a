"""A matrix that learns by natural gradient."""

import math

import numpy as np

from driftrec.compiled import Array, State, counter, fixed, kernel, require
from driftrec.compiled.lanes import LANES, load, multiply_add, padded, spread, store
from driftrec.compiled.vectors import add_scaled, clear, dot

DAMPING = 0.12  # of the mean of the diagonal
MEMORY = 2000  # vectors in a running mean


@kernel
def multiply(vector: Array, matrix: Array, out: Array) -> None:
    """out = vector · matrix, which has an even number of rows."""
    for at in range(0, len(out), LANES):
        even = odd = spread(0)
        for row in range(0, len(matrix), 2):
            even = multiply_add(vector[row], load(matrix[row], at), even)
            odd = multiply_add(vector[row + 1], load(matrix[row + 1], at), odd)
        store(out, at, even + odd)


class Moments(State):
    """The running mean of v ⊗ v, and its inverse."""

    def __init__(self, size: int) -> None:
        self.count = counter(0)
        self.mean = fixed(np.float32, size, padded(size))
        self.inverse = fixed(np.float32, size, padded(size))
        self.work = fixed(np.float32, size, padded(size), saved=False)

    @kernel
    def add(self, vector: Array) -> None:
        self.count += 1
        share = 1 / min(self.count, MEMORY)
        for at in range(0, self.mean.shape[1], LANES):
            scaled = share * load(vector, at)
            for row in range(len(self.mean)):
                store(self.mean[row], at, multiply_add(vector[row], scaled, (1 - share) * load(self.mean[row], at)))

    @kernel
    def invert(self) -> None:
        """Gauss-Jordan, after adding to the diagonal: much while there are few vectors, and always a little."""
        work, inverse, size, trace = self.work, self.inverse, len(self.mean), 1e-6
        for row in range(size):
            trace += self.mean[row, row]
        for row in range(size):
            clear(work[row])
            clear(inverse[row])
            add_scaled(work[row], 1.0, self.mean[row])
            work[row, row] += trace / size * (DAMPING + size / (self.count + 1))
            inverse[row, row] = 1
        for pivot in range(size):
            for row in range(size):
                if row != pivot:
                    factor = -work[row, pivot] / work[pivot, pivot]
                    add_scaled(work[row], factor, work[pivot])
                    add_scaled(inverse[row], factor, inverse[pivot])
        for row in range(size):
            for at in range(0, inverse.shape[1], LANES):
                store(inverse[row], at, load(inverse[row], at) / work[row, row])

    def restored(self) -> None:
        require(self.count >= 0, "a count of the blend")


class Weights(State):
    """A step is the gradient between the inverse moments of the inputs and of the errors.

    The blend's inputs are near copies of each other, on which plain gradient descent crawls. This is K-FAC:
    Martens and Grosse, "Optimizing neural networks with Kronecker-factored approximate curvature", 2015.
    """

    def __init__(self, rows: int, width: int) -> None:
        assert rows % 2 == 0  # for `multiply`
        self.values = fixed(np.float32, rows, width)
        self.gradient = fixed(np.float32, rows, width)
        self.inputs, self.errors = Moments(rows), Moments(width)
        self.added = counter(0)  # gradients, since the last step
        self.half = fixed(np.float32, rows, width, saved=False)
        self.direction = fixed(np.float32, rows, width, saved=False)

    @kernel
    def add_gradient(self, inputs: Array, errors: Array) -> None:
        if self.added % 8 == 0 or self.inputs.count < MEMORY:  # A sample will do for the moments.
            self.inputs.add(inputs)
            self.errors.add(errors)
        self.added += 1
        for at in range(0, self.values.shape[1], LANES):
            error = load(errors, at)
            for row in range(len(self.values)):
                store(self.gradient[row], at, multiply_add(inputs[row], error, load(self.gradient[row], at)))

    @kernel
    def step(self, rate: float, refresh: bool) -> None:
        if refresh:
            self.inputs.invert()
            self.errors.invert()
        rows, size = len(self.values), 0.0
        for row in range(rows):
            multiply(self.gradient[row], self.errors.inverse, self.half[row])
        for row in range(rows):
            multiply(self.inputs.inverse[row], self.half, self.direction[row])
            size += dot(self.direction[row], self.gradient[row])
        # Were the moments exact, `size` would be about one for each weight and gradient. No step is much larger.
        usual = 2.0 * self.added * self.values.size
        for row in range(rows):
            if 0 < size < math.inf:
                add_scaled(self.values[row], -rate * math.sqrt(min(usual / size, 1.0)), self.direction[row])
            clear(self.gradient[row])
        self.added = 0
