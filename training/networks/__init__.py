"""The Siamese encoders, in backend-neutral Keras."""
