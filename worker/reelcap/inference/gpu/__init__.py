"""What the torch runtime needs on a GPU: its driver, batches across clips, and their check."""
