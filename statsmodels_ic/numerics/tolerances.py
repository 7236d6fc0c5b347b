"""The tolerances of the package, by name."""

LLF_TOLERANCE = 0.01
"""How far below its maximum a log-likelihood may be while the fit still counts as converged."""

NEWTON_GAIN = 1e-9
"""Newton's method has converged when its next step promises less than this."""
STALLED_GAIN = 1e-4
"""A step that cannot be taken counts as rounding if it promises less than this."""
EQUAL_MAXIMA = 1e-6
"""Two maxima whose log-likelihoods differ by less are equally high."""
NEAR_MAXIMA = 1e-3
"""How much lower a maximum that has converged may be than one that has not, and be preferred."""
FLAT_CURVATURE = 1e-6
"""The curvature for each observation, in standardised coordinates, below which it is flat."""
REGRESSION_GAIN = 1e-8
"""`NEWTON_GAIN` for a model whose other parameters are found together with its coefficients."""
RIDGE = 1e-9
"""Added to the curvature in such a search, so that rounding cannot steer along flat directions."""
PERFECT_ROW = 1e-6
"""A row whose log probability is this near to 0 is predicted perfectly."""
PERFECT_SCORE = 1e-7
"""So is a response at the edge of its range whose score is this small."""
PLATEAU_MARGIN = 10.0
"""How far a plateau of the log-likelihood must lie below its maximum to be left out."""
NUMERICAL_GAIN = 1e-6
"""`NEWTON_GAIN` where the derivatives are finite differences."""

SAME_VALUE = 1e-10
"""Two values are the same if they differ by no more than this share of their column's largest."""
SAME_AS_RECORDED = 1e-6
"""Data still give a fit's record if they miss it by no more than this share of its spread."""
EXACT_TRANSFORM = 1e-11
"""The relative error of one response as a transform of another, in double precision."""
SINGLE_PRECISION = 2e-6
"""The same for values that may have been stored in single precision."""
ESTIMABLE = 1e-7
"""A new row is estimable if no more than this share of it lies along an unidentified direction."""
LEVEL_GAIN = 1e-7
"""What another level of a parameter near its boundary must gain in order to be taken."""

ROUNDING = 1e-13
"""A combination of columns counts as zero below this fraction of the columns' own sizes."""
SPANS_CONSTANT = 1e-8
"""One that centring sends to zero is the constant if its level is above this fraction."""
GRAM_CONDITION = 1e-5
"""Below this eigenvalue of their correlations, columns are decomposed without their Gram matrix."""
LEAST_PIVOT = 1e-13
"""A Cholesky pivot below this fraction of its diagonal entry is lost in rounding."""
NO_VARIATION = 1e-12
"""A standardised direction with less information for each observation has none."""
WHOLE_NUMBER = 1e-6
"""How far from a whole number a count may be."""
STORED_HESSIAN = 1e-3
"""The relative error up to which a known Hessian stands in for a pass over large data."""

IN_SPAN = 1e-7
"""A column of length 1 that is this close to the span of another model's lies in it."""
SINGULAR_VARIANCE = 1e-10
"""A robust variance that is this share of the classical one counts as zero."""
SMALLEST_PEARSON = 1e-8
"""A smaller Pearson statistic counts as no residual variation."""
EXACT_RESIDUAL = 1e-13
"""Residuals below this fraction of the numbers that they come from are rounding error."""
EXACT_PRECISION = 1e11
"""So are those of a beta regression with a higher precision."""
SAME_VARIANCE = 1e-5
"""How far, relatively, a variance function may be from its family's own."""

LEAST_SQUARES_GAIN = 1e-5
"""`NEWTON_GAIN` for the compiled least squares of time series."""
EXACT_ARMA = 1e-10
"""An ARMA model that leaves this share of the sum of squares of white errors is exact."""
EXACT_SMOOTHING = 1e-14
"""So is a smoother that leaves this share of the squared changes of its series."""
SAME_COVARIANCE = 1e-7
"""The relative error within which a covariance is recognised as of some type."""
DIFFERENCED_AWAY = 1e-11
"""A column whose differences are below this share of its size has none."""
UNSEEN_DIRECTION = 1e-9
"""A direction of the regressors with less information for each entering row is left out."""
STEADY_COVARIANCE = 1e-28
"""A filter is steady once the squared changes of its covariance sum to less than this."""
STEADY_TRACE = 1e-17
"""The same for the change of the trace, in the recursion of rank one."""
FORWARD_STEP = 1e-7
"""The step of a forward difference of residuals, in coordinates of order 1."""
SECANT_ANGLE = 1e-6
"""A secant whose squared cosine with its step is smaller does not update the curvature."""
ON_BOUND = 1e-12
"""A coordinate of order 1 that is this near to a bound lies on it."""
SMALLEST_VARIANCE = 1e-9
"""statsmodels' filter passes over an observation whose forecast variance is a tenth of this."""
DIFFUSE_VARIANCE = 1e-10
"""A forecast with more diffuse variance than this still depends on the unknown start."""
EXACT_REGIME = 1e-10
"""A regime with this share of the series' variance fits its rows exactly."""
