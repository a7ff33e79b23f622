"""Model training, ranker fitting, evaluation, and learning from click logs."""
