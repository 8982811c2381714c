"""SVI's closed-form updates, in the cases where they are exact, against the NumPyro model's log density."""

from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import special

from bayes_cozinb.generative import process
from bayes_cozinb.generative.distributions import GatedNegativeBinomial
from bayes_cozinb.generative.structure import Cells
from bayes_cozinb.inference import svi_step
from bayes_cozinb.inference.guide import Normals, flatten
from bayes_cozinb.posterior import local
from bayes_cozinb.posterior.batches import Batch, Block, block_genes
from bayes_cozinb.posterior.encoder import Encoder
from bayes_cozinb.posterior.prediction import from_tables, to_tables
from tests.inference import tiny

NAME, FACTORS = "default", 4
ROWS = np.arange(tiny.TUMORS, dtype=np.int32)
PROBES = np.array([0, 1, 3, 2, 3, 4])  # one gene on each tumor's panel
OTHERS = np.array([[2, 0, 1, 0], [0, 0, 0, 3], [1, 4, 0, 0], [0, 0, 0, 0], [0, 1, 2, 1], [7, 0, 0, 0]])
PHI = np.float32(
    [[0.3, 0.3, 0.1, 0.2, 0.1], [0.1, 0.2, 0.4, 0.1, 0.2], [0.6, 0, 0.1, 0.3, 0], [0.1, 0, 0.4, 0.5, 0]]
)

assign = tiny.quick_jit(local.assign)
responsibilities = tiny.quick_jit(local.responsibilities)
count_posterior = tiny.quick_jit(local.count_posterior)


@cache
def setting():
    """One mutation for each tumor, in its gene of `PROBES`; and the tumors' positions."""
    structure, design, _ = tiny.case(NAME)
    sites, blocks, phi = tiny.upper(NAME, tiny.typical_draw(NAME)), [], []
    for (genes, _), table in zip(block_genes(structure), to_tables(structure, PHI), strict=True):
        hit = PROBES[:, None] == genes
        blocks.append(Block(ROWS, np.int32(hit.argmax(1))[:, None], np.float32(hit.any(1))[:, None]))
        phi.append(table[blocks[-1].gene])
    batch = Batch(tuple(blocks), design.covariates, design.panel, ROWS)
    problem = local.Problem(structure, sites, batch, tuple(phi), np.log(process.exposure(PHI, design)))
    return problem, np.column_stack([sites["logit_p"], sites["h"]])


def model(n, **changed):
    """The collapsed model's log density and its gradient."""
    problem = setting()[0]
    given = problem.batch.covariates, np.float32(n), problem.log_exposure, problem.sites | changed
    return jax.device_get(tiny.collapsed_with_slope(problem.structure, *given))


def by_position(slope):
    return np.column_stack([slope["logit_p"], slope["h"]])


@cache
def silent_gates():
    """Log odds of ``b`` given ``n = 0``: the chance of ``n = 0`` is the shut gate's plus the open one's."""
    problem = setting()[0]
    logits = np.asarray(tiny.law_of(problem.structure, problem.sites, problem.batch.covariates)[0], float)
    odds = np.full(logits.shape, local.CERTAIN)
    for j, k in np.ndindex(tiny.TUMORS, 2):
        n = np.ones(logits.shape)
        n[j, 2 + k] = 0
        slope = model(n)[1]["logit_pi"][k] - model(np.ones(logits.shape))[1]["logit_pi"][k]
        odds[j, 2 + k] = special.logit(1 + slope)  # the slope in the logit is P(b = 1 | n) - P(b = 1)
    return odds


def hard(n):
    """Tumors whose mutations are assigned for certain."""
    mean, n = setting()[1], np.float32(n)
    gate = np.float32(np.where(n > 0, local.CERTAIN, silent_gates()))
    return local.Tumors(mean, np.full_like(mean, 4.0), gate, n, n, 0 * n)


def next_factor(others):
    """For each tumor, the model's weight for each factor giving it one more mutation, and the genes' part."""
    added = np.eye(others.size).reshape(-1, *others.shape)
    ratios = np.exp([model(others + one)[0] - model(others)[0] for one in added]).reshape(others.shape)
    return (others + 1) * ratios, PHI.T[PROBES] / np.exp(setting()[0].log_exposure)


def unassigned(presence=False):
    problem = setting()[0]
    pairs = zip(problem.batch.blocks, problem.phi, strict=True)
    return tuple(local.empty_shares(block, phi.shape[-1], presence, np) for block, phi in pairs)


def per_probe(values):
    """From each block's (chunks, 1, its factors) to (tumors, factors)."""
    parts = [block.count * v[:, 0] for block, v in zip(setting()[0].batch.blocks, values, strict=True)]
    return sum(np.pad(part, ((0, 0), (0, FACTORS - part.shape[1]))) for part in parts)


def normalized(weights):
    return weights / weights.sum(-1, keepdims=True)


def one_mutation_error(problem):
    """Assignments, gates and the leave-one-out score, on the first visit and on a second."""
    tumors, shares, errors = hard(0 * OTHERS), unassigned(), []
    pull, genes = next_factor(0 * OTHERS)
    chance = normalized(pull * genes)
    opened = chance + (1 - chance) * special.expit(tumors.gate)
    for _ in range(2):
        tumors, shares, score = assign(problem, tumors, shares)
        pairs = zip(problem.batch.blocks, shares, strict=True)
        found = [responsibilities(problem.structure, block, cells, tumors.gate) for block, cells in pairs]
        errors += [per_probe(jax.device_get(found)) - chance, special.expit(tumors.gate) - opened]
        if len(errors) == 2:
            errors.append(score - np.log((normalized(pull) * genes).sum(1)).sum())
    return max(abs(np.asarray(error)).max() for error in errors)


def test_with_one_mutation_the_local_update_is_the_exact_posterior():
    problem = setting()[0]
    assert one_mutation_error(problem) < 1e-3
    assert one_mutation_error(problem._replace(log_exposure=0 * problem.log_exposure)) > 1e-2


def test_a_change_to_the_models_density_alone_is_caught(monkeypatch):
    silent_gates()
    right = GatedNegativeBinomial.log_prob
    monkeypatch.setattr(GatedNegativeBinomial, "log_prob", lambda law, n: right(law, n) - 0.1 * law.r * n)
    changed = tiny.quick_jit(jax.value_and_grad(tiny.collapsed_log_density, argnums=4))
    monkeypatch.setattr(tiny, "collapsed_with_slope", changed)
    assert one_mutation_error(setting()[0]) > 1e-2


def test_given_hard_assignments_a_mutation_takes_the_models_conditional():
    """The mutation sits in the first factor, and must be taken out of it before it is placed."""
    first = np.float32(np.arange(FACTORS) == 0)
    old = tuple(s._replace(share=s.share + first[: s.share.shape[-1]]) for s in unassigned())
    tumors = hard(OTHERS + first)
    share = per_probe([np.asarray(s.share) for s in assign(setting()[0], tumors, old)[1]])
    gate = special.expit(tumors.gate)
    exact = normalized(np.prod(next_factor(OTHERS), axis=0))
    np.testing.assert_allclose(gate * share / (gate * share + 1 - share), exact, atol=1e-3)


def test_a_presence_call_stands_for_the_models_mean_count_given_that_it_is_positive():
    rate = np.prod(next_factor(OTHERS), axis=0).sum(1)
    shares = assign(setting()[0], hard(OTHERS), unassigned(presence=True))[1]
    repeats = per_probe([np.asarray(s.repeats)[..., None] for s in shares])[:, 0]

    @tiny.quick_jit
    def mean_count(rate):
        counts = np.arange(1, 100)[:, None]
        given = process.emission(rate, False).log_prob(counts) - process.emission(rate, True).log_prob(1)
        return (counts * jnp.exp(given)).sum(0)

    np.testing.assert_allclose(1 + repeats, mean_count(rate), rtol=1e-3)


@tiny.quick_jit
def expected_with_slope(problem, position, counts):
    return jax.value_and_grad(lambda at: local.expected_log_density(problem, at, counts).sum())(position)


def test_given_hard_counts_the_expected_log_density_is_the_models():
    problem, position = setting()
    counts, gaps = count_posterior(problem, hard(OTHERS)), []
    for at in (position, position + np.float32(0.4)):
        value, slope = expected_with_slope(problem, at, counts)
        exact, exact_slope = model(OTHERS, logit_p=at[:, 0], h=at[:, 1:])
        np.testing.assert_allclose(slope, by_position(exact_slope), atol=2e-3)
        gaps.append(float(value - exact))
    assert gaps[0] == pytest.approx(gaps[1], abs=2e-3)  # the shared sites' prior


@pytest.mark.parametrize("apart", [0.0, 1.0])
def test_given_soft_counts_its_gradient_is_the_mean_of_the_models(apart):
    problem, position = setting()
    counts = jax.device_get(count_posterior(problem, hard(OTHERS)))
    nodes, chances = np.float32([OTHERS + 1, OTHERS + 4]), np.float32([0.3, 0.2])
    counts = counts._replace(
        nodes=nodes, weights=chances[:, None, None] + 0 * nodes, apart=counts.apart + apart
    )
    exact = sum(
        w * by_position(model(n)[1]) for w, n in zip([0.5, *chances], [0 * OTHERS, *nodes], strict=True)
    )
    np.testing.assert_allclose(expected_with_slope(problem, position, counts)[1], exact, atol=2e-3)


def test_the_three_points_keep_the_mean_and_variance_of_a_soft_count():
    problem, count = setting()[0], np.float32(3 * OTHERS + 5)
    tumors = hard(count)._replace(square=count / 2, gate=0 * count)
    counts = jax.device_get(count_posterior(problem, tumors))
    variance = tiny.quick_jit(local.count_variance)(tumors, np.exp(problem.sites["log_r"]))
    mean, square = ((2 * counts.weights * counts.nodes**power).sum(0) for power in (1, 2))
    np.testing.assert_allclose(mean, count, rtol=1e-3)
    np.testing.assert_allclose(square - mean**2, variance, rtol=1e-2)


def test_the_position_settles_where_the_models_mirrored_gradients_cancel():
    problem, tumors, reposition = setting()[0], hard(OTHERS), tiny.quick_jit(local.reposition)
    signs = np.float32([1, 1, -1, 1, -1])

    def slopes(tumors):
        points = np.asarray(tumors.mean) + np.multiply.outer([1, -1], signs / np.sqrt(tumors.precision))
        return [by_position(model(OTHERS, logit_p=at[:, 0], h=at[:, 1:])[1]) for at in np.float32(points)]

    assert abs(sum(slopes(tumors))).max() > 1
    for _ in range(300):
        tumors = reposition(problem, tumors, signs)
    ahead, behind = slopes(tumors)
    np.testing.assert_allclose(ahead + behind, 0, atol=1e-2)
    precision = np.asarray(tumors.precision)
    curvature = (behind - ahead) * signs * precision**0.5 / 2
    np.testing.assert_allclose(curvature[curvature > 1], precision[curvature > 1], rtol=1e-2)


def test_the_objective_has_the_models_gradient_and_scales_a_batch_to_the_cohort():
    problem, tumors = setting()[0], hard(OTHERS)
    shapes = tiny.case(NAME).shapes[:-2]
    loc = flatten(shapes, problem.sites)
    learned = svi_step.Learned(Normals(loc, np.full_like(loc, -25.0)), (), Encoder())
    gradient = tiny.quick_jit(jax.grad(svi_step.objective), static_argnums=2)
    key, noise = np.uint32([0, 1]), 0 * tumors.mean
    prior, whole, tripled = (
        jax.device_get(
            gradient(learned, key, shapes, problem, tumors, noise, np.float32(0 * ROWS + w)).normals
        )
        for w in (0, 1, 3)
    )
    np.testing.assert_allclose(-whole.loc, flatten(shapes, model(OTHERS)[1]), atol=5e-3)
    np.testing.assert_allclose(tripled.loc - prior.loc, 3 * (whole.loc - prior.loc), atol=1e-3)
    assert abs(whole.loc - prior.loc).max() > 1
    np.testing.assert_allclose(whole.log_scale, -1, atol=1e-3)  # the entropy of a Normal


def fixed_for(structure, masks):
    prior, rate = (to_tables(structure, np.float32(dense)) for dense in structure.weight_prior())
    on_blocks = () if masks is None else tuple(masks[:, genes] for genes, _ in block_genes(structure))
    known = {"structure": structure, "prior": prior, "rate": rate, "start": tuple(0 * p for p in prior)}
    known |= {"masks": on_blocks, "used": np.ones(FACTORS, np.float32)}
    return svi_step.Fixed(**dict.fromkeys(svi_step.Fixed._fields) | known)


mean_loadings = tiny.quick_jit(svi_step.mean_loadings)


@tiny.quick_jit
def loadings_slope(structure, design, weights, theta, counts):
    """The gradient in the log weights, given each factor's own counts, which tumor 0's panel can all hold."""

    def density(sites):
        sites = sites | {"log_concentration": jnp.zeros(2)}  # where SVI holds it
        phi = handlers.substitute(process.loadings, sites)(structure)
        total = log_density(process.loadings, (structure,), {}, sites)[0]
        for k, genes in enumerate([np.arange(tiny.GENES)] * 2 + [structure.focal_genes] * 2):
            cells = Cells(0 * genes, genes, counts[k, genes])
            total += process.sparse_log_likelihood(theta[:, k, None], phi[k, None], design, cells, False)
        return total

    broad, focal = weights[:2], weights[2:, structure.focal_genes]
    with numpyro.validation_enabled(False):  # expected counts are not whole
        return jax.grad(density)({"log_broad_weight": jnp.log(broad), "log_focal_weight": jnp.log(focal)})


@pytest.mark.parametrize("masked", [False, True])
def test_the_mean_loadings_are_where_the_models_natural_gradient_vanishes(masked):
    """Exact when the weights' means sum to one, so the counts are made to move them along the simplex."""
    structure, design, _ = tiny.case(NAME)
    design = design if masked else design._replace(masks=np.ones_like(design.masks))
    (shape, rate), rng = structure.weight_prior(), np.random.default_rng(0)
    theta, weights = np.float32(rng.uniform(5, 10, OTHERS.shape)), shape / rate
    for k in range(FACTORS):
        limits = np.vstack([np.ones(tiny.GENES), rate[k], np.diag(shape[k] == 0)])
        weights[k] += 0.04 * np.linalg.svd(limits)[2][-1]
    counts = np.float32(weights * (rate + theta.T @ design.masks[design.panel]) - shape)
    activity = np.float32(np.eye(3)[design.panel].T @ theta) if masked else None

    def slope(counts_used):
        fixed = fixed_for(structure, design.masks if masked else None)
        tables = mean_loadings(fixed, to_tables(structure, counts_used), activity, 0.0)[1]
        found = loadings_slope(structure, design, from_tables(structure, tables), theta, counts)
        return max(abs(np.asarray(part)).max() for part in found.values())

    assert slope(counts) < 1e-3
    assert slope(counts + (counts > 0)) > 0.1


def test_the_cavity_is_the_loadings_without_the_cells_own_mutation():
    """With Dirichlet loadings and hard assignments, the model's gradient without it vanishes there."""
    structure, design, _ = tiny.case(NAME)
    structure = replace(structure, broad_rate=0 * structure.broad_rate + structure.broad_prior.sum())
    design, batch = design._replace(masks=np.ones_like(design.masks)), setting()[0].batch
    counts, factor = np.float32(np.ceil(10 * PHI)), np.array([2, 1, 3, 0, 2, 0])
    shapes, tables = mean_loadings(fixed_for(structure, None), to_tables(structure, counts), None, 0.0)
    own = np.eye(FACTORS, dtype=np.float32)[factor, None]
    own = tuple(
        b.count[..., None] * own[..., : t.shape[1]] for b, t in zip(batch.blocks, tables, strict=True)
    )
    seen = per_probe(jax.device_get(tiny.quick_jit(svi_step.cavity)(batch, shapes, tables, own)))
    for j in ROWS:
        others = counts.copy()
        others[factor[j], PROBES[j]] -= 1
        phi = from_tables(
            structure, mean_loadings(fixed_for(structure, None), to_tables(structure, others), None, 0.0)[1]
        )
        slope = loadings_slope(structure, design, phi, np.ones(OTHERS.shape, np.float32), others)
        assert max(abs(np.asarray(part)).max() for part in slope.values()) < 1e-3
        np.testing.assert_allclose(seen[j], phi[:, PROBES[j]], rtol=1e-4)
