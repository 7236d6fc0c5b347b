"""The classes from which all of statsmodels' fitted results descend."""

from statsmodels.base.model import Results
from statsmodels.genmod.bayes_mixed_glm import BayesMixedGLMResults
from statsmodels.multivariate.factor import FactorResults
from statsmodels.regression.rolling import RollingRegressionResults
from statsmodels.tsa.forecasting.stl import STLForecastResults
from statsmodels.tsa.forecasting.theta import ThetaModelResults
from statsmodels.tsa.vector_ar.var_model import VARResults
from statsmodels.tsa.vector_ar.vecm import VECMResults

from .._compat import multivariate_results_class

ROOTS = (
    Results,
    BayesMixedGLMResults,
    FactorResults,
    RollingRegressionResults,
    STLForecastResults,
    ThetaModelResults,
    VARResults,
    VECMResults,
    multivariate_results_class(),
)
