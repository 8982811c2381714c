"""What the user chooses, and the hyperparameters that each preset stands for."""

from dataclasses import dataclass
from numbers import Integral

from bayes_cozinb.errors import InputError

MOST_FACTORS = 500


@dataclass(frozen=True)
class Preset:
    """Hyperparameters. Every Gamma is given as (shape, rate)."""

    truncation: int
    kernel: str
    generalized: bool  # background-centred loadings, burden terms and the decoder's linear term
    gamma0: tuple[float, float]
    r_rate: float
    pi_mass: float  # pi ~ Beta(mass * mean, mass * (1 - mean))
    pi_mean: float | None  # None: 1 / K
    p_shape: float | None  # p ~ Beta(shape, shape); None: learned
    location_sd: float
    dimensions: int
    encoder: tuple[int, ...]
    decoder: tuple[int, ...]
    network_rate: float


PRESETS = {
    "default": Preset(
        truncation=64,
        kernel="linear",
        generalized=True,
        gamma0=(6.0, 4.0),
        r_rate=0.2,
        pi_mass=4.0,
        pi_mean=0.25,
        p_shape=None,
        location_sd=0.8,
        dimensions=4,
        encoder=(64, 64),
        decoder=(16, 16),
        network_rate=3e-3,
    ),
    "paper": Preset(
        truncation=100,
        kernel="neural",
        generalized=False,
        gamma0=(0.001, 0.001),
        r_rate=1.0,
        pi_mass=1.0,
        pi_mean=None,
        p_shape=0.001,
        location_sd=1.0,
        dimensions=20,
        encoder=(1000, 1000, 1000),
        decoder=(80, 80, 80),
        network_rate=1e-3,
    ),
}


@dataclass(frozen=True)
class Settings:
    """The choices that define the model. Build it with `choose`, which checks them."""

    preset: str
    factors: int  # the truncation level
    kernel: str
    gates: bool
    covariates: tuple[str, ...]

    @property
    def hyper(self) -> Preset:
        return PRESETS[self.preset]


def choose(
    preset: str = "default",
    factors: int | None = None,
    kernel: str | None = None,
    gates: bool = True,
    covariates: str | tuple[str, ...] | list[str] | None = None,
) -> Settings:
    """Fill in the preset's defaults, and refuse impossible settings."""
    require_one_of("preset", preset, tuple(PRESETS))
    hyper = PRESETS[preset]
    kernel = hyper.kernel if kernel is None else kernel
    factors = hyper.truncation if factors is None else factors
    require_one_of("kernel", kernel, ("linear", "neural"))
    require_whole("factors", factors, 1 if hyper.generalized else 2, MOST_FACTORS)
    names = (covariates,) if isinstance(covariates, str) else tuple(dict.fromkeys(covariates or ()))
    if names and not gates:
        raise InputError("Covariates act on the gates, so they cannot be used with gates=False.")
    return Settings(preset, int(factors), kernel, bool(gates), names)


def require_one_of(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")


def require_whole(name: str, value: object, least: int, most: int = 2**31 - 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}.")
