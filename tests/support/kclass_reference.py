"""The K-class as the paper prints it, in 60-digit arithmetic."""

import mpmath as mp

mp.mp.dps = 60


def laguerre_terms(order, alpha):
    """Coefficients of L_r, lowest power of x first."""
    return [
        (-1) ** i * mp.binomial(order, i) * mp.gamma(alpha + order) / mp.gamma(alpha + order - i)
        for i in range(order, -1, -1)
    ]


def k_terms(alpha, delta3, delta4):
    alpha = mp.mpf(alpha)
    third = delta3 * mp.sqrt(alpha) / (6 * (alpha + 1) * (alpha + 2))
    fourth = delta4 * alpha / (24 * (alpha + 1) * (alpha + 2) * (alpha + 3))
    pairs = zip([*laguerre_terms(3, alpha), 0], laguerre_terms(4, alpha), strict=True)
    terms = [third * (l3 - 3 * l4 / (alpha + 3)) + fourth * l4 for l3, l4 in pairs]
    terms[0] += 1
    return terms


def k(x, alpha, delta3, delta4):
    return sum(term * mp.mpf(x) ** j for j, term in enumerate(k_terms(alpha, delta3, delta4)))


class Reference:
    """The posterior after `total` events in `exposure`; the prior if both are 0."""

    def __init__(self, alpha, beta, delta3, delta4, total=0, exposure=0):
        self.shape, self.rate = mp.mpf(alpha) + total, mp.mpf(beta) + exposure
        terms = [
            term * mp.rf(self.shape, j) * (beta / self.rate) ** j
            for j, term in enumerate(k_terms(alpha, delta3, delta4))
        ]
        self.parts = [(term / sum(terms), self.shape + j) for j, term in enumerate(terms)]

    def moment(self, order):
        return sum(w * mp.rf(a, order) for w, a in self.parts) / self.rate**order

    def laplace(self, c):
        return sum(w * (1 + c / self.rate) ** -a for w, a in self.parts)

    def logpdf(self, x):
        y = self.rate * x
        density = sum(w * mp.exp((a - 1) * mp.log(y) - y - mp.loggamma(a)) for w, a in self.parts)
        return float(mp.log(density * self.rate))

    def logcdf(self, x):
        return self._log_mass(0, self.rate * x)

    def logsf(self, x):
        return self._log_mass(self.rate * x, mp.inf)

    def _log_mass(self, lower, upper):
        parts = (w * mp.gammainc(a, lower, upper, regularized=True) for w, a in self.parts)
        return float(mp.log(sum(parts)))
