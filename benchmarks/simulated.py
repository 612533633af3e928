"""Simulated panels for the benchmarks, drawn with NumPy alone."""

import numpy as np
import pandas as pd


def long_form(y, times, **per_person):
    """People by waves to a long table with columns id, t and y."""
    people, waves = y.shape
    columns = {name: np.repeat(values, waves) for name, values in per_person.items()}
    times = np.broadcast_to(times, y.shape).ravel()
    return pd.DataFrame({"id": np.repeat(np.arange(people), waves), "t": times, "y": y.ravel(), **columns})


def draw_classes(logits, rng):
    return np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)


def delinquency(people, seed):
    """Three ZIP classes at ages 10 to 24, with parameters near those of the Cambridge study."""
    rng, age = np.random.default_rng(seed), np.arange(10, 25)
    x = rng.random((people, 2)) < [0.3, 0.23]
    classes = draw_classes([0, -1.9, -3.8] + x @ np.array([[0, 1.3, 1.9], [0, 0.7, 1.3]]), rng)
    peak, at, bend = np.array([[-4.0, 17.5, 0.044], [-0.9, 17.8, 0.045], [0.25, 17.0, 0.028]])[classes].T
    rate = np.exp(peak[:, None] - bend[:, None] * (age - at[:, None]) ** 2)
    y = rng.poisson(rate) * (rng.random(rate.shape) > 0.2)
    return long_form(y, age, daring=x[:, 0] * 1, poor_rearing=x[:, 1] * 1)


def linear_growth(people, seed, waves=6, own_times=False):
    """Three normal classes with a random intercept (sd 1) and slope (sd 0.2), and errors of sd 1."""
    rng = np.random.default_rng(seed)
    times = np.linspace(0, 5, waves) + own_times * rng.uniform(-2, 2, (people, waves)) / waves
    classes = rng.choice(3, people, p=[0.5, 0.3, 0.2])
    start = np.array([0, 3, 6])[classes] + rng.normal(size=people)
    slope = np.array([0, 1, -0.5])[classes] + rng.normal(0, 0.2, people)
    return long_form(start[:, None] + slope[:, None] * times + rng.normal(size=(people, waves)), times)


def register(people, family, seed, waves=10):
    """Low, high, rising and falling classes, which a continuous and a binary covariate predict."""
    rng, times = np.random.default_rng(seed), np.linspace(0, 9, waves)
    x, female = rng.normal(size=people), rng.integers(2, size=people)
    classes = draw_classes(
        np.array([0, -1, -0.7, -0.5])
        + np.outer(x, [0, 0.8, 0.3, -0.4])
        + np.outer(female, [0, -0.5, 0.4, 0]),
        rng,
    )
    start, slope = np.array([[-1.5, 0], [1, 0], [-1.5, 0.28], [1, -0.28]])[classes].T
    if family == "zip":
        y = rng.poisson(np.exp(start[:, None] + slope[:, None] * times)) * (
            rng.random((people, waves)) > 0.15
        )
    else:
        start, slope = start + rng.normal(0, 0.5, people), slope + rng.normal(0, 0.05, people)
        y = start[:, None] + slope[:, None] * times + rng.normal(0, 0.8, (people, waves))
    return long_form(y, times, x=x, female=female)


def cohort(people, waves, classes, covariates, family, uneven, seed):
    """A study with dropout, continuous risk factors x1, x2, ..., a second outcome y2 and a later one, `distal`."""
    rng, angle = np.random.default_rng(seed), 2 * np.pi * (np.arange(classes) + 0.3) / classes
    x = rng.normal(size=(people, covariates))
    k = draw_classes(x[:, :5] @ rng.normal(0, 0.4, (min(covariates, 5), classes)), rng)
    times = (np.arange(waves) + uneven * rng.uniform(-0.4, 0.4, (people, waves))) * 10 / waves
    size = 0.45 * classes * (1 if family == "zip" else 1.3)
    eta = size * (np.cos(angle)[k, None] + np.sin(angle)[k, None] * (times - 5) / 4)
    y = {
        "normal": lambda: eta + rng.normal(0, 0.5, (people, 1)) * uneven + rng.normal(size=eta.shape),
        "zip": lambda: rng.poisson(np.exp(eta / 2)) * (rng.random(eta.shape) > 0.2),
        "bernoulli": lambda: (eta > rng.logistic(size=eta.shape)) * 1,
    }[family]()
    columns = {f"x{j + 1}": column for j, column in enumerate(x.T)}
    data = long_form(y, times, distal=k + rng.normal(size=people), **columns)
    data["wave"] = np.tile(np.arange(waves), people)
    data["y2"] = rng.normal(np.where(k % 2, 1.0, -1.0)[data["id"]] * data["t"] / 5)
    last = np.where(rng.random(people) < 0.25, rng.integers(waves // 2, waves, people), waves)
    return data[data["wave"] <= last[data["id"]]].reset_index(drop=True)
