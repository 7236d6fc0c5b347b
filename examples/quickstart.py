import statsmodels.api as sm
import statsmodels.formula.api as smf

import statsmodels_ic as ic

data = sm.datasets.statecrime.load_pandas().data.drop("District of Columbia")
fit = smf.ols("murder ~ poverty + single", data).fit()
print(f"AICc {fit.aicc:.1f}, log evidence {fit.log_evidence:.1f}\n")

models = fit.compare(". ~ . - poverty", ". ~ . + hs_grad", ". ~ . + urban", "murder ~ poverty")
print(models.summary(columns=["k", "aicc", "weight", "bic", "bic_laplace"], digits=2))

full = smf.ols("murder ~ poverty + single + hs_grad + urban + white", data).fit()
every_subset = ic.search(full, criterion="bic_laplace")
print(f"\nBest of {every_subset.n_models}: {every_subset.best.model.formula}")
