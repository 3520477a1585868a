"""`tokenmill distill`: trains a draft head for a model, or a student to follow it.

The modules here are not a public interface. Most need the `train` extra.
"""
