"""Growing one tree on some of a model's people."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched, chain, groupby
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesgmm.errors import DataError, ModelError
from bayesgmm.inference.target import Target
from bayesgmm.inference.tasks import Executor, run_each
from bayesgmm.models.base import whole_number
from bayesgmm.results.fitting import find_modes, prepared, without_priors
from bayesgmm.trees.cuts import Cuts, whiten
from bayesgmm.trees.fitter import Fitter, Group
from bayesgmm.trees.nodes import Candidate, Node, Split
from bayesgmm.trees.parameters import Names, Parameters
from bayesgmm.trees.predictors import Predictor, TreeModel, encode, own_rows, person_rows
from bayesgmm.trees.rules import RULES, Question, RefitRule

MAX_DEPTH = 50
_INVARIANCE_LEVEL = 0.05
_UNFITTED = "a child cannot be fitted"
_CONSTRAINTS = ("focus", "local_invariance", "global_invariance")


def share(name: str, value: float, *, one: bool = False) -> float:
    """An argument that must lie between zero and one; `one` admits one itself."""
    if not isinstance(value, Real) or isinstance(value, bool) or not (0 < value < 1 or (one and value == 1)):
        raise ModelError(f"{name}={value!r} must be a number above 0 and {'at most' if one else 'below'} 1.")
    return float(value)


@dataclass(frozen=True)
class Options:
    """The arguments of `grow_tree`. `tried` is the number of predictors that a forest's nodes draw."""

    rule: str = "bayes_factor"
    focus: Names = None
    local_invariance: Names = None
    global_invariance: Names = None
    min_leaf: int | None = None
    max_depth: int | None = None
    alpha: float = 0.05
    tried: int | None = None

    def checked(self) -> "Options":
        """The same options as plain lists and numbers."""
        if not isinstance(self.rule, str) or self.rule not in RULES:
            raise ModelError(f"rule={self.rule!r} is unknown. Use one of {list(RULES)}.")
        if self.rule == "cit" and self.focus is not None:
            raise ModelError(
                "rule='cit' tests responses and not parameters, so it takes no focus. Use another rule."
            )
        names = (self.focus, self.local_invariance, self.global_invariance)
        focus, local, fixed = (
            [each] if isinstance(each, str) else list(() if each is None else each) for each in names
        )
        return replace(
            self,
            focus=focus or None,
            local_invariance=local,
            global_invariance=fixed,
            min_leaf=None if self.min_leaf is None else whole_number("min_leaf", self.min_leaf, 2, 10**9),
            max_depth=None
            if self.max_depth is None
            else whole_number("max_depth", self.max_depth, 0, MAX_DEPTH),
            alpha=share("alpha", self.alpha, one=True),
        )


def fit_root(
    model: TreeModel, options: Options, rng: np.random.Generator
) -> tuple[Target, np.ndarray, float]:
    """The model's target, and its maximum-likelihood point and value for everyone."""
    with prepared(without_priors(model)) as target:
        constraints(Parameters(model, target), options)
        try:
            best = find_modes(model, target, 0.0, rng, None)[0]
        except ModelError as error:
            raise ModelError(f"The model cannot be fitted at the root of the tree. {error}") from None
    if not best.converged:
        raise ModelError(
            "The model cannot be fitted at the root of the tree: its likelihood has no maximum. Look at "
            "model.mle(), and simplify the model."
        )
    return target, best.point, best.value


def constraints(parameters: Parameters, options: Options) -> list[np.ndarray]:
    """The positions of the focus parameters, the locally invariant and the globally invariant ones."""
    found = [parameters.find(getattr(options, argument), argument) for argument in _CONSTRAINTS]
    for twice in np.flatnonzero(np.bincount(np.concatenate(found)) > 1):
        raise ModelError(
            f"{parameters.names[twice]!r} is under two of {', '.join(_CONSTRAINTS)}. Keep it in one."
        )
    return found


class _Offer(NamedTuple):
    """A split that awaits the fit of its two sides."""

    candidate: Candidate
    split: Split
    gaps: int
    sides: list[np.ndarray]


class _Open(NamedTuple):
    """A node that may still be split."""

    node: Node
    group: Group
    depth: int
    rng: np.random.Generator
    offers: Iterator[_Offer]


class Grower:
    """A model, its predictors and the options, ready to grow trees on any of its people.

    Attributes
    ----------
    x : ndarray
        Predictors by people, in the order of the model's ids.
    root : Group
        Everyone, in an order that the rows of the user's table cannot change.
    """

    def __init__(
        self,
        model: TreeModel,
        predictors: Sequence[Predictor],
        options: Options,
        target: Target,
        point: np.ndarray,
        loglik: float,
    ) -> None:
        self.model, self.predictors, self.options, self.rule = model, predictors, options, RULES[options.rule]
        self.x = encode(predictors, own_rows(model, [each.name for each in predictors]))
        self.parameters = Parameters(model, target)
        self.focus, self.local, fixed = constraints(self.parameters, options)
        self.fitter = Fitter(model, target, self.parameters, fixed, point)
        self.root = Group(self.fitter, np.lexsort(self.x), point, loglik)
        free = self.root.space.shape[1]
        if not free:
            raise ModelError("global_invariance fixes every parameter, so no group can differ. Free one.")
        if isinstance(self.rule, RefitRule) and model.weighted:
            raise ModelError(
                f"rule={options.rule!r} is not valid with sampling weights. Use the default rule."
            )
        self.min_leaf = options.min_leaf or max(20, math.ceil(2.5 * free))

    def describe(self) -> str:
        """The rule and the constraints in a few words."""
        named = {argument: getattr(self.options, argument) for argument in _CONSTRAINTS}
        parts = [
            f"{argument.replace('_', ' ')}: {', '.join(names)}" for argument, names in named.items() if names
        ]
        return "; ".join([f"rule: {self.options.rule}", *parts])

    def encoded(self, data: pd.DataFrame | None, needed: Iterable[int]) -> tuple[np.ndarray, pd.Index]:
        """Predictors by people, and their ids. Other data than the model's must have the `needed` predictors."""
        if data is None:
            return self.x[:, self.model.id_order], self.model.ids[self.model.id_order]
        people = person_rows(self.model, data, [self.predictors[variable].name for variable in needed])
        return encode(self.predictors, people), people.index

    def fit(self, samples: Sequence[np.ndarray]) -> list[Group]:
        """The fits of samples of the people, which must exist."""
        fewest = min(map(len, samples))
        groups = self.fitter.fit(self.root, samples) if fewest > 1 else []
        if not groups or any(group.loglik == -np.inf for group in groups):
            raise DataError(
                f"The model cannot be fitted to a sample of {fewest:,} of the people. Use a larger share, or a "
                "simpler model."
            )
        return groups

    def sample(self, fraction: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Some people, and the others. Nobody is drawn twice, since copies would pass for evidence."""
        people = self.root.people
        drawn = rng.permutation(len(people)) < round(fraction * len(people))
        return people[drawn], people[~drawn]

    def grow(
        self, groups: Sequence[Group], rngs: Sequence[np.random.Generator], *, search: bool = False
    ) -> list[Node]:
        """A tree below each fitted group. The children of all open nodes are fitted in one batch.

        With `search`, a mixture's children are searched as well as climbed from their parent's estimate.
        """
        waiting = [self._open(group, 0, rng) for group, rng in zip(groups, rngs, strict=True)]
        roots = [each.node for each in waiting]
        while offers := [(each, offer) for each in waiting if (offer := next(each.offers, None))]:
            fits = []
            for fitter, own in groupby(offers, lambda pair: pair[0].group.fitter):
                fits += fitter.fit_jointly(
                    [(each.group, [side]) for each, offer in own for side in offer.sides]
                )
            waiting = []
            for (each, offer), ([yes], [no]) in zip(offers, batched(fits, 2), strict=True):
                if search and not len(self.focus):
                    yes, no = (child.fitter.searched(each.group, child, each.rng) for child in (yes, no))
                if self._accept(each.group, offer, yes.loglik + no.loglik):
                    children = [self._open(child, each.depth + 1, each.rng) for child in (yes, no)]
                    each.node.split, each.node.gaps = offer.split, offer.gaps
                    each.node.children = [child.node for child in children]
                    waiting += children
                else:
                    waiting.append(each)
        return roots

    def grow_samples[T](
        self,
        draw: Callable[[T], tuple[np.ndarray, np.random.Generator]],
        items: Sequence[T],
        progress: bool | None,
        executor: Executor | None = None,
    ) -> list[Node]:
        """A tree for each item, on the people and with the random numbers that `draw` gives it."""

        def some(batch: Sequence[T]) -> list[Node]:
            samples, rngs = zip(*map(draw, batch), strict=True)
            return self.grow(self.fit(samples), rngs)

        batches = list(batched(items, max(1, self.fitter.target.batch // 3)))
        return list(chain(*run_each(some, batches, "Batches of trees", progress, executor)))

    def question(self, group: Group, rng: np.random.Generator) -> Question:
        """The predictors that can divide a group; in a forest, a random few of them."""
        cuts, weights, tried = {}, group.weights, self.options.tried
        for variable in rng.permutation(len(self.x)).tolist() if tried else range(len(self.x)):
            own = Cuts(
                self.x[variable, group.people], self.predictors[variable].ordered, weights, self.min_leaf
            )
            if own.possible:
                cuts[variable] = own
            if len(cuts) == tried:
                break
        return Question(group, cuts, self.focus, self.options.alpha, rng)

    def _open(self, group: Group, depth: int, rng: np.random.Generator) -> _Open:
        node = Node(len(group.people), len(group.people), group.point.tolist(), group.loglik)
        if depth >= (MAX_DEPTH if self.options.max_depth is None else self.options.max_depth):
            node.stopped = "depth limit"
        elif node.n < 2 * self.min_leaf:
            node.stopped = f"too few people for two leaves of {self.min_leaf}"
        else:
            group = group.narrowed()
        return _Open(node, group, depth, rng, iter(()) if node.stopped else self._offers(node, group, rng))

    def _offers(self, node: Node, group: Group, rng: np.random.Generator) -> Iterator[_Offer]:
        """The splits that the rule supports, best first. If none is taken, the node is told why."""
        question = self.question(group, rng)
        findings = self.rule(question)
        node.candidates = [finding.candidate for finding in findings]
        for candidate, _, divide in (finding for finding in findings if finding.earned):
            cuts, values = question.cuts[candidate.variable], self.x[candidate.variable, group.people]
            split = cuts.split(candidate.variable, divide())
            split.missing_yes = _missing_side(group, cuts.known, split.answers(values))
            yes = split.answers(values)
            log_p = (
                self.rule.differ(group, cuts.known, yes[cuts.known], self.local) if len(self.local) else 0.0
            )
            if log_p > np.log(_INVARIANCE_LEVEL):
                yield _Offer(
                    candidate, split, int((~cuts.known).sum()), [group.people[yes], group.people[~yes]]
                )
            else:
                candidate.verdict = _UNFITTED if np.isnan(log_p) else "breaks local invariance"
        rejected = [
            f"{self.predictors[each.variable].name}: {each.verdict}"
            for each in node.candidates
            if each.verdict
        ]
        if not question.cuts:
            node.stopped = f"no predictor gives two leaves of {self.min_leaf}"
        else:
            node.stopped = "; ".join(rejected) or (
                "no evidence for a split" if findings else "nothing left to test"
            )

    def _accept(self, group: Group, offer: _Offer, loglik: float) -> bool:
        """Judge a split by its children's fit. Its ratio and change in BIC are for the focus, if there is one."""
        split, before = offer.split, group.loglik
        if len(self.focus):
            before = 2 * group.fitter.fit_jointly([(group, offer.sides)], self.focus)[0][0].loglik
        split.likelihood_ratio = 2 * (loglik - before)
        split.delta_bic = group.count(self.focus) * math.log(len(group.people)) - split.likelihood_ratio
        if not math.isfinite(split.likelihood_ratio):
            offer.candidate.verdict = _UNFITTED
        elif self.options.rule == "bic" and split.delta_bic >= 0 and self.options.alpha < 1:
            offer.candidate.verdict = "BIC does not improve"
        else:
            offer.candidate.verdict = "chosen"
        return offer.candidate.verdict == "chosen"

    def estimate_honestly(self, root: Node, others: np.ndarray, rng: np.random.Generator) -> None:
        """Replace each node's estimate by one from people who had no part in choosing the splits."""
        groups = {id(root): self.fit([others])[0]}
        for node, people in root.members(self.x, others):
            fit = groups[id(node)]
            fitted = fit.loglik > -np.inf and len(fit.people) == len(people)
            node.n, node.n_fitted = node.n + len(people), len(people)
            node.point, node.loglik = (fit.point.tolist(), fit.loglik) if fitted else ([], 0.0)
            if node.split:
                values = self.x[node.split.variable, people]
                node.gaps, yes = node.gaps + int(np.isnan(values).sum()), node.split.answers(values)
                for child, own in zip(node.children, (people[yes], people[~yes]), strict=True):
                    start = fit if fitted else groups[id(root)]
                    groups[id(child)] = start
                    if len(own) > 1:
                        groups[id(child)] = self.fitter.searched(start, self.fitter.fit(start, [own])[0], rng)


def _missing_side(group: Group, known: np.ndarray, yes: np.ndarray) -> bool:
    """Whether people without the predictor join the yes side: the one they resemble, or else the larger."""
    if known.all():
        return bool(yes.mean() >= 0.5)
    z = whiten(group.scores @ group.space, group.weights)
    own, first, second = (
        np.average(z[part], 0, group.weights[part]) if z.size else 0
        for part in (~known, known & yes, known & ~yes)
    )
    return bool(np.linalg.norm(own - first) <= np.linalg.norm(own - second))
