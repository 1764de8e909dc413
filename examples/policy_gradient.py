"""Learn to cross a maze by policy gradient, with the moves into walls masked."""

from collections import deque
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from absl import app, flags

import jaxdist

OUT = flags.DEFINE_string("out", "build/examples", "The folder to write the figure to.")
MAZE = [
    "...#...",
    ".#.#.#.",
    ".#...#.",
    ".###.#.",
    "...#...",
    ".#...#G",
]
MOVES = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
CELLS = [(y, x) for y, row in enumerate(MAZE) for x, sign in enumerate(row) if sign != "#"]
GOAL = next(cell for cell, (y, x) in enumerate(CELLS) if MAZE[y][x] == "G")
# The cell that each move leads to, or -1 for a wall.
NEXT = np.array(
    [
        [CELLS.index(to) if (to := (y + dy, x + dx)) in CELLS else -1 for dy, dx in MOVES]
        for y, x in CELLS
    ]
)
ENVIRONMENTS, HORIZON, UPDATES = 512, 30, 400
DISCOUNT, ENTROPY_BONUS = 0.9, 0.002
OPTIMIZER = optax.adam(0.05)


def policy(params, cell):
    allowed = jnp.asarray(NEXT)[cell] >= 0
    return jaxdist.Categorical(logits=jnp.where(allowed, params["logits"][cell], -jnp.inf))


def episode_loss(params, key):
    """Play one episode from a random cell, and return the REINFORCE loss and the mean return."""

    def step(cell, key):
        distribution = policy(params, cell)
        move, log_prob = distribution.sample_and_log_prob(key)
        after = jnp.where(cell == GOAL, GOAL, jnp.asarray(NEXT)[cell, move])
        return after, (cell, log_prob, distribution.entropy())

    start_key, move_key = jax.random.split(key)
    start = jaxdist.multinomial(start_key, np.arange(len(CELLS)) != GOAL)[0]
    end, (cells, log_probs, entropies) = jax.lax.scan(
        step, start, jax.random.split(move_key, HORIZON)
    )
    playing = cells != GOAL
    returns = (end == GOAL) * DISCOUNT ** (playing.sum() - jnp.arange(HORIZON))
    advantages = returns - params["values"][cells]
    gains = jax.lax.stop_gradient(advantages) * log_probs + ENTROPY_BONUS * entropies
    return jnp.where(playing, advantages**2 - gains, 0).sum(), (returns[0], (cells < 0).any())


@jax.jit
def update(params, optimizer_state, key):
    def loss(params):
        keys = jax.random.split(key, ENVIRONMENTS)
        losses, (returns, crashed) = jax.vmap(episode_loss, (None, 0))(params, keys)
        return losses.mean(), (returns.mean(), crashed.any())

    gradients, (mean_return, crashed) = jax.grad(loss, has_aux=True)(params)
    changes, optimizer_state = OPTIMIZER.update(gradients, optimizer_state)
    return optax.apply_updates(params, changes), optimizer_state, mean_return, crashed


def distances_to_goal():
    distance, queue = {GOAL: 0}, deque([GOAL])
    while queue:
        cell = queue.popleft()
        for neighbour in set(NEXT[cell]) - {-1, *distance}:
            distance[neighbour] = distance[cell] + 1
            queue.append(neighbour)
    return np.array([distance[cell] for cell in range(len(CELLS))])


def plot(returns, best_return, moves, path):
    figure, (curve, maze) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    curve.plot(returns, label="policy")
    curve.axhline(best_return, color="gray", linestyle="--", label="shortest paths")
    curve.set(xlabel="update", ylabel="mean return")
    curve.legend()
    maze.imshow([[sign == "#" for sign in row] for row in MAZE], cmap="Greys")
    for cell, (y, x) in enumerate(CELLS):
        maze.text(x, y, "★" if cell == GOAL else "↑→↓←"[moves[cell]], ha="center", va="center")
    maze.set(xticks=[], yticks=[], title="most likely move")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main(_):
    path = Path(OUT.value) / "policy_gradient.png"

    params = {"logits": jnp.zeros(NEXT.shape), "values": jnp.zeros(len(CELLS))}
    optimizer_state, returns = OPTIMIZER.init(params), []
    for step, key in enumerate(jax.random.split(jax.random.key(0), UPDATES), 1):
        params, optimizer_state, mean_return, crashed = update(params, optimizer_state, key)
        if crashed:
            raise SystemExit("A masked move was drawn.")
        returns.append(float(mean_return))
        if step % 50 == 0:
            print(f"update {step:3}: mean return {returns[-1]:.3f}", flush=True)

    cells, distance = np.arange(len(CELLS)), distances_to_goal()
    moves = np.asarray(policy(params, cells).mode())
    shortest = (distance[NEXT[cells, moves]] == distance - 1)[cells != GOAL]
    plot(returns, np.mean(DISCOUNT ** distance[cells != GOAL]), moves, path)
    print(f"{shortest.sum()} of {shortest.size} cells move along a shortest path. Wrote {path}")
    if not shortest.all():
        raise SystemExit("The policy is not optimal.")


if __name__ == "__main__":
    app.run(main)
