"""Write supported.md from the registry: python docs/supported.py"""

from collections import defaultdict
from pathlib import Path

import statsmodels_ic
from statsmodels_ic.registry import ADAPTERS, REFUSALS, load_adapters

PAGE = Path(__file__).with_suffix(".md")
HEAD = """\
<!-- Written by supported.py. -->
# Supported models

Every model in this table has all the information criteria. A subclass is not covered by its
parent's row, since it may have another likelihood: [add it](extending.md).

| Models | What is covered | Evidence |
|---|---|---|
"""
REFUSED = """
## Refused

These results have no likelihood on the common scale. They raise `UnsupportedModelError`, whose
message says why, and what to use instead:

{}.

So does a fit whose model was given a keyword that statsmodels keeps but ignores, such as `offset=`
on OLS or `exposure=` on Logit; a GLM whose family's `variance` was replaced; and GLS with a matrix
`sigma` and `missing="drop"`, which statsmodels does not fit under that `sigma`.
"""


def page():
    load_adapters()
    results = defaultdict(list)
    for results_class, adapters in ADAPTERS.items():
        for adapter in adapters:
            if adapter.__module__.startswith(statsmodels_ic.__name__):
                results[adapter].append(results_class)
    rows = sorted(
        (adapter.__module__, names(adapter.models or classes), adapter.__doc__, adapter)
        for adapter, classes in results.items()
    )
    supported = "".join(
        f"| {models} | {doc.splitlines()[0].replace('``', '`')} | {adapter.evidence_support} |\n"
        for _, models, doc, adapter in rows
    )
    refused = sorted({f"`{name.rpartition('.')[2]}`" for name in REFUSALS})
    return HEAD + supported + REFUSED.format(", ".join(refused))


def names(classes):
    return ", ".join(f"`{cls.__name__}`" for cls in classes)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
