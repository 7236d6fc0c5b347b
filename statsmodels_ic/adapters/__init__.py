"""One file a model family: the only code that knows statsmodels' internals and versions.

`registry.load_adapters` imports every file here, and each registers its own adapters, so adding
a file is all that a new family needs.
"""
