"""Mine paraphrases from searches and clicks, and find the questions that the FAQ lacks."""
