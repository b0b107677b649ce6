"""The shares of a GPU's memory that choose the fix when it runs out, for every framework."""

KEPT_SHARE = 0.25  # from which a variable that keeps growing is at fault, whatever else is large
BATCH_SHARE = 0.3  # from which a smaller batch frees enough to be worth it
LEAST_KEPT = 3  # tensors without a graph; fewer may be a batch
