"""Gaussian-process regression, in which an observation may also be just "below zero" or "above zero"."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, special
from scipy.spatial.distance import cdist

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

CENTRE = 0.5  # Of the unit cube, on each axis.
MIN_VARIANCE = 1e-12  # Rounding may take a posterior variance to zero or below.
PENDING_NOISE_DIVISOR = 10  # A pending run counts as an observation with the noise's variance over this.

# The hyperparameters have log-normal priors. Each spread is the standard deviation of the logarithm.
LENGTH_SCALE = 0.28  # The median length scale, as a share of the cube's diagonal.
LENGTH_SCALE_SPREAD = 0.8  # How far an axis's length scale may stray from that.
SIGNAL_VARIANCE_SPREAD = 1.0  # How far the signal's variance may stray from Prior.variance.
NOISE_VARIANCE = 1e-3  # The median variance of the noise: most solvers repeat themselves.
NOISE_VARIANCE_SPREAD = 2.0  # Wide, for those that do not.
SPREADS_BELOW = 4  # A fit stays within this many spreads below each median...
SPREADS_ABOVE = 3.5  # ...and this many above.
ROTATION_COST = 1.0  # Turned axes are taken only if they lower the cost by more than this.
FIT_ITERATIONS = 15  # The most that the optimiser takes.
FIT_TOLERANCE = 1e-4  # It stops when the cost falls by less than this share.

# Expectation propagation.
EP_SWEEPS = 12  # Each updates all censored observations at once.
EP_STEP = 0.5  # The share of an update that is taken. Whole ones, made at once, may oscillate.
MIN_SITE_PRECISION = 1e-6  # That of a censored observation which adds nothing; each starts there.
MIN_TRUNCATED_VARIANCE = 1e-3  # The share of its variance that a truncated normal keeps at least.


@dataclass(frozen=True)
class Prior:
    """What is expected of a function before any data: its mean, its variance, and its linear trend's typical slope."""

    mean: float
    variance: float
    slope: float


def _matern(squared_distances: Array) -> Array:
    scaled = np.sqrt(5 * squared_distances)
    return np.asarray((1 + scaled + scaled**2 / 3) * np.exp(-scaled))


class GaussianProcess:
    """A linear plus a Matérn 5/2 kernel on the unit cube, with a length scale per axis, fitted to suit a few points.

    Where `censored` is true, the value is only known to be below zero, or above it where `above` is true too.
    Expectation propagation stands a value and a noise in for each such observation. The others may have `variances`
    of their own, beside the noise that all share. The length scales lie along the columns of `rotation` instead of
    the axes, if that fits clearly better.
    """

    def __init__(
        self,
        points: Array,
        values: Array,
        censored: Mask,
        prior: Prior,
        above: Mask | None = None,
        variances: Array | float = 0.0,
        rotation: Array | None = None,
    ) -> None:
        self._sides = 1.0 if above is None else np.where(above[censored], -1.0, 1.0)
        self._points, self._prior = points, prior
        self._values, self._site_noise = values - prior.mean, np.zeros(len(values)) + variances
        axes = points.shape[1]
        self._rotation = np.eye(axes)
        # The hyperparameters are in this order: the length scales, the signal's variance, and the noise's.
        self._log_medians = np.log([LENGTH_SCALE * axes**0.5] * axes + [prior.variance, NOISE_VARIANCE])
        self._log_spreads = np.array([LENGTH_SCALE_SPREAD] * axes + [SIGNAL_VARIANCE_SPREAD, NOISE_VARIANCE_SPREAD])
        self._set_hyperparameters(self._log_medians)
        self._propagate_expectations(censored)
        cost, logs = self._fit_hyperparameters()
        if rotation is not None:
            self._rotation = rotation
            turned_cost, turned_logs = self._fit_hyperparameters()
            if turned_cost + ROTATION_COST < cost:
                logs = turned_logs
            else:
                self._rotation = np.eye(axes)
        self._set_hyperparameters(logs)
        self._propagate_expectations(censored)
        self._cholesky = linalg.cholesky(self._with_noise(self.kernel(points, points)), lower=True)
        self._whitened = linalg.solve_triangular(self._cholesky, self._values, lower=True)

    @property
    def noise_variance(self) -> float:
        return float(np.exp(self._log_noise_variance))

    def kernel(self, first: Array, second: Array) -> Array:
        scaling = self._rotation / np.exp(self._log_length_scales)
        squared_distances = cdist(first @ scaling, second @ scaling, "sqeuclidean")
        matern = np.exp(self._log_signal_variance) * _matern(squared_distances)
        return np.asarray(matern + self._linear_kernel(first, second))

    def predict(self, points: Array) -> tuple[Array, Array, Array]:
        """The mean, the variance without noise, and `basis`: the covariance is kernel - basis.T @ basis."""
        basis = linalg.solve_triangular(self._cholesky, self.kernel(self._points, points), lower=True)
        linear_variance = self._prior.slope**2 * np.sum((points - CENTRE) ** 2, axis=1)
        prior_variance = np.exp(self._log_signal_variance) + linear_variance
        variance = np.maximum(prior_variance - np.sum(basis**2, axis=0), MIN_VARIANCE)
        return self._prior.mean + self._whitened @ basis, variance, basis

    def _linear_kernel(self, first: Array, second: Array) -> Array:
        return np.asarray(self._prior.slope**2 * (first - CENTRE) @ (second - CENTRE).T)

    def _with_noise(self, covariance: Array) -> Array:
        return covariance + np.diag(self.noise_variance + self._site_noise)

    def _set_hyperparameters(self, logs: Array) -> None:
        self._log_length_scales = logs[:-2]
        self._log_signal_variance, self._log_noise_variance = logs[-2:]

    def _fit_hyperparameters(self) -> tuple[float, Array]:
        """The least cost with the present rotation, and the logarithms that have it."""
        turned = self._points @ self._rotation
        self._squared_differences = (turned[:, None] - turned).reshape(-1, turned.shape[1]) ** 2
        lowest = self._log_medians - SPREADS_BELOW * self._log_spreads
        highest = self._log_medians + SPREADS_ABOVE * self._log_spreads
        fitted = optimize.minimize(
            self._negative_log_posterior,
            self._log_medians,
            jac=True,
            bounds=list(zip(lowest, highest, strict=True)),
            options={"maxiter": FIT_ITERATIONS, "ftol": FIT_TOLERANCE},
        )
        return fitted.fun, fitted.x

    def _negative_log_posterior(self, logs: Array) -> tuple[float, Array]:
        """Take on these logarithms of the hyperparameters, and return their cost with its gradient."""
        self._set_hyperparameters(logs)
        count = len(self._points)
        axis_weights = np.exp(-2 * self._log_length_scales)
        scaled = np.sqrt(5 * self._squared_differences @ axis_weights).reshape(count, count)
        decay = np.exp(self._log_signal_variance - scaled)
        matern = (1 + scaled + scaled**2 / 3) * decay
        matern_derivative = 5 / 3 * (1 + scaled) * decay
        covariance = self._with_noise(matern + self._linear_kernel(self._points, self._points))
        cholesky = linalg.cho_factor(covariance, lower=True)
        inverse = linalg.cho_solve(cholesky, np.eye(count))
        alpha = inverse @ self._values

        # The likelihood's gradient by the covariance matrix, and from that by each hyperparameter.
        by_covariance = (inverse - np.outer(alpha, alpha)) / 2
        by_length_scales = (by_covariance * matern_derivative).ravel() @ self._squared_differences * axis_weights
        by_signal = np.sum(by_covariance * matern)
        by_noise = np.trace(by_covariance) * self.noise_variance
        gradient = np.array([*by_length_scales, by_signal, by_noise])

        prior_z = (logs - self._log_medians) / self._log_spreads
        cost = self._values @ alpha / 2 + np.log(np.diag(cholesky[0])).sum() + prior_z @ prior_z / 2
        return float(cost), gradient + prior_z / self._log_spreads

    def _propagate_expectations(self, censored: Mask) -> None:
        """Replace each censored observation by a "site": a normal one that has the same effect on the posterior."""
        if not censored.any():
            return
        kernel = self.kernel(self._points, self._points)
        # The sites' natural parameters: the precision, and the mean times the precision.
        precision, weighted_mean = np.full(censored.sum(), MIN_SITE_PRECISION), np.zeros(censored.sum())
        self._set_sites(censored, precision, weighted_mean)
        for _ in range(EP_SWEEPS):
            # The cavity distribution is what the other observations say of a censored one.
            inverse = linalg.inv(self._with_noise(kernel))
            left_out_variance = 1 / np.diag(inverse)[censored]
            cavity_mean = self._values[censored] - (inverse @ self._values)[censored] * left_out_variance
            cavity_variance = np.maximum(left_out_variance - 1 / precision, self.noise_variance)
            # The values have had the prior mean taken off, and so must the zero that they lie below.
            # One that lies above it is mirrored, and its mean is mirrored back.
            sides = self._sides
            mirrored, variance = _truncated_moments(sides * cavity_mean, cavity_variance, -sides * self._prior.mean)
            mean = sides * mirrored
            new_precision = np.maximum(1 / variance - 1 / cavity_variance, MIN_SITE_PRECISION)
            new_weighted_mean = mean * (new_precision + 1 / cavity_variance) - cavity_mean / cavity_variance
            precision += EP_STEP * (new_precision - precision)
            weighted_mean += EP_STEP * (new_weighted_mean - weighted_mean)
            self._set_sites(censored, precision, weighted_mean)

    def _set_sites(self, censored: Mask, precision: Array, weighted_mean: Array) -> None:
        self._values[censored] = weighted_mean / precision
        self._site_noise[censored] = 1 / precision


def _truncated_moments(mean: Array, variance: Array, limit: Array | float) -> tuple[Array, Array]:
    """The mean and the variance of the part of a normal distribution that lies below `limit`."""
    z = (limit - mean) / np.sqrt(variance)
    inverse_mills_ratio = np.exp(-(z**2) / 2 - special.log_ndtr(z)) / np.sqrt(2 * np.pi)
    share_kept = np.clip(1 - inverse_mills_ratio * (z + inverse_mills_ratio), MIN_TRUNCATED_VARIANCE, 1)
    return mean - np.sqrt(variance) * inverse_mills_ratio, variance * share_kept


class Posterior:
    """A model's posterior at fixed points, narrowed by runs that have been chosen and have no result yet."""

    def __init__(self, model: GaussianProcess, points: Array) -> None:
        self.mean, self.variance, self._basis = model.predict(points)
        self._model, self._points = model, points
        self._pending = np.empty((0, len(points)))  # More rows of the basis, which is too large to copy for each.

    def log_probability_below_zero(self) -> Array:
        return np.asarray(special.log_ndtr(-self.mean / np.sqrt(self.variance + self._model.noise_variance)))

    def add_pending(self, index: int) -> None:
        """Lower the variance as a result at this point will. The mean stays as it is."""
        prior_covariance = self._model.kernel(self._points[[index]], self._points)[0]
        covariance = prior_covariance - self._basis[:, index] @ self._basis - self._pending[:, index] @ self._pending
        row = covariance / np.sqrt(self.variance[index] + self._model.noise_variance / PENDING_NOISE_DIVISOR)
        self.variance = np.maximum(self.variance - row**2, MIN_VARIANCE)
        self._pending = np.vstack([self._pending, row])
