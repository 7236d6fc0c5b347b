"""Check the user's ``labels=`` against all that they could rename."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ..adapters.core.native import response_name
from ..data.labels import Labels
from ..errors import ICError, UnknownNameError
from ..report.table import HEADERS, LABELLED_WORDS
from .ranking import Ranking


def checked_labels(ranking: Ranking, given: Any) -> Labels:
    """The user's ``labels=``. A key that no table or plot of these data could use is refused.

    One dict may serve them all, so a key need not apply to the one at hand. It is enough that
    each of its words occurs in a header, a model or the data.
    """
    labels, known = Labels(given), set()
    unknown = {word: key for key in labels.given for word in _words(key)}
    if not unknown:
        return labels
    for names in _label_sources(ranking):
        known |= _words(" ".join(map(str, names)))
        if known >= unknown.keys():
            return labels
    word = min(unknown.keys() - known)
    close = difflib.get_close_matches(word, known, 1)
    raise UnknownNameError(
        f"labels= would ignore the key {unknown[word]!r}: no variable, level, term, model or "
        f"header is called {word!r}. " + (f"Did you mean {close[0]!r}?" if close else "Drop it.")
    )


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d\N{GREEK CAPITAL LETTER DELTA}]\w*", text))


def _label_sources(ranking: Ranking) -> Iterator[Iterable[Any]]:
    """All that a label can rename, the cheapest first."""
    space = ranking.space
    yield [LABELLED_WORDS, ranking.scoring.prior, *HEADERS, *(h.text for h in HEADERS.values())]
    yield [*getattr(space, "labels", ranking.listed.names), *space.terms]
    models = ranking.listed.models[np.isfinite(ranking.listed_values)]
    for adapter in [space.largest()[1]] if space.full_fit() else map(space.adapter, models):
        with suppress(ICError):
            data, labels = adapter.data, adapter.data.labels
            yield [response_name(adapter.model), *data.table, *getattr(labels, "names", ())]
            yield [*adapter.design().names, *(adapter.outcomes or ())]
            yield [label for group in adapter.param_groups() for label in group.labels]
            for _, column in data.table.select_dtypes(exclude="number").items():
                yield column.unique()
