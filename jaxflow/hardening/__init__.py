"""Adversarial fine-tuning: a network learns to give the right flow on frames that are attacked as it learns."""
