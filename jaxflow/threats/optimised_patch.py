"""The worst patch for one pair: scout for places, race the best of them, and give the winner the rest."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxflow.arrays import Frames, Mask, Scalar, size_of
from jaxflow.data import GroundTruth
from jaxflow.defenses import Pipeline
from jaxflow.defenses.wrapping import scores_of
from jaxflow.ops.distances import unit_rms
from jaxflow.ops.loops import falling_rate, repeat
from jaxflow.threats.evasion import Evasion, evasion_of, penalty_share
from jaxflow.threats.noise import unmasked
from jaxflow.threats.patch_site import Budget, Site, Trials, with_patches
from jaxflow.threats.patterns import grey

_SCOUTING_SHARE = 0.15
_HEATS = ((4, 0.25), (2, 0.2))  # the places that stay in the race, and their share of the steps
_EVADING_SHARE = 0.7  # of the gradients behind a defense
_MOMENTUM = 0.7
_RATES, _EVADING_RATES = (0.12, 0.01), (0.06, 0.01)  # the first step and the last
_PROBE_CONTRAST = 0.5


def worst_patch(
    pipeline: Pipeline,
    frames: Frames,
    key: PRNGKeyArray,
    truth: GroundTruth | None = None,
    *,
    patch_size: int = 100,
    gradients: int = 100,
    patch_count: int = 1,
    square_patch: bool = False,
    patched_frames: str = "all",
    target: Any = None,
    reference: str = "truth",
) -> tuple[Frames, Mask]:
    """Optimise a patch and its position for this pair.

    Args:
        pipeline, frames, key, truth, target, reference: As for `linf`.
        patch_size: The diameter in pixels, or with `square_patch` the side.
        gradients: The backward passes for all patches together. A forward pass alone counts a third.
        patch_count: The number of patches, which are found one after another.
        patched_frames: all, first or second.

    Returns:
        The attacked frames, and the pixels that no patch covers.
    """
    shape: dict[str, Any] = {"patch_size": patch_size, "patch_count": patch_count, "square_patch": square_patch}
    budget, goal = Budget("gradients", gradients), {"target": target, "reference": reference}
    return with_patches(_search, budget, pipeline, frames, key, truth, patched_frames=patched_frames, **shape, **goal)


def _search(site: Site, key: PRNGKeyArray, flows: int) -> Trials:
    """Spend the work of so many flows. Behind a defense, one race evades its detection and another goes through it."""
    scouting = max(round(_SCOUTING_SHARE * flows), 1)
    # A detector would remove every probe alike, so only the undefended network tells the places apart.
    scouted, flows = site._replace(pipeline=site.pipeline.undefended).scout(key, scouting), flows - scouting
    starts = _apart(scouted, _HEATS[0][0])
    probes = starts._replace(colours=0.5 + _PROBE_CONTRAST * (starts.colours - 0.5))
    if site.pipeline.defense is None:
        return _race(site, probes, flows // 3, None)
    scored = bool(scores_of(site.pipeline.defense))
    evasion = evasion_of(size_of(site.threat.alpha), scored)
    plain = starts._replace(colours=jnp.broadcast_to(grey(size_of(site.threat.alpha), scored), starts.colours.shape))
    evading_steps = int(_EVADING_SHARE * flows) // 4  # Each also takes a flow through the defense.
    found = _race(site, plain, evading_steps, evasion), _race(site, probes, (flows - 4 * evading_steps) // 3, None)
    both = jax.tree.map(lambda *values: jnp.stack(values), *found)
    return both.pick(both.scores.argmax())


def _apart(trials: Trials, count: int) -> Trials:
    """The best trials that lie at least half a patch from any better one that was taken."""
    scores, taken = trials.scores, []
    for _ in range(count):
        taken.append(scores.argmax())
        near = jnp.abs(trials.corners - trials.corners[taken[-1]][None]).max(-1) < trials.colours.shape[1] / 2
        scores = jnp.where(near, -jnp.inf, scores)
    return trials.pick(jnp.stack(taken))


class _Race(NamedTuple):
    best: Trials  # for each place
    colours: Array
    momenta: Array
    ranking: Array  # of the places, as the current heat began
    evidence: Any  # what the evasion has learned about the defense


def _race(site: Site, starts: Trials, steps: int, evasion: Evasion | None) -> Trials:
    ranks, ages, starts_heat = map(jnp.asarray, _turns(steps))
    progress, rates = ages / jnp.maximum(ages.max(), 1), _EVADING_RATES if evasion else _RATES

    def step(index: Any, race: _Race) -> _Race:
        ranking = jnp.where(starts_heat[index], jnp.argsort(-race.best.scores), race.ranking)
        place = ranking[ranks[index]]
        colours, corner, evidence = race.colours[place], race.best.corners[place], race.evidence
        if evasion:
            gradient, evidence = _evading_gradient(site, colours, corner, evasion, evidence, progress[index])
            score = site.score(colours, corner)
        else:
            score, gradient = _gradient(site._replace(key=jax.random.fold_in(site.key, index)), colours, corner)
        momentum = _MOMENTUM * race.momenta[place] + unit_rms(gradient)
        stepped = jnp.clip(colours + falling_rate(*rates, progress[index]) * jnp.sign(momentum), 0, 1)
        best = race.best.keeping(place, Trials(score, colours, corner))
        return _Race(best, race.colours.at[place].set(stepped), race.momenta.at[place].set(momentum), ranking, evidence)

    unscored = starts._replace(scores=jnp.full_like(starts.scores, -jnp.inf))
    momenta, ranking = jnp.zeros_like(starts.colours), jnp.arange(len(starts.scores), dtype=jnp.int32)
    best = repeat(
        step, _Race(unscored, starts.colours, momenta, ranking, evasion.init() if evasion else ()), steps
    ).best
    return best.pick(best.scores.argmax())


def _turns(steps: int) -> tuple[np.ndarray, ...]:
    """For each step: the rank of the place that takes it, the steps that it has had, and whether a heat starts."""
    heats = [(places, int(share * steps / places)) for places, share in _HEATS]
    heats.append((1, steps - sum(places * rounds for places, rounds in heats)))
    turns, age = [], 0
    for places, rounds in heats:
        turns += [(rank, age + one, rank == one == 0) for one in range(rounds) for rank in range(places)]
        age += rounds
    return tuple(map(np.array, zip(*turns, strict=True)))


def _gradient(site: Site, colours: Array, corner: Array) -> tuple[Scalar, Array]:
    frames, pull_back, visible = jax.vjp(lambda colours: site.paste(colours, corner), colours, has_aux=True)
    pipeline = site.pipeline.with_matching_gradient
    score, *gradients = pipeline.gradients(site.goal.within(visible), frames, site.key, site.clean)
    own = pull_back(gradients[0])[0]
    return score, own if site.pipeline.defense is None else unmasked(own, pull_back(gradients[1])[0])


def _evading_gradient(
    site: Site, colours: Array, corner: Array, evasion: Evasion, evidence: Any, progress: Array
) -> tuple[Array, Any]:
    """The gradient of the logarithm of the undefended damage, less that of a penalty on being detected."""
    score, gradient = _gradient(site._replace(pipeline=site.pipeline.undefended), colours, corner)
    detection, seen = _detection_gradient(colours, corner, site, evasion, evidence)
    return gradient / (jnp.abs(score) + 1e-3) - penalty_share(progress) * detection, evasion.learn(evidence, seen)


@jax.jit
def _detection_gradient(colours: Array, corner: Array, site: Site, evasion: Any, evidence: Any) -> tuple[Array, Any]:
    def penalty(colours: Array) -> tuple[Scalar, Any]:
        frames, visible = site.paste(colours, corner)
        return evasion(evidence, site.pipeline, (frames, site.key, site.clean), visible)

    return jax.grad(penalty, has_aux=True)(colours)
