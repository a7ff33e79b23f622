"""The training recipes. Each returns the files of a model directory, and its learning curves."""
