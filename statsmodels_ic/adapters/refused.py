"""The results classes of statsmodels that have no usable likelihood, and what to use instead."""

from __future__ import annotations

from ..registry import REFUSALS

_IMPUTED = "it pools several fits. Compare the models within each imputed data set."
_SEVERAL = "it keeps no likelihood. Compare an OLS fit for each response, or use VAR for series."

# A subclass inherits the reason, unless it has an adapter.
_REASONS = {
    "base.distributed_estimation.DistributedResults": (
        "it joins estimates from parts of the data. Fit the model to all rows at once."
    ),
    "base.elastic_net.RegularizedResults": (
        "the degrees of freedom of this model's penalty are not known. Fit the columns that it "
        "kept with fit()."
    ),
    "emplike.aft_el.AFTResults": (
        "empirical likelihood is no density of the data. Use its test_beta(), or PHReg."
    ),
    "emplike.originregress.OriginResults": (
        "empirical likelihood is no density of the data. Use its el_test(), or OLS without an "
        "intercept."
    ),
    "genmod.generalized_estimating_equations.GEEResults": (
        "GEE solves estimating equations and has no likelihood; its own aic and bic ignore the "
        "clusters. Use its qic(), or statsmodels_ic.GLMM."
    ),
    "genmod.qif.QIFResults": (
        "quadratic inference functions are no likelihood. Compare QIF fits by their own aic or "
        "bic, or use GEE and its qic()."
    ),
    "imputation.bayes_mi.MIResults": _IMPUTED,
    "imputation.mice.MICEResults": _IMPUTED,
    "multivariate.factor.FactorResults": (
        "it fits a correlation matrix and keeps no likelihood of the rows. Judge it by its "
        "eigenvalues, or use DynamicFactor with factor_order=0."
    ),
    "multivariate.multivariate_ols._MultivariateOLSResults": _SEVERAL,
    "multivariate.multivariate_ols.MultivariateLSResults": _SEVERAL,
    "regression.dimred.DimReductionResults": (
        "dimension reduction fits no distribution to the response. Judge it by its eigs, or "
        "compare regressions on the reduced columns."
    ),
    "regression.process_regression.ProcessMLEResults": (
        "its llf leaves out constants, so it is on no common scale. Use MixedLM, or compare "
        "ProcessMLE fits by their own aic."
    ),
    "regression.quantile_regression.QuantRegResults": (
        "quantile regression minimises a loss and has no likelihood. Compare fits at one quantile "
        "by prsquared or by cross-validation, or use TLinearModel for heavy tails."
    ),
    "regression.recursive_ls.RecursiveLSResults": (
        "its llf is that of the recursive residuals, which differ between models. Use OLS."
    ),
    "regression.rolling.RollingRegressionResults": (
        "it holds one fit for each window. Fit OLS or WLS to the window that you mean, or use "
        "its own aic and bic, which have one value a window."
    ),
    "robust.robust_linear_model.RLMResults": (
        "an M-estimator has no likelihood. Use TLinearModel, a robust regression that has one, "
        "or the fit's own wald_test()."
    ),
    "sandbox.regression.gmm.GMMResults": (
        "GMM matches moments and has no likelihood. Use its jtest() or compare_j()."
    ),
    "sandbox.regression.gmm.IVRegressionResults": (
        "two-stage least squares does not maximise a likelihood. Use its wald_test() or "
        "spec_hausman()."
    ),
    "tsa.forecasting.stl.STLForecastResults": (
        "its model sees only the deseasonalised series, and the decomposition has no likelihood. "
        "Use a seasonal SARIMAX or ETSModel, or compare forecast errors."
    ),
    "tsa.forecasting.theta.ThetaModelResults": (
        "the Theta method is a forecasting rule with no likelihood of the series. Use ETSModel "
        "with a trend, or compare forecast errors."
    ),
    "tsa.statespace.dynamic_factor_mq.DynamicFactorMQResults": (
        "it is fitted by EM to standardised data. Use DynamicFactor."
    ),
    "tsa.statespace.exponential_smoothing.ExponentialSmoothingResults": (
        "its likelihood depends on how the states were initialised. Use ETSModel."
    ),
    "tsa.vector_ar.local_proj.LocalProjectionsResults": (
        "it holds one regression for each horizon. Use VAR, or OLS at one horizon."
    ),
    "tsa.vector_ar.svar_model.SVARResults": (
        "its llf ignores the structural restrictions. Compare the reduced forms, with VAR."
    ),
}
REFUSALS.update({f"statsmodels.{name}": reason for name, reason in _REASONS.items()})
