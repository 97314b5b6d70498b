"""A solver that finds the fewest subjects whom a linear combination of published sums isolates."""

import numpy as np
import pandas as pd
from scipy.optimize import Bounds, LinearConstraint, milp

MAX_COEFFICIENT = 8


def count_cells(log, attributes):
    return log.groupby(attributes, as_index=False, observed=True).size()


def mark_group(rows, group):
    """Return the mask of the `rows` that are in `group`, or of all rows if it is None."""
    return (rows[list(group or {})].astype(object) == pd.Series(group or {}, dtype=object)).all(axis=1).to_numpy()


def compute_min_isolated_size(cells, published_groups):
    """Return the fewest subjects in any combination of the total and `published_groups`."""
    return minimize_isolated_size(cells["size"], [mark_group(cells, group) for group in (None, *published_groups)])


def minimize_isolated_size(sizes, cell_masks):
    """Return the fewest subjects in any combination of the sums over `cell_masks`, by integer programming."""
    sums = np.unique(np.array(cell_masks, float), axis=0).T
    cell_count, sum_count = sums.shape
    # The variables are each sum's multiplier, then whether each cell's coefficient is nonzero, then whether positive.
    identity, zeros = np.eye(cell_count), np.zeros((cell_count, cell_count))
    constraints = [
        LinearConstraint(np.hstack([sums, -MAX_COEFFICIENT * identity, zeros]), ub=0),
        LinearConstraint(np.hstack([sums, MAX_COEFFICIENT * identity, zeros]), lb=0),
        LinearConstraint(np.hstack([sums, zeros, -(MAX_COEFFICIENT + 1) * identity]), lb=-MAX_COEFFICIENT),
        LinearConstraint(np.r_[np.zeros(sum_count + cell_count), np.ones(cell_count)], lb=1),
    ]
    is_binary = np.r_[np.zeros(sum_count), np.ones(2 * cell_count)]
    bounds = Bounds(np.where(is_binary, 0, -np.inf), np.where(is_binary, 1, np.inf))
    costs = np.r_[np.zeros(sum_count), sizes, np.zeros(cell_count)]
    return round(milp(costs, constraints=constraints, integrality=is_binary, bounds=bounds).fun)


def list_published_groups(result):
    measures = [m for m in result.measures if m.group and (m.value is not None or m.count is not None)]
    groups = [*(m.group for m in measures if m.metric != "proxy_strength"), *(m.reference for m in measures)]
    return list({tuple(group.items()): group for group in groups if group}.values())
