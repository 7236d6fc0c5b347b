"""The one model class that statsmodels lacks: generalised linear mixed models."""
