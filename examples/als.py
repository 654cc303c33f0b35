"""A recommender by alternating least squares, on generated ratings. It runs on any runner.

python examples/als.py --rounds=5 --runner=OnyxRunner --onyx_policy=pado
"""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import AsList
from numpy.typing import NDArray

Array = NDArray[Any]

TASTES = 8  # How many hidden tastes decide the generated ratings.
NOISE = 0.1
REGULARISATION = 0.01


@dataclass(frozen=True)
class Problem:
    users: int = 2000
    items: int = 500
    ratings_per_user: int = 50
    rank: int = TASTES
    rounds: int = 5
    blocks: int = 16  # Users, and items, are solved a block at a time.


class Ratings(NamedTuple):
    """Seen from one side: `own` are users and `other` items, or the reverse."""

    own: Array
    other: Array
    stars: Array

    def take(self, which: Array) -> "Ratings":
        return Ratings(*(column[which] for column in self))

    def rows(self) -> Iterator[tuple[int, Array, Array]]:
        """For each of its own, in a sorted block."""
        ids, starts = np.unique(self.own, return_index=True)
        others, stars = (np.split(column, starts[1:]) for column in (self.other, self.stars))
        return zip(ids.tolist(), others, stars, strict=True)


class Factors(NamedTuple):
    ids: Array
    vectors: Array
    squared_error: float = 0.0
    ratings: int = 0


def generate(shard: int, problem: Problem) -> Ratings:
    qualities = np.random.default_rng(0).normal(size=(problem.items, TASTES)) / np.sqrt(TASTES)
    rng, each = np.random.default_rng([1, shard]), min(problem.ratings_per_user, problem.items)
    users = np.arange(shard, problem.users, problem.blocks)
    items = np.array([rng.choice(problem.items, each, replace=False) for _ in users])
    stars = np.einsum("ut,uit->ui", rng.normal(size=(len(users), TASTES)), qualities[items])
    stars += rng.normal(scale=NOISE, size=stars.shape)
    return Ratings(
        users.repeat(each).astype(np.int32), items.ravel().astype(np.int32), stars.ravel()
    )


def cut(ratings: Ratings, blocks: int) -> Iterator[tuple[int, Ratings]]:
    block_of = ratings.own % blocks
    return ((block, ratings.take(block_of == block)) for block in np.unique(block_of).tolist())


def join(_: int, pieces: Iterable[Ratings]) -> Ratings:
    ratings = Ratings(*map(np.concatenate, zip(*pieces, strict=True)))
    return ratings.take(np.lexsort((ratings.other, ratings.own)))


def guess(ratings: Ratings, rank: int) -> Factors:
    ids = np.unique(ratings.own)
    return Factors(ids, np.random.default_rng([2, ids[0]]).normal(size=(len(ids), rank)) / rank)


def table(blocks: Sequence[Factors]) -> Array:
    size = 1 + max(block.ids[-1] for block in blocks)
    vectors = np.zeros((size, blocks[0].vectors.shape[1]))
    for block in blocks:
        vectors[block.ids] = block.vectors
    return vectors


def solve(ratings: Ratings, fixed: Sequence[Factors]) -> Factors:
    """The best vectors for one side, while the other side's stay fixed."""
    known = table(fixed)
    penalty = REGULARISATION * np.eye(known.shape[1])
    solved, squared_error = {}, 0.0
    for own, others, stars in ratings.rows():
        rated = known[others]
        solved[own] = np.linalg.solve(rated.T @ rated + len(stars) * penalty, rated.T @ stars)
        squared_error += float(np.square(rated @ solved[own] - stars).sum())
    ids, vectors = np.array(list(solved)), np.array(list(solved.values()))
    return Factors(ids, vectors, squared_error, len(ratings.stars))


def root_mean_square(number: int, sums: Iterable[tuple[float, int]]) -> tuple[int, float]:
    squared_error, ratings = np.sum(sorted(sums), axis=0)
    return number, float(np.sqrt(squared_error / ratings))


def recommend(ratings: Ratings, items: Sequence[Factors]) -> Iterator[tuple[int, int]]:
    """Each user's best item among those that they have not rated."""
    known = table(items)
    for (user, rated, _), vector in zip(ratings.rows(), solve(ratings, items).vectors, strict=True):
        scores = known @ vector
        scores[rated] = -np.inf
        yield user, int(scores.argmax())


def train(pipeline: beam.Pipeline, problem: Problem) -> tuple[Any, Any]:
    """Returns each round's error, and each user's recommendation."""
    shards = pipeline | beam.Create(range(min(problem.blocks, problem.users)))
    ratings = shards | beam.Map(generate, problem)
    flipped = ratings | "Flip" >> beam.Map(lambda r: Ratings(r.other, r.own, r.stars))
    by_user, by_item = (
        side
        | f"Cut by {name}" >> beam.FlatMap(cut, problem.blocks)
        | f"Group by {name}" >> beam.GroupByKey()
        | f"Join by {name}" >> beam.MapTuple(join)
        for name, side in (("user", ratings), ("item", flipped))
    )
    items, sums = by_item | beam.Map(guess, problem.rank), []
    for number in range(1, problem.rounds + 1):
        users = by_user | f"Users {number}" >> beam.Map(solve, AsList(items))
        items = by_item | f"Items {number}" >> beam.Map(solve, AsList(users))
        measure = beam.Map(lambda found, n: (n, (found.squared_error, found.ratings)), number)
        sums.append(items | f"Error {number}" >> measure)
    errors = sums | beam.Flatten() | beam.GroupByKey() | beam.MapTuple(root_mean_square)
    return errors, by_user | "Recommend" >> beam.FlatMap(recommend, AsList(items))


def show(errors: list[tuple[int, float]], recommendations: list[tuple[int, int]]) -> None:
    for number, error in sorted(errors):
        print(f"Round {number}: error {error:.4f}")
    for user, item in sorted(recommendations)[:3]:
        print(f"User {user} may like item {item}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for option in fields(Problem):
        parser.add_argument(f"--{option.name}", type=int, default=option.default)
    options, flags = parser.parse_known_args()
    if min(vars(options).values()) < 1:
        parser.error("every size must be 1 or more")
    with beam.Pipeline(argv=flags) as pipeline:
        errors, recommendations = train(pipeline, Problem(**vars(options)))
        _ = errors | beam.combiners.ToList() | beam.Map(show, AsList(recommendations))


if __name__ == "__main__":
    main()
