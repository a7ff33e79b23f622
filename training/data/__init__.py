"""Reading and generating training data. Nothing here needs the [train] extra."""
