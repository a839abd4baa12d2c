"""Functions of two times that are smooth only on each side of the diagonal.

The triangle 0 ≤ s ≤ t ≤ 1 has the nodes t = c_i, s = c_i c_j, with c the Radau nodes. Its last row
is on the usual nodes, and its last column is the diagonal.
"""

import numpy as np

from .arrays import table
from .collocation import gauss_legendre, interpolation_matrix, radau


class TriangleTables:
    """Constant maps to and from the triangle's nodes. Get one from `triangle`.

    Attributes:
        spread, closed_spread: take a function of s, at the nodes or with its start, to each s_ij.
        lags: t - s at the nodes.
        path: weights along t and along s that take values at the nodes to the Radau points on the
            way from (s, s) to each (t, s).
        project: takes values at the nodes to the nearest symmetric polynomial on the square.
    """

    def __init__(self, count: int) -> None:
        grid = radau(count)
        nodes, earlier = grid.nodes, np.outer(grid.nodes, grid.nodes)
        self.spread = interpolation_matrix(nodes, earlier)
        self.closed_spread = interpolation_matrix(grid.closed, earlier)
        self.lags = nodes[:, None] - earlier
        later = earlier[..., None] + self.lags[..., None] * nodes
        self.path = tuple(
            interpolation_matrix(nodes, x) for x in (later, earlier[..., None] / later)
        )

        points, weights = gauss_legendre(2 * count)
        basis, inner = (interpolation_matrix(nodes, x) for x in (points, np.outer(points, points)))
        lower = np.einsum(
            "u,v,ua,uvb,ui,vj->abij",
            weights * points,
            weights,
            basis,
            inner,
            basis,
            basis,
            optimize=True,
        )
        mass = np.outer(grid.weights, grid.weights)[..., None, None]
        self.project = (lower + lower.swapaxes(0, 1)) / mass


@table
def triangle(count: int) -> TriangleTables:
    return TriangleTables(count)
