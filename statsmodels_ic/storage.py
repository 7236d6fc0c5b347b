"""Pickles of comparisons and averages.

Format 2 is a dict of plain values, arrays, frames and statsmodels' fits, with a version number. It
names no class of this package but ``Comparison`` or ``Average``, so the inside may change freely.
Format 1 named the internal classes of release 0.1.0. They are read as plain records.
"""

from __future__ import annotations

import pickle
from contextlib import nullcontext
from dataclasses import asdict, is_dataclass, replace
from itertools import starmap
from typing import Any

import pandas as pd

from . import errors, priors
from .errors import ICError
from .flags import FitFlag
from .numerics import Array
from .searching.orders import OrderSpace
from .searching.ranking import SearchRanking
from .searching.subsets import SubsetSpace
from .searching.workers import SearchOptions
from .selection.candidates import Candidate, ResponseTransform
from .selection.comparability import assemble
from .selection.given import GivenSpace
from .selection.listed import HeldOut, ListedRanking, StackedRanking, listed_ranking
from .selection.model_space import ListedSpace, ModelSpace
from .selection.ranking import Listed, Ranking, Totals
from .selection.scores import Scores
from .selection.scoring import OPTIONS, Scoring
from .stored_fits import storable, stored_adapter

FORMAT = 2
PACKAGE = "statsmodels_ic"
NUMBERS = ("llf", "k", "log_evidence", "quasi_llf")
"""The fields of `Scores` that are stored as they are."""
FIELDS = ("name", "llf", "k", "n", "notes", "quasi", "problem", "evidence_shift", "row_order")
"""Likewise for a `Candidate`."""
State = dict[str, Any]


def dump(ranking: Ranking) -> State:
    """A ranking in format 2."""
    options = {name: getattr(ranking.asked, name) for name in ("criterion", *OPTIONS)}
    state: State = {"format": FORMAT, "space": _dump_space(ranking.space)}
    state["scoring"] = _dump_scoring(options)
    if isinstance(ranking, StackedRanking):
        state["held_out"] = ranking.held_out._asdict()
    if isinstance(ranking, ListedRanking):
        for note in ranking.choices:
            chosen = {"kind": "subset", "names": ranking.names, "note": note}
            state["space"] = chosen | {"whole": state["space"]}
        return state | {"scores": _dump_scores(ranking.all_scores)}
    assert isinstance(ranking, SearchRanking)
    names, _, scores, log_shares = ranking.listed
    return state | {
        "totals": ranking.totals._asdict(),
        "names": list(names),
        "scores": _dump_scores(scores),
        "log_weights": log_shares,
        "inclusion": ranking.free_inclusion,
    }


def restore(state: State) -> Ranking:
    """Undo `dump`. No model is scored again until more is asked for than was stored."""
    if state["format"] != FORMAT:
        raise ICError(
            f"This pickle is of format {state['format']}, and this release reads formats up to "
            f"{FORMAT}. Upgrade {PACKAGE}."
        )
    scoring, whole = _restore_scoring(state["scoring"]), state["space"]
    choices: list[str] = []
    while whole["kind"] == "subset":
        whole, choices = whole["whole"], [whole["note"], *choices]
    space, scores = _restore_space(whole), _restore_scores(state["scores"])
    ranking: Ranking
    if choices or isinstance(space, ListedSpace):
        chosen = space.find(state["space"]["names"]) if choices else None
        ranking = listed_ranking(space, scoring, chosen, choices)
        ranking.all_scores = scores
        if isinstance(ranking, StackedRanking):
            ranking.held_out = HeldOut(**state["held_out"])
        return ranking
    ranking = SearchRanking(space, scoring)
    models = space.find(state["names"])
    ranking.listed = Listed(space.names(models), models, scores, state["log_weights"])
    ranking.totals, ranking.free_inclusion = Totals(**state["totals"]), state["inclusion"]
    return ranking


def _dump_space(space: ModelSpace) -> State:
    if isinstance(space, OrderSpace):
        model, fit_options, limits, options = space.arguments
        state = {"model": model, "fit_options": fit_options, "limits": limits}
        return {"kind": "search_orders", **state, "options": asdict(options)}
    if isinstance(space, SubsetSpace):
        space.full.require_unedited()
        subsets = (
            space.term_set.names,
            space.term_set.kept,
            space.space.clashes,
            space.space.largest,
        )
        state = _search_state(storable(space.full), *subsets, asdict(space.options))
        return state | {"both_parts": space.term_set.second is not None}
    assert isinstance(space, GivenSpace)
    models = []
    for c in space.candidates:
        if not c.problem and getattr(c.adapter.model, "endog", ()) is not None:
            c.adapter.require_unedited()
        own = {"fit": c.adapter and storable(c.adapter), "transform": tuple(c.transform)}
        models.append({name: getattr(c, name) for name in FIELDS} | own)
    return {"kind": "compare", "models": models, "notes": space.notes}


def _search_state(
    fit: Any, terms: list[str], kept: Array, clashes: Array, largest: int, options: State
) -> State:
    """`clashes` says which of the free terms must not meet."""
    keep = [term for term, is_kept in zip(terms, kept, strict=True) if is_kept]
    state = {"keep": keep, "clashes": clashes, "max_terms": len(keep) + largest}
    return {"kind": "search", "fit": fit, **state, "options": options}


def _restore_space(state: State) -> ModelSpace:
    if state["kind"] == "compare":
        return GivenSpace(list(map(_restore_candidate, state["models"])), state["notes"])
    options = SearchOptions(**state["options"])
    if state["kind"] == "search_orders":
        return OrderSpace(state["model"], state["fit_options"], state["limits"], options)
    space = SubsetSpace(
        stored_adapter(state["fit"]),
        state["keep"],
        None,
        state["max_terms"],
        options,
        state.get("both_parts", False),
    )
    space.space = replace(space.space, clashes=state["clashes"])
    return space


def _dump_scores(scores: Scores) -> State:
    return {
        **{name: getattr(scores, name) for name in NUMBERS},
        "flags": {flag.name: scores.has(flag) for flag in FitFlag if scores.has(flag).any()},
        "note": list(scores.note),
        "refusal": [error and (type(error).__name__, str(error)) for error in scores.refusal],
    }


def _restore_scores(state: State) -> Scores:
    scores = Scores.blank(len(state["llf"]))
    for name in (*NUMBERS, "note"):
        getattr(scores, name)[:] = state[name]
    for name, rows in state["flags"].items():
        scores.flag(rows, FitFlag[name])
    for row, refusal in enumerate(state["refusal"]):
        scores.refusal[row] = refusal and getattr(errors, refusal[0], ICError)(refusal[1])
    return scores


def _dump_scoring(options: State) -> State:
    """Each of our priors becomes its name and arguments. Anything else is the user's, and stays."""
    for option in ("prior", "model_prior"):
        prior, name = options[option], type(options[option]).__name__
        if isinstance(prior, Record) or getattr(priors, name, None) is type(prior):
            arguments = asdict(prior) if is_dataclass(type(prior)) else vars(prior)
            options[option] = name, dict(starmap(_argument, arguments.items()))
    return options


def _argument(key: str, value: Any) -> tuple[str, Any]:
    if not key.startswith("_"):
        return key, value
    key, labels, values = value.name, value.labels, value.values  # a mean or a spread
    if labels is None:
        return key, values
    return key, pd.DataFrame(values, labels, labels) if values.ndim > 1 else pd.Series(
        values, labels
    )


def _restore_scoring(state: State) -> Scoring:
    ours = {x: state[x] for x in ("prior", "model_prior") if isinstance(state[x], tuple)}
    return Scoring(**state | {x: getattr(priors, name)(**own) for x, (name, own) in ours.items()})


# Fits


def _restore_candidate(state: State) -> Candidate:
    own = {name: state[name] for name in FIELDS}
    transform = ResponseTransform(*state["transform"])
    return Candidate(adapter=stored_adapter(state["fit"]), transform=transform, **own)


# Files


class Record:
    """Stands for any class or function of release 0.1.0, and keeps its arguments and attributes."""

    arguments: tuple[Any, ...]
    __slots__ = ("__dict__", "arguments")

    def __new__(cls, *arguments: Any) -> Record:
        record = super().__new__(cls)
        record.arguments = arguments
        return record


class _Reader(pickle.Unpickler):
    """Tells the format by the first class that a file names, and reads no file of another kind."""

    is_format_1: bool | None = None

    def find_class(self, module: str, name: str) -> Any:
        is_ours = module.partition(".")[0] == PACKAGE
        if self.is_format_1 is None:
            if not (is_ours and name in ("Comparison", "Average")):
                raise ICError(f"This file holds a {name}, not a Comparison or an Average.")
            self.is_format_1 = module != PACKAGE
        if is_ours and self.is_format_1:
            return type(name, (Record,), {})
        return super().find_class(module, name)


def read(path: Any) -> Any:
    """What a file holds; a `Record` if it is of format 1."""
    with nullcontext(path) if hasattr(path, "read") else open(path, "rb") as file:
        try:
            return _Reader(file).load()
        except (ICError, OSError):
            raise
        except Exception as error:  # unpickling may raise anything
            raise ICError(
                f"{path} cannot be read as a pickled Comparison ({type(error).__name__}: {error}). "
                "It is damaged or of another kind, or its fits need other versions of statsmodels "
                "or pandas, or a function that their formulas call."
            ) from error


def from_format_1(old: Any) -> Ranking:
    """The ranking that a `Record` stands for, weighed again."""
    scoring = _restore_scoring(_dump_scoring(vars(old.scoring)))
    if not hasattr(old, "candidates"):
        problem, work = old._problem, vars(old._job.effort)
        work |= {"progress": None if work["progress"] else False}
        terms, subsets = problem.vocabulary, problem.space
        state = _search_state(
            problem.fit, terms.names, terms.kept, subsets.clashes, subsets.largest, work
        )
        return SearchRanking(_restore_space(state), scoring)
    candidates = []
    for c in old.candidates:  # that format tells only in its notes that k= or n= was given
        given = [x for x in "kn" if any(text.startswith(f"{x} given") for text in c.notes)]
        stated, problem = {x: getattr(c, x) for x in given}, c.problem if c.fit is None else None
        candidates.append(Candidate(c.name, stored_adapter(c.fit), problem=problem, stated=stated))
    assemble(candidates, None, False)
    return ListedRanking(GivenSpace(candidates, old._given_notes), scoring)
