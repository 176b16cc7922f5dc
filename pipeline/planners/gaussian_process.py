"""Gaussian-process regression, in which an observation may also be just "below zero"."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, special
from scipy.spatial.distance import cdist

Array = NDArray[np.float64]


def _matern(squared_distances: Array) -> Array:
    scaled = np.sqrt(5 * squared_distances)
    return np.asarray((1 + scaled + scaled**2 / 3) * np.exp(-scaled))


class GaussianProcess:
    """A plane plus a Matérn 5/2 process on the unit cube, with a length per axis, fitted to suit a few points.

    `mean`, `variance` and the plane's typical `slope` are the priors. Where `censored` is true, the value is only
    known to be below zero; expectation propagation stands a value and a noise in for each such observation.
    """

    def __init__(
        self, points: Array, values: Array, censored: NDArray[np.bool_], mean: float, variance: float, slope: float
    ) -> None:
        self._slope = slope
        self._points, self._mean = points, mean
        self._values, self._extra_noise = values - mean, np.zeros(len(values))
        axes = points.shape[1]
        # The logarithms of the lengths, the variance and the noise's variance.
        self._prior = np.log([*[0.28 * axes**0.5] * axes, variance, 1e-3])
        self._prior_spread = np.array([*[0.8] * axes, 1.0, 2.0])
        self._logs = self._prior
        self._propagate(censored)
        limits = list(zip(self._prior - 4 * self._prior_spread, self._prior + 3.5 * self._prior_spread, strict=True))
        self._differences = (points[:, None] - points).reshape(-1, axes) ** 2
        options = {"maxiter": 15, "ftol": 1e-4}
        self._logs = optimize.minimize(self._cost, self._prior, jac=True, bounds=limits, options=options).x
        self._propagate(censored)
        self._factor = linalg.cholesky(self._covariance(self.kernel(points, points)), lower=True)
        self._whitened = linalg.solve_triangular(self._factor, self._values, lower=True)

    @property
    def noise(self) -> float:
        return float(np.exp(self._logs[-1]))

    def kernel(self, first: Array, second: Array) -> Array:
        lengths = np.exp(self._logs[:-2])
        curved = np.exp(self._logs[-2]) * _matern(cdist(first / lengths, second / lengths, "sqeuclidean"))
        return np.asarray(curved + self._planar(first, second))

    def _planar(self, first: Array, second: Array) -> Array:
        return np.asarray(self._slope**2 * (first - 0.5) @ (second - 0.5).T)

    def predict(self, points: Array) -> tuple[Array, Array, Array]:
        """The mean, the variance without noise, and `basis`: the covariance is kernel - basis.T @ basis."""
        basis = linalg.solve_triangular(self._factor, self.kernel(self._points, points), lower=True)
        before = np.exp(self._logs[-2]) + self._slope**2 * np.sum((points - 0.5) ** 2, axis=1)
        variance = np.maximum(before - np.sum(basis**2, axis=0), 1e-12)
        return self._mean + self._whitened @ basis, variance, basis

    def _covariance(self, signal: Array) -> Array:
        return signal + np.diag(self.noise + self._extra_noise)

    def _cost(self, logs: Array) -> tuple[float, Array]:
        """The negative log posterior of the hyperparameters, and its gradient."""
        self._logs, count = logs, len(self._points)
        weights = np.exp(-2 * logs[:-2])
        scaled = np.sqrt(5 * self._differences @ weights).reshape(count, count)
        decay = np.exp(logs[-2] - scaled)
        signal = (1 + scaled + scaled**2 / 3) * decay
        slope = 5 / 3 * (1 + scaled) * decay
        factor = linalg.cho_factor(self._covariance(signal + self._planar(self._points, self._points)), lower=True)
        inverse = linalg.cho_solve(factor, np.eye(count))
        solved = inverse @ self._values
        slack = (inverse - np.outer(solved, solved)) / 2
        by_length = (slack * slope).ravel() @ self._differences * weights
        gradient = np.array([*by_length, np.sum(slack * signal), np.trace(slack) * self.noise])
        off = (logs - self._prior) / self._prior_spread
        cost = self._values @ solved / 2 + np.log(np.diag(factor[0])).sum() + off @ off / 2
        return float(cost), gradient + off / self._prior_spread

    def _propagate(self, censored: NDArray[np.bool_]) -> None:
        signal = self.kernel(self._points, self._points)
        precision, pull = np.full(censored.sum(), 1e-6), np.zeros(censored.sum())
        for _ in range(12 if censored.any() else 0):
            self._values[censored], self._extra_noise[censored] = pull / precision, 1 / precision
            inverse = linalg.inv(self._covariance(signal))
            # What the other observations say of each censored one, and that cut off at zero.
            total = 1 / np.diag(inverse)[censored]
            mean = self._values[censored] - (inverse @ self._values)[censored] * total
            variance = np.maximum(total - 1 / precision, self.noise)
            depth = (-self._mean - mean) / np.sqrt(variance)
            hazard = np.exp(-(depth**2) / 2 - special.log_ndtr(depth)) / np.sqrt(2 * np.pi)
            cut_mean = mean - np.sqrt(variance) * hazard
            cut_variance = variance * np.clip(1 - hazard * (depth + hazard), 1e-3, 1)
            wanted = np.maximum(1 / cut_variance - 1 / variance, 1e-6)
            precision += (wanted - precision) / 2
            pull += (cut_mean * (wanted + 1 / variance) - mean / variance - pull) / 2
        self._values[censored], self._extra_noise[censored] = pull / precision, 1 / precision
