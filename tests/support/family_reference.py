"""The three-parameter family by mpmath's quadrature, written from the textbook cumulants."""

import mpmath as mp

CUMULANTS = {
    "poisson": mp.exp,
    "binomial": lambda theta: mp.log1p(mp.exp(theta)),
    "geometric": lambda theta: -mp.log(-mp.expm1(theta)),
    "exponential": lambda theta: -mp.log(-theta),
    "normal_known_variance": lambda theta: theta**2 / 2,
    "normal_known_mean": lambda theta: -mp.log(-theta) / 2,
    "zero_truncated_poisson": lambda theta: (
        mp.log(mp.expm1(mp.exp(theta))) if theta < 5 else mp.exp(theta)
    ),
}
NEGATIVE = ("geometric", "exponential", "normal_known_mean")


class Reference:
    """A density of theta. `extra` adds to its log, and `breaks` to the quadrature's points."""

    def __init__(self, xi2, xi1, xi0, family="poisson", extra=lambda theta: 0, breaks=()):
        self.xi, self.extra = [mp.mpf(value) for value in (xi2, xi1, xi0)], extra
        self.cumulant, self.negative = CUMULANTS[family], family in NEGATIVE
        with mp.workdps(40):
            self.peak = self._peak()
            self.top = self._log_kernel(self.peak)
            self.edges = sorted({self.peak, *self._edges(-1), *self._edges(1), *breaks})
        self.mass = self._integral(lambda theta: 1, self.edges)

    def _theta(self, t):
        return -mp.exp(t) if self.negative else t

    def _log_kernel(self, t):
        (xi2, xi1, xi0), theta = self.xi, self._theta(t)
        cumulant = xi0 * self.cumulant(theta) if xi0 else 0
        return -xi2 * theta**2 + xi1 * theta - cumulant + self.extra(theta) + t * self.negative

    def _peak(self):
        lower, upper = mp.mpf(-5 if self.negative else -32), mp.mpf(5 if self.negative else 32)
        for _ in range(110):
            middle = (lower + upper) / 2
            here, there = (self._log_kernel(mp.sinh(middle + step)) for step in (0, 1e-18))
            lower, upper = (middle, upper) if there > here else (lower, middle)
        return mp.sinh(lower)

    def _edges(self, side):
        step, drop, last = mp.mpf(1e-9), 0, self.peak
        while drop < 60:
            new = self.top - self._log_kernel(last + side * step)
            if new - drop > 12:
                step /= 3
                continue
            if new < 0.05 and step < 0.5:
                step *= 3
                continue
            drop, last, step = new, last + side * step, step * 3
            yield last

    def _integral(self, function, edges):
        def integrand(t):
            return function(self._theta(t)) * mp.exp(self._log_kernel(t) - self.top)

        with mp.workdps(28):
            return mp.quad(integrand, edges, method="gauss-legendre", maxdegree=4)

    def log_normalizer(self):
        return float(self.top + mp.log(self.mass))

    def expect(self, function):
        return float(self._integral(function, self.edges) / self.mass)

    def cdf(self, theta):
        t = mp.log(-theta) if self.negative else mp.mpf(theta)
        edges = [edge for edge in self.edges if (edge > t) == self.negative]
        return float(self._integral(lambda _: 1, sorted([t, *edges])) / self.mass)
