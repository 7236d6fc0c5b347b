"""The tolerances of the package, by name: first those that all parts share, then by subject."""

# Newton's method

LLF_TOLERANCE = 0.01
"""How far below its maximum a log-likelihood may be while the fit still counts as converged."""
NEWTON_GAIN = 1e-9
"""Newton's method has converged when its next step promises less than this."""
REGRESSION_GAIN = 1e-8
"""`NEWTON_GAIN` for a model whose other parameters are found together with its coefficients."""
NUMERICAL_GAIN = 1e-6
"""`NEWTON_GAIN` where the derivatives are finite differences."""
FURTHER_START_GAIN = 1e-4
"""`REGRESSION_GAIN` for a further start, until it proves to lead higher."""
STALLED_GAIN = 1e-4
"""A step that cannot be taken counts as rounding if it promises less than this."""
EQUAL_MAXIMA = 1e-6
"""Log-likelihoods that differ by less are equal, so a step that promises less needs no check."""
NEAR_MAXIMA = 1e-3
"""How much lower a maximum that has converged may be than one that has not, and be preferred."""
RIDGE = 1e-9
"""Added to the curvature in such a search, so that rounding cannot steer along flat directions."""

# Maxima at infinity or on a boundary

FLAT_CURVATURE = 1e-6
"""The curvature for each observation, in standardised coordinates, below which it is flat."""
FLAT_MARGIN = 1000
"""So many times more shows an estimate to be finite, however thin the tails of the link."""
FLAT_LOADING = 0.05
"""A coordinate with less of a part in the flat directions stays finite."""
SEPARATING_SHARE = 1e-3
"""A column that moves by less than this share of the fastest is not named as separating."""
PERFECT_ROW = 1e-6
"""A row whose log probability is this near to 0 is predicted perfectly."""
PERFECT_SCORE = 1e-7
"""So is a response at the edge of its range whose score is this small."""
PLATEAU_MARGIN = 10.0
"""How far a plateau of the log-likelihood must lie below its maximum to be left out."""
LEVEL_GAIN = 1e-7
"""The least change in llf for which a parameter is moved to its boundary, or off it."""
ON_BOUND = 1e-12
"""A coordinate of order 1 that is this near to a bound lies on it."""

# Linear algebra

EPSILON = 1e-15
"""A few units in the last place of 1: the floor of a pivot, an eigenvalue or a probability."""
ROUNDING = 1e-13
"""A combination of columns counts as zero below this fraction of the columns' own sizes."""
LEAST_PIVOT = 1e-13
"""A Cholesky pivot below this fraction of its diagonal entry is lost in rounding."""
LEAST_EIGENVALUE = 1e-14
"""A covariance with a smaller ratio of eigenvalues is not positive definite."""
GRAM_CONDITION = 1e-5
"""Below this eigenvalue of their correlations, columns are decomposed without their Gram matrix."""
NO_VARIATION = 1e-12
"""A standardised direction with less information for each observation has none."""
SPANS_CONSTANT = 1e-8
"""A combination that centring sends to zero is the constant if its level is above this share."""
IN_SPAN = 1e-7
"""A vector of length 1 that is this close to a span lies in it: a column, or an estimable row."""
DEPENDENT_COLUMN = 1e-9
"""A column or direction with less than this share of its length left depends on the others."""
EXACT_COMBINATION = 1e-10
"""The relative residual below which a column is a combination of others."""

# Exact fits

EXACT_RESIDUAL = 1e-13
"""Residuals below this fraction of the numbers that they come from are rounding error."""
CANCELLED_SQUARES = 1e-12
"""Residual squares below this share of the response's may come from large terms that cancel."""
ROUNDED_SQUARES = 1e-18
"""A share of a sum of squares that rounding may leave; in single precision, its root."""
EXACT_DEVIANCE, EXACT_SQUARES = 1e-14, 1e-22
"""A deviance below this share of its terms' size is rounding; the second is for squares."""
EXACT_PRECISION = 1e11
"""A beta regression with a higher precision has only rounding error for residuals."""
SMALLEST_PEARSON = 1e-8
"""A smaller Pearson statistic counts as no residual variation."""
SINGULAR_VARIANCE = 1e-10
"""A robust variance that is this share of the classical one counts as zero."""

# Densities

TAIL_DIGITS = 1e-7
"""A tail below this share of the whole has lost its digits in a subtraction."""
CORNER, NATIVE_CLIP = 1e-4, 1e-20
"""Of the generalised Poisson's support: the width of its rounded edge, and statsmodels' floor."""
SAME_PREDICTOR = 1e-9
"""Rows whose values all differ by less share one value."""

# Data

SAME_VALUE = 1e-10
"""Two values are the same if they differ by no more than this share of their column's largest."""
SAME_AS_RECORDED = 1e-6
"""Data still give a fit's record if they miss it by no more than this share of its spread."""
WHOLE_NUMBER = 1e-6
"""How far from a whole number a count may be, of events or of parameters."""
CONSTANT_SUM = 1e-9
"""Sums that differ by less than this share of their size are the same in every row."""

# What a fit has stored

SOLVED_SQUARES = 1e-13
"""A stored solution is used if a step would take less than this share of its residual squares."""
NEAR_CONSTANT = 1e-6
"""If a design misses less of the constant's square, it may span the constant."""
WELL_CONDITIONED = 1e-6
"""Above this ratio of its singular values, a stored solution or covariance is trusted."""
SAME_WHITENING = 1e-3
"""The error within which a fit's whitening must undo its sigma, which may be nearly singular."""
RECORD_CONDITIONED = 1e-8
"""Above this ratio, its stored pseudo-inverse is exact enough to show an edit of the data."""
STORED_HESSIAN = 1e-3
"""The relative error up to which a known Hessian stands in for a pass over large data."""
ESTIMATE_GAP = 1e-4
"""A fit that is further below its maximum has estimates that miss it by 1% of their errors."""
UNCONVERGED_GRADIENT = 1e-5
"""statsmodels' own ``gtol``, for a refit whose maximum was not found beforehand."""
SAME_RECORDED_SCALE = 1e-7
"""The relative error within which data give the scale that a fit recorded."""
SAME_RECORDED_LLF = 1e-9
"""The relative error within which data give an llf or a deviance that the fit recorded."""
SAME_DEVIANCE = 1e-4
"""The absolute error within which they give its deviance."""
SAME_VARIANCE = 1e-5
"""How far, relatively, a variance function may be from its family's own."""
SCORE_SLACK, EXACT_SCORE_SLACK = 1e-3, 1e-7
"""How far a penalised score may miss, relative to its size and to its standard deviation.

The second is for ridge in linear models, which has a closed form.
"""
TRIMMED = 1e-9
"""An L1 coefficient that is smaller, times its penalty, is zero."""
INFORMED_COX = 1e-4
"""With less information in some direction, a Cox fit's covariance cannot be recognised."""
DUPLICATE_LLF = 1e-11
"""The relative difference, beyond `EQUAL_MAXIMA`, up to which two fits may be one model."""

# Mixed models

MODE_STEP, EXACT_MODE_STEP = 1e-3, 1e-6
"""Random effects are found after a step this small: for values, and for finding their maximum."""
DRAW_MODE_STEP = 0.05
"""The same for the random points of an evidence, whose values it moves by about 1e-4."""
MODE_LOSS = 1e-12
"""The share of the joint log density that a step towards those modes may lose to rounding."""
LEVEL_RIDGE = 1e-4
"""Gives a fit to a level that has fewer rows than random effects. Any fit would be correct."""
BOUNDARY_CURVATURE = 1e-6
"""A direction of the variance parameters with less curvature changes nothing."""
CONFOUNDED = 1e-11
"""Variance parameters whose correlations have a smaller eigenvalue are confounded."""
NEAR_ZERO_LOSS = 4.0
"""If llf falls by less when variances are set to zero, a higher maximum may lie there."""
ZERO_START = 1e-4
"""A start for a root that may be zero, where no step could move it."""
SMALL_ROOT = 0.05
"""A root of a variance below this may be zero."""
LEAST_EXCESS = 1e-9
"""The least variance over mean, less 1, of a negative binomial."""

# Time series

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
STEADY_COVARIANCE = 1e-28
"""A filter is steady once the squared changes of its covariance sum to less than this."""
STEADY_TRACE = 1e-17
"""The same for the change of the trace, in the recursion of rank one."""
FORWARD_STEP = 1e-7
"""The step of a forward difference of residuals, in coordinates of order 1."""
SECANT_ANGLE = 1e-6
"""A secant whose squared cosine with its step is smaller does not update the curvature."""
SMALLEST_VARIANCE = 1e-9
"""statsmodels' filter passes over an observation whose forecast variance is a tenth of this."""
DIFFUSE_VARIANCE = 1e-10
"""A forecast with more diffuse variance than this still depends on the unknown start."""
EXACT_REGIME = 1e-10
"""A regime with this share of the series' variance fits its rows exactly."""

# Weights and averages

SANDWICH_CONDITION = 2e7
"""Up to this `collinearity`, rounding moves a robust variance by about a millionth at most."""
COVARIANCE_CONDITION = 1e12
"""Up to this, a rounded covariance gives the errors of predictions to about 0.1%."""
LOST_VARIANCE = 1e-9
"""A variance below this share of the squared mean is lost in a difference of squares."""
NEGLIGIBLE_MODELS = 1e-10
"""The lightest models of a search are left out up to this share of the rarest term's weight."""
QUANTILE_WIDTH = 1e-11
"""The bisection for a quantile ends at this share of its first interval."""
WHOLE_SHARE = 1e-13
"""A term that lacks less weight than this is in every model."""
SAME_SHARE = 1e-9
"""Two sums of weights that differ by less are equal."""
SAME_SCORE = 1e-9
"""Two values of a criterion, a log weight or a log-likelihood that differ by less are tied."""
REACHED_SHARE = 1e-12
"""`SAME_SHARE` while models are still being gathered."""
LISTED_SHARE = 1e-6
"""`SAME_SHARE` for weights that a search may have left approximate."""
SMALLER_SHARE = 1e-10
"""The relative difference from which one term's weight is smaller than another's."""
SLIGHT_WEIGHT = 1e-4
"""Models with no more weight may be left out of a large average, or lack the others' exposure."""
SAME_SANDWICH = 1e-5
"""The relative error within which a batch must give the fit's own robust variances."""

# Evidence

NEGLIGIBLE_NODE = 1e-14
"""A draw or a node with less weight is left out of the moments."""
LIGHT_NODE = 1e-12
"""One with less weight is left out of a proposal or a correction."""
LEVEL_CURVATURE = 0.01
"""A likelihood with less than this share of the posterior's curvature has levelled off."""
ALONG_AXIS = 1e-12
"""A direction of length 1 with less than this outside the intercepts is one of them."""
MODE_GAIN = 1e-5
"""Stop when a Newton step promises less. Each correction allows for the step that is left."""
NO_INFORMATION = 1e-7
"""The share of the information below which only perfectly predicted rows inform a direction."""
LEAST_UNEXPLAINED = 1e-7
"""Below this ``1 - R^2``, sub-models cannot be told apart from their cross products."""
LEVEL_MODE_GAIN, EXACT_LEVEL_GAIN = 1e-2, 1e-6
"""The last step to a level's mode gains less: to centre a quadrature, and to stand for one."""
NO_SKEW = 1e-14
"""A row whose third and fourth derivatives are smaller needs no correction."""
STORED_POINT = 1e-7
"""The relative step at which the working point of a stored estimate is found."""

# Search

SOUND_PIVOTS = 1e-7
"""The least product of pivots at which a regression is solved from its cross products."""
SOUND_PIVOTS_BY_ROW = 1e-8
"""What each row adds to that."""
ROUGH_GAIN = 2e-5
"""What a rough maximum as high as the full model's may leave to its last step."""
CERTAIN_INCLUSION = 1e-5
"""If less weight than this lacks a term, it is not had by subtraction."""
SURE_INCLUSION = 1e-6
"""A term whose inclusion has a smaller variance is not calibrated."""
CALIBRATED = 1e-5
"""The calibration of a sample's inclusion ends at this error."""
HELD_CONSTANT = 1e-9
"""The shared columns span an intercept if they miss less of its square."""
NEARLY_DEPENDENT = 1e-5
"""A unit column with less than this left of it is too ill-conditioned for cross products."""
UNCOUNTED = 1e-8
"""What `Weighing.moments` may leave out, as a part of the rarest term's share."""
FAINT_TAIL = 1e-4
"""`UNCOUNTED`, for posterior moments that are approximations anyway."""

# Transforms of the response

EXACT_TRANSFORM = 1e-11
"""The relative error of one response as a transform of another, in double precision."""
SINGLE_PRECISION = 2e-6
"""The same for values that may have been stored in single precision."""
SAME_LOG_EXPOSURE = 1e-2
"""Two columns that a user has rounded give one exposure, if their logs differ by no more."""
SAME_TOTAL = 1e-6
"""The relative error within which the totals of two responses are the same."""
WHOLE_ROOT = 1e-9
"""How far from a whole number the inverse of a power may be, and count as one."""
CENTRED = 1e-7
"""A response whose mean is below this share of its range is centred."""
NO_SHIFT = 1e-9
"""A change of units whose level is below this share of the response has none."""
NAMED_POWER = 1e-7
"""How far a fitted power may be from a usual one, and be taken for it."""
POWER_ROOT = 1e-14
"""The tolerance of the search for that power."""
USUAL_BASE = 1e-5
"""How far a logarithm may be from that of a usual base, and be taken for it."""
SORTED_RUNS = 1e-4
"""A column is in runs if more than this share of its pairs of rows lie in one."""
LOOSEST_TRANSFORM = 1e-4
"""No transform may miss by more than this share of the response's range."""
LEVEL_ROUNDING = 1e-14
"""What the rounding of a large level adds to that, as a share of the level."""

# Cross-validation

CANCELLED_FOLD = 1e-6
"""A fold that keeps less than this share of a sum of squares is fitted to its own rows."""
CV_ERROR = 0.01
"""About how far each kind of shortcut may move the sum of all the held-out log densities."""
CV_RISK = 0.07
"""First steps err by at most about half their summed risk, so this much needs no check."""
REGULAR_FOLD = 0.6
"""A fold that keeps less of the curvature in some direction is solved exactly."""
FLAT_FOLD = 1e-4
"""One that keeps less than this may have its maximum at infinity."""
SETTLED_DENSITY = 1e-3
"""A density with less slope and curvature along a flat direction has reached its limit."""
STACKING_GAP = 1e-10
"""The weights are found when no others can raise the mean log density by more than this."""
SAME_DENSITY = 1e-6
"""Models whose log densities are all this close are one model, and share its weight evenly."""
STACKING_STEP_GAIN = 1e-14
"""The tolerance of the least squares in each step towards the stacking weights."""
