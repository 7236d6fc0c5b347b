"""One file or folder a model family: read its fits, build them again, and predict.

`registry.load_adapters` imports every file here, and each registers its own adapters, so adding
a file is all that a new family needs.
"""
