import numpy as np
from scipy import stats
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.miscmodels.tmodel import TLinearModel

from . import example, formula, signal
from .regression import counts


class OwnPoisson(GenericLikelihoodModel):
    def loglikeobs(self, params):
        return stats.poisson.logpmf(self.endog, np.exp(self.exog @ params))


def heavy_tailed(data, rng):
    return {"y": 5 + signal(data) + rng.standard_t(4, len(data))}


@example(counts, evidence=False)
def own_poisson(data, terms):
    return OwnPoisson.from_formula(formula(terms), data).fit(disp=0)


@example(heavy_tailed, continuous=True)
def student(data, terms):
    return TLinearModel.from_formula(formula(terms), data).fit(method="bfgs", disp=0)
