"""The advice in error messages. `check` and the checks in a log-density give the same."""

COLUMN = "A column of shape (n, 1) does not match a vector of shape (n,): flatten it."
MATRIX = (
    "A covariance, precision or kernel matrix is never stretched. Build it at its full size, as in "
    "`variance * pt.eye(n)`."
)
WEIGHTS = "Give one for each, or the density would not integrate to 1."
CATEGORIES = "It is never stretched: give it one entry for each category."
COPIES = "Copies of one draw are not independent. Give that distribution the full `shape`."
UPDATE = (
    "Update everything on this dim with `pm.set_data`, or drop the `dims` of data that is meant to "
    "broadcast."
)
STALE = f"Nothing is stretched along its own dim, since that would hide stale data. {UPDATE}"
FORGOTTEN = (
    "Update it with `pm.set_data` too. If its one row is meant for all, set it again, in the same "
    "call as the longer data or after it."
)
OLD_OUTCOME = (
    "Give one observation for each entry. To predict for new predictors, give the likelihood their "
    "`dims`, or a `shape` such as `shape=mu.shape`: without either, it keeps the shape of the old "
    "outcome."
)
PREDICTING = (
    "To predict for new rows while the old outcome stays, pass `predictions=True` to "
    "`pm.sample_posterior_predictive`, and to `check`."
)
